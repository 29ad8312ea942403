"""A picture file as a model's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np

from convolt.cli.text import shape_text
from convolt.errors import InputError
from convolt.runtime.model import TensorInfo
from convolt.scalar.dtypes import Array

_IMAGENET = "123.675,116.28,103.53", "1/58.395,1/57.12,1/57.375"
_LONGEST_SIDE = 1 << 14
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)  # BT.601


@dataclass(frozen=True)
class Preparation:
    """The options as they were typed. A value is `(pixel - mean) * scale`, of pixels from 0 to 255."""

    resize: str | None = None
    crop: bool = False
    mean: str | None = None
    scale: str | None = None
    imagenet: bool = False
    bgr: bool = False
    grey: bool = False

    def read(self, path: Path, info: TensorInfo) -> Array:
        from convolt.upscaling.pictures import read_picture

        shape = info.shape or (None,) * 4
        is_interleaved = len(shape) == 4 and shape[1] not in (1, 3) and shape[3] in (1, 3)
        if len(shape) != 4 or (not is_interleaved and shape[1] not in (1, 3, None)):
            raise InputError(f'{path}: input "{info.name}" has shape {shape_text(shape)}, which no picture has')
        channels, height, width = (shape[3], *shape[1:3]) if is_interleaved else shape[1:]
        pixels = self._colours(read_picture(path).pixels, channels)
        pixels = self._normalised(self._sized(pixels, height, width))
        if info.dtype is not None and info.dtype.kind in "iu":
            if self.mean or self.scale or self.imagenet:
                raise InputError(f'input "{info.name}" is of {info.dtype}, so it takes no mean and no scale')
            pixels = np.rint(pixels).astype(np.uint8)
        return np.ascontiguousarray(pixels if is_interleaved else pixels.transpose(2, 0, 1))[None]

    def _colours(self, pixels: Array, channels: int | None) -> Array:
        """Without alpha."""
        bands, white = 1 if pixels.shape[2] < 3 else 3, np.iinfo(pixels.dtype).max
        pixels = pixels[..., :bands] * np.float32(255 / white)
        if bands == 3 and (self.grey or channels == 1):
            pixels = pixels @ _LUMA
        pixels = np.broadcast_to(pixels, (*pixels.shape[:2], channels or (1 if self.grey else 3)))
        return pixels[..., ::-1] if self.bgr else pixels

    def _sized(self, pixels: Array, height: int | None, width: int | None) -> Array:
        rows, columns, _ = pixels.shape
        width, height = _size(self.resize) if self.resize else (width or columns, height or rows)
        if self.crop:
            kept = max(min(rows, columns * height // width), 1), max(min(columns, rows * width // height), 1)
            pixels = pixels[(rows - kept[0]) // 2 :, (columns - kept[1]) // 2 :][: kept[0], : kept[1]]
        return _resized(_resized(pixels, 0, height), 1, width)

    def _normalised(self, pixels: Array) -> Array:
        if self.imagenet and (self.mean or self.scale or self.bgr):
            raise InputError("--imagenet sets the mean and the scale of RGB, so it goes without --mean, --scale, --bgr")
        mean, scale = _IMAGENET if self.imagenet else (self.mean or "0", self.scale or "1")
        result: Array = (pixels - _numbers("--mean", mean, pixels)) * _numbers("--scale", scale, pixels)
        return result


def _resized(pixels: Array, axis: int, size: int) -> Array:
    """By Pillow's bilinear filter, which most models are trained with. That of libvips shifts what it enlarges."""
    old = pixels.shape[axis]
    if size == old:
        return pixels
    distances = np.arange(old) + 0.5 - (np.arange(size)[:, None] + 0.5) * old / size
    weights = np.maximum(1 - abs(distances) * min(size / old, 1), 0).astype(np.float32)
    return np.moveaxis(np.tensordot(weights / weights.sum(1, keepdims=True), pixels, (1, axis)), 0, axis)


def _size(text: str) -> Sequence[int]:
    sides = text.lower().split("x")
    if len(sides) > 2 or not all(side.isdecimal() and int(side) for side in sides):
        raise InputError(f'--resize takes WIDTHxHEIGHT, such as 320x240, or one number for both, not "{text}"')
    if max(map(int, sides)) > _LONGEST_SIDE:
        raise InputError(f"a picture cannot be resized to {text}: a side may be at most {_LONGEST_SIDE}")
    return int(sides[0]), int(sides[-1])


def _numbers(option: str, text: str, pixels: Array) -> Array:
    try:
        parts = (part.partition("/") for part in text.split(","))
        numbers = [float(Fraction(above) / Fraction(below if slash else 1)) for above, slash, below in parts]
    except (ValueError, ArithmeticError):
        raise InputError(f'{option} takes numbers such as 0.5 or 1/255, with commas between, not "{text}"') from None
    if len(numbers) not in (1, pixels.shape[2]):
        raise InputError(
            f"{option} takes one number, or one for each of {pixels.shape[2]} channels, not {len(numbers)}"
        )
    return np.array(numbers, np.float32)
