"""Cuts a stream of rows into overlapping tiles, and joins their results into another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convolt.scalar.dtypes import Array
from convolt.upscaling.ahead import map_ahead
from convolt.upscaling.raster import Raster


class Cut(NamedTuple):
    """One tile along one axis."""

    read: slice  # of the picture
    kept: slice  # of the tile's result
    placed: slice  # of the whole result


class Tile(NamedTuple):
    pixels: Array
    row: Cut
    column: Cut


@dataclass(frozen=True)
class Grid:
    rows: Sequence[Cut]
    columns: Sequence[Cut]

    @property
    def is_whole(self) -> bool:
        return len(self.rows) == len(self.columns) == 1

    def tiles(self, source: Raster) -> Iterator[Tile]:
        for row, band in zip(self.rows, source.windows(row.read for row in self.rows), strict=True):
            for column in self.columns:
                yield Tile(band[:, column.read], row, column)

    def map(self, compute: Callable[[Tile], Array], source: Raster, threads: int) -> Iterator[Array]:
        """The strips of the result, one for each row of tiles."""
        results = map_ahead(compute, self.tiles(source), threads)
        for row in self.rows:
            if len(self.columns) == 1:
                yield next(results)[row.kept]
                continue
            shape = (row.placed.stop - row.placed.start, self.columns[-1].placed.stop, source.bands)
            strip = np.empty(shape, source.dtype.numpy)
            for column in self.columns:
                strip[:, column.placed] = next(results)[row.kept, column.kept]
            yield strip
