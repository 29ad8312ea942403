"""One pass of one network over a picture of any size."""

import itertools
import math
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from convolt import forks
from convolt.compiler.program import Precision
from convolt.formats.network import Network
from convolt.graph.core import Graph, Tensor
from convolt.recent import Recent
from convolt.runtime.overflow import Guard
from convolt.runtime.source import ModelSource
from convolt.scalar.dtypes import Array, DType
from convolt.upscaling import pooling
from convolt.upscaling.ahead import map_ahead
from convolt.upscaling.devices import Devices, Lane, Routine
from convolt.upscaling.geometry import Geometry, measure
from convolt.upscaling.pixels import upscale_planes, wrap
from convolt.upscaling.raster import Raster, Sides
from convolt.upscaling.reach import reach
from convolt.upscaling.tiles import Grid, Tile
from convolt.upscaling.tiling import Footprint, Tiling, choose_tiling

_KEPT_GRIDS = 64
#: The means of a tile with sides up to this stray so far from the picture's that they are worth a second survey.
_SMALL_TILE = 160


class View(NamedTuple):
    """One of the eight flips and turns."""

    down: int = 1
    across: int = 1
    is_transposed: bool = False

    def apply(self, pixels: Array) -> Array:
        flipped = pixels[:: self.down, :: self.across]
        return flipped.swapaxes(0, 1) if self.is_transposed else flipped

    def undo(self, pixels: Array) -> Array:
        return (pixels.swapaxes(0, 1) if self.is_transposed else pixels)[:: self.down, :: self.across]


_ALL_VIEWS = [View(*each) for each in itertools.product((1, -1), (1, -1), (False, True))]


@dataclass(frozen=True)
class _Routines:
    """For one kind of pixel."""

    footprint: Footprint
    plain: Routine
    survey: Routine
    informed_survey: Routine
    informed: Routine


