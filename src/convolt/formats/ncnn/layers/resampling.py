"""Resizing, and sampling on a grid."""

from typing import Literal

import numpy as np

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import extent, shaped
from convolt.formats.ncnn.layers.expressions import Expression
from convolt.formats.ncnn.layers.table import Flag, layer
from convolt.graph import movement, resampling
from convolt.graph.build import constant, number
from convolt.graph.core import Tensor
from convolt.graph.indexing import take
from convolt.graph.resampling import Filter
from convolt.scalar.index import Int

_NEAREST, _LINEAR, _CUBIC = 1, 2, 3
_LONGEST = 1 << 22  # side whose places are listed
_FILTERS = {_LINEAR: Filter(), _CUBIC: Filter(-0.75)}
_BORDERS: dict[int, resampling.Border] = {1: "zeros", 2: "border", 3: "reflection"}


@layer(
    "Interp",
    {
        "resize_type": 0,
        "height_scale": 1,
        "width_scale": 2,
        "output_height": 3,
        "output_width": 4,
        "dynamic_target_size": 5,
        "align_corner": 6,
        "size_expr": 9,
    },
)
def interpolate(
    *blobs: Tensor,
    resize_type: Literal[0, 1, 2, 3] = 0,
    height_scale: float = 1,
    width_scale: float = 1,
    output_height: int = 0,
    output_width: int = 0,
    dynamic_target_size: Flag = 0,
    align_corner: Flag = 0,
    size_expr: Expression | None = None,
) -> Tensor:
    """Blobs of 1 to 3 dimensions."""
    x = blobs[0]
    if x.rank > 4:
        raise ModelError("it cannot take a blob of 4 dimensions")
    width, height = extent(x)[:2] if x.rank > 2 else (1, 1)
    scales: tuple[float | None, ...] = None, None
    if size_expr:
        sizes = [*size_expr(blobs), height][:2]
    elif dynamic_target_size:
        sizes = extent(blobs[1])[:2]
    elif output_width and output_height:
        sizes = [output_width, output_height]
    else:
        sizes = [resampling.scaled_size(width, width_scale), resampling.scaled_size(height, height_scale)]
        scales = None if output_width else width_scale, None if output_height else height_scale
    if x.rank == 2:  # each element becomes a channel
        return movement.broadcast(shaped(x, (x.shape[1], 1, 1)), (*x.shape, *sizes[::-1]))
    axes = list(zip(range(x.rank - 1, 1, -1), sizes, scales, strict=False))
    if all(size == x.shape[axis] for axis, size, _ in axes):
        return x
    if not resize_type:
        raise ModelError("it has no resize_type")
    for axis, size, scale in axes:
        old = x.shape[axis]
        if resize_type == _NEAREST:
            x = _nearest(x, axis, size, scale)
        elif size != old or (resize_type == _CUBIC and scale not in (None, 1)):
            step = 1 / scale if scale else number(old) / number(size)
            at = resampling.corners(size, old) if align_corner else resampling.centres(size, step)
            x = resampling.resample(x, axis, at, _FILTERS[resize_type])
    return x


def _nearest(x: Tensor, axis: int, size: Int, scale: float | None) -> Tensor:
    """Places are found in fp32 and rounded down, so a step that is a hair too small does not simply repeat."""
    step = 1 / np.float32(scale) if scale else np.float32(int(x.shape[axis])) / np.float32(int(size))
    if scale and float(scale).is_integer() and float(step) * scale >= 1:
        return movement.repeat(x, [int(scale) if other == axis else 1 for other in range(x.rank)])
    if not 0 < int(size) <= _LONGEST:
        raise ModelError(f"it gives from 1 to {_LONGEST:,} places along an axis, not {size}")
    return take(x, axis, constant((np.arange(int(size), dtype=np.float32) * step).astype(np.int32)))


@layer("GridSample", {"sample_type": 0, "padding_mode": 1, "align_corner": 2, "permute_fusion": 3})
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    sample_type: Literal[1, 2, 3] = 1,
    padding_mode: Literal[1, 2, 3] = 1,
    align_corner: Flag = 0,
    permute_fusion: Flag = 0,
) -> Tensor:
    """As in PyTorch, the nearest of two equally near elements is the even one, and a reflection repeats for ever."""
    if permute_fusion:
        grid = movement.transpose(grid, (0, *range(2, grid.rank), 1))
    filter = {1: _FILTERS[_LINEAR], 2: None, 3: _FILTERS[_CUBIC]}[sample_type]
    return resampling.grid_sample(x, grid, filter, _BORDERS[padding_mode], bool(align_corner))
