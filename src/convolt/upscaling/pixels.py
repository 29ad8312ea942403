"""The graph around a network that takes a picture's own pixels and gives the result's.

All of it runs on the device, and most of it fuses into the network's first load and last store.
"""

import functools

import numpy as np

from convolt.formats.network import Network
from convolt.graph.build import cast, constant, elementwise, placeholder
from convolt.graph.convolution import conv, conv_transpose
from convolt.graph.core import Graph, Tensor, open_size
from convolt.graph.movement import concatenate, crop, pad, repeat, reshape, transpose
from convolt.scalar.dtypes import DType
from convolt.scalar.index import known
from convolt.upscaling.geometry import Geometry

_LUMA = (0.299, 0.587, 0.114)  # BT.601, as in waifu2x and JPEG
_SPREAD = 7  # pixels; networks look farther, but hardly heed what they see there


def wrap(network: Network, geometry: Geometry, bands: int, dtype: DType) -> Graph:
    """For pictures of (height, width, bands): grey or RGB, either with alpha last, in uint8 or uint16."""
    picture, white = placeholder((open_size(0), open_size(1), bands), dtype), int(np.iinfo(dtype.numpy).max)
    planes = transpose(reshape(picture, (1, *picture.shape)), (0, 3, 1, 2))
    x = elementwise("multiply", cast(planes, DType.F32), 1 / white)

    colours = 3 if bands >= 3 else 1
    if bands == colours:
        y = _upscale_colour(network, geometry, x)
    else:
        alpha = _channels(x, colours, 1)
        y = _upscale_colour(network, geometry, _spread(_channels(x, 0, colours), alpha))
        y = concatenate([y, _cubic(alpha, geometry.scale)], axis=1)

    y = cast(elementwise("rint", elementwise("multiply", _clamp(y), white)), dtype)
    y = transpose(y, (0, 2, 3, 1))
    return Graph({"picture": picture}, {"result": reshape(y, y.shape[1:])})


def _spread(colour: Tensor, alpha: Tensor) -> Tensor:
    """Give fully transparent pixels the colour of the visible ones nearby, so that what they hide makes no rim."""
    is_visible, (y, x) = elementwise("greater", alpha, 0), np.ogrid[-_SPREAD : _SPREAD + 1, -_SPREAD : _SPREAD + 1]
    mask, nearness = cast(is_visible, DType.F32), 100 / (1 + x * x + y * y) ** 2

    def blur(planes: Tensor) -> Tensor:
        weights = constant(np.broadcast_to(nearness, (*known(planes.shape[1:2]), 1, *nearness.shape)), DType.F32)
        return conv(planes, weights, padding=[(_SPREAD, _SPREAD)] * 2, groups=planes.shape[1])

    nearby = elementwise(
        "divide", blur(elementwise("multiply", colour, mask)), elementwise("maximum", blur(mask), 1e-3)
    )
    return elementwise("where", is_visible, colour, nearby)


def _upscale_colour(network: Network, geometry: Geometry, x: Tensor) -> Tensor:
    if x.shape[1] == geometry.channels:
        return _apply(network, geometry, x)
    if geometry.channels == 3:
        return _luma(_clamp(_apply(network, geometry, repeat(x, (1, 3, 1, 1)))))
    # A luma model: each colour's difference from the luma is resampled classically, and added back.
    luma = _luma(x)
    chroma = _cubic(elementwise("subtract", x, luma), geometry.scale)
    return elementwise("add", chroma, _clamp(_apply(network, geometry, luma)))


def _apply(network: Network, geometry: Geometry, x: Tensor) -> Tensor:
    ((name, declared),) = network.inputs.items()
    x = _replicate(repeat(x, (1, 1, geometry.enlargement, geometry.enlargement)), geometry.margin)
    (y,) = network.apply({name: cast(x, declared.dtype)}).values()
    return cast(y, DType.F32)


def _cubic(x: Tensor, scale: int) -> Tensor:
    """Catmull-Rom enlargement about the pixels' centres, as a transposed convolution of each channel."""
    if scale == 1:
        return x
    taps = 4 * scale + scale % 2
    d = np.abs(np.arange(taps) - (taps - 1) / 2) / scale
    line = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2)
    weights, cut = constant(np.outer(line, line)[None, None], DType.F32), 2 * scale + (taps - scale) // 2
    planes = _replicate(transpose(x, (1, 0, 2, 3)), 2)
    return transpose(conv_transpose(planes, weights, None, [scale] * 2, [(cut, cut)] * 2), (1, 0, 2, 3))


def _luma(rgb: Tensor) -> Tensor:
    terms = [elementwise("multiply", _channels(rgb, channel, 1), weight) for channel, weight in enumerate(_LUMA)]
    return functools.reduce(functools.partial(elementwise, "add"), terms)


def _clamp(x: Tensor) -> Tensor:
    return elementwise("clamp", x, 0, 1)


def _channels(x: Tensor, first: int, count: int) -> Tensor:
    return crop(x, (0, first, 0, 0), (1, count, *x.shape[2:]))


def _replicate(x: Tensor, margin: int) -> Tensor:
    return pad(x, [(0, 0), (0, 0), (margin, margin), (margin, margin)], "replicate")
