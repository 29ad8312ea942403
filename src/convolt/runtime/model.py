"""`convolt.load` and `convolt.from_torch`, and the `Model` that they give."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np

from convolt.backends.discovery import open_device
from convolt.compiler.program import Precision
from convolt.errors import Error, InputError
from convolt.formats.network import blaming
from convolt.kernels.layout import ROW_MAJOR
from convolt.runtime.array import DeviceArray
from convolt.runtime.engine import Engine
from convolt.runtime.model_file import ModelFile
from convolt.runtime.overflow import Guard
from convolt.runtime.placement import ArrayLike, Placement
from convolt.runtime.recipes import PickledAsRecipe, Recipe
from convolt.runtime.shortcut import Shortcut
from convolt.runtime.source import ModelSource, NetworkInMemory, check_precision
from convolt.runtime.transfer import place, row_major
from convolt.runtime.variants import Declaration, Request, Variants
from convolt.scalar.dtypes import Array, DType


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output of a model. A size that is open, or follows from one that is, is None.

    So are the shape and the type of an output that depends on a call's values, unless the file declares them.
    """

    name: str
    shape: tuple[int | None, ...] | None
    dtype: np.dtype[Any] | None


class Model(PickledAsRecipe):
    """A network that is compiled for one device. Threads may share it.

    Host arrays give host arrays back. If any input is on the device, so are the outputs, and the call does not wait.
    It pickles as its source and options, and the copy loads when it is first used.
    """

    def __init__(self, request: Request, precision: Precision | None, reopen: Callable[[ModelSource], Model]) -> None:
        variants = Variants(request, precision)
        self._variants: Variants | None = variants
        self._shortcut: Shortcut | None = None
        self._recipe = Recipe(partial(_open_again, reopen, request.source.origin))
        self._device, self._guard = request.device, Guard(request.source.name, variants.general.precision)
        self.inputs = tuple(map(_describe, variants.general.inputs))
        self.outputs = tuple(map(_describe, variants.general.outputs))
        self.device = request.device.info.id

    @property
    def precision(self) -> Precision:
        """It turns from "fp16" to "fp32" if the model overflows."""
        return self._guard.precision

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
            engine = self._open().engine(arrays, self.precision)
            timed = engine.profile(self._place(engine, arrays))
        return [KernelTime(each.launch.label, seconds, each.flops, each.nbytes) for each, seconds in timed]

    def engine(self, *inputs: ArrayLike) -> Engine:
        """The compiled program that a call with `inputs` runs. For tools; it may change with any release."""
        return self._open().engine(self._take(inputs)[1], self.precision)

    def close(self) -> None:
        """Free its memory on the device. Dropping the model does the same."""
        self._recipe.forget()
        self._shortcut = None
        self._variants, self._recipe = None, Recipe(_refuse_closed)  # a module's recipe holds its weights

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(f"{x.name}{x.shape}" for x in side) for side in (self.inputs, self.outputs))
        return f"<Model {inputs} -> {outputs}, {self.precision} on {self.device}>"

    def _open(self) -> Variants:
        return self._variants or _refuse_closed()

    def _run(self, inputs: Sequence[ArrayLike]) -> Sequence[DeviceArray | Array]:
        if (shortcut := self._shortcut) and (results := shortcut.run(inputs)):
            return results
        placement, arrays = self._take(inputs)

        def launch(precision: Precision) -> tuple[Engine, Sequence[DeviceArray]]:
            engine = self._open().engine(arrays, precision)
            outputs = engine.launch(placed := self._place(engine, arrays))
            takes_all = len(placed) == len(inputs)  # or else the values of some have chosen the engine
            if takes_all and not placement.is_on_device and Shortcut.suits(engine, [*placed, *outputs]):
                self._shortcut = Shortcut(engine, placed, outputs)
            return engine, outputs

        with placement:
            return self._guard.start(launch) if placement.is_on_device else self._guard.run(launch)

    def _take(self, inputs: Sequence[ArrayLike]) -> tuple[Placement, dict[str, DeviceArray | Array]]:
        if len(inputs) != len(self.inputs):
            raise InputError(f"the model takes the inputs {[x.name for x in self.inputs]}, but got {len(inputs)}")
        placement, pairs = Placement(self._device, "the model is on"), zip(inputs, self.inputs, strict=True)
        return placement, {info.name: _as_input(placement.take(x, info.name), info) for x, info in pairs}

    def _place(self, engine: Engine, arrays: Mapping[str, DeviceArray | Array]) -> list[DeviceArray]:
        taken = (arrays[port.name] for port in engine.program.inputs)
        return [row_major(x) if isinstance(x, DeviceArray) else place(x, self._device, ROW_MAJOR) for x in taken]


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
    accumulate: Precision = "fp32",
) -> Model:
    """Compile an ONNX, ncnn or waifu2x file for a device. `path` may be `hf://owner/repo/file`.

    `device` is "auto", a back end or an id from `convolt.devices()`. `precision` is "fp32" or "fp16"; by default, that
    of the file's weights. `input_shapes` replaces the shapes that the file declares, by name, and None in one leaves
    that size open. `outputs` names the tensors to give in place of the model's own. `threads` concerns only the CPU.
    `accumulate="fp16"` lets a GPU without matrix units sum its products in fp16 too.
    """
    return open_model(ModelFile(path), device, precision, input_shapes, outputs, threads, accumulate)


