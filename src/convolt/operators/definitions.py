"""Each operator as a graph, up to its post-ops. Results are fp32, or int32 where they are exact sums of integers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from convolt.errors import InputError
from convolt.graph import convolution, movement
from convolt.graph.build import cast, constant, elementwise
from convolt.graph.core import Tensor
from convolt.graph.matmul import matmul
from convolt.operators.arguments import Arguments
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int

_FLOATS, _BYTES = (DType.F32, DType.F16, DType.BF16), (DType.I8, DType.U8)
_MOST = 1 << 20  # of a stride, a dilation or a padding
_PADDING_MODES: dict[str, movement.PadMode] = {"zeros": "constant", "replicate": "replicate", "reflect": "reflect"}


class Result(NamedTuple):
    tensor: Tensor
    channel_axis: int
    follows_layout: bool = True  # of the first input
    fills_texels: bool = True  # whether its kernel has neighbours along the channel axis in one thread


def conv(
    arguments: Arguments, kind: str, stride: Any, padding: Any, dilation: Any, groups: Any, mode: Any, extra: Any
) -> Result:
    """`kind` is "conv", "depthwise_conv" or "conv_transpose"."""
    rank, w_shape = len(arguments.shape("x")), arguments.shape("w")
    if rank not in (3, 4, 5):
        raise InputError(f'"x" has shape {arguments.shape("x")}, but must be (batch, channels, 1 to 3 spatial axes)')
    if len(w_shape) != rank or not all(w_shape[kind == "depthwise_conv" :]):
        raise InputError(f'"w" has shape {w_shape}, but must have {rank} axes as "x" does, none of them empty')
    steps = {
        name: _per_axis(name, value, rank - 2, least=1) for name, value in (("stride", stride), ("dilation", dilation))
    }
    pads = _padding(padding, rank - 2)
    if not isinstance(mode, str) or mode not in _PADDING_MODES:
        raise InputError(f'"padding_mode" {mode!r} is not known ({", ".join(_PADDING_MODES)} are)')

    x, w, groups = (
        _depthwise_operands(arguments) if kind == "depthwise_conv" else _dense_operands(arguments, kind, groups)
    )
    x, w = _factors(
        arguments, ("x", x, 1), ("w", w, int(kind == "conv_transpose")), groups if kind == "conv_transpose" else 1
    )
    if kind == "conv_transpose":
        extras = _per_axis("output_padding", extra, rank - 2, least=0)
        y = convolution.conv_transpose(
            x, w, None, steps["stride"], pads, extras, steps["dilation"], groups, x.dtype.widened
        )
    else:
        if mode != "zeros":
            x, pads = movement.pad(x, [(0, 0), (0, 0), *pads], _PADDING_MODES[mode]), [(0, 0)] * len(pads)
        y = convolution.conv(x, w, None, steps["stride"], pads, steps["dilation"], groups, x.dtype.widened)

    def x_scale() -> Tensor:
        scale = arguments.along("x.scale", x.shape, 1)
        if scale.rank and kind != "depthwise_conv":
            raise InputError('"x.scale" must be one number, since the sums run over the channels of "x"')
        multiplier = arguments.real(y.shape)[1] // max(arguments.shape("x")[1], 1)
        return movement.repeat(scale, (multiplier, *[1] * (rank - 2))) if scale.rank else scale

    scales = {"x.scale": x_scale, "w.scale": lambda: arguments.along("w.scale", y.shape, 1)}
    return Result(_rescaled(arguments, y, scales, lambda: arguments.along("bias", y.shape, 1)), 1)


def _dense_operands(arguments: Arguments, kind: str, groups: Any) -> tuple[Tensor, Tensor, Int]:
    channels, w_shape = arguments.shape("x")[1], arguments.shape("w")
    if not isinstance(groups, int | np.integer) or groups < 1 or channels % groups or w_shape[0] % groups:
        raise InputError(
            f'"groups" is {groups!r}, but must divide the {channels} channels of "x" and {w_shape[0]} of "w"'
        )
    takes = w_shape[0] if kind == "conv_transpose" else w_shape[1] * int(groups)
    if takes != channels:
        raise InputError(f'"w" of shape {w_shape} in {groups} group(s) is for {takes} channels, but "x" has {channels}')
    return arguments.tensor("x", arguments.open_shape("x", fixed=[1])), arguments.tensor("w"), int(groups)


def _depthwise_operands(arguments: Arguments) -> tuple[Tensor, Tensor, Int]:
    channels, (outputs, _, *taps) = arguments.shape("x")[1], arguments.shape("w")
    x = arguments.tensor("x", arguments.open_shape("x", fixed=[1] * arguments.is_constant("w")))
    shape = (max(outputs // max(channels, 1), 1) * x.shape[1], 1, *taps)
    return x, arguments.tensor("w", shape, f', or another multiple of the {channels} channels of "x"'), x.shape[1]


def matrix_product(arguments: Arguments, transpose_a: Any, transpose_b: Any, accumulate: Any) -> Result:
    if accumulate not in ("fp32", "fp16") or (accumulate == "fp16" and arguments.dtype("a") is not DType.F16):
        raise InputError(f'"accumulate" is {accumulate!r}, but must be "fp32", or "fp16" for inputs of float16')
    for name, flag in (("transpose_a", transpose_a), ("transpose_b", transpose_b)):
        if not isinstance(flag, int | np.bool_):
            raise InputError(f'"{name}" is {flag!r}, but must be True or False')
    a_shape, b_shape = arguments.shape("a"), arguments.shape("b")
    for name, shape in (("a", a_shape), ("b", b_shape)):
        if not shape:
            raise InputError(f'"{name}" is one number, but must be a vector or a stack of matrices')
    depth_axis = len(a_shape) - 1 - (bool(transpose_a) and len(a_shape) > 1)
    if a_shape[depth_axis] != b_shape[0 if len(b_shape) == 1 else bool(transpose_b) - 2]:
        raise InputError(
            f'"b" has shape {b_shape}, which does not suit a sum over {a_shape[depth_axis]} of "a"{a_shape}'
        )

    # A batch size of 1 stays known, so that it can be stretched. Any other that they share is one open size.
    ones = [axis for axis, size in enumerate(a_shape[:-2]) if size == 1]
    shared = range(len(a_shape) - 2) if arguments.is_constant("b") and len(b_shape) > 2 else ()
    a = arguments.tensor("a", arguments.open_shape("a", fixed=[depth_axis, *ones, *shared]))
    sizes = list(
        arguments.open_shape(
            "b", fixed=range(len(b_shape)) if arguments.is_constant("b") else _known_axes(a_shape, b_shape)
        )
    )
    for axis in range(-3, -min(len(a_shape), len(b_shape)) - 1, -1):
        if 1 not in (a_shape[axis], b_shape[axis]):
            sizes[axis] = a.shape[axis]
    b = arguments.tensor("b", sizes, ', or a batch that broadcasts with that of "a"')

    if 0 in b_shape[-2:]:
        return _without_product(arguments, a, b, bool(transpose_a), bool(transpose_b))
    a = movement.reshape(a, (1, *a.shape)) if a.rank == 1 else _swapped(a) if transpose_a else a
    b = movement.reshape(b, (*b.shape, 1)) if b.rank == 1 else _swapped(b) if transpose_b else b
    a, b = _factors(arguments, ("a", a, -2), ("b", b, -1))
    y = matmul(a, b, a.dtype.widened, DType.F16 if accumulate == "fp16" else None)
    scales = {
        "a.scale": lambda: arguments.along("a.scale", y.shape, -2),
        "b.scale": lambda: arguments.along("b.scale", y.shape, -1),
    }
    result = (*y.shape[:-2], *y.shape[-2:-1] * (len(a_shape) > 1), *y.shape[-1:] * (len(b_shape) > 1))

    def bias() -> Tensor:
        x = arguments.broadcast("bias", result)
        kept = [*x.shape, 1] if len(b_shape) == 1 else [*x.shape]
        return movement.reshape(x, [*kept[:-1], 1, *kept[-1:]] if len(a_shape) == 1 and len(kept) > 1 else kept)

    y = movement.reshape(_rescaled(arguments, y, scales, bias), result)
    return Result(y, -1, follows_layout=False, fills_texels=len(b_shape) > 1)


def _without_product(arguments: Arguments, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool) -> Result:
    """A sum of nothing is zero. The factors are empty, so they are no inputs, and the result's shape is baked in."""
    rows = a.shape[-2 + transpose_a :][:1] if a.rank > 1 else ()
    columns = b.shape[-1 - transpose_b :][:1] if b.rank > 1 else ()
    shape = (
        *np.broadcast_shapes(arguments.shape("a")[:-2], arguments.shape("b")[:-2]),
        *arguments.real((*rows, *columns)),
    )
    y = movement.broadcast(constant(0, a.dtype.widened), arguments.start_again(shape))
    scales = {
        "a.scale": lambda: arguments.along("a.scale", y.shape, -1 - len(columns)),
        "b.scale": lambda: arguments.along("b.scale", y.shape, -1),
    }
    return Result(
        _rescaled(arguments, y, scales, lambda: arguments.broadcast("bias", y.shape)), -1, follows_layout=False
    )


