"""Reading a tensor between its elements: resizing along an axis, and sampling at given points.

Coordinates are tensors of fp32, with element `i` at `i`. With known sizes they fold to tables of places and weights.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, TypeAlias

import numpy as np

from convolt.graph.build import arange, cast, elementwise, number, stored, where
from convolt.graph.core import Tensor
from convolt.graph.indexing import gather, take
from convolt.graph.movement import along, narrow, replaced, reshape, squeeze, unsqueeze
from convolt.graph.reduction import reduce
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int

Border: TypeAlias = Literal["zeros", "border", "reflection"]

_MOST_UNROLLED = 4  # taps
_FARTHEST = 2.0**30  # of a coordinate, so that it fits an int32


@dataclass(frozen=True)
class Filter:
    """Linear interpolation, or Keys's cubic with the parameter `cubic`, stretched to `width` times its usual reach."""

    cubic: float | None = None
    width: float = 1

    @property
    def offsets(self) -> range:
        """Of its taps from the element at or before a coordinate."""
        reach = math.ceil((1 if self.cubic is None else 2) * self.width)
        return range(1 - reach, reach + 1)

    def weight(self, distance: Tensor) -> Tensor:
        d, a = elementwise("absolute", distance / self.width), self.cubic
        if a is None:
            return elementwise("relu", 1 - d)
        return where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, where(d < 2, a * (d - 1) * (d - 2) * (d - 2), 0))


def scaled_size(size: Int, scale: float) -> Int:
    """The product in fp32, rounded down. With a short fraction that is exact, so an open size can stay open."""
    if (ratio := Fraction(scale)).denominator <= 64:
        return size * ratio.numerator // ratio.denominator
    return int(np.float32(int(size)) * np.float32(scale))


def centres(size: Int, step: Tensor | float) -> Tensor:
    """Where `size` new elements lie, `step` apart, if the old and the new start at the same edge."""
    return (cast(arange(size), DType.F32) + 0.5) * step - 0.5


def corners(size: Int, old: Int) -> Tensor:
    """Where `size` new elements lie if the first and the last are the old ones."""
    return cast(arange(size), DType.F32) * number(old - 1) / elementwise("maximum", number(size - 1), 1)


def resample(x: Tensor, axis: int, coordinates: Tensor, filter: Filter, excludes_outside: bool = False) -> Tensor:
    """`x` at a line of `coordinates` along `axis`. Beyond its ends it repeats them, unless it `excludes_outside`."""
    column, offsets = unsqueeze(coordinates, [1]), filter.offsets
    places = _floor(column) + (arange(len(offsets), 1, 2) + offsets.start)
    weights = filter.weight(cast(places, DType.F32) - column)
    if excludes_outside:
        weights = where((places >= 0) & (places < number(x.shape[axis], DType.I32)), weights, 0)
    if excludes_outside or filter.width != 1:
        weights = weights / reduce("add", weights, [1])
    places, weights = stored(places), stored(weights)
    if len(offsets) > _MOST_UNROLLED:
        terms = take(x, axis, places) * reshape(weights, replaced([1] * x.rank, axis, *weights.shape))
        return squeeze(reduce("add", terms, [axis + 1]), [axis + 1])
    columns = (
        [along(narrow(table, 1, tap, 1), axis, x.rank) for table in (places, weights)] for tap in range(len(offsets))
    )
    return functools.reduce(operator.add, (gather(x, {axis: place}) * weight for place, weight in columns))


def sample(x: Tensor, coordinates: Sequence[Tensor], filter: Filter | None, border: Border, to_corners: bool) -> Tensor:
    """`x` at points, given by one tensor of its own rank for each of its last axes. With no `filter`, the nearest.

    A reflection is about the outermost elements if `to_corners`, and about their edges otherwise.
    """
    axes = range(x.rank - len(coordinates), x.rank)
    taps = [
        _taps(stored(c), x.shape[axis], filter, border, to_corners) for axis, c in zip(axes, coordinates, strict=True)
    ]
    terms = []
    for corner in itertools.product(*taps):
        weight = functools.reduce(operator.mul, (weight for _, weight in corner))
        terms.append(gather(x, {axis: place for axis, (place, _) in zip(axes, corner, strict=True)}) * weight)
    return functools.reduce(operator.add, terms)


def grid_sample(x: Tensor, grid: Tensor, filter: Filter | None, border: Border, to_corners: bool) -> Tensor:
    """`grid` is [batch, *space, axis], with the last axis of `x` first, and spans `x` from -1 to 1."""
    coordinates, grid = [], stored(grid)
    for axis in range(2, x.rank):
        unit = reshape(narrow(grid, x.rank - 1, x.rank - 1 - axis, 1), (grid.shape[0], 1, *grid.shape[1:-1])) + 1
        size = number(x.shape[axis])
        coordinates.append(unit / 2 * (size - 1) if to_corners else (unit * size - 1) / 2)
    return sample(x, coordinates, filter, border, to_corners)


def _taps(
    at: Tensor, size: Int, filter: Filter | None, border: Border, to_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, each tap's place and weight."""
    last = number(size - 1)

    def confine(c: Tensor) -> Tensor:
        if border == "reflection":
            edge = 0 if to_corners else 0.5
            period = 2 * elementwise("maximum", last + 2 * edge, 1)
            c = elementwise("absolute", c + edge - elementwise("rint", (c + edge) / period) * period) - edge
        return c if border == "zeros" else elementwise("clamp", c, 0, last)

    if filter is None or filter.cubic is None:  # a cubic confines each of its taps instead
        at = confine(at)
    first = cast(_floor(at if filter else elementwise("rint", at)), DType.F32)
    taps = []
    for offset in filter.offsets if filter else [0]:
        place = confine(first + offset) if filter and filter.cubic is not None else first + offset
        weight = filter.weight(first + offset - at) if filter else 1
        taps.append((stored(cast(place, DType.I32)), stored(where((place >= 0) & (place <= last), weight, 0))))
    return taps


def _floor(x: Tensor) -> Tensor:
    return cast(elementwise("saturate", elementwise("floor", x), -_FARTHEST, _FARTHEST), DType.I32)
