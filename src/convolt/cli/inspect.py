"""`convolt inspect`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convolt.cli.options import Device, ModelPath, Outputs, Precision, Samples, Shapes
from convolt.cli.text import print_table, printable, quantity, shape_text
from convolt.errors import InputError

if TYPE_CHECKING:
    from convolt.runtime.engine import Engine
    from convolt.runtime.model import Model
    from convolt.runtime.plan import Plan


def inspect(
    path: ModelPath,
    arguments: Samples = None,
    dump: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write each kernel's code there.")] = None,
    shapes: Shapes = None,
    outputs: Outputs = None,
    device: Device = "auto",
    precision: Precision = None,
) -> None:
    """Show a model's inputs, outputs, costs and fused kernels."""
    from convolt.cli.inputs import OpenShapeError, load_model, sample_inputs
    from convolt.runtime.model_file import ModelFile
    from convolt.runtime.parameters import count_parameters

    file = ModelFile(path)
    model = load_model(file, device, precision, shapes, outputs)
    try:
        arrays = {info.name: x for info, x in zip(model.inputs, sample_inputs(model, arguments), strict=True)}
    except OpenShapeError as error:
        if dump:
            raise
        _print_ports(model, {}, {})
        print(f"\nCosts and kernels depend on the sizes: {printable(str(error))}")
        return
    engine = model.engine(*arrays.values())
    plan = engine.plan([arrays[port.name].shape for port in engine.program.inputs])
    results = {port.name: shape for port, shape in zip(engine.program.outputs, plan.output_shapes, strict=True)}
    _print_ports(model, {name: x.shape for name, x in arrays.items()}, results)
    print()
    _print_costs(model, engine, plan, count_parameters(file, arrays, outputs or []))
    print()
    rows = (
        (number, x.launch.label, x.launch.kernel.name, x.workgroups, quantity(x.flops, "FLOP"), quantity(x.nbytes, "B"))
        for number, x in enumerate(plan.launches)
    )
    print_table([">#", "kernel", "schedule", ">workgroups", ">work", ">data"], rows)
    if dump:
        _dump(engine, plan, dump)


def _print_ports(model: Model, inputs: Mapping[str, Sequence[int]], outputs: Mapping[str, Sequence[int]]) -> None:
    rows = (
        (side, x.name, x.dtype or "?", shape_text(x.shape), shape_text(sizes.get(x.name)))
        for side, infos, sizes in (("input", model.inputs, inputs), ("output", model.outputs, outputs))
        for x in infos
    )
    print_table(["", "name", "type", "shape", "resolved"], rows)


def _print_costs(model: Model, engine: Engine, plan: Plan, parameters: int) -> None:
    program = engine.program
    memory = {
        "weights": sum(buffer.value.nbytes for buffer in program.buffers if buffer.value is not None),
        "scratch": sum(plan.arena.blocks),
        "inputs and outputs": sum(plan.nbytes[port.buffer] for port in program.inputs + program.outputs),
    }
    parts = ", ".join(f"{name} {quantity(nbytes, 'B')}" for name, nbytes in memory.items())
    rows = {
        "device": f"{model.device} ({engine.device.info.name}), {model.precision}",
        "parameters": f"{parameters:,}",
        "work": quantity(sum(each.flops for each in plan.launches), "FLOP"),
        "memory": f"{quantity(sum(memory.values()), 'B')}: {parts}",
        "kernels": len(plan.launches),
    }
    print_table(["", ""], rows.items())


def _dump(engine: Engine, plan: Plan, folder: Path) -> None:
    from convolt.cli.files import replacing

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: it cannot be made a folder ({error.strerror})") from None
    for number, each in enumerate(plan.launches):
        function = each.launch.kernel.trace(len(each.parameters), engine.device.info.kind == "cpu")
        suffix, code = engine.device.listing(function)
        words = "-".join(re.findall("[A-Za-z0-9]+", each.launch.label))[:60]
        with replacing(folder / f"{number:03}-{words}{suffix}") as draft:
            draft.write_bytes(code)
