"""Normalisations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import axis_of, per_channel, widened, with_channels
from convolt.formats.ncnn.layers.table import Flag, Forward, layer
from convolt.formats.ncnn.weights import Weights
from convolt.graph import reduction
from convolt.graph.build import constant, elementwise, power
from convolt.graph.core import Tensor
from convolt.graph.movement import reshape
from convolt.graph.pooling import Pool, response_norm
from convolt.scalar.index import equal, product

_LEAST_DEVIATION = np.float32(1e-4)  # in the place of zero


@layer("BatchNorm", {"channels": 0, "eps": 1})
def batch_norm(weights: Weights, *, channels: int = 0, eps: float = 0) -> Forward:
    slope, mean, variance, bias = (weights.floats(channels) for _ in range(4))
    with np.errstate(all="ignore"):
        deviation = np.sqrt(variance + np.float32(eps))
        deviation[deviation == 0] = _LEAST_DEVIATION
        factor, shift = slope / deviation, bias - slope * mean / deviation
    return lambda x: x * per_channel(factor, x) + per_channel(shift, x)


@layer("InstanceNorm", {"channels": 0, "eps": 1, "affine": 2})
def instance_norm(weights: Weights, *, channels: int = 0, eps: float = 0.001, affine: Flag = 1) -> Forward:
    adjust = _channel_affine(weights, channels, affine)

    def forward(x: Tensor) -> Tensor:
        planes = with_channels(x)
        return reshape(adjust(reduction.normalize(planes, range(2, planes.rank), eps)), x.shape)

    return forward


@layer("GroupNorm", {"group": 0, "channels": 1, "eps": 2, "affine": 3})
def group_norm(weights: Weights, *, group: int = 1, channels: int = 0, eps: float = 0.001, affine: Flag = 1) -> Forward:
    adjust = _channel_affine(weights, channels, affine)
    return lambda x: adjust(reduction.normalize_groups(x, group, eps))


def _channel_affine(weights: Weights, channels: int, is_there: int) -> Callable[[Tensor], Tensor]:
    if not is_there:
        return lambda x: x
    gamma, beta = weights.floats(channels), weights.floats(channels)
    return lambda x: x * per_channel(gamma, x) + per_channel(beta, x)


@layer("LayerNorm", {"affine_size": 0, "eps": 1, "affine": 2})
def layer_norm(weights: Weights, *, affine_size: int = 0, eps: float = 0.001, affine: Flag = 1) -> Forward:
    gamma, beta = (constant(weights.floats(affine_size)) if affine else None for _ in range(2))

    def forward(x: Tensor) -> Tensor:
        axes = _inner_axes(x, affine_size)
        y, shape = reduction.normalize(x, axes, eps), x.shape[axes.start :]
        return y * reshape(gamma, shape) + reshape(beta, shape) if gamma and beta else y

    return forward


@layer("RMSNorm", {"affine_size": 0, "eps": 1, "affine": 2})
def rms_norm(weights: Weights, *, affine_size: int = 0, eps: float = 0.001, affine: Flag = 1) -> Forward:
    gamma = constant(weights.floats(affine_size)) if affine else None

    def forward(x: Tensor) -> Tensor:
        axes = _inner_axes(x, affine_size)
        y = x * power(reduction.mean(x * x, axes) + eps, -0.5)
        return y * reshape(gamma, x.shape[axes.start :]) if gamma else y

    return forward


def _inner_axes(x: Tensor, size: int) -> range:
    """The fewest last axes that hold `size` elements. Failing that, all but the outermost of several."""
    firsts = (axis for axis in range(x.rank - 1, 2, -1) if equal(product(x.shape[axis:]), size))
    return range(next(firsts, min(2, x.rank - 1)), x.rank)


@layer(
    "Normalize",
    {"across_spatial": 0, "channel_shared": 1, "eps": 2, "scale_data_size": 3, "across_channel": 4, "eps_mode": 9},
)
def unit_length(
    weights: Weights,
    *,
    across_spatial: Flag = 0,
    channel_shared: Flag = 0,
    eps: float = 0.0001,
    scale_data_size: int = 0,
    across_channel: Flag = 1,
    eps_mode: Literal[0, 1, 2] = 0,
) -> Forward:
    scales = weights.floats(scale_data_size)[: 1 if channel_shared else None]

    def forward(x: Tensor) -> Tensor:
        planes = with_channels(x)
        if not (axes := [1] * across_channel + [*range(2, planes.rank)] * across_spatial):
            return x
        squares = reduction.reduce("add", planes * planes, axes)
        if eps_mode == 1:
            length = elementwise("maximum", power(squares, 0.5), eps)
        else:
            length = power(elementwise("maximum" if eps_mode else "add", squares, eps), 0.5)
        return reshape(planes * (1 / length) * per_channel(scales, planes), x.shape)

    return forward


@layer("LRN", {"region_type": 0, "local_size": 1, "alpha": 2, "beta": 3, "bias": 4})
def local_response(
    x: Tensor, *, region_type: Flag = 0, local_size: int = 5, alpha: float = 1, beta: float = 0.75, bias: float = 1
) -> Tensor:
    window = Pool(local_size, before=local_size // 2, after=(local_size - 1) // 2)
    pools = [window, window] if region_type else [window, Pool(1), Pool(1)]
    return reshape(response_norm(widened(x, 3), pools, alpha, beta, bias), x.shape)


@dataclass(frozen=True, kw_only=True)
class _SoftmaxAxis:
    axis: int = 0
    fixbug0: Flag = 0

    def __post_init__(self) -> None:
        if self.axis and not self.fixbug0:
            raise ModelError("it counts its axis as ncnn no longer does; convert the model again")


@layer("Softmax", {"axis": 0, "fixbug0": 1})
def softmax(x: Tensor, *, along: _SoftmaxAxis) -> Tensor:
    """As in ncnn, an axis other than 0 needs fixbug0."""
    return reduction.softmax(x, [axis_of(along.axis, x.rank - 1) if x.rank > 2 else 1])
