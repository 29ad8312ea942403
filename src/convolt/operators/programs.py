"""From the description of a call to the program that runs it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from convolt import forks
from convolt.backends.device import Device
from convolt.compiler.lowering import compile_graph
from convolt.errors import InputError, ModelError
from convolt.graph.core import Graph, Tensor
from convolt.kernels.layout import ROW_MAJOR, Dense, Layout, Strided, is_image
from convolt.operators import definitions, epilogue
from convolt.operators.arguments import Arguments
from convolt.operators.definitions import Result
from convolt.operators.tracing import Step
from convolt.runtime.array import Form, form_of, image_layout
from convolt.runtime.engine import Engine
from convolt.runtime.placement import Storage, check_image
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int

Kept = TypeVar("Kept")

_KEPT_CALLS, _KEPT_PROGRAMS = 1024, 256
_RESULT_TYPES = (DType.F32, DType.F16, DType.BF16, DType.I32, DType.I8, DType.U8)


@dataclass(frozen=True)
class Request:
    definition: Callable[..., Result]
    attributes: tuple[Any, ...]
    steps: tuple[Step, ...]
    out_dtype: Any
    storage: Storage
    device: Device
    forms: Mapping[str, Form]  # the leading operand's first


@dataclass(frozen=True)
class Bound:
    engine: Engine | None  # None if the result is empty
    inputs: tuple[str, ...]
    pointwise: frozenset[str]  # the inputs that are read only at the element that is being written
    result: Form


class Programs:
    """Those of all plain calls, or of one layer, whose `constants` are packed into them."""

    def __init__(self, constants: Mapping[str, Array] = {}) -> None:
        self._constants = constants
        self._calls: dict[Hashable, Bound] = {}
        self._engines: dict[Hashable, Engine] = {}
        self._lock = forks.lock()

    def find(self, key: Hashable) -> Bound | None:
        try:
            return self._calls.get(key)
        except TypeError:  # an option that is no key is wrong, and binding says which it is
            return None

    def bind(self, key: Hashable, request: Request) -> Bound:
        with self._lock:
            try:
                return _remember(self._calls, key, self._bind(request), _KEPT_CALLS)
            except ModelError as error:
                name, form = next(iter(request.forms.items()))
                raise InputError(f'"{name}" of shape {form.shape} cannot be taken: {error}') from None

    def _bind(self, request: Request) -> Bound:
        fixed = {name: form_of(x.shape, DType.of(x.dtype)) for name, x in self._constants.items()}
        arguments = Arguments({**request.forms, **fixed}, self._constants)
        result = request.definition(arguments, *request.attributes)
        y = epilogue.replay(request.steps, result, arguments, keeps_integers=True)
        dtype = _wanted_type(request) or _default_type(request, y)
        if dtype is not DType.I32:
            y = epilogue.replay(request.steps, result, arguments, keeps_integers=False)
        y = epilogue.convert(y, dtype)
        shape, layout = arguments.check_result(y), _result_layout(request, result, y)
        form = form_of(shape, y.dtype, layout)
        if form.nbytes == 0:
            return Bound(None, (), frozenset(), form)

        inputs, device = arguments.inputs, request.device
        layouts = {name: request.forms[name].layout for name in inputs} | {"result": layout}
        ports = tuple((name, x.shape, x.dtype, layouts[name]) for name, x in inputs.items())
        key = request.definition, request.attributes, request.steps, ports, y.shape, y.dtype, layout, device
        engine = self._engines.pop(key, None) or Engine(
            compile_graph(Graph(inputs, {"result": y}), device.machine, device.limits, None, layouts), device
        )
        _remember(self._engines, key, engine, _KEPT_PROGRAMS)
        factors = () if request.definition is definitions.scale else ("x", "w", "a", "b")
        return Bound(engine, tuple(inputs), frozenset(inputs).difference(factors), form)


def check_not_broadcast(shape: Sequence[int], strides: Sequence[Int]) -> None:
    if all(shape) and any(stride == 0 and size > 1 for size, stride in zip(shape, strides, strict=True)):
        raise InputError('"out" is a broadcast view, whose elements share memory')


def _default_type(request: Request, y: Tensor) -> DType:
    leading = next(iter(request.forms.values())).dtype
    return leading if leading.is_float else DType.F32 if y.dtype is DType.BOOL else y.dtype


def _wanted_type(request: Request) -> DType | None:
    out = request.forms.get("out")
    wanted = request.out_dtype if request.out_dtype is not None or out is None else out.dtype.value
    if wanted is None:
        return None
    names = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
    name = str(wanted).removeprefix("torch.") if not isinstance(wanted, type) else wanted.__name__
    dtype = next((each for each in _RESULT_TYPES if each.value == names.get(name, name)), None)
    if dtype is None:
        argument = "out_dtype" if request.out_dtype is not None else "out"
        raise InputError(
            f'"{argument}" is {name}, but must be one of {", ".join(each.value for each in _RESULT_TYPES)}'
        )
    if out and out.dtype is not dtype:
        raise InputError(f'"out" is of {out.dtype.value}, but "out_dtype" is {dtype.value}')
    return dtype


def _result_layout(request: Request, result: Result, y: Tensor) -> Layout:
    leading, out = next(iter(request.forms.values())), request.forms.get("out")
    if request.storage == "image":
        check_image(y.dtype, y.rank, "out_dtype")
        return image_layout(request.device, result.channel_axis % y.rank) if result.fills_texels else ROW_MAJOR
    if out and isinstance(out.layout, Strided):
        check_not_broadcast(out.shape, out.layout.strides)
    if out and not is_image(out.layout):
        return out.layout
    return leading.layout if result.follows_layout and isinstance(leading.layout, Dense) else ROW_MAJOR


def _remember(kept: dict[Hashable, Kept], key: Hashable, value: Kept, most: int) -> Kept:
    if len(kept) >= most:
        del kept[next(iter(kept))]
    kept[key] = value
    return value
