"""The networks that an old tool would run, and the way it would run them."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from convolt.errors import ModelError
from convolt.scalar.dtypes import Array
from convolt.upscaling.models import Models
from convolt.upscaling.raster import Raster, Sides
from convolt.upscaling.sizing import Sizing
from convolt.upscaling.upscaler import Upscaler

_STRIP_ROWS = 256
_MIRRORED = 10  # pixels


@dataclass(frozen=True)
class Passes(Models):
    """The `denoiser` runs once, and then the `scaler` as often as it takes."""

    denoiser: Path | None = None
    scaler: Path | None = None

    def locate(self, name: str) -> str:
        return name

    def first(self, enlarges: bool) -> list[str]:
        return [str(self.denoiser)] if self.denoiser else []

    def further(self) -> str:
        return str(self.scaler)


def find_file(name: str, folders: Sequence[Path], flag: str) -> Path:
    """In the first of `folders` that has it."""
    for folder in folders:
        if os.path.isfile(folder / name):  # noqa: PTH113, which never raises
            return folder / name
    places = " or ".join(dict.fromkeys(str(folder.absolute()) for folder in folders))
    raise ModelError(f"{name}: there is no such file in {places}; {flag} names the folder of the old tool's models")


class OldUpscaler(Upscaler):
    def check(self, sizing: Sizing) -> None:
        """A scale of 1 with no denoising is allowed: it copies."""


class MirroringUpscaler(OldUpscaler):
    """For whole scales. The network sees a mirror image beyond each edge, where it would otherwise see zeros."""

    def enlarge(self, source: Raster, sides: Sides, checkpoint: Callable[[], None] = lambda: None) -> Raster:
        margin = _MIRRORED * sides[0] // source.sides[0]
        return _cropped(super().enlarge(_mirrored(source, _MIRRORED), _grown(sides, margin), checkpoint), margin)


def _grown(sides: Sides, margin: int) -> Sides:
    return sides[0] + 2 * margin, sides[1] + 2 * margin


def _mirrored(source: Raster, margin: int) -> Raster:
    rows = np.pad(np.arange(source.sides[0]), margin, "reflect")
    # The last strip holds the whole of the lower margin, so that no strip starts above the one before it.
    groups = np.split(rows, range(_STRIP_ROWS, len(rows) - 2 * margin, _STRIP_ROWS))

    def strips() -> Iterator[Array]:
        windows = source.windows(slice(group.min(), group.max() + 1) for group in groups)
        for group, window in zip(groups, windows, strict=True):
            yield np.pad(window[group - group.min()], [(0, 0), (margin, margin), (0, 0)], "reflect")

    return replace(source, sides=_grown(source.sides, margin), strips=strips)


def _cropped(source: Raster, margin: int) -> Raster:
    height, width = _grown(source.sides, -margin)

    def strips() -> Iterator[Array]:
        top = -margin  # of the next strip, in the result
        for strip in source.strips():
            if len(kept := strip[max(-top, 0) : max(height - top, 0), margin : margin + width]):
                yield kept
            top += len(strip)

    return replace(source, sides=(height, width), strips=strips)
