"""How a frame's planes stand for its colours."""

import re
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from convolt.scalar.dtypes import Array, DType
from convolt.upscaling.raster import Sides

_STEPS = {"444": (1, 1), "422": (1, 2), "420": (2, 2), "440": (2, 1), "411": (1, 4), "410": (4, 4)}
_NAME = re.compile(rf"(gray)(\d+le)?|(?:(gbr)|yuvj?)(a)?(?(3)|({'|'.join(_STEPS)}))p(\d+le)?")
DEPTHS = 8, 9, 10, 12, 14, 16

# Matrices have their numbers from ITU-T H.273. Ranges and sitings have FFmpeg's, in which 0 is unspecified.
IDENTITY, BT709, UNSPECIFIED, BT601, YCGCO, BT2020 = 0, 1, 2, 6, 8, 9
LIMITED, FULL = 1, 2
LEFT, CENTRE, TOP_LEFT = 1, 2, 3

#: The shares of red and of blue in the luma.
_SHARES = {
    BT709: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    BT601: (0.299, 0.114),
    7: (0.212, 0.087),
    BT2020: (0.2627, 0.0593),
}
LINEAR_MATRICES = {*_SHARES, YCGCO, IDENTITY}
#: How far down and across a chroma sample lies, from the first of its pixels to the last.
_SITINGS = {LEFT: (0.5, 0), CENTRE: (0.5, 0.5), TOP_LEFT: (0, 0), 4: (0, 0.5), 5: (1, 0), 6: (1, 0.5)}


@dataclass(frozen=True)
class PixelFormat:
    """One of FFmpeg's planar formats. Alpha is the last plane."""

    family: Literal["yuv", "gbr", "gray"]
    depth: int = 8
    steps: Sides = (1, 1)  # from one chroma sample to the next
    has_alpha: bool = False

    @classmethod
    def named(cls, name: str) -> Self | None:
        if not (match := _NAME.fullmatch(name)):
            return None
        gray, gray_depth, gbr, alpha, steps, depth = match.groups()
        bits = int((gray_depth or depth or "8").removesuffix("le"))
        found = cls("gray" if gray else "gbr" if gbr else "yuv", bits, _STEPS[steps or "444"], bool(alpha))
        return found if bits in DEPTHS else None

    @property
    def name(self) -> str:
        alpha, steps = "a" * self.has_alpha, next(name for name, each in _STEPS.items() if each == self.steps)
        stem = {"gray": "gray", "gbr": f"gbr{alpha}p", "yuv": f"yuv{alpha}{steps}p"}[self.family]
        return stem if self.depth == 8 else f"{stem}{self.depth}le"

    @property
    def dtype(self) -> DType:
        return DType.U8 if self.depth == 8 else DType.U16

    @property
    def colours(self) -> int:
        return 1 if self.family == "gray" else 3

    @property
    def plane_steps(self) -> list[Sides]:
        return [(1, 1), *[self.steps] * (self.colours - 1), *[(1, 1)] * self.has_alpha]

    def shapes(self, sides: Sides) -> list[Sides]:
        return [(-(-sides[0] // down), -(-sides[1] // across)) for down, across in self.plane_steps]

    def holds(self, other: "PixelFormat") -> bool:
        """Whether it has all the depth, the chroma and the transparency of `other`."""
        is_dense = other.colours == 1 or all(a <= b for a, b in zip(self.steps, other.steps, strict=True))
        is_deep = self.depth >= other.depth
        return is_dense and is_deep and self.colours >= other.colours and self.has_alpha == other.has_alpha


@dataclass(frozen=True)
class Coding:
    """All that it takes to get from samples to colours."""

    format: PixelFormat
    matrix: int
    is_full: bool
    siting: int

    @property
    def offsets(self) -> list[tuple[float, float]]:
        """Of each plane's first sample from the first pixel, down and across."""
        down, across = _SITINGS[self.siting]
        return [(down * (rows - 1), across * (columns - 1)) for rows, columns in self.format.plane_steps]

    def affine(self) -> tuple[Array, Array]:
        """`weights` and `zeros` such that the samples are `weights @ colour + zeros`, for grey or RGB from 0 to 1."""
        format, unit = self.format, 1 << self.format.depth - 8
        is_chroma = np.array([False, *[format.family == "yuv" and self.matrix != IDENTITY] * (format.colours - 1)])
        spans = np.where(self.is_full, 256 * unit - 1, unit * np.where(is_chroma, 224, 219))
        return spans[:, None] * self._mixing(), unit * np.where(is_chroma, 128, 0 if self.is_full else 16)

    def _mixing(self) -> Array:
        if self.format.family == "gray":
            return np.ones((1, 1))
        if self.matrix == IDENTITY:
            return np.eye(3)[[1, 2, 0]]
        if self.matrix == YCGCO:
            return np.array([[0.25, 0.5, 0.25], [-0.25, 0.5, -0.25], [0.5, 0, -0.5]])
        red, blue = _SHARES[self.matrix]
        luma = np.array([red, 1 - red - blue, blue])
        return np.array([luma, (np.eye(3)[2] - luma) / (2 - 2 * blue), (np.eye(3)[0] - luma) / (2 - 2 * red)])
