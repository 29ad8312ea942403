"""Pixels as a stream, so that a picture is never in memory all at once."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np

from convolt.scalar.dtypes import Array, DType

#: Height and width.
Sides: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class Raster:
    """Grey or RGB, either with alpha last, in uint8 or uint16. Nothing is computed until its strips are read."""

    sides: Sides
    bands: int
    dtype: DType
    #: Starts again from the top with each call. A strip is (rows, width, bands), and is never written to afterwards.
    strips: Callable[[], Iterator[Array]]
    jpeg_quality: int | None = None  # if it is decoded from a JPEG

    @classmethod
    def of(cls, pixels: Array, jpeg_quality: int | None = None) -> Self:
        height, width, bands = pixels.shape
        return cls((height, width), bands, DType.of(pixels.dtype), lambda: iter([pixels]), jpeg_quality)

    @property
    def area(self) -> int:
        return self.sides[0] * self.sides[1]

    @property
    def nbytes(self) -> int:
        return self.area * self.bands * self.dtype.size

    def pixels(self) -> Array:
        """All of it."""
        strips = self.strips()
        first = next(strips)
        if len(first) == self.sides[0]:
            return first
        whole, top = np.empty((*self.sides, self.bands), self.dtype.numpy), len(first)
        whole[:top] = first
        for strip in strips:
            whole[top : (top := top + len(strip))] = strip
        return whole

    def windows(self, spans: Iterable[slice]) -> Iterator[Array]:
        """The rows in each of `spans`, which may overlap but never go back up."""
        strips, held, top, bottom = self.strips(), list[Array](), 0, 0
        for span in spans:
            while bottom < span.stop:
                held.append(next(strips))
                bottom += len(held[-1])
            while top + len(held[0]) <= span.start:
                top += len(held.pop(0))
            parts, first = [], top
            for strip in held:
                parts.append(strip[max(span.start - first, 0) : max(span.stop - first, 0)])
                first += len(strip)
            yield np.concatenate(parts) if len(parts) > 1 else parts[0]

    def watched(self, watch: Callable[[int], None]) -> Self:
        """The same, but `watch` is told how many pixels each strip has."""

        def strips() -> Iterator[Array]:
            for strip in self.strips():
                watch(strip.shape[0] * strip.shape[1])
                yield strip

        return replace(self, strips=strips)