def _known_axes(a_shape: tuple[int, ...], b_shape: tuple[int, ...]) -> list[int]:
    """Those of `b` that need no open size of their own: the matrix's, and where the batch is 1 or that of `a`."""
    theirs = ((1,) * len(b_shape) + a_shape)[-len(b_shape) :]
    return [axis for axis, size in enumerate(b_shape) if axis >= len(b_shape) - 2 or size == 1 or theirs[axis] != 1]


def scale(arguments: Arguments, axis: Any) -> Result:
    rank = len(arguments.shape("x"))
    axis = 0 if rank == 1 and axis == 1 else axis  # the default suits a vector too
    if not isinstance(axis, int | np.integer) or not -rank <= axis < rank:
        raise InputError(f'"axis" is {axis!r}, but "x" has shape {arguments.shape("x")}')
    axis = int(axis) % rank
    _check_type(arguments, "x")
    x = arguments.tensor("x", arguments.open_shape("x", fixed=[axis] * arguments.is_constant("scale")))
    y = cast(_centred(arguments, "x", x, axis), DType.F32)
    for name, function in (("x.scale", "multiply"), ("scale", "multiply"), ("bias", "add")):
        if name in arguments:
            y = elementwise(function, y, cast(arguments.along(name, x.shape, axis), DType.F32))
    return Result(y, axis)