def from_torch(
    module: object,
    *example_inputs: object,
    device: str = "auto",
    precision: Precision | None = None,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
    accumulate: Precision = "fp32",
) -> Model:
    """Compile a copy of a `torch.nn.Module`, in evaluation mode, for a device.

    `example_inputs` are the arguments of one call. The model's inputs are the tensors among them, and a call with other
    shapes compiles for those. `outputs` may name submodules. The options are otherwise those of `load`.
    """
    if not importlib.util.find_spec("torch"):
        raise Error("from_torch needs PyTorch: pip install 'convolt[torch]'")
    source = _read_module(type(module).__name__, module, example_inputs)
    return open_model(source, device, precision, None, outputs, threads, accumulate)


def open_model(
    source: ModelSource,
    device: str = "auto",
    precision: Precision | None = None,
    input_shapes: Mapping[str, Sequence[int | None]] | None = None,
    outputs: Sequence[str] | None = None,
    threads: int | None = None,
    accumulate: Precision = "fp32",
) -> Model:
    if not isinstance(input_shapes, Mapping | None):
        raise InputError(f"input_shapes must be a dict from names to shapes, not {input_shapes!r}")
    shapes = {name: _checked_shape(name, shape) for name, shape in (input_shapes or {}).items()}
    names = [outputs] if isinstance(outputs, str) else list(outputs or [])
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise InputError(f"threads must be a positive whole number, not {threads!r}")
    check_precision(precision)
    if accumulate not in ("fp32", "fp16"):
        raise InputError(f'accumulate {accumulate!r} is not known ("fp32" and "fp16" are)')
    sums = DType.F16 if accumulate == "fp16" else None
    options: dict[str, Any] = {"input_shapes": shapes, "outputs": names, "threads": threads, "accumulate": accumulate}
    reopen = partial(open_model, device=device, precision=precision, **options)
    return Model(Request(source, open_device(device, threads), shapes, names, sums), precision, reopen)


def _read_module(name: str, module: object, examples: Sequence[object]) -> ModelSource:
    from convolt.formats.torch.reader import read

    with blaming(name):
        network = read(module, examples)
    return NetworkInMemory(name, network, partial(_read_module, name, network.module, network.examples))


def _open_again(reopen: Callable[[ModelSource], Model], origin: Callable[[], ModelSource]) -> Model:
    return reopen(origin())


def _refuse_closed() -> NoReturn:
    raise Error("the model is closed; load it again")


def _checked_shape(name: str, shape: Sequence[int | None]) -> tuple[int | None, ...]:
    if not isinstance(shape, Iterable) or not all(
        size is None or (isinstance(size, int | np.integer) and size > 0) for size in shape
    ):
        raise InputError(f'input_shapes gives "{name}" the shape {shape}, but a size is a positive number or None')
    return tuple(size and int(size) for size in shape)


def _describe(tensor: Declaration) -> TensorInfo:
    shape = None if tensor.shape is None else tuple(n if isinstance(n, int) else None for n in tensor.shape)
    return TensorInfo(tensor.name, shape, tensor.dtype.numpy if tensor.dtype else None)


def _as_input(array: DeviceArray | Array, info: TensorInfo) -> DeviceArray | Array:
    """Host numbers of another width are converted. Integers for floats are refused: most are pixels to be scaled."""
    assert info.dtype is not None
    if array.dtype == info.dtype:
        return array
    if not isinstance(array, DeviceArray):
        if (array.dtype.kind == "f" or array.dtype.name == "bfloat16") and DType.of(info.dtype).is_float:
            return array.astype(info.dtype)
        if {array.dtype.kind, info.dtype.kind} <= {"i", "u"} and np.array_equal(array, array.astype(info.dtype)):
            return array.astype(info.dtype)
    raise InputError(f'input "{info.name}" is of {array.dtype}, but the model takes {info.dtype}')
