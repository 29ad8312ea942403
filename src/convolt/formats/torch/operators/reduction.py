"""Reductions, and what is made of them along one axis."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from convolt.formats.torch.operators.elementwise import arithmetic
from convolt.formats.torch.operators.table import Ints, operator
from convolt.graph import reduction
from convolt.graph.build import cast, elementwise, power
from convolt.graph.core import Tensor
from convolt.graph.movement import along, reshape
from convolt.graph.reduction import reduce
from convolt.scalar.dtypes import DType

Dims: TypeAlias = int | Ints | None
Reducer: TypeAlias = Callable[[Tensor, Sequence[int]], Tensor]

_FORM = ("keepdim", "dtype")
_REDUCERS: dict[str, Reducer] = {
    "sum": partial(reduce, "add"),
    "prod": partial(reduce, "multiply"),
    "amax": partial(reduce, "maximum"),
    "amin": partial(reduce, "minimum"),
    "any": partial(reduce, "maximum"),
    "all": partial(reduce, "minimum"),
    "mean": reduction.mean,
    "logsumexp": reduction.log_sum_exp,
    "softmax": reduction.softmax,
    "log_softmax": reduction.log_softmax,
    "cumsum": lambda x, axes: reduction.accumulate("add", x, axes[0]) if axes else x,
    "cumprod": lambda x, axes: reduction.accumulate("multiply", x, axes[0]) if axes else x,
}


def _axes(x: Tensor, dim: Dims) -> list[int]:
    """None at all stands for every axis."""
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return [each % x.rank for each in dims if x.rank]


def _reduction(reducer: Reducer) -> Callable[..., Tensor]:
    def apply(x: Tensor, result: Tensor, dim: Dims = None) -> Tensor:
        return reshape(reducer(cast(x, result.dtype), _axes(x, dim)), result.shape)

    return apply


def _position(function: str) -> Callable[..., Tensor]:
    def apply(x: Tensor, result: Tensor, dim: int | None) -> Tensor:
        x, axis = (along(x, 0, 1), 0) if dim is None or not x.rank else (x, dim % x.rank)
        return reshape(reduction.arg_extreme(function, x, axis), result.shape)

    return apply


def _extreme(function: str) -> Callable[..., list[Tensor]]:
    def apply(x: Tensor, result: Tensor, dim: int | None = None, other: Tensor | None = None) -> list[Tensor]:
        if other:
            return [arithmetic(function, result.dtype, x, other)]
        values = reshape(reduce(function, x, _axes(x, dim)), result.shape)
        return [values] if dim is None else [values, _position(function)(x, result, dim)]

    return apply


for _name, _reducer in _REDUCERS.items():
    operator(_name, shaping=_FORM)(_reduction(_reducer))
for _name, _function in {"max": "maximum", "min": "minimum"}.items():
    operator(_name, shaping=_FORM)(_extreme(_function))
    operator(f"arg{_name}", shaping=_FORM)(_position(_function))


@operator("var", shaping=_FORM)
def variance(
    x: Tensor, result: Tensor, dim: Dims = None, unbiased: bool = True, correction: float | None = None
) -> Tensor:
    axes = _axes(x, dim)
    count = math.prod(int(x.shape[axis]) for axis in axes)
    freedom = max(count - (unbiased if correction is None else correction), 0)
    return reshape(reduction.moments(x, axes)[1] * count / freedom, result.shape)


@operator("std", shaping=_FORM)
def deviation(
    x: Tensor, result: Tensor, dim: Dims = None, unbiased: bool = True, correction: float | None = None
) -> Tensor:
    return elementwise("sqrt", variance(x, result, dim, unbiased, correction))


@operator("linalg_vector_norm", shaping=_FORM)
def norm(x: Tensor, ord: float, dim: Dims, result: Tensor) -> Tensor:
    sizes, axes = elementwise("absolute", x), _axes(x, dim)
    if math.isinf(ord):
        y = reduce("maximum" if ord > 0 else "minimum", sizes, axes)
    else:
        y = (
            power(reduce("add", power(sizes, ord), axes), 1 / ord)
            if ord
            else reduce("add", cast(sizes > 0, DType.F32), axes)
        )
    return reshape(y, result.shape)
