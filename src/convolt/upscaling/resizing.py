"""Resizes a picture on the device with a Lanczos filter, to make up what whole passes of a network cannot.

The filter's places and weights are inputs, so one program serves every pair of sizes.
"""

import math
from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np

from convolt.graph.build import constant, elementwise, placeholder, stored
from convolt.graph.core import Graph, Tensor, open_size
from convolt.graph.indexing import gather
from convolt.graph.movement import concatenate, replaced, reshape, squeeze, unsqueeze
from convolt.graph.reduction import reduce
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import known
from convolt.upscaling.devices import Lane, Routine, plain_routine
from convolt.upscaling.pixels import split_alpha, to_pixels, to_planes
from convolt.upscaling.raster import Raster, Sides
from convolt.upscaling.tiles import Cut, Grid, Tile

_LOBES = 3
_TILE = 512, 2048  # before and after; four bands of that in fp32 fit the smallest buffer that Vulkan allows
_FAINT = 2.0**-20  # the weight of a transparent pixel, which keeps its colour where all around are transparent too


def resized(source: Raster, sides: Sides, lane: Lane) -> Raster:
    def strips() -> Iterator[Array]:
        down, across = map(_Axis, source.sides, sides, _TILE)

        def resize(tile: Tile) -> Array:
            inputs = {"picture": tile.pixels} | down.tables(tile.row, 2) | across.tables(tile.column, 3)
            return lane.run(_routine(source.bands, source.dtype), inputs)["result"]

        return Grid(down.cuts(), across.cuts()).map(resize, source, lane.turns)

    return Raster(sides, source.bands, source.dtype, strips)


class _Axis:
    """As in Pillow, the filter widens when it shrinks, and leaves out what lies beyond the edge."""

    def __init__(self, old: int, new: int, tile: int) -> None:
        self._old, self._new, self._ratio = old, new, old / new
        self._width = max(self._ratio, 1)
        self._taps = min(math.ceil(2 * _LOBES * self._width), old)
        self._step = max(int(tile / self._width), 1)

    def cuts(self) -> list[Cut]:
        length, cuts = min(math.ceil(self._step * self._ratio) + self._taps, self._old), []
        for start in range(0, self._new, self._step):
            first = min(int(self._first_taps(np.array(start))), self._old - length)
            cuts.append(
                Cut(slice(first, first + length), slice(None), slice(start, min(start + self._step, self._new)))
            )
        return cuts

    def tables(self, cut: Cut, axis: int) -> dict[str, Array]:
        outputs = np.arange(cut.placed.start, cut.placed.stop)[:, None]
        places = self._first_taps(outputs) + np.arange(self._taps)
        distances = (places - self._centres(outputs)) / self._width
        weights = np.sinc(distances) * np.sinc(distances / _LOBES) * (abs(distances) < _LOBES)
        return {
            f"places {axis}": (places - cut.read.start).astype(np.int32),
            f"weights {axis}": (weights / weights.sum(1, keepdims=True)).astype(np.float32),
        }

    def _centres(self, outputs: Array) -> Array:
        return (outputs + 0.5) * self._ratio - 0.5

    def _first_taps(self, outputs: Array) -> Array:
        first: Array = np.floor(self._centres(outputs) - _LOBES * self._width) + 1
        return first.clip(0, self._old - self._taps)


def resize_whole(planes: Tensor, sides: Sides) -> Tensor:
    """The same as a part of a graph, for (1, bands, height, width) of known sizes."""
    tables: dict[str, Array] = {}
    for axis, old, new in zip((2, 3), known(planes.shape[2:]), sides, strict=True):
        tables |= _Axis(old, new, new).tables(Cut(slice(0, old), slice(None), slice(0, new)), axis)
    return _resize(planes, {name: constant(table) for name, table in tables.items()})


@cache
def _routine(bands: int, dtype: DType) -> Routine:
    inputs = {"picture": placeholder((open_size(0), open_size(1), bands), dtype)}
    for axis in (2, 3):
        table = open_size(2 * axis - 2), open_size(2 * axis - 1)
        inputs |= {f"places {axis}": placeholder(table, DType.I32), f"weights {axis}": placeholder(table)}
    return plain_routine(Graph(inputs, {"result": to_pixels(_resize(to_planes(inputs["picture"]), inputs), dtype)}))


def _resize(planes: Tensor, tables: Mapping[str, Tensor]) -> Tensor:
    def filtered(x: Tensor) -> Tensor:
        for axis in (2, 3):
            places, weights = tables[f"places {axis}"], tables[f"weights {axis}"]
            shape = replaced([1] * 4, axis, *places.shape)
            terms = gather(unsqueeze(x, [axis + 1]), {axis: reshape(places, shape)}) * reshape(weights, shape)
            x = stored(squeeze(reduce("add", terms, [axis + 1]), [axis + 1]))
        return x

    colour, alpha = split_alpha(planes)
    if not alpha:
        return filtered(colour)
    cover = filtered(alpha + _FAINT)  # a colour counts as far as it is visible
    return concatenate([filtered(colour * (alpha + _FAINT)) / elementwise("maximum", cover, _FAINT / 2), cover], 1)
