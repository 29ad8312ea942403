"""Arithmetic, comparisons and activations."""

import functools
import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from convolt.errors import ModelError
from convolt.formats.onnx.operators.table import axis_of, operator
from convolt.graph import activations, build, movement
from convolt.graph.build import cast, constant, elementwise, where
from convolt.graph.core import Tensor
from convolt.graph.reduction import logarithm
from convolt.graph.sizes import require_constant
from convolt.scalar.dtypes import Array, DType

_ON_FLOATS = {
    **{
        name: name.lower()
        for name in ["Ceil", "Floor", "Sqrt", "Exp", "Expm1", "Log1p", "Erf", "Sigmoid", "Softplus", "Mish"]
    },
    **{name: name.lower() for name in ["Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"]},
    **{f"A{name}": f"arc{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    "Round": "rint",
    "HardSwish": "hard_swish",
}
_UNARY = {"Abs": "absolute", "Neg": "negative", "Relu": "relu"}
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    **{prefix + name: f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor") for prefix in ("", "Bitwise")},
}


def _unary(function: str, takes_integers: bool) -> Callable[..., Tensor]:
    def apply(x: Tensor) -> Tensor:
        return elementwise(function, x) if takes_integers else cast(elementwise(function, cast(x, DType.F32)), x.dtype)

    return apply


def _binary(function: str) -> Callable[..., Tensor]:
    def apply(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        if function == "equal" and a.dtype is DType.BOOL:
            return a ^ b ^ True
        return elementwise(function, a, _aligned(a, b, axis))

    return apply


def _variadic(function: str) -> Callable[..., Tensor]:
    def apply(*parts: Tensor) -> Tensor:
        return functools.reduce(functools.partial(elementwise, function), parts)

    return apply


def _aligned(a: Tensor, b: Tensor, axis: int | None) -> Tensor:
    """Before opset 7, `b` broadcast only on request, and `axis` said where its first axis lies."""
    return b if axis is None else movement.reshape(b, (*b.shape, *[1] * (a.rank - b.rank - axis_of(axis, a.rank))))


for _name, _function in (_ON_FLOATS | _UNARY).items():
    operator(_name)(_unary(_function, _name in _UNARY))
for _name, _function in _BINARY.items():
    operator(_name)(_binary(_function))
for _name, _function in {"Sum": "add", "Max": "maximum", "Min": "minimum"}.items():
    operator(_name)(_variadic(_function))


@operator("Log")
def log(x: Tensor) -> Tensor:
    return logarithm(x)


@operator("Mean")
def mean(*parts: Tensor) -> Tensor:
    return sum(parts[1:], parts[0]) / len(parts)


@operator("Div")
def divide(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
    """An integer divided by zero is zero."""
    return elementwise("divide" if a.dtype.is_float else "quotient", a, _aligned(a, b, axis))


@operator("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: Literal[0, 1] = 0) -> Tensor:
    """Integers only."""
    if a.dtype.is_float:
        raise ModelError("the remainder of floats is not supported")
    return elementwise("fmod" if fmod else "remainder", a, b)


@operator("Pow")
def power(x: Tensor, y: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
    y = _aligned(x, y, axis)
    if x.dtype.is_float:
        return build.power(x, cast(y, DType.F32))
    exact = elementwise("whole_power", x, cast(y, x.dtype))
    if not y.dtype.is_float:
        return exact
    is_whole = elementwise("equal", y, elementwise("floor", y))
    return where(is_whole, exact, cast(build.power(cast(x, DType.F32), y), x.dtype))


@operator("BitShift")
def shift(x: Tensor, y: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    is_within = (y >= 0) & (y < 8 * x.dtype.size)
    if direction == "LEFT":
        return where(is_within, elementwise("left_shift", x, where(is_within, y, 0)), 0)
    return where(is_within, elementwise("right_shift", x, where(is_within, y, 0)), 0 - cast(x < 0, x.dtype))


@operator("Not", "BitwiseNot")
def invert(x: Tensor) -> Tensor:
    return x ^ constant(~np.zeros((), x.dtype.numpy))


@operator("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@operator("Sign")
def sign(x: Tensor) -> Tensor:
    return where(is_nan(x), x, cast(x > 0, x.dtype) - cast(x < 0, x.dtype))


@operator("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return elementwise("not_equal", x, x)


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x <= -math.inf) & bool(detect_negative) | (x >= math.inf) & bool(detect_positive)


@operator("Where")
def select(condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return where(condition, then, otherwise)


@operator("Clip")
def clip(
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Tensor:
    lower, upper = low or min, high or max
    if lower is not None and upper is not None:
        return elementwise("clamp", x, lower, upper)
    if lower is not None:
        return elementwise("maximum", x, lower)
    return x if upper is None else elementwise("minimum", x, upper)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return elementwise("leaky_relu", x, alpha)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor, *, opset: int) -> Tensor:
    if opset < 7 and slope.rank == 1 and x.rank > 2:  # one slope for each channel, from before broadcasting
        slope = movement.along(slope, 1, x.rank)
    return elementwise("leaky_relu", x, slope)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1) -> Tensor:
    return elementwise("elu", x, alpha)


@operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1) -> Tensor:
    return activations.celu(x, alpha)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return elementwise("gelu" if approximate == "none" else "gelu_tanh", x)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return activations.hard_sigmoid(x, alpha, beta)


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + elementwise("absolute", x))


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1) -> Tensor:
    return where(x > alpha, x, 0)


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0, lambd: float = 0.5) -> Tensor:
    return cast(activations.shrink(cast(x, DType.F32), lambd, bias), x.dtype)


@operator("Dropout")
def dropout(
    x: Tensor,
    rate: Tensor | None = None,
    is_training: Array | None = None,
    *,
    opset: int,
    ratio: float = 0.5,
    seed: int = 0,
    is_test: Literal[1] = 1,
) -> tuple[Tensor, Tensor]:
    """Not while training."""
    if is_training is not None and is_training.any() and (rate is None or require_constant(rate).any()):
        raise ModelError("training is not supported")
    return x, movement.broadcast(constant(1, DType.BOOL if opset >= 10 else x.dtype), x.shape)