def _factors(
    arguments: Arguments, first: tuple[str, Tensor, int], second: tuple[str, Tensor, int], groups: Int = 1
) -> tuple[Tensor, Tensor]:
    """Two operands, each as (name, tensor, channel axis), ready to multiply. The second has channels for `groups`."""
    (x_name, x, _), (w_name, w, _) = first, second
    _check_type(arguments, x_name)
    _check_type(arguments, w_name)
    if x.dtype is not w.dtype and not (x.dtype in _BYTES and w.dtype in _BYTES):
        raise InputError(f'"{w_name}" is of {w.dtype.value}, but "{x_name}" is of {x.dtype.value}')
    if groups != 1 and arguments.size(f"{w_name}.zero_point") > 1:
        raise InputError(f'"{w_name}.zero_point" must be one number in a transposed convolution with groups')
    return _centred(arguments, *first), _centred(arguments, *second)


def _centred(arguments: Arguments, name: str, x: Tensor, axis: int) -> Tensor:
    """Integers as int32, less their zero point. Padding then is zero for them too."""
    if x.dtype not in _BYTES:
        return x
    if f"{name}.zero_point" not in arguments:
        return cast(x, DType.I32)
    zero_point = arguments.along(f"{name}.zero_point", x.shape, axis)
    if zero_point.dtype.is_float:
        raise InputError(f'"{name}.zero_point" is of {zero_point.dtype.value}, but must be of integers')
    return elementwise("subtract", cast(x, DType.I32), cast(zero_point, DType.I32))


def _rescaled(
    arguments: Arguments, y: Tensor, scales: dict[str, Callable[[], Tensor]], bias: Callable[[], Tensor]
) -> Tensor:
    """A bias of integers is added to integer sums, before their scales, as in ONNX. Any other is added after."""
    is_exact = "bias" in arguments and y.dtype is DType.I32 and not arguments.dtype("bias").is_float
    if is_exact:
        y = elementwise("add", y, cast(bias(), DType.I32))
    if factors := [cast(tensor(), DType.F32) for name, tensor in scales.items() if name in arguments]:
        y = elementwise(
            "multiply", cast(y, DType.F32), elementwise("multiply", *factors) if factors[1:] else factors[0]
        )
    if "bias" in arguments and not is_exact:
        y = elementwise("add", cast(y, DType.F32), cast(bias(), DType.F32))
    return y


def _check_type(arguments: Arguments, name: str) -> None:
    is_quantized = f"{name}.scale" in arguments
    if arguments.dtype(name) not in (allowed := _BYTES if is_quantized else _FLOATS + _BYTES):
        wanted = ", ".join(dtype.value for dtype in allowed)
        raise InputError(f'"{name}" is of {arguments.dtype(name).value}, but must be of one of {wanted}')


def _swapped(x: Tensor) -> Tensor:
    return movement.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _per_axis(name: str, value: Any, axes: int, least: int) -> list[int]:
    values = list(value) if isinstance(value, tuple) else [value] * axes
    if len(values) != axes or not all(isinstance(each, int | np.integer) and least <= each <= _MOST for each in values):
        raise InputError(
            f'"{name}" is {value!r}, but must be a whole number from {least} to {_MOST}, or {axes} of them'
        )
    return list(map(int, values))


def _padding(value: Any, axes: int) -> list[tuple[int, int]]:
    values = list(value) if isinstance(value, tuple) else [value] * axes
    if len(values) != axes:
        raise InputError(f'"padding" is {value!r}, but must be a number, or a number or a pair for each of {axes} axes')
    return [(before, after) for before, after in (_per_axis("padding", each, 2, -_MOST) for each in values)]
