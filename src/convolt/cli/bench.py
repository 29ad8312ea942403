"""`convolt bench`."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convolt.cli.options import Device, ModelPath, Outputs, Precision, Samples, Shapes, Threads
from convolt.cli.text import print_table, shape_text
from convolt.errors import InputError

if TYPE_CHECKING:
    from convolt.runtime.model import KernelTime


def bench(
    path: ModelPath,
    arguments: Samples = None,
    trace: Annotated[Path | None, typer.Option(help="Write a JSON trace that Perfetto opens.")] = None,
    seconds: Annotated[float, typer.Option(min=0, metavar="S", help="How long to repeat each measurement.")] = 1,
    shapes: Shapes = None,
    outputs: Outputs = None,
    device: Device = "auto",
    precision: Precision = None,
    threads: Threads = None,
) -> None:
    """Time a model, and each of its kernels."""
    from convolt.cli import files, inputs
    from convolt.cli.timing import measure
    from convolt.runtime.model_file import ModelFile

    if not math.isfinite(seconds):
        raise InputError(f"--seconds takes a number, not {seconds}")
    file = ModelFile(path)
    model = inputs.load_model(file, device, precision, shapes, outputs, threads)
    if trace:
        files.check_destination(trace, [file.path, *(inputs.split_argument(x, model)[1] for x in arguments or ())])
    arrays = inputs.sample_inputs(model, arguments)
    timings = measure(model, arrays, seconds)
    _print_kernels(timings.kernels)
    print()
    rows = {
        "device": f"{model.device} ({model.engine(*arrays).device.info.name}), {model.precision}",
        "inputs": ", ".join(f"{info.name} {shape_text(x.shape)}" for info, x in zip(model.inputs, arrays, strict=True)),
        "on the device": f"{timings.on_device * 1e3:.3f} ms",
        "array to array": f"{timings.array_to_array * 1e3:.3f} ms",
    }
    print_table(["", ""], rows.items())
    if trace:
        with files.replacing(trace) as draft:
            draft.write_text(json.dumps(_trace(timings.kernels, f"{path} on {model.device}")))


def _print_kernels(kernels: Sequence[KernelTime]) -> None:
    total = sum(each.seconds for each in kernels)

    def figures(seconds: float, flops: int, nbytes: int) -> list[str]:
        if not seconds:  # too short for the device's clock
            return ["0.000"]
        rates = f"{flops / seconds / 1e12:.3f}", f"{nbytes / seconds / 1e9:.1f}"
        return [f"{seconds * 1e3:.3f}", f"{seconds / total:.1%}", *rates]

    rows = [[str(number), x.label, *figures(x.seconds, x.flops, x.nbytes)] for number, x in enumerate(kernels)]
    rows.append(["", "all", *figures(total, sum(x.flops for x in kernels), sum(x.nbytes for x in kernels))])
    print_table([">#", "kernel", ">ms", ">share", ">TFLOP/s", ">GB/s"], rows)


def _trace(kernels: Sequence[KernelTime], title: str) -> object:
    """In Chrome's Trace Event Format, which counts microseconds. The kernels are laid end to end."""
    track = {"pid": 1, "tid": 1}
    starts = itertools.accumulate((round(each.seconds * 1e9) for each in kernels), initial=0)  # so that none overlap
    events: list[object] = [{"ph": "M", "name": "process_name", "args": {"name": title}, **track}]
    for number, (each, (start, end)) in enumerate(zip(kernels, itertools.pairwise(starts), strict=True)):
        facts = {"number": number, "flops": each.flops, "bytes": each.nbytes}
        events.append(
            {"ph": "X", "name": each.label, "ts": start / 1e3, "dur": (end - start) / 1e3, "args": facts, **track}
        )
    return {"traceEvents": events, "displayTimeUnit": "ms"}