class Stage:
    def __init__(
        self, source: ModelSource, devices: Devices, precision: Precision | None, tta: bool, tile: int | None
    ) -> None:
        self._source, self._devices, self._precision, self._step = source, devices, precision, tile
        self._views = _ALL_VIEWS if tta else [View()]
        self._geometry = source.derive("geometry", measure)
        self._guards = {
            DType.U8: Guard(source.name, precision or "fp16"),
            DType.U16: Guard(source.name, precision or "fp32"),
        }
        self._known: dict[tuple[int, DType], _Routines] = {}
        self._grids = Recent[tuple[tuple[int, ...], DType], Grid](_KEPT_GRIDS)
        self._lock = forks.unlocked_in_child(threading.RLock())
        self.scale = self._geometry.scale

    def __call__(self, source: Raster, lane: Lane) -> Raster:
        @cache
        def prepare() -> tuple[Grid, list[dict[str, Array]]]:
            grid, routines = self.grid(source), self._routines(source.bands, source.dtype)
            needs_survey = routines.footprint.has_pooling and not grid.is_whole
            survey = partial(self._survey, lane, routines, grid, source)
            return grid, [survey(view) if needs_survey else {} for view in self._views]

        def strips() -> Iterator[Array]:
            grid, pooled = prepare()
            return grid.map(lambda tile: self._upscale(lane, tile.pixels, pooled), source, lane.turns)

        height, width = source.sides
        return Raster((height * self.scale, width * self.scale), source.bands, source.dtype, strips)

    def grid(self, source: Raster) -> Grid:
        shape = (*source.sides, source.bands)
        with self._lock:
            if grid := self._grids.get((shape, source.dtype)):
                return grid
            routines = self._routines(source.bands, source.dtype)
            footprint = routines.footprint
            tiling = self._tiling(shape, routines.plain, self._geometry, footprint)
            grid = self._grids[shape, source.dtype] = tiling.grid(self.scale)
        if not grid.is_whole and (footprint.reach is None or tiling.overlap < footprint.reach):
            message = f"{self._source.name} looks farther than its tiles can overlap, so seams may show"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return grid

    def preferring(self, precision: Precision) -> "Stage":
        """Its like that computes in `precision` whatever the pixels' depth, unless the user has chosen one."""
        return Stage(self._source, self._devices, self._precision or precision, len(self._views) > 1, self._step)

    def around(self, key: str, build: Callable[[Callable[[Tensor], Tensor]], Graph]) -> Routine:
        """The graph that `build` makes, given a pass over planes from 0 to 1. All else in it is told by `key`."""

        def graph(network: Network) -> Graph:
            return build(partial(upscale_planes, network, self._geometry))

        return Routine(partial(self._source.compile, key, graph), self._guards[DType.U16])

    def exact_tiling(self, shape: tuple[int, int, int], multiple: int, margin: int) -> Tiling | None:
        """Tiles for a graph `around` it that looks `margin` pixels farther. None if one run of each is not enough."""
        if len(self._views) > 1:
            return None
        routines = self._routines(shape[2], DType.U16)
        geometry = replace(self._geometry, multiple=math.lcm(self._geometry.multiple, multiple))
        own = routines.footprint
        reach = None if own.reach is None else own.reach + margin
        tiling = self._tiling(shape, routines.plain, geometry, replace(own, reach=reach))
        is_exact = reach is not None and tiling.overlap >= reach and not own.has_pooling
        return tiling if tiling.is_whole or is_exact else None

    def _tiling(self, shape: tuple[int, int, int], plain: Routine, geometry: Geometry, footprint: Footprint) -> Tiling:
        programs = {device: plain.program(device, plain.guard.precision) for device in self._devices.all}
        return choose_tiling(shape, geometry, footprint, programs, self._step)

    def _survey(self, lane: Lane, routines: _Routines, grid: Grid, source: Raster, view: View) -> dict[str, Array]:
        def totals(routine: Routine, pooled: Mapping[str, Array], tile: Tile) -> dict[str, Array]:
            owned = np.zeros(tile.pixels.shape[:2], np.uint8)
            owned[tuple(slice(cut.kept.start // self.scale, cut.kept.stop // self.scale) for cut in tile[1:])] = 1
            return lane.run(routine, {"picture": view.apply(tile.pixels), "owned": view.apply(owned), **pooled})

        pooled: dict[str, Array] = {}
        is_small = grid.rows[0].placed.stop * grid.columns[0].placed.stop <= (_SMALL_TILE * self.scale) ** 2
        for routine in [routines.survey, routines.informed_survey] if is_small else [routines.survey]:
            surveys = map_ahead(partial(totals, routine, pooled), grid.tiles(source), lane.turns)
            pooled = pooling.combine(surveys)
        return pooled

    def _upscale(self, lane: Lane, pixels: Array, pooled: Sequence[Mapping[str, Array]]) -> Array:
        """`pooled` is for each view."""
        bands, white = pixels.shape[2], np.iinfo(pixels.dtype).max
        if bands % 2 == 0 and not pooled[0] and pixels[..., -1].min() == white:  # alpha would double the work
            colour = self._upscale(lane, pixels[..., :-1], pooled)
            return np.dstack([*np.moveaxis(colour, 2, 0), np.broadcast_to(pixels.dtype.type(white), colour.shape[:2])])
        routines = self._routines(bands, DType.of(pixels.dtype))
        routine = routines.informed if pooled[0] else routines.plain
        results = (
            view.undo(lane.run(routine, {"picture": view.apply(pixels), **values})["result"])
            for view, values in zip(self._views, pooled, strict=True)
        )
        if len(self._views) == 1:
            return next(results)
        total, divisor = next(results).astype(np.uint32), len(self._views) * (0xFFFF // white)
        for result in results:
            total += result
        return ((total + divisor // 2) // divisor).astype(pixels.dtype)

    def _routines(self, bands: int, dtype: DType) -> _Routines:
        with self._lock:
            if (bands, dtype) not in self._known:
                self._known[bands, dtype] = self._make_routines(bands, dtype)
            return self._known[bands, dtype]

    def _make_routines(self, bands: int, dtype: DType) -> _Routines:
        source, geometry = self._source, self._geometry
        result_dtype = DType.U16 if len(self._views) > 1 else dtype  # what is averaged is rounded afterwards
        key = f"upscaler {bands} {dtype} {result_dtype}"

        def wrapped(network: Network) -> Graph:
            return wrap(network, geometry, bands, dtype, result_dtype)

        def footprint(network: Network) -> Footprint:
            graph = wrapped(network)
            poolings = pooling.find_poolings(graph)
            return Footprint(
                reach(graph.inputs["picture"], graph.outputs["result"], geometry, poolings), bool(poolings)
            )

        def routine(name: str, rewrite: Callable[[Graph], Graph]) -> Routine:
            return Routine(partial(source.compile, f"{key} {name}", lambda n: rewrite(wrapped(n))), self._guards[dtype])

        return _Routines(
            source.derive(f"{key} footprint", footprint),
            routine("plain", lambda graph: graph),
            routine("survey", pooling.survey),
            routine("informed survey", pooling.informed_survey),
            routine("informed", pooling.informed),
        )


def enlarged(source: Raster, stages: Sequence[Stage], sides: Sides, lane: Lane) -> Raster:
    """Through each of `stages`, and then a resize if that is not just right."""
    for stage in stages:
        source = stage(source, lane)
    if source.sides == sides:
        return source
    from convolt.upscaling.resizing import resized

    return resized(source, sides, lane)
