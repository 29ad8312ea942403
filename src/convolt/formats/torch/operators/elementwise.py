"""Arithmetic, comparisons and activations."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from convolt.formats.torch.operators.table import Operand, as_tensor, axis_of, operator
from convolt.graph import activations, build, movement
from convolt.graph.build import cast, constant, elementwise, where
from convolt.graph.core import Tensor
from convolt.scalar.dtypes import DType

_UNARY = {
    **{name: name for name in ["sqrt", "exp", "expm1", "log", "log1p", "erf", "sigmoid", "mish", "relu"]},
    **{name: name for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{f"a{name}": f"arc{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    "abs": "absolute",
    "neg": "negative",
    "silu": "swish",
    "hardswish": "hard_swish",
}
_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "rint"}
_BINARY = {
    "mul": "multiply",
    "minimum": "minimum",
    "maximum": "maximum",
    **{
        pattern.format(name): f"bitwise_{name}"
        for name in ("and", "or", "xor")
        for pattern in ("bitwise_{}", "logical_{}", "__{}__")
    },
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _unary(function: str) -> Callable[..., Tensor]:
    def apply(x: Tensor, result: Tensor) -> Tensor:
        return elementwise(function, cast(x, result.dtype))

    return apply


def _rounding(function: str) -> Callable[..., Tensor]:
    def apply(x: Tensor) -> Tensor:
        return elementwise(function, x) if x.dtype.is_float else x

    return apply


def _binary(function: str) -> Callable[..., Tensor]:
    def apply(x: Operand, other: Operand, result: Tensor) -> Tensor:
        return arithmetic(function, result.dtype, x, other)

    return apply


def _comparison(function: str) -> Callable[..., Tensor]:
    def apply(x: Tensor, other: Operand) -> Tensor:
        dtypes = [(each if isinstance(each, Tensor) else constant(each, _type_of(each))).dtype for each in (x, other)]
        if DType.F32 in dtypes:
            return arithmetic(function, DType.F32, x, other)
        return arithmetic(function, DType.of(np.result_type(*(each.numpy for each in dtypes))), x, other)

    return apply


def _type_of(number: float) -> DType:
    return DType.F32 if isinstance(number, float) else DType.I32 if abs(number) < 2**31 else DType.I64


def arithmetic(function: str, dtype: DType, *operands: Operand) -> Tensor:
    """With its operands promoted to `dtype`. Booleans count as 0 and 1."""
    promoted = [as_tensor(each, dtype) for each in operands]
    if dtype is DType.BOOL and not function.startswith("bitwise"):
        promoted = [cast(each, DType.I32) for each in promoted]
    return elementwise(function, *promoted)


for _table, _make in ((_UNARY, _unary), (_ROUNDINGS, _rounding), (_BINARY, _binary), (_COMPARISONS, _comparison)):
    for _name, _function in _table.items():
        operator(_name)(_make(_function))


@operator("add")
def add(x: Operand, other: Operand, alpha: float, result: Tensor) -> Tensor:
    return arithmetic("add", result.dtype, x, other if alpha == 1 else as_tensor(other, result.dtype) * alpha)


@operator("sub")
def subtract(x: Operand, other: Operand, alpha: float, result: Tensor) -> Tensor:
    return arithmetic("subtract", result.dtype, x, other if alpha == 1 else as_tensor(other, result.dtype) * alpha)


@operator("rsub")
def subtract_from(x: Tensor, other: Operand, alpha: float, result: Tensor) -> Tensor:
    return subtract(other, x, alpha, result)


@operator("div")
def divide(x: Operand, other: Operand, result: Tensor, rounding_mode: Literal[None, "trunc", "floor"] = None) -> Tensor:
    """An integer divided by zero is zero."""
    if rounding_mode == "floor":
        return floor_divide(x, other, result)
    y = arithmetic("divide" if result.dtype.is_float else "quotient", result.dtype, x, other)
    return elementwise("trunc", y) if rounding_mode and y.dtype.is_float else y


@operator("floor_divide")
def floor_divide(x: Operand, other: Operand, result: Tensor) -> Tensor:
    """Of floats, it is the floor of their rounded quotient."""
    if result.dtype.is_float:
        return elementwise("floor", divide(x, other, result))
    return divide(as_tensor(x, result.dtype) - remainder(x, other, result), other, result)


@operator("remainder")
def remainder(x: Operand, other: Operand, result: Tensor) -> Tensor:
    if result.dtype.is_float:
        return as_tensor(x, DType.F32) - floor_divide(x, other, result) * as_tensor(other, DType.F32)
    return arithmetic("remainder", result.dtype, x, other)


@operator("pow")
def power(x: Operand, exponent: Operand, result: Tensor) -> Tensor:
    if result.dtype.is_float:
        return build.power(as_tensor(x, DType.F32), as_tensor(exponent, DType.F32))
    return arithmetic("whole_power", result.dtype, x, exponent)


@operator("atan2")
def arctan2(y: Tensor, other: Tensor) -> Tensor:
    return build.arctan2(cast(y, DType.F32), cast(other, DType.F32))


@operator("square")
def square(x: Tensor, result: Tensor) -> Tensor:
    return arithmetic("multiply", result.dtype, x, x)


@operator("reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / cast(x, DType.F32)


@operator("rsqrt")
def reciprocal_root(x: Tensor) -> Tensor:
    return build.power(cast(x, DType.F32), -0.5)


@operator("sign")
def sign(x: Tensor) -> Tensor:
    return cast(x > 0, DType.I32) - cast(x < 0, DType.I32)


@operator("isnan")
def is_nan(x: Tensor) -> Tensor:
    return arithmetic("not_equal", x.dtype, x, x)


@operator("bitwise_not")
def invert(x: Tensor) -> Tensor:
    return x ^ constant(~np.zeros((), x.dtype.numpy))


@operator("logical_not")
def negate(x: Tensor) -> Tensor:
    return invert(cast(x, DType.BOOL))


@operator("where")
def select(condition: Tensor, self: Operand, other: Operand, result: Tensor) -> Tensor:
    return where(cast(condition, DType.BOOL), as_tensor(self, result.dtype), as_tensor(other, result.dtype))


@operator("masked_fill")
def masked_fill(x: Tensor, mask: Tensor, value: Operand, result: Tensor) -> Tensor:
    return select(mask, value, x, result)


@operator("clamp", "clip", "clamp_min", "clamp_max")
def clamp(x: Tensor, result: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    function = "minimum" if min is None else "maximum" if max is None else "clamp"
    return arithmetic(function, result.dtype, x, *(bound for bound in (min, max) if bound is not None))


@operator("hardtanh", "relu6")
def hard_tanh(x: Tensor, min_val: float = 0, max_val: float = 6) -> Tensor:
    return elementwise("clamp", x, min_val, max_val)


@operator("hardsigmoid")
def hard_sigmoid(x: Tensor) -> Tensor:
    return activations.hard_sigmoid(x, 1 / 6, 0.5)


@operator("leaky_relu")
def leaky_relu(x: Tensor, negative_slope: float) -> Tensor:
    return elementwise("leaky_relu", x, negative_slope)


@operator("prelu")
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    return elementwise("leaky_relu", x, movement.along(weight, 1, x.rank))


@operator("elu")
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    if scale == input_scale == 1:
        return elementwise("elu", x, alpha)
    return scale * where(x > 0, x, alpha * elementwise("expm1", x * input_scale))


@operator("gelu")
def gelu(x: Tensor, approximate: Literal["none", "tanh"]) -> Tensor:
    return elementwise("gelu" if approximate == "none" else "gelu_tanh", x)


@operator("softplus")
def softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return where(x * beta > threshold, x, elementwise("softplus", x * beta) / beta)


@operator("glu")
def gated(x: Tensor, dim: int) -> Tensor:
    return activations.gated(x, axis_of(dim, x))
