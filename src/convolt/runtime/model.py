"""`convolt.load`, and the `Model` that it gives."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from convolt.backends.discovery import open_device
from convolt.compiler.program import Port, Precision
from convolt.errors import Error, InputError
from convolt.formats.network import Network
from convolt.graph.build import placeholder
from convolt.graph.core import Graph, open_size
from convolt.kernels.layout import ROW_MAJOR
from convolt.runtime.array import DeviceArray
from convolt.runtime.engine import Engine
from convolt.runtime.model_file import ModelFile
from convolt.runtime.placement import ArrayLike, Placement
from convolt.runtime.transfer import place, row_major, to_host
from convolt.scalar.dtypes import Array
from convolt.scalar.index import symbols


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output of a model. A size that is open, or follows from one that is, is None."""

    name: str
    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]


class Model:
    """A network that is compiled for one device. Threads may share it.

    Host arrays give host arrays back. If any input is on the device, so are the outputs, and the call does not wait.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine: Engine | None = engine
        self.inputs = tuple(map(_describe, engine.program.inputs))
        self.outputs = tuple(map(_describe, engine.program.outputs))
        self.device = engine.device.info.id
        self.precision = engine.program.precision

    def __call__(self, *inputs: ArrayLike) -> Any:
        """The output for `inputs`, which are in the order of `self.inputs`; a tuple if there are several outputs."""
        outputs = self._run(inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Any]:
        """The outputs by name, for the inputs by name."""
        names = [each.name for each in self.inputs]
        if set(inputs) != set(names):
            raise InputError(f"the model's inputs are {names}, not {list(inputs)}")
        outputs = self._run([inputs[name] for name in names])
        return {info.name: array for info, array in zip(self.outputs, outputs, strict=True)}

    def profile(self, *inputs: ArrayLike) -> list[KernelTime]:
        """Run once, and say how long each kernel took on the device."""
        placement, arrays = self._take(inputs)
        with placement:
            timed = self._open().profile(self._place(arrays))
        return [KernelTime(each.launch.label, seconds, each.flops, each.nbytes) for each, seconds in timed]

    def close(self) -> None:
        """Free its memory on the device. Dropping the model does the same."""
        self._engine = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(f"{x.name}{x.shape}" for x in side) for side in (self.inputs, self.outputs))
        return f"<Model {inputs} -> {outputs}, {self.precision} on {self.device}>"

    def _open(self) -> Engine:
        if self._engine is None:
            raise Error("the model is closed; load it again")
        return self._engine

    def _run(self, inputs: Sequence[ArrayLike]) -> Sequence[DeviceArray | Array]:
        placement, arrays = self._take(inputs)
        with placement:
            outputs = self._open().launch(self._place(arrays))
            return outputs if placement.is_on_device else [to_host(each) for each in outputs]

    def _take(self, inputs: Sequence[ArrayLike]) -> tuple[Placement, list[DeviceArray | Array]]:
        if len(inputs) != len(self.inputs):
            raise InputError(f"the model takes the inputs {[x.name for x in self.inputs]}, but got {len(inputs)}")
        placement = Placement(self._open().device, "the model is on")
        return placement, [
            _as_input(placement.take(x, info.name), info) for x, info in zip(inputs, self.inputs, strict=True)
        ]

    def _place(self, arrays: Sequence[DeviceArray | Array]) -> list[DeviceArray]:
        device = self._open().device
        return [row_major(x) if isinstance(x, DeviceArray) else place(x, device, ROW_MAJOR) for x in arrays]


@dataclass(frozen=True)
class KernelTime:
    label: str
    seconds: float
    flops: int  # of the direct algorithm
    nbytes: int  # of the tensors that it reads and writes


def load(
    path: str | os.PathLike[str],
    device: str = "auto",
    precision: Precision | None = None,
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
) -> Model:
    """Compile an ONNX or waifu2x file for a device.

    `device` is "auto", a back end or an id from `convolt.devices()`. `precision` is "fp32" or "fp16"; by default, that
    of the file's weights. `input_shapes` replaces the shapes that the file declares, by name, and None in one leaves
    that size open. `outputs` names the tensors to give in place of the model's own. `threads` concerns only the CPU.
    """
    if not isinstance(input_shapes, Mapping | None):
        raise InputError(f"input_shapes must be a dict from names to shapes, not {input_shapes!r}")
    shapes = {name: _checked_shape(name, shape) for name, shape in (input_shapes or {}).items()}
    names = [outputs] if isinstance(outputs, str) else list(outputs or [])
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise InputError(f"threads must be a positive whole number, not {threads!r}")
    file, opened = ModelFile(path), open_device(device, threads)
    program = file.compile(f"model {shapes} {names}", lambda network: _graph(network, shapes, names), opened, precision)
    return Model(Engine(program, opened))


def _graph(network: Network, shapes: Mapping[str, Sequence[int | None]], outputs: Sequence[str]) -> Graph:
    inputs = dict(network.inputs)
    numbers = itertools.count(len(symbols(*(size for x in inputs.values() for size in x.shape))))
    for name, shape in shapes.items():
        if name not in inputs:
            raise InputError(f'input_shapes names "{name}", but the model\'s inputs are {list(inputs)}')
        inputs[name] = placeholder([size or open_size(next(numbers)) for size in shape], inputs[name].dtype)
    return Graph(inputs, network.apply(inputs, outputs))


def _checked_shape(name: str, shape: Sequence[int | None]) -> tuple[int | None, ...]:
    if not isinstance(shape, Iterable) or not all(
        size is None or (isinstance(size, int | np.integer) and size > 0) for size in shape
    ):
        raise InputError(f'input_shapes gives "{name}" the shape {shape}, but a size is a positive number or None')
    return tuple(size and int(size) for size in shape)


def _describe(port: Port) -> TensorInfo:
    return TensorInfo(port.name, tuple(n if isinstance(n, int) else None for n in port.shape), port.dtype.numpy)


def _as_input(array: DeviceArray | Array, info: TensorInfo) -> DeviceArray | Array:
    """Host floats of any width are converted. Integers for floats are refused: most are pixels that need scaling."""
    if array.dtype == info.dtype:
        return array
    if isinstance(array, DeviceArray) or not array.dtype.kind == info.dtype.kind == "f":
        raise InputError(f'input "{info.name}" is of {array.dtype}, but the model takes {info.dtype}')
    return array.astype(info.dtype)
