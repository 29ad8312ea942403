"""ONNX's operators, each as one function. Inputs are positional, and attributes are keywords with ONNX's defaults.

An input that is annotated `Array` must be a constant. A keyword `opset` receives the model's version. An attribute that
a function does not name makes the model unsupported, so none is ever ignored.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from convolt.errors import ModelError
from convolt.formats.onnx.tensors import element_type
from convolt.graph import build, convolution, movement
from convolt.graph.build import elementwise
from convolt.graph.core import Tensor
from convolt.scalar.dtypes import Array
from convolt.scalar.index import Int, known, product

Ints: TypeAlias = Sequence[int]
Function = TypeVar("Function", bound=Callable[..., Tensor | Array])
Meaning = TypeVar("Meaning")

OPERATORS: dict[str, Callable[..., Tensor | Array]] = {}


def _operator(name: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS[name] = function
        return function

    return register


def _choose(attribute: str, value: str, meanings: Mapping[str, Meaning]) -> Meaning:
    if value not in meanings:
        raise ModelError(f'{attribute} "{value}" is not supported ({", ".join(meanings)} are)')
    return meanings[value]


def _pairs(pads: Ints) -> list[tuple[int, int]]:
    """ONNX lists all the amounts before, and then all the amounts after."""
    return list(zip(map(int, pads[: len(pads) // 2]), map(int, pads[len(pads) // 2 :]), strict=True))


def _on_axes(values: Sequence[Meaning], axes: Ints | Array | None, rank: int, default: Meaning) -> list[Meaning]:
    given = dict(zip(range(rank) if axes is None else (range(rank)[axis] for axis in axes), values, strict=True))
    return [given.get(axis, default) for axis in range(rank)]


# Constants and types


@_operator("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Array:
    forms = [(value, None), (value_float, "f4"), (value_floats, "f4"), (value_int, "i8"), (value_ints, "i8")]
    (array,) = (np.asarray(given, dtype) for given, dtype in forms if given is not None)
    return array


@_operator("Identity")
def identity(x: Tensor | Array) -> Tensor | Array:
    return x


@_operator("Cast")
def cast(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    """`saturate` concerns only 8-bit floats."""
    return build.cast(x, element_type(to))


# Elementwise


def _arithmetic(function: str) -> Callable[[Tensor, Tensor], Tensor]:
    def apply(a: Tensor, b: Tensor) -> Tensor:
        if function == "divide" and not a.dtype.is_float:
            raise ModelError("division of integers is not supported")
        return elementwise(function, a, b)

    return apply


OPERATORS |= {
    name: _arithmetic(function)
    for name, function in {"Add": "add", "Sub": "subtract", "Mul": "multiply", "Div": "divide"}.items()
}


@_operator("Relu")
def relu(x: Tensor) -> Tensor:
    return elementwise("relu", x)


@_operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return elementwise("leaky_relu", x, alpha)


@_operator("PRelu")
def prelu(x: Tensor, slope: Tensor, *, opset: int) -> Tensor:
    if opset < 7 and slope.rank == 1 and x.rank > 2:  # one slope for each channel, from before broadcasting
        slope = movement.reshape(slope, (*slope.shape, *[1] * (x.rank - 2)))
    return elementwise("leaky_relu", x, slope)


@_operator("Clip")
def clip(
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Tensor:
    for function, bound in (("maximum", low or min), ("minimum", high or max)):
        x = x if bound is None else elementwise(function, x, bound)
    return x


# Convolution


@_operator("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints = (),
    strides: Ints | None = None,
) -> Tensor:
    padding = _pairs(pads)
    if auto_pad != "NOTSET":
        totals = []
        for size, reach, stride in zip(x.shape[2:], *_reaches(weights, dilations, strides), strict=True):
            last = (size - 1) % stride if auto_pad != "VALID" else 0
            if not isinstance(last, int):
                raise ModelError(f'auto_pad "{auto_pad}" with a stride needs a fixed input size; give input_shapes')
            totals.append(max(reach - 1 - last, 0))
        padding = _automatic_padding(auto_pad, totals)
    _check_window(weights, kernel_shape)
    return convolution.conv(x, weights, bias, strides, padding, dilations, group)


@_operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    pads: Ints = (),
    strides: Ints | None = None,
) -> Tensor:
    padding = _pairs(pads)
    if auto_pad != "NOTSET":
        axes = zip(*_reaches(weights, dilations, strides), output_padding or [0] * (x.rank - 2), strict=True)
        padding = _automatic_padding(auto_pad, [max(reach + extra - stride, 0) for reach, stride, extra in axes])
    _check_window(weights, kernel_shape)
    return convolution.conv_transpose(x, weights, bias, strides, padding, output_padding, dilations, group)


def _reaches(weights: Tensor, dilations: Ints | None, strides: Ints | None) -> tuple[Ints, Ints]:
    """Each axis's reach, and its stride."""
    taps, ones = known(weights.shape[2:]), [1] * (weights.rank - 2)
    if min(strides or ones) < 1:
        raise ModelError(f"strides {strides} are not positive")
    return [(n - 1) * dilation + 1 for n, dilation in zip(taps, dilations or ones, strict=True)], strides or ones


