"""Reads shape arithmetic back out of a graph: the elements of a small tensor as indices, open or not."""

import contextlib
import itertools
import operator
from collections.abc import Callable
from functools import cache

from convolt.graph.core import Tensor, in_order
from convolt.graph.primitives import Cast, Count, Map, Reduce, Reindex, Store, broadcast_index, move
from convolt.scalar import index
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int, OpenSizeError, Shape, bounds, known

_MOST_ELEMENTS, _MOST_TENSORS = 64, 256


class DataNeededError(Exception):
    """A value depends on what the graph's `inputs` hold, and not only on their sizes."""

    def __init__(self, inputs: list[Tensor]) -> None:
        self.inputs = inputs


def require_constant(x: Tensor) -> Array:
    """The value of `x`. If it has none, the error says what it would take to make it a constant."""
    if x.value is None:
        inputs = [each for each in in_order([x]) if each.op is None and each.value is None]
        raise DataNeededError(inputs) if inputs else OpenSizeError("a value depends on an open size")
    return x.value


def as_sizes(x: Tensor) -> list[Int]:
    """The elements of `x` in row-major order. Where they cannot be followed, this raises as `require_constant` does."""

    @cache
    def element(tensor: Tensor, place: Shape) -> Int:
        if tensor.value is not None and float(value := tensor.value[known(place)]).is_integer():
            return int(value)
        match tensor.op:
            case Count(index=i):
                return move([i], place)[0]
            case Reindex(source=source, valid=valid):
                *moved, is_valid = move((*source, valid), place)
                return element(tensor.inputs[0], tuple(moved)) if is_valid else operands(tensor, place, 1)[0]
            case Cast() | Store() if tensor.dtype.size >= 4 or tensor.inputs[0].dtype is DType.BOOL:
                return element(tensor.inputs[0], place)
            case Map(function=function) if function in _FUNCTIONS:
                result = _FUNCTIONS[function](*operands(tensor, place))
                if not isinstance(result, int) or result.bit_length() < 64:  # else it wraps, as only NumPy's do
                    return result
            case Reduce(function="multiply", axes=(0,)) if tensor.rank == 1:
                return index.product(as_sizes(tensor.inputs[0]))
        raise OpenSizeError

    def operands(tensor: Tensor, place: Shape, first: int = 0) -> list[Int]:
        return [element(each, broadcast_index(place, each.shape)) for each in tensor.inputs[first:]]

    with contextlib.suppress(OpenSizeError):
        if x.value is None and index.product(known(x.shape)) <= _MOST_ELEMENTS and len(in_order([x])) <= _MOST_TENSORS:
            return [element(x, place) for place in itertools.product(*map(range, known(x.shape)))]
    return [int(each) for each in require_constant(x).flat]


def _of_naturals(function: Callable[[Int, Int], Int]) -> Callable[[Int, Int], Int]:
    """Rounding down and toward zero agree on these, and a divisor that is a size is never zero."""

    def apply(a: Int, b: Int) -> Int:
        if bounds(a)[0] < 0 or bounds(b)[0] < 1:
            raise OpenSizeError
        return function(a, b)

    return apply


_FUNCTIONS: dict[str, Callable[..., Int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "quotient": _of_naturals(operator.floordiv),
    "remainder": _of_naturals(operator.mod),
    "fmod": _of_naturals(operator.mod),
    "minimum": index.minimum,
    "maximum": index.maximum,
    "equal": index.equal,
    "less": operator.lt,
    "greater": operator.gt,
    "where": lambda condition, then, otherwise: then if condition else otherwise,
    **dict.fromkeys(("floor", "ceil", "trunc"), lambda x: x),
}
