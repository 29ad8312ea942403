"""Deformable convolution: each tap is sampled at a place of its own, and a 1x1 convolution then sums the samples."""

import math
from collections.abc import Sequence

from convolt.graph.build import cast, count
from convolt.graph.convolution import conv
from convolt.graph.core import Tensor
from convolt.graph.movement import narrow, reshape
from convolt.graph.primitives import positions
from convolt.graph.resampling import Filter, sample
from convolt.scalar.dtypes import DType
from convolt.scalar.index import known, product, unravel


def deformable_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    offsets: Tensor,
    mask: Tensor | None,
    stride: Sequence[int],
    before: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    offset_groups: int,
) -> Tensor:
    """The channels of `offsets` count (offset group, tap, axis), and those of `mask` (offset group, tap)."""
    (batch, channels, *space), size, window = x.shape, offsets.shape[2:], known(weights.shape[2:])
    taps, ones = math.prod(window), [1] * len(space)
    offsets = reshape(offsets, (batch, offset_groups, 1, taps, len(space), *size))
    points = (batch, offset_groups, 1, taps, *size)
    tap, *pixel = positions((taps, *size))
    coordinates = []
    for axis, (i, j) in enumerate(zip(pixel, unravel(tap, window), strict=True)):
        regular = count((taps, *size), i * stride[axis] + j * dilation[axis] - before[axis])
        coordinates.append(reshape(narrow(offsets, 4, axis, 1), points) + cast(regular, DType.F32))
    planes = reshape(x, (batch, offset_groups, channels // offset_groups, 1, *space))
    samples = sample(planes, coordinates, Filter(), "zeros", to_corners=False)
    samples = samples * reshape(mask, points) if mask else samples
    flat = reshape(weights, (weights.shape[0], product(weights.shape[1:]), *ones))
    return conv(reshape(samples, (batch, channels * taps, *size)), flat, bias, groups=groups)
