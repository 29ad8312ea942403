"""Normalisations."""

from typing import Literal

from convolt.errors import ModelError
from convolt.formats.onnx.operators.table import axis_of, operator
from convolt.graph import movement, pooling, reduction
from convolt.graph.build import elementwise, power, where
from convolt.graph.core import Tensor
from convolt.graph.movement import along


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    is_test: Literal[1] = 1,
) -> list[Tensor]:
    running = []
    if training_mode:
        old = mean, variance
        mean, variance = (along(each, 0, 1) for each in reduction.moments(x, {*range(x.rank)} - {1}))
        running = [a * momentum + b * (1 - momentum) for a, b in zip(old, (mean, variance), strict=True)]
    factor = scale / elementwise("sqrt", variance + epsilon)
    shape = (*factor.shape, *[1] * (x.rank - 1 - factor.rank))  # unless `spatial`, it has the picture's axes already
    return [x * movement.reshape(factor, shape) + movement.reshape(bias - mean * factor, shape), *running]


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return reduction.normalize(x, range(2, x.rank), epsilon) * along(scale, 1, x.rank) + along(bias, 1, x.rank)


@operator("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> Tensor:
    share = int(x.shape[1]) // int(scale.shape[0])  # before opset 21 there was a scale for each group
    scale, bias = (along(movement.repeat(each, [share]), 1, x.rank) for each in (scale, bias))
    return reduction.normalize_groups(x, num_groups, epsilon) * scale + bias


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    mean, variance = reduction.moments(x, range(axis_of(axis, x.rank), x.rank))
    factor = power(variance + epsilon, -0.5)
    y = (x - mean) * factor * scale
    return y + bias if bias else y, mean, factor


@operator("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    length = power(reduction.reduce("add", power(elementwise("absolute", x), p), [axis_of(axis, x.rank)]), 1 / p)
    return where(elementwise("equal", length, 0), 0, x / length)


@operator("LRN")
def response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Tensor:
    if x.rank < 2:
        raise ModelError("its input has no channels")
    across = pooling.Pool(size, before=(size - 1) // 2, after=size // 2)
    return pooling.response_norm(x, [across, *[pooling.Pool(1)] * (x.rank - 2)], alpha, beta, bias)
