"""The graph around a network that takes a picture's own pixels and gives the result's.

All of it runs on the device, and most of it fuses into the network's first load and last store.
"""

import numpy as np

from convolt.formats.network import Network
from convolt.graph.build import cast, constant, elementwise, placeholder, where
from convolt.graph.convolution import conv, conv_transpose
from convolt.graph.core import Graph, Tensor, open_size
from convolt.graph.movement import concatenate, crop, pad, repeat, reshape, transpose
from convolt.graph.pooling import Pool, pool
from convolt.scalar.dtypes import DType
from convolt.scalar.index import known
from convolt.upscaling.geometry import Geometry, apply

_LUMA = (0.299, 0.587, 0.114)  # BT.601, as in waifu2x and JPEG
_SPREAD = 7  # pixels; networks look farther, but hardly heed what they see there


def wrap(network: Network, geometry: Geometry, bands: int, dtype: DType, result_dtype: DType) -> Graph:
    """For pictures of (height, width, bands): grey or RGB, either with alpha last, in uint8 or uint16."""
    picture = placeholder((open_size(0), open_size(1), bands), dtype)
    y = upscale_planes(network, geometry, to_planes(picture))
    return Graph({"picture": picture}, {"result": to_pixels(y, result_dtype)})


def upscale_planes(network: Network, geometry: Geometry, planes: Tensor) -> Tensor:
    colour, alpha = split_alpha(planes)
    y = _upscale_colour(network, geometry, _spread(colour, alpha) if alpha else colour)
    return concatenate([y, _upscale_alpha(network, geometry, alpha)], axis=1) if alpha else y


def to_planes(picture: Tensor) -> Tensor:
    """As (1, bands, height, width), from 0 to 1."""
    planes = transpose(reshape(picture, (1, *picture.shape)), (0, 3, 1, 2))
    return cast(planes, DType.F32) * (1 / picture.dtype.limits[1])


def to_pixels(planes: Tensor, dtype: DType) -> Tensor:
    y = transpose(cast(elementwise("rint", _clamp(planes) * dtype.limits[1]), dtype), (0, 2, 3, 1))
    return reshape(y, y.shape[1:])


def split_alpha(planes: Tensor) -> tuple[Tensor, Tensor | None]:
    bands = int(planes.shape[1])
    return (planes, None) if bands % 2 else (_channels(planes, 0, bands - 1), _channels(planes, bands - 1, 1))


def _spread(colour: Tensor, alpha: Tensor) -> Tensor:
    """Give fully transparent pixels the colour of the visible ones nearby, so that what they hide makes no rim."""
    is_visible, (y, x) = alpha > 0, np.ogrid[-_SPREAD : _SPREAD + 1, -_SPREAD : _SPREAD + 1]
    mask, nearness = cast(is_visible, DType.F32), 100 / (1 + x * x + y * y) ** 2

    def blur(planes: Tensor) -> Tensor:
        weights = constant(np.broadcast_to(nearness, (*known(planes.shape[1:2]), 1, *nearness.shape)), DType.F32)
        return conv(planes, weights, padding=[(_SPREAD, _SPREAD)] * 2, groups=planes.shape[1])

    return where(is_visible, colour, blur(colour * mask) / elementwise("maximum", blur(mask), 1e-3))


def _upscale_colour(network: Network, geometry: Geometry, x: Tensor) -> Tensor:
    if x.shape[1] == geometry.channels:
        return _apply(network, geometry, x)
    if geometry.channels == 3:
        return _luma(_clamp(_apply(network, geometry, repeat(x, (1, 3, 1, 1)))))
    # A luma model: each colour's difference from the luma is resampled classically, and added back.
    luma = _luma(x)
    return _cubic(x - luma, geometry.scale) + _clamp(_apply(network, geometry, luma))


def _upscale_alpha(network: Network, geometry: Geometry, alpha: Tensor) -> Tensor:
    """As a grey picture, but within the range of the nearest pixels, so that what is opaque or clear stays just so."""
    if geometry.scale == 1:
        return alpha
    around, times = [Pool(3, before=1, after=1)] * 2, (1, 1, geometry.scale, geometry.scale)
    low, high = (repeat(pool(function, alpha, around), times) for function in ("minimum", "maximum"))
    return elementwise("clamp", _upscale_colour(network, geometry, alpha), low, high)


def _apply(network: Network, geometry: Geometry, x: Tensor) -> Tensor:
    sides, times, margin = x.shape[2:], geometry.enlargement, geometry.margin
    amounts = [(margin, full - margin - times * n) for n, full in zip(sides, geometry.padded(sides), strict=True)]
    y = apply(network, pad(repeat(x, (1, 1, times, times)), [(0, 0), (0, 0), *amounts], "replicate"))
    return crop(y, (0, 0, geometry.trim, geometry.trim), (*y.shape[:2], *(geometry.scale * n for n in sides)))


def _cubic(x: Tensor, scale: int) -> Tensor:
    """Catmull-Rom enlargement about the pixels' centres, as a transposed convolution of each channel."""
    if scale == 1:
        return x
    taps = 4 * scale + scale % 2
    d = np.abs(np.arange(taps) - (taps - 1) / 2) / scale
    line = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
    weights, cut = constant(np.outer(line, line)[None, None], DType.F32), 2 * scale + (taps - scale) // 2
    planes = pad(transpose(x, (1, 0, 2, 3)), [(0, 0), (0, 0), (2, 2), (2, 2)], "replicate")
    return transpose(conv_transpose(planes, weights, None, [scale] * 2, [(cut, cut)] * 2), (1, 0, 2, 3))


def _luma(rgb: Tensor) -> Tensor:
    red, green, blue = (_channels(rgb, channel, 1) * weight for channel, weight in enumerate(_LUMA))
    return red + green + blue


def _clamp(x: Tensor) -> Tensor:
    return elementwise("clamp", x, 0, 1)


def _channels(x: Tensor, first: int, count: int) -> Tensor:
    return crop(x, (0, first, 0, 0), (1, count, *x.shape[2:]))
