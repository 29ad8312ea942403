"""Reductions, and what is made of them along one axis."""

from collections.abc import Callable, Sequence
from functools import partial

from convolt.formats.onnx.operators.table import Ints, Sizes, axes_of, axis_of, operator
from convolt.graph import movement, reduction
from convolt.graph.build import arange, cast, elementwise
from convolt.graph.core import Tensor
from convolt.graph.reduction import reduce
from convolt.scalar.dtypes import DType
from convolt.scalar.index import product

Reducer = Callable[[Tensor, Sequence[int]], Tensor]


def _then(function: str, y: Tensor) -> Tensor:
    return cast(elementwise(function, cast(y, DType.F32)), y.dtype)


_REDUCERS: dict[str, Reducer] = {
    "Sum": partial(reduce, "add"),
    "Prod": partial(reduce, "multiply"),
    "Max": partial(reduce, "maximum"),
    "Min": partial(reduce, "minimum"),
    "Mean": reduction.mean,
    "SumSquare": lambda x, axes: reduce("add", x * x, axes),
    "L1": lambda x, axes: reduce("add", elementwise("absolute", x), axes),
    "L2": lambda x, axes: _then("sqrt", reduce("add", x * x, axes)),
    "LogSum": lambda x, axes: _then("log", reduce("add", x, axes)),
    "LogSumExp": lambda x, axes: cast(reduction.log_sum_exp(cast(x, DType.F32), axes), x.dtype),
}


def _reduction(reducer: Reducer) -> Callable[..., Tensor]:
    def apply(
        x: Tensor, places: Sizes | None = None, *, axes: Ints = (), keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = axes_of(places or axes or range(0 if noop_with_empty_axes else x.rank), x.rank)
        return movement.squeeze(reducer(x, chosen), () if keepdims else chosen)

    return apply


def _position(function: str) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = axis_of(axis, x.rank)
        places = reduction.arg_extreme(function, x, axis, bool(select_last_index))
        return movement.squeeze(cast(places, DType.I64), () if keepdims else [axis])

    return apply


def _running(function: str) -> Callable[..., Tensor]:
    def apply(x: Tensor, places: Sizes, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        (axis,) = axes_of(places, x.rank)
        flipped = [axis] * bool(reverse)
        return movement.flip(reduction.accumulate(function, movement.flip(x, flipped), axis, bool(exclusive)), flipped)

    return apply


def _across(function: Reducer) -> Callable[..., Tensor]:
    def apply(x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
        if opset >= 13:
            return function(x, [axis_of(-1 if axis is None else axis, x.rank)])
        return function(x, range(axis_of(1 if axis is None else axis, x.rank), x.rank))

    return apply


def _hardmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    axis, length = axes[0], product(x.shape[axis] for axis in axes)
    rows = movement.reshape(x, (*x.shape[:axis], length, *x.shape[axes[-1] + 1 :]))
    is_first = elementwise("equal", reduction.arg_extreme("maximum", rows, axis), arange(length, axis, rows.rank))
    return movement.reshape(cast(is_first, x.dtype), x.shape)


for _name, _reducer in _REDUCERS.items():
    operator(f"Reduce{_name}")(_reduction(_reducer))
operator("ArgMax")(_position("maximum"))
operator("ArgMin")(_position("minimum"))
operator("CumSum")(_running("add"))
operator("CumProd")(_running("multiply"))
softmax = operator("Softmax")(_across(reduction.softmax))
operator("LogSoftmax")(_across(reduction.log_softmax))
operator("Hardmax")(_across(_hardmax))
