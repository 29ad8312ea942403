"""Operators that make tensors from sizes and numbers, or pass them on."""

import numpy as np

from convolt.errors import ModelError
from convolt.formats.torch.operators.table import Operand, as_tensor, operator
from convolt.graph.build import cast, constant
from convolt.graph.core import Tensor
from convolt.graph.movement import broadcast
from convolt.scalar.dtypes import DType
from convolt.scalar.index import known

_FORM = ("size", "stride", "dtype")


@operator("alias", "clone", "contiguous", "detach", "lift_fresh_copy")
def identity(x: Tensor) -> Tensor:
    return x


@operator("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    """Not while training."""
    if train and p:
        raise ModelError("training is not supported")
    return x


@operator("native_dropout")
def dropout_with_mask(x: Tensor, p: float, train: bool | None) -> list[Tensor]:
    """Not while training."""
    return [dropout(x, p, train is not False), broadcast(constant(True), x.shape)]


@operator("to", "_to_copy", "type_as", shaping=["other"])
def convert(x: Tensor, dtype: DType | None = None) -> Tensor:
    """float64 is taken as float32."""
    return cast(x, dtype or x.dtype)


@operator("zeros", "zeros_like", "new_zeros", "zero", "empty", "empty_like", "new_empty", shaping=_FORM)
def zeros(like: object, result: Tensor) -> Tensor:
    return full(like, 0, result)


@operator("ones", "ones_like", "new_ones", shaping=_FORM)
def ones(like: object, result: Tensor) -> Tensor:
    return full(like, 1, result)


@operator("full", "full_like", "new_full", shaping=_FORM)
def full(like: object, fill_value: Operand, result: Tensor) -> Tensor:
    return broadcast(as_tensor(fill_value, result.dtype), result.shape)


@operator("fill")
def fill(x: Tensor, value: Operand) -> Tensor:
    return full(x, value, x)


@operator("copy")
def copy(x: Tensor, src: Operand) -> Tensor:
    return full(x, src, x)


@operator("scalar_tensor", shaping=_FORM)
def scalar(value: float, result: Tensor) -> Tensor:
    return constant(value, result.dtype)


@operator("arange", shaping=_FORM)
def steps(first: float, result: Tensor, end: float | None = None, step: float = 1) -> Tensor:
    return constant((0 if end is None else first) + step * np.arange(*known(result.shape)), result.dtype)


@operator("linspace", shaping=_FORM)
def spaced(start: float, end: float, steps: int, result: Tensor) -> Tensor:
    return constant(np.linspace(start, end, steps), result.dtype)
