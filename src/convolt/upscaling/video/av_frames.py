"""Between PyAV's frames and planes. FFmpeg's scaler only repacks formats that are not planar, such as NV12."""

from collections.abc import Sequence
from dataclasses import replace

import av
import numpy as np

from convolt.scalar.dtypes import Array
from convolt.upscaling.raster import Sides
from convolt.upscaling.video.clip import Clip
from convolt.upscaling.video.pixel_format import DEPTHS, PixelFormat

_SIDE = 16  # which every step divides


def planar(format: av.VideoFormat) -> PixelFormat:
    """The one that holds the same."""
    if found := PixelFormat.named(format.name):
        return found
    if format.has_palette:
        return PixelFormat("gbr")
    bits = max(each.bits for each in format.components)
    depth, has_alpha = next((n for n in DEPTHS if n >= bits), 16), len(format.components) % 2 == 0
    if format.is_rgb or len(format.components) == 2:
        return PixelFormat("gbr", depth, has_alpha=has_alpha)
    if len(format.components) == 1:
        return PixelFormat("gray", depth)
    steps = _SIDE // format.chroma_height(_SIDE), _SIDE // format.chroma_width(_SIDE)
    return replace(PixelFormat("yuv", depth, steps), has_alpha=has_alpha)


def planes_of(frame: av.VideoFrame, format: PixelFormat, sides: Sides) -> list[Array]:
    """Views, if the frame has that format and size."""
    if (PixelFormat.named(frame.format.name), (frame.height, frame.width)) != (format, sides):
        range = frame.color_range
        frame = frame.reformat(*sides[::-1], format.name, None, None, "BICUBIC", range, range)
    return [_view(plane, format) for plane in frame.planes]


def frame_of(planes: Sequence[Array], clip: Clip) -> av.VideoFrame:
    frame, tags = av.VideoFrame(*clip.sides[::-1], clip.format.name), clip.tags
    for target, plane in zip(frame.planes, planes, strict=True):
        np.copyto(_view(target, clip.format), plane)
    frame.colorspace, frame.color_range, frame.chroma_location = tags.matrix, tags.range, tags.siting
    frame.color_primaries, frame.color_trc = tags.primaries, tags.transfer
    return frame


def _view(plane: av.video.plane.VideoPlane, format: PixelFormat) -> Array:
    rows = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, abs(plane.line_size)).view(format.dtype.numpy)
    return rows[: plane.height, : plane.width][:: 1 if plane.line_size > 0 else -1]
