"""Resizing, and sampling on a grid."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from convolt.formats.torch.operators.table import operator
from convolt.graph import resampling
from convolt.graph.build import constant
from convolt.graph.core import Tensor
from convolt.graph.indexing import take
from convolt.graph.resampling import Filter
from convolt.scalar.dtypes import DType
from convolt.scalar.index import known

_CUBIC, _ANTIALIASED_CUBIC = -0.75, -0.5

#: Gives `x` at a new size along an axis. The step is the distance between new elements, counted in old ones.
Resizer = Callable[[Tensor, int, int, float, bool], Tensor]


def _nearest(offset: float) -> Resizer:
    def resize(x: Tensor, axis: int, size: int, step: float, to_corners: bool) -> Tensor:
        if not offset and size in (x.shape[axis], 2 * x.shape[axis]):  # whatever the scale, in PyTorch
            step = int(x.shape[axis]) / size
        places = (np.arange(size, dtype=np.float32) + offset) * np.float32(step)  # a tie must round as in PyTorch
        return take(x, axis, constant(places, DType.I32))

    return resize


def _filtered(cubic: float | None, antialias: bool = False) -> Resizer:
    def resize(x: Tensor, axis: int, size: int, step: float, to_corners: bool) -> Tensor:
        if size == x.shape[axis] and (step == 1 or antialias or cubic is None):  # whatever the scale, in PyTorch
            return x
        if to_corners:
            step = (int(x.shape[axis]) - 1) / (size - 1) if size > 1 else 0
        # With antialiasing, PyTorch takes only the step from the corners.
        at = resampling.corners(size, x.shape[axis]) if to_corners and not antialias else resampling.centres(size, step)
        return resampling.resample(x, axis, at, Filter(cubic, max(step, 1) if antialias else 1), antialias)

    return resize


def _upsample(resize: Resizer) -> Callable[..., Tensor]:
    def apply(
        x: Tensor, result: Tensor, scale_factors: Sequence[float] | None = None, align_corners: bool = False
    ) -> Tensor:
        for axis, size in reversed(list(enumerate(known(result.shape)))[2:]):
            step = 1 / scale_factors[axis - 2] if scale_factors else int(x.shape[axis]) / size
            x = resize(x, axis, size, step, align_corners)
        return x

    return apply


for _resizer, _names in (
    (_nearest(0), ["upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"]),
    (_nearest(0.5), ["_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d"]),
    (_filtered(None), ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"]),
    (_filtered(_CUBIC), ["upsample_bicubic2d"]),
    (_filtered(None, antialias=True), ["_upsample_bilinear2d_aa"]),
    (_filtered(_ANTIALIASED_CUBIC, antialias=True), ["_upsample_bicubic2d_aa"]),
):
    operator(*_names, shaping=["output_size"])(_upsample(_resizer))


@operator("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    x: Tensor, grid: Tensor, interpolation_mode: Literal[0, 1, 2], padding_mode: Literal[0, 1, 2], align_corners: bool
) -> Tensor:
    filters = (Filter(), None, Filter(_CUBIC))
    borders: Sequence[resampling.Border] = ("zeros", "border", "reflection")
    return resampling.grid_sample(x, grid, filters[interpolation_mode], borders[padding_mode], align_corners)
