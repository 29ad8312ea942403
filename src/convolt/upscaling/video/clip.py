"""A stream of frames, and its description."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, Self

from convolt.scalar.dtypes import Array
from convolt.upscaling.raster import Sides
from convolt.upscaling.video.pixel_format import (
    BT601,
    BT709,
    FULL,
    IDENTITY,
    LEFT,
    LIMITED,
    UNSPECIFIED,
    Coding,
    PixelFormat,
)

_LARGEST_ASPECT_TERM = 0xFFFF  # in H.264 and HEVC


class Frame(NamedTuple):
    planes: Sequence[Array]
    start: int  # in the clip's ticks
    duration: int  # likewise, or 0 if it is not known


@dataclass(frozen=True)
class Tags:
    """What a stream says of its colours, in FFmpeg's numbers. By default it says nothing."""

    matrix: int = UNSPECIFIED
    range: int = 0
    siting: int = 0
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED
    #: The levels of HDR10, as FFmpeg's structures.
    mastering: bytes = b""
    light: bytes = b""


@dataclass(frozen=True)
class Clip:
    sides: Sides  # as they are stored
    format: PixelFormat
    tags: Tags
    rate: Fraction  # frames a second, as a rule
    tick: Fraction  # seconds
    aspect: Fraction | None = None  # a pixel's width over its height
    display: tuple[int, ...] | None = None  # the matrix by which players turn and flip it
    length: int | None = None  # in frames, roughly

    @property
    def is_on_its_side(self) -> bool:
        return self.display is not None and abs(self.display[1]) > abs(self.display[0])

    @property
    def coding(self) -> Coding:
        """What the tags leave open is taken as players take it."""
        (height, width), tags, family = self.sides, self.tags, self.format.family
        usual = BT709 if width >= 1280 or height > 576 else BT601
        matrix = IDENTITY if family == "gbr" else usual if tags.matrix == UNSPECIFIED else tags.matrix
        is_full = tags.range == FULL if tags.range else family != "yuv"
        return Coding(self.format, matrix, is_full, tags.siting or LEFT)

    def remade(self, sides: Sides, format: PixelFormat) -> Self:
        """With tags that make players show it in the same shape and colours."""
        stretch = Fraction(self.sides[1] * sides[0], self.sides[0] * sides[1])
        aspect = self.aspect if stretch == 1 else _short(stretch * (self.aspect or 1))
        new, old, tags = replace(self, sides=sides, format=format, aspect=aspect), self.coding, self.tags
        if format.family == "gbr":
            return replace(new, tags=replace(tags, matrix=IDENTITY, range=FULL))
        if format.family != self.format.family:
            matrix = BT709 if old.matrix == IDENTITY else old.matrix
            return replace(new, tags=replace(tags, matrix=matrix, range=LIMITED if format.family == "yuv" else FULL))
        return new if new.coding.matrix == old.matrix else replace(new, tags=replace(tags, matrix=old.matrix))


def _short(ratio: Fraction) -> Fraction:
    return ratio.limit_denominator(_LARGEST_ASPECT_TERM) if ratio < 1 else 1 / _short(1 / ratio) if ratio > 1 else ratio
