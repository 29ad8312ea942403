"""Resizing, and sampling on a grid."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from convolt.errors import ModelError
from convolt.formats.onnx.operators.table import Ints, Sizes, axes_of, operator, pairs
from convolt.graph import movement, resampling
from convolt.graph.build import arange, cast, elementwise, number, where
from convolt.graph.core import Tensor
from convolt.graph.indexing import take
from convolt.graph.quantization import quantize
from convolt.graph.resampling import Filter
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int, alignment, known

Coordinates: TypeAlias = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

_TIE = 1e-6  # a coordinate this near to halfway has missed it only by rounding; ONNX Runtime takes it so too


@operator("Resize")
def resize(
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Sizes | None = None,
    *,
    opset: int,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    how = coordinate_transformation_mode if opset >= 11 else "asymmetric"
    roi, scales = (roi, scales) if opset >= 11 else (None, roi)
    chosen, dtype = axes_of(range(x.rank) if axes is None else axes, x.rank), x.dtype
    spans = pairs(roi.tolist()) if how == "tf_crop_and_resize" and roi is not None else [(0, 1)] * len(chosen)
    targets = _targets([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    x, outside = x if mode == "nearest" else cast(x, DType.F32), []
    for axis, (size, scale), span in zip(chosen, targets, spans, strict=True):
        old = x.shape[axis]
        if size == old and scale == 1 and span == (0, 1):
            continue
        rounding: Rounding = nearest_mode if opset >= 11 else "floor" if scale is None or scale >= 1 else "ceil"
        if mode == "nearest" and scale and scale.is_integer() and _repeats(how, rounding):
            x = movement.repeat(x, [int(scale) if other == axis else 1 for other in range(x.rank)])
            continue
        if mode == "nearest" or antialias:  # a tie must round as on the host, and a filter's width must be known
            old, size = known([old, size])
        at = _coordinates(how, old, size, scale, span)
        if mode == "nearest":
            x = take(x, axis, _round(at, rounding))
        else:
            width = max(1 / (scale or int(size) / int(old)), 1) if antialias else 1
            x = resampling.resample(
                x, axis, at, Filter(cubic_coeff_a if mode == "cubic" else None, width), bool(exclude_outside)
            )
        if how == "tf_crop_and_resize":
            outside.append(movement.along((at < 0) | (at > number(old - 1)), axis, x.rank))
    for is_outside in outside:
        x = where(is_outside, extrapolation_value, x)
    return (
        x if x.dtype is dtype else quantize(x if antialias or mode == "cubic" else elementwise("trunc", x), None, dtype)
    )


@operator("Upsample")
def upsample(
    x: Tensor,
    factors: Array | None = None,
    *,
    mode: Literal["nearest", "linear", "bilinear"] = "nearest",
    scales: Sequence[float] = (),
    height_scale: float = 1,
    width_scale: float = 1,
) -> Tensor:
    factors = np.array(scales or [1, 1, height_scale, width_scale], "f4") if factors is None else factors
    return resize(x, factors, opset=10, mode="nearest" if mode == "nearest" else "linear")


@operator("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: resampling.Border = "zeros",
) -> Tensor:
    """Floats only."""
    filter = None if mode == "nearest" else Filter(-0.75 if mode.endswith("cubic") else None)
    return resampling.grid_sample(x, grid, filter, padding_mode, bool(align_corners))


def _targets(old: Sizes, scales: Array | None, sizes: Sizes | None, policy: str) -> list[tuple[Int, float | None]]:
    """Each axis's new size, and its scale unless that is just the ratio of sizes that are open or do not divide."""
    if scales is not None and scales.size:
        if sizes or not np.all(scales > 0):
            raise ModelError("its scales must be positive, and come without sizes")
        return [(resampling.scaled_size(size, scale), scale) for size, scale in zip(old, scales.tolist(), strict=True)]
    if not sizes:
        raise ModelError("it has neither scales nor sizes")
    if policy != "stretch":
        scale = (min if policy == "not_larger" else max)(a / b for a, b in zip(known(sizes), known(old), strict=True))
        return [(math.floor(scale * size + 0.5), scale) for size in known(old)]
    times = [alignment(new) // max(alignment(size), 1) for new, size in zip(sizes, old, strict=True)]
    return [(new, float(n) if n * size == new else None) for new, size, n in zip(sizes, old, times, strict=True)]


def _repeats(how: Coordinates, rounding: Rounding) -> bool:
    """Whether a whole scale just repeats each element."""
    if how in ("asymmetric", "tf_half_pixel_for_nn"):
        return rounding == "floor"
    return "half_pixel" in how and rounding.startswith("round")


def _coordinates(how: Coordinates, old: Int, new: Int, scale: float | None, span: tuple[float, float]) -> Tensor:
    i, ratio = cast(arange(new), DType.F32), scale or number(new) / number(old)
    match how:
        case "asymmetric":
            return i / ratio
        case "tf_half_pixel_for_nn":
            return (i + 0.5) / ratio
        case "align_corners":
            return resampling.corners(new, old)
        case "tf_crop_and_resize":
            along = resampling.corners(new, old) if int(new) > 1 else i + 0.5 * number(old - 1)
            return span[0] * number(old - 1) + along * (span[1] - span[0])
        case "pytorch_half_pixel":
            return where(number(new) > 1, (i + 0.5) / ratio - 0.5, 0)
        case "half_pixel_symmetric":
            return (number(old) - number(new) / ratio) / 2 + (i + 0.5) / ratio - 0.5
    return (i + 0.5) / ratio - 0.5


def _round(at: Tensor, rounding: Rounding) -> Tensor:
    if rounding in ("floor", "ceil"):
        return cast(elementwise(rounding, at), DType.I32)
    below = elementwise("floor", at)
    goes_up = at - below >= 0.5 - _TIE if rounding == "round_prefer_ceil" else at - below > 0.5 + _TIE
    return cast(below, DType.I32) + cast(goes_up, DType.I32)
