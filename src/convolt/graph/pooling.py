"""Pooling, as a reduction over a view in which each window is an axis of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from convolt.errors import ModelError
from convolt.graph.build import cast, constant, count, elementwise, power, stored, where
from convolt.graph.core import Tensor, describe
from convolt.graph.movement import reindex, reshape, squeeze
from convolt.graph.primitives import Reindex, check_steps, positions
from convolt.graph.reduction import mean, reduce
from convolt.scalar.dtypes import DType
from convolt.scalar.functions import identity
from convolt.scalar.index import Int, Shape, ceil_div, inside, maximum, minimum, product


@dataclass(frozen=True)
class Pool:
    """How a window slides along one axis. Its padding may depend on an open size."""

    size: int
    stride: int = 1
    dilation: int = 1
    before: Int = 0
    after: Int = 0
    #: Whether there is a last window that overhangs the padding, provided that it does not start in it.
    rounds_up: bool = False

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1:
            raise ModelError("a window's size, stride and dilation must be positive")
        check_steps(self.stride, self.dilation, self.before, self.after)

    def outputs(self, inputs: Int) -> Int:
        room = inputs + self.before + self.after - (self.size - 1) * self.dilation - 1
        if self.rounds_up:
            return minimum(ceil_div(room, self.stride), (inputs + self.before - 1) // self.stride) + 1
        return room // self.stride + 1


def windows(x: Tensor, pools: Sequence[Pool], fill: float) -> Tensor:
    """With `pools` for its last axes, `x` as [..., *outputs, *taps]. Outside `x` that holds `fill`."""
    if not 0 < len(pools) <= x.rank:
        raise ModelError(f"a window of {len(pools)} axes does not suit an input of {describe(x.shape)}")
    kept, space = x.shape[: -len(pools)], x.shape[-len(pools) :]
    outputs = [pool.outputs(size) for pool, size in zip(pools, space, strict=True)]
    shape = (*kept, *outputs, *(pool.size for pool in pools))
    here = positions(shape)
    axes = zip(pools, here[len(kept) : x.rank], here[x.rank :], strict=True)
    source = [i * pool.stride + tap * pool.dilation - pool.before for pool, i, tap in axes]
    needs = [(product(size >= 1 for size in outputs), "it is too small, so that a pooling has nothing left to give")]
    op = Reindex((*here[: len(kept)], *source), inside(source, space))
    return reindex(x, shape, op, constant(fill, x.dtype), needs)


def pool(function: str, x: Tensor, pools: Sequence[Pool]) -> Tensor:
    """Each window combined by "add", "maximum" or "minimum", with the padding left out."""
    taps = range(x.rank, x.rank + len(pools))
    return squeeze(reduce(function, windows(x, pools, identity(function, x.dtype)), taps), taps)


def average_pool(x: Tensor, pools: Sequence[Pool], counts_padding: bool) -> Tensor:
    """What overhangs the padding never counts."""
    total = pool("add", x, pools)
    shape, taps = total.shape[-len(pools) :], product(())
    for each, i, size in zip(pools, positions(shape), x.shape[-len(pools) :], strict=True):
        low, high = (-each.before, size + each.after) if counts_padding else (0, size)
        start = i * each.stride - each.before
        first, stop = ceil_div(low - start, each.dilation), ceil_div(high - start, each.dilation)
        is_whole = not each.rounds_up and (counts_padding or each.before == each.after == 0)
        taps *= each.size if is_whole else minimum(stop, each.size) - maximum(first, 0)
    return total / cast(count(() if isinstance(taps, int) else shape, maximum(taps, 1)), x.dtype)


def max_pool_places(x: Tensor, pools: Sequence[Pool], numbers: Tensor) -> Tensor:
    """The least of `numbers`, which are integers of the shape of `x`, among the largest elements of each window."""
    taps, none = range(x.rank, x.rank + len(pools)), numbers.dtype.limits[1]
    seen = windows(stored(x), pools, x.dtype.limits[0])
    is_best = elementwise("equal", seen, stored(reduce("maximum", seen, taps))) | elementwise("not_equal", seen, seen)
    return squeeze(reduce("minimum", where(is_best, windows(numbers, pools, none), none), taps), taps)


def adaptive_pool(function: str, x: Tensor, sizes: Shape) -> Tensor:
    """The "mean" or the "maximum" over as many cells of the last axes as `sizes` says. Neighbours may overlap."""
    if any(isinstance(cells, int) and cells < 1 for cells in sizes):
        raise ModelError(f"it cannot pool to a size of {describe(sizes)}")
    whole = [axis for axis, cells in enumerate(sizes, x.rank - len(sizes)) if cells == 1]
    x = mean(x, whole) if function == "mean" else reduce(function, x, whole)
    for axis, cells in enumerate(sizes, x.rank - len(sizes)):
        if cells != x.shape[axis]:
            x = _adapt(function, x, axis, int(cells))
    return x


def _adapt(function: str, x: Tensor, axis: int, cells: int) -> Tensor:
    size, combine = x.shape[axis], "add" if function == "mean" else function

    def cell(i: Int) -> tuple[Int, Int]:
        return i * size // cells, ceil_div((i + 1) * size, cells)

    shape = (*x.shape[:axis], cells, *x.shape[axis + 1 :], ceil_div(size, cells) + (size % cells != 0))
    *here, tap = positions(shape)
    start, stop = cell(here[axis])
    op = Reindex((*here[:axis], start + tap, *here[axis + 1 :]), start + tap < stop)
    y = reshape(
        reduce(combine, reindex(x, shape, op, constant(identity(combine, x.dtype), x.dtype)), [x.rank]), shape[:-1]
    )
    line = (cells, *[1] * (x.rank - axis - 1))
    start, stop = cell(positions(line)[0])
    return y / cast(count(line, stop - start), DType.F32) if function == "mean" else y


def response_norm(x: Tensor, pools: Sequence[Pool], alpha: float, beta: float, bias: float) -> Tensor:
    """Local response normalisation. `alpha` weighs the mean square over a window."""
    squares = pool("add", x * x, pools)
    return x * power(bias + squares * (alpha / int(product(each.size for each in pools))), -beta)
