"""Pooling."""

import math
from typing import Literal

from convolt.errors import ModelError
from convolt.formats.onnx.operators.convolution import AutoPad, padding
from convolt.formats.onnx.operators.table import Ints, Sizes, operator
from convolt.graph import movement, pooling
from convolt.graph.build import cast, constant, count, elementwise, power
from convolt.graph.core import Tensor
from convolt.graph.indexing import scatter, take
from convolt.graph.pooling import Pool
from convolt.graph.primitives import positions
from convolt.graph.reduction import mean, reduce
from convolt.scalar.dtypes import DType
from convolt.scalar.index import product, ravel


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    outputs: int,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    pads: Ints = (),
    storage_order: Literal[0, 1] = 0,
    strides: Ints | None = None,
) -> list[Tensor]:
    pools = _pools(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    results = [pooling.pool("maximum", x, pools)]
    if outputs > 1:
        places = pooling.max_pool_places(x, pools, count(x.shape, ravel(positions(x.shape), x.shape)))
        if storage_order:
            turned = [0, 1, *reversed(range(2, x.rank))]
            numbers = ravel(*([each[axis] for axis in turned] for each in (positions(x.shape), x.shape)))
            places = take(movement.reshape(count(x.shape, numbers), [product(x.shape)]), 0, places)
        results.append(cast(places, DType.I64))
    return results


@operator("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints | None = None,
    pads: Ints = (),
    strides: Ints | None = None,
) -> Tensor:
    """With `count_include_pad`, what overhangs the padding under `ceil_mode` is left out, as in PyTorch and ONNX
    Runtime. In a dilated window, which PyTorch lacks, it counts, as in ONNX's reference.
    """
    pools = _pools(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    if count_include_pad and any(pool.dilation > 1 for pool in pools):
        return pooling.pool("add", x, pools) / math.prod(kernel_shape)
    return pooling.average_pool(x, pools, bool(count_include_pad))


@operator("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints | None = None,
    p: int = 2,
    pads: Ints = (),
    strides: Ints | None = None,
) -> Tensor:
    pools = _pools(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    return power(pooling.pool("add", power(elementwise("absolute", x), p), pools), 1 / p)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce("maximum", x, range(2, x.rank))


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return mean(x, range(2, x.rank))


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return power(reduce("add", power(elementwise("absolute", x), p), range(2, x.rank)), 1 / p)


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    places: Tensor,
    shape: Sizes | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints | None = None,
) -> Tensor:
    if shape is None:
        axes = zip(x.shape[2:], _pools(x, kernel_shape, "NOTSET", pads, strides, None, 0), strict=True)
        shape = [*x.shape[:2], *((n - 1) * pool.stride + pool.size - pool.before - pool.after for n, pool in axes)]
    zeros = movement.broadcast(constant(0, x.dtype), [product(shape)])
    return movement.reshape(scatter(zeros, {0: movement.along(places, 0, 1)}, movement.along(x, 0, 1)), shape)


def _pools(
    x: Tensor, taps: Ints, auto_pad: AutoPad, pads: Ints, strides: Ints | None, dilations: Ints | None, ceil_mode: int
) -> list[Pool]:
    if len(taps) != x.rank - 2:
        raise ModelError(f"kernel_shape {taps} does not suit an input of {x.rank} axes")
    ones, amounts = [1] * len(taps), padding(x.shape[2:], taps, auto_pad, pads, strides, dilations)
    axes = zip(taps, strides or ones, dilations or ones, amounts, strict=True)
    return [Pool(size, stride, dilation, *pair, bool(ceil_mode)) for size, stride, dilation, pair in axes]
