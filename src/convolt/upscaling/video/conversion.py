"""The graphs between a frame's planes and its colours, which are (1, bands, height, width) from 0 to 1.

Each is one flat formula for a pixel, short enough to be fused into a kernel's load or to be a single kernel.
"""

import functools
import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from convolt.graph.build import cast, constant, elementwise, placeholder, rescaled
from convolt.graph.core import Tensor
from convolt.graph.movement import concatenate, reindex, reshape
from convolt.graph.primitives import Reindex, positions
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int, Shape, known, maximum, minimum
from convolt.upscaling.raster import Sides
from convolt.upscaling.video.pixel_format import Coding, PixelFormat

#: Along one axis, places with their weights.
Taps: TypeAlias = list[tuple[Int, float]]


def named(planes: Iterable[Array]) -> dict[str, Array]:
    return {f"plane {n}": plane for n, plane in enumerate(planes)}


def plane_inputs(format: PixelFormat, sides: Sides) -> dict[str, Tensor]:
    return {f"plane {n}": placeholder(shape, format.dtype) for n, shape in enumerate(format.shapes(sides))}


def decode(inputs: Iterable[Tensor], coding: Coding) -> Tensor:
    """Chroma is interpolated linearly between its sites."""
    planes, format = [cast(plane, DType.F32) for plane in inputs], coding.format
    weights, zeros = coding.affine()
    shape, inverse = (1, format.colours, *planes[0].shape), np.linalg.inv(weights)
    terms = [_each_channel(-inverse @ zeros)]
    for plane, steps, offsets, column in zip(planes, format.plane_steps, coding.offsets, inverse.T, strict=False):
        axes = zip(positions(shape)[2:], shape[2:], steps, offsets, strict=True)
        total, factor = _filtered(plane, shape, *(_between_sites(*axis) for axis in axes))
        terms.append(total * _each_channel(factor * column))
    colour = elementwise("clamp", _sum(terms), 0, 1)
    if not format.has_alpha:
        return colour
    return concatenate([colour, reshape(planes[-1], (1, 1, *shape[2:])) * (1 / (2**format.depth - 1))], axis=1)


def encode(colour: Tensor, coding: Coding) -> dict[str, Tensor]:
    """Each chroma sample is the mean of a box about its site. Grey may become colour, and colour grey."""
    format, (bands, height, width) = coding.format, known(colour.shape[1:])
    weights, zeros = coding.affine()
    if bands <= 2:
        weights = weights.sum(1, keepdims=True)
    elif format.colours == 1:
        weights = weights * np.array([0.2126, 0.7152, 0.0722])
    rows = [(dict(enumerate(row)), zero) for row, zero in zip(weights, zeros, strict=True)]
    rows += [({bands - 1: 2**format.depth - 1}, 0)] * format.has_alpha
    # As one tall plane, the colours are stored without the spare lanes that a block of channels would have.
    tall, planes = reshape(elementwise("clamp", colour, 0, 1), (bands * height, width)), {}
    layouts = zip(format.shapes((height, width)), format.plane_steps, coding.offsets, strict=True)
    for n, ((shares, zero), (shape, steps, offsets)) in enumerate(zip(rows, layouts, strict=True)):
        down, across = map(_about_site, positions(shape), (height, width), steps, offsets)
        terms = []
        for band, share in shares.items():
            total, factor = _filtered(tall, shape, [(band * height + y, weight) for y, weight in down], across)
            terms.append(total * float(share * factor))
        samples = elementwise("minimum", _sum(terms) + float(zero), 2**format.depth - 1)
        planes[f"plane {n}"] = cast(elementwise("rint", samples), format.dtype)
    return planes


def _between_sites(pixel: Int, size: Int, step: int, offset: float) -> Taps:
    """Linear interpolation is repetition, and then a box. Between two centred samples, its three taps meet only two."""
    taps = [(0, 0.75), (pixel % 2 * 2 - 1, 0.25)] if offset == 0.5 else _box(-offset, step)
    return [(_confined(pixel + shift, size) // step, weight) for shift, weight in taps]


def _about_site(sample: Int, size: Int, step: int, offset: float) -> Taps:
    return [(_confined(sample * step + shift, size), weight) for shift, weight in _box(offset - (step - 1) / 2, step)]


def _box(start: float, width: int) -> Taps:
    """A mean of `width` pixels, the first of which may lie between two."""
    places = range(math.floor(start), math.ceil(start) + width)
    return [(i, min(i - start + 1, start + width - i, 1) / width) for i in places]


def _confined(i: Int, size: Int) -> Int:
    return minimum(maximum(i, 0), size - 1)


def _filtered(plane: Tensor, shape: Shape, down: Taps, across: Taps) -> tuple[Tensor, float]:
    """The weighted sum, but for a factor. Taps of equal weight share their multiplication."""
    alike = defaultdict[float, list[Tensor]](list)
    for (y, one), (x, other) in itertools.product(down, across):
        alike[one * other].append(reindex(plane, shape, Reindex((y, x))))
    factor = min(alike)
    return _sum([rescaled(_sum(taps), weight / factor) for weight, taps in alike.items()]), factor


def _each_channel(numbers: Array) -> Tensor:
    return constant(numbers.reshape(-1, 1, 1), DType.F32)


def _sum(terms: Sequence[Tensor]) -> Tensor:
    return functools.reduce(operator.add, terms)