def _automatic_padding(auto_pad: str, totals: Ints) -> list[tuple[int, int]]:
    upper = [(total // 2, total - total // 2) for total in totals]
    meanings = {"VALID": [(0, 0)] * len(totals), "SAME_UPPER": upper, "SAME_LOWER": [(b, a) for a, b in upper]}
    return _choose("auto_pad", auto_pad, meanings)


def _check_window(weights: Tensor, kernel_shape: Ints | None) -> None:
    if kernel_shape is not None and tuple(kernel_shape) != weights.shape[2:]:
        raise ModelError(f"kernel_shape {kernel_shape} differs from that of the weights")


# Movement


@_operator("Pad")
def pad(
    x: Tensor,
    amounts: Array | None = None,
    fill: Array | None = None,
    axes: Array | None = None,
    *,
    mode: str = "constant",
    pads: Ints = (),
    value: float = 0,
) -> Tensor:
    modes: dict[str, movement.PadMode] = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}
    pairs = _on_axes(_pairs(pads if amounts is None else amounts.tolist()), axes, x.rank, (0, 0))
    # A negative amount drops elements first, so that the edge which is copied or mirrored is the new one.
    x = movement.pad(x, [(min(before, 0), min(after, 0)) for before, after in pairs])
    grown = [(max(before, 0), max(after, 0)) for before, after in pairs]
    return movement.pad(x, grown, _choose("mode", mode, modes), value if fill is None else fill.item())


@_operator("Transpose")
def transpose(x: Tensor, *, perm: Ints | None = None) -> Tensor:
    return movement.transpose(x, range(x.rank)[::-1] if perm is None else perm)


@_operator("Reshape")
def reshape(x: Tensor, shape: Array, *, allowzero: int = 0) -> Tensor:
    sizes: list[Int] = [x.shape[axis] if n == 0 and not allowzero else n for axis, n in enumerate(shape.tolist())]
    if sizes.count(-1) == 1:
        rest, others = list(x.shape), [size for size in sizes if size != -1]
        for size in [size for size in others if size in rest and not isinstance(size, int)]:  # open sizes cancel
            rest.remove(size)
            others.remove(size)
        if (product(others) >= 1) == 1:
            sizes[sizes.index(-1)] = product(rest) // product(others)
    return movement.reshape(x, sizes)


@_operator("Unsqueeze")
def unsqueeze(x: Tensor, places: Array | None = None, *, axes: Ints = ()) -> Tensor:
    axes = axes if places is None else places.tolist()
    sizes, is_new = iter(x.shape), _on_axes([True] * len(axes), axes, x.rank + len(axes), False)
    if sum(is_new) < len(axes):
        raise ModelError(f"axes {axes} repeat")
    return movement.reshape(x, [1 if new else next(sizes) for new in is_new])


@_operator("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return movement.concatenate(parts, range(parts[0].rank)[axis])


@_operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return movement.depth_to_space(x, (blocksize, blocksize), _choose("mode", mode, {"DCR": False, "CRD": True}))


@_operator("Upsample")
def upsample(x: Tensor, factors: Array | None = None, *, mode: str = "nearest", scales: Sequence[float] = ()) -> Tensor:
    _choose("mode", mode, {"nearest": True})
    return _enlarge(x, scales if factors is None else factors.tolist())


@_operator("Resize")
def resize(
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    """Only where it repeats each element. `antialias`, `roi` and the cubic and outside values do not bear on that."""
    if opset < 11:
        return upsample(x, roi, mode=mode)
    _choose("mode", mode, {"nearest": True})
    _choose("keep_aspect_ratio_policy", keep_aspect_ratio_policy, {"stretch": True})
    centred = dict.fromkeys(("round_prefer_floor", "round_prefer_ceil"))
    roundings = {"asymmetric": {"floor": None}, "half_pixel": centred, "pytorch_half_pixel": centred}
    _choose("nearest_mode", nearest_mode, _choose("coordinate mode", coordinate_transformation_mode, roundings))
    if scales is not None and scales.size:
        return _enlarge(x, _on_axes(scales.tolist(), axes, x.rank, 1.0))
    if sizes is None or not all(isinstance(size, int) for size in x.shape):
        raise ModelError("it needs scales, or sizes together with a fixed input size")
    wanted = _on_axes(sizes.tolist(), axes, x.rank, None)
    return _enlarge(x, [1 if new is None else new / old for new, old in zip(wanted, known(x.shape), strict=True)])


def _enlarge(x: Tensor, factors: Sequence[float]) -> Tensor:
    if not all(factor >= 1 and float(factor).is_integer() for factor in factors):
        raise ModelError(f"scales {list(factors)} are not supported (whole numbers are)")
    return movement.repeat(x, [int(factor) for factor in factors])
