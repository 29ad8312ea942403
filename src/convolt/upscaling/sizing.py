"""The size of a result."""

import math
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral, Real

from convolt.errors import InputError
from convolt.upscaling.raster import Sides

#: Of a picture or a result, unless the user allows more.
MAX_PIXELS = 1 << 30


@dataclass(frozen=True)
class Sizing:
    """A width or a height outranks the scale, and either one alone keeps the proportions."""

    scale: float = 2
    width: int | None = None
    height: int | None = None
    max_pixels: int = MAX_PIXELS

    def __post_init__(self) -> None:
        if not isinstance(self.scale, Real) or not 0 < self.scale < math.inf:
            raise InputError(f"the scale must be a positive number, not {self.scale!r}")
        check_count("width", self.width)
        check_count("height", self.height)
        check_count("pixel limit", self.max_pixels)

    def of(self, sides: Sides) -> Sides:
        wanted = self.height, self.width
        given = [Fraction(int(new), old) for new, old in zip(wanted, sides, strict=True) if new]
        scale = given[0] if given else Fraction(str(float(self.scale)))  # as typed, so that a half is a half
        height, width = (new or max((2 * old * scale + 1) // 2, 1) for new, old in zip(wanted, sides, strict=True))
        return int(height), int(width)

    def area(self, sides: Sides) -> int:
        """Of the result before any squeeze, since networks enlarge both ways alike."""
        height, width = self.of(sides)
        if self.width and self.height:
            return max(height * height * sides[1] // sides[0], width * width * sides[0] // sides[1])
        return height * width

    def check(self, what: str, pixels: int) -> None:
        if pixels > self.max_pixels:
            raise InputError(f"{what} {pixels:,} pixels, and the limit is {self.max_pixels:,}; --max-pixels raises it")


def check_count(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, Integral) and int(value) > 0):
        raise InputError(f"the {name} must be a positive whole number, not {value!r}")
