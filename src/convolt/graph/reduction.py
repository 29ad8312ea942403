"""Reductions, and the normalisations that are made of them. The axes that are reduced remain, with size 1."""

from collections.abc import Collection

from convolt.graph.build import arange, cast, elementwise, make, number, stored, where
from convolt.graph.core import Tensor
from convolt.graph.movement import narrow, pad, replaced, reshape
from convolt.graph.primitives import Map, Reduce
from convolt.scalar.dtypes import DType
from convolt.scalar.functions import identity
from convolt.scalar.index import Index, bounds, ceil_div, product

#: Elements that are combined in one go. More take two steps, which keeps a device busy and rounding errors small.
_LONGEST = 1 << 13


def reduce(function: str, x: Tensor, axes: Collection[int]) -> Tensor:
    """`function` is "add", "multiply", "maximum" or "minimum"."""
    if not x.dtype.is_float and x.dtype.size < 4:
        return (
            cast(reduce(function, cast(x, DType.I32), axes), x.dtype)
            if 0 not in x.shape
            else _reduce(function, x, axes)
        )
    axes = sorted(axis for axis in set(axes) if x.shape[axis] != 1)
    length = product(x.shape[axis] for axis in axes)
    if bounds(length)[1] <= _LONGEST or x.value is not None or (len(axes) == 1 and isinstance(length, Index)):
        return _reduce(function, x, axes) if axes else x
    if len(axes) > 1:
        return reduce(function, reduce(function, x, axes[1:]), axes[:1])
    (axis,), part = axes, _LONGEST // 8
    x = pad(x, [(0, -length % part * (other == axis)) for other in range(x.rank)], value=identity(function, x.dtype))
    parts = _reduce(function, reshape(x, replaced(x.shape, axis, ceil_div(length, part), part)), [axis + 1])
    return reduce(function, reshape(parts, replaced(x.shape, axis, ceil_div(length, part))), axes)


def _reduce(function: str, x: Tensor, axes: Collection[int]) -> Tensor:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return make(Reduce(function, tuple(axes)), [x], shape, x.dtype)


def mean(x: Tensor, axes: Collection[int]) -> Tensor:
    total, length = reduce("add", x, axes), number(product(x.shape[axis] for axis in set(axes)), x.dtype)
    return total / length if x.dtype.is_float else elementwise("quotient", total, length)


def moments(x: Tensor, axes: Collection[int]) -> tuple[Tensor, Tensor]:
    """The mean and the variance. That is taken about the mean, so a large mean costs it no digits."""
    centre = mean(x, axes)
    deviation = x - centre
    return centre, mean(deviation * deviation, axes)


def normalize(x: Tensor, axes: Collection[int], epsilon: float) -> Tensor:
    """To a mean of 0 and a variance of 1."""
    centre, variance = moments(x, axes)
    return (x - centre) * (1 / elementwise("sqrt", variance + epsilon))


def normalize_groups(x: Tensor, groups: int, epsilon: float) -> Tensor:
    """Each batch item's channels are normalised in `groups`."""
    grouped = reshape(x, replaced(x.shape, 1, groups, x.shape[1] // groups))
    return reshape(normalize(grouped, range(2, grouped.rank), epsilon), x.shape)


def softmax(x: Tensor, axes: Collection[int]) -> Tensor:
    weights = elementwise("exp", x - reduce("maximum", x, axes))
    return weights * (1 / reduce("add", weights, axes))


def log_softmax(x: Tensor, axes: Collection[int]) -> Tensor:
    shifted = x - reduce("maximum", x, axes)
    return shifted - logarithm(reduce("add", elementwise("exp", shifted), axes))


def logarithm(x: Tensor) -> Tensor:
    """In a sum of exponentials, the terms below 1 are added apart: beside a term of 1, they would lose their digits."""
    if not (isinstance(x.op, Reduce) and x.op.function == "add" and x.inputs[0].op == Map("exp")):
        return elementwise("log", x)
    (terms,) = x.inputs
    small, large = (
        reduce("add", where(terms < 1, terms, 0), x.op.axes),
        reduce("add", where(terms < 1, 0, terms), x.op.axes),
    )
    return where(large < 1, elementwise("log", small), elementwise("log", large) + elementwise("log1p", small / large))


def log_sum_exp(x: Tensor, axes: Collection[int]) -> Tensor:
    peak = reduce("maximum", x, axes)
    peak = where(elementwise("absolute", peak) < x.dtype.limits[1], peak, 0)
    return peak + elementwise("log", reduce("add", elementwise("exp", x - peak), axes))


def arg_extreme(function: str, x: Tensor, axis: int, last: bool = False) -> Tensor:
    """The int32 position of the first, or the `last`, "maximum" or "minimum". A NaN beats any number."""
    x = stored(x)
    is_best = elementwise("equal", x, stored(reduce(function, x, [axis]))) | elementwise("not_equal", x, x)
    choice = "maximum" if last else "minimum"
    return reduce(choice, where(is_best, arange(x.shape[axis], axis, x.rank), identity(choice, DType.I32)), [axis])


def accumulate(function: str, x: Tensor, axis: int, exclusive: bool = False) -> Tensor:
    """The running sum or product, by steps that each double the distance covered."""
    size = int(x.shape[axis])

    def delayed(y: Tensor, distance: int) -> Tensor:
        amounts = [(distance * (other == axis), 0) for other in range(x.rank)]
        return narrow(pad(y, amounts, value=identity(function, x.dtype)), axis, 0, size)

    x = delayed(x, 1) if exclusive else x
    for step in range((size - 1).bit_length()):
        x = stored(elementwise(function, x, delayed(x, 1 << step)))
    return x
