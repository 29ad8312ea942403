"""Pooling."""

from collections.abc import Callable

from convolt.formats.torch.operators.table import Ints, each_axis, operator
from convolt.graph import pooling
from convolt.graph.build import constant, count
from convolt.graph.core import Tensor
from convolt.graph.indexing import scatter
from convolt.graph.movement import broadcast, reshape
from convolt.graph.pooling import Pool
from convolt.graph.primitives import positions
from convolt.scalar.index import product, ravel


def _max_pool(axes: int, with_indices: bool) -> Callable[..., list[Tensor]]:
    def apply(
        x: Tensor, kernel_size: Ints, stride: Ints, padding: Ints, dilation: Ints, ceil_mode: bool
    ) -> list[Tensor]:
        pools = _pools(axes, kernel_size, stride, padding, dilation, ceil_mode)
        results = [pooling.pool("maximum", x, pools)]
        if with_indices:
            numbers = count(x.shape, ravel(positions(x.shape)[-axes:], x.shape[-axes:]))
            results.append(pooling.max_pool_places(x, pools, numbers))
        return results

    return apply


def _max_unpool(axes: int) -> Callable[..., Tensor]:
    def apply(x: Tensor, indices: Tensor, result: Tensor) -> Tensor:
        rows = product(x.shape[:-axes])
        zeros = broadcast(constant(0, x.dtype), (rows, product(result.shape[-axes:])))
        x, indices = (reshape(each, (rows, product(x.shape[-axes:]))) for each in (x, indices))
        return reshape(scatter(zeros, {1: indices}, x), result.shape)

    return apply


def _average_pool(axes: int) -> Callable[..., Tensor]:
    def apply(
        x: Tensor,
        kernel_size: Ints,
        stride: Ints,
        padding: Ints,
        ceil_mode: bool,
        count_include_pad: bool,
        divisor_override: int | None = None,
    ) -> Tensor:
        pools = _pools(axes, kernel_size, stride, padding, [1], ceil_mode)
        if divisor_override:
            return pooling.pool("add", x, pools) / divisor_override
        return pooling.average_pool(x, pools, count_include_pad)

    return apply


def _adaptive_pool(function: str, axes: int) -> Callable[..., Tensor]:
    def apply(x: Tensor, result: Tensor) -> Tensor:
        return pooling.adaptive_pool(function, x, result.shape[-axes:])

    apply.__doc__ = "Without the indices." if function == "maximum" else None
    return apply


def _pools(axes: int, taps: Ints, stride: Ints, padding: Ints, dilation: Ints, rounds_up: bool) -> list[Pool]:
    columns = (each_axis(values, axes) for values in (taps, stride or taps, dilation, padding))
    return [Pool(size, step, gap, pad, pad, rounds_up) for size, step, gap, pad in zip(*columns, strict=True)]


for _axes in (1, 2, 3):
    operator(f"max_pool{_axes}d")(_max_pool(_axes, with_indices=False))
    operator(f"max_pool{_axes}d_with_indices")(_max_pool(_axes, with_indices=True))
    operator(f"avg_pool{_axes}d")(_average_pool(_axes))
    operator(f"adaptive_avg_pool{_axes}d", shaping=["output_size"])(_adaptive_pool("mean", _axes))
    operator(f"adaptive_max_pool{_axes}d", shaping=["output_size"])(_adaptive_pool("maximum", _axes))
for _axes in (2, 3):
    operator(f"max_unpool{_axes}d", shaping=["output_size", "stride", "padding"])(_max_unpool(_axes))
