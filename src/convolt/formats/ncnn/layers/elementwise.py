"""Arithmetic and activations."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import axis_of, per_channel, shaped, with_channels
from convolt.formats.ncnn.layers.table import AUTO, Flag, Floats, Forward, layer
from convolt.formats.ncnn.weights import Weights
from convolt.graph import activations, build
from convolt.graph.build import constant, elementwise, rescaled, where
from convolt.graph.core import Tensor
from convolt.graph.movement import along, narrow, reshape
from convolt.scalar.dtypes import DType
from convolt.scalar.index import equal

Unary: TypeAlias = Callable[[Tensor], Tensor]
Binary: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def _unary(function: str) -> Unary:
    return lambda x: elementwise(function, x)


def _binary(function: str) -> Binary:
    return lambda a, b: elementwise(function, a, b)


def _swapped(function: Binary) -> Binary:
    return lambda a, b: function(b, a)


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    return elementwise("maximum", a, b) + elementwise("softplus", 0 - elementwise("absolute", a - b))


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    return elementwise("floor", a / b)


def _remainder(rounding: str) -> Binary:
    return lambda a, b: a - elementwise(rounding, a / b) * b


#: In the order of their numbers.
_UNARY: list[Unary] = [
    *map(_unary, ("absolute", "negative", "floor", "ceil")),
    *(functools.partial(build.power, exponent=exponent) for exponent in (2, 0.5, -0.5)),
    *map(_unary, ("exp", "log", "sin", "cos", "tan", "arcsin", "arccos", "arctan")),
    lambda x: 1 / x,
    _unary("tanh"),
    lambda x: elementwise("log", x) * (1 / math.log(10)),
    *map(_unary, ("rint", "trunc")),
    lambda x: where(x > 0, 1, where(x < 0, -1, 0)),
    *map(_unary, ("expm1", "sinh", "arcsinh", "cosh", "arccosh", "arctanh", "log1p")),
]
_BINARY: list[Binary] = [
    *map(_binary, ("add", "subtract", "multiply", "divide", "maximum", "minimum")),
    build.power,
    *map(_swapped, (operator.sub, operator.truediv, build.power)),
    *(build.arctan2, _swapped(build.arctan2)),
    *(_remainder("trunc"), _swapped(_remainder("trunc"))),
    _log_add_exp,
    *(_floor_divide, _swapped(_floor_divide)),
    *(_remainder("rint"), _swapped(_remainder("rint"))),
]
UnaryType: TypeAlias = Literal[
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27
]
BinaryType: TypeAlias = Literal[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18]

for _name in ("Sigmoid", "TanH", "Swish", "Mish", "Softplus", "Erf"):
    layer(_name)(_unary(_name.lower()))
layer("AbsVal")(_unary("absolute"))
layer("BNLL")(_unary("softplus"))


@layer("UnaryOp", {"op_type": 0})
def unary(x: Tensor, *, op_type: UnaryType = 0) -> Tensor:
    return _UNARY[op_type](x)


@layer("BinaryOp", {"op_type": 0, "with_scalar": 1, "b": 2})
def binary(
    x: Tensor, y: Tensor | None = None, *, op_type: BinaryType = 0, with_scalar: Flag = 0, b: float = 0
) -> Tensor:
    if with_scalar:
        return _BINARY[op_type](x, constant(b, DType.F32))
    if y is None:
        raise ModelError("it has neither a second input nor a scalar")
    return _BINARY[op_type](_aligned(x, y), _aligned(y, x))


def _aligned(x: Tensor, other: Tensor) -> Tensor:
    """Missing axes are the inner ones, except for a line that is not as long as the other's outermost axis."""
    ones = [1] * (other.rank - x.rank)
    if ones and x.rank == 2 and x.shape[1] != 1 and not equal(x.shape[1], other.shape[1]):
        return shaped(x, (*ones, x.shape[1]))
    return shaped(x, (*x.shape[1:], *ones))


@layer("Eltwise", {"op_type": 0, "coeffs": 1})
def combine(*blobs: Tensor, op_type: Literal[0, 1, 2] = 0, coeffs: Floats = ()) -> Tensor:
    function, first = ("multiply", "add", "maximum")[op_type], blobs[0]
    terms = [shaped(x, first.shape[1:]) if x.rank != first.rank else x for x in blobs]
    if function == "add" and coeffs:
        terms = [rescaled(x, coefficient) for x, coefficient in zip(terms, coeffs, strict=True)]
    return functools.reduce(_binary(function), terms)


@layer("Scale", {"scale_data_size": 0, "bias_term": 1})
def scale(weights: Weights, *, scale_data_size: int = 0, bias_term: Flag = 0) -> Forward:
    """No bias if the scale is a second input."""
    if scale_data_size == AUTO:
        if bias_term:
            raise ModelError("a scale that is an input cannot have a bias")
        return lambda x, y: x * shaped(y, (x.shape[1], *[1] * (x.rank - 2)))
    factors = weights.floats(scale_data_size)
    if not bias_term:
        return lambda x: x * per_channel(factors, x)
    bias = weights.floats(scale_data_size)
    return lambda x: x * per_channel(factors, x) + per_channel(bias, x)


@layer("Bias", {"bias_data_size": 0})
def bias(weights: Weights, *, bias_data_size: int = 0) -> Forward:
    values = constant(weights.floats(bias_data_size))

    def forward(x: Tensor) -> Tensor:
        planes = with_channels(x)
        return reshape(planes + along(narrow(values, 0, 0, int(planes.shape[1])), 1, planes.rank), x.shape)

    return forward


@layer("Dropout", {"scale": 0})
def dropout(x: Tensor, *, scale: float = 1) -> Tensor:
    return rescaled(x, scale)


@layer("Power", {"power": 0, "scale": 1, "shift": 2})
def power(x: Tensor, *, power: float = 1, scale: float = 1, shift: float = 0) -> Tensor:
    return build.power(rescaled(x, scale, shift), power)


@layer("Exp", {"base": 0, "scale": 1, "shift": 2})
def exponential(x: Tensor, *, base: float = -1, scale: float = 1, shift: float = 0) -> Tensor:
    return elementwise("exp", rescaled(x, scale * _log(base), shift * _log(base)))


@layer("Log", {"base": 0, "scale": 1, "shift": 2})
def logarithm(x: Tensor, *, base: float = -1, scale: float = 1, shift: float = 0) -> Tensor:
    return rescaled(elementwise("log", rescaled(x, scale, shift)), 1 / _log(base))


def _log(base: float) -> float:
    return 1 if base == -1 else math.log(base)


@layer("ReLU", {"slope": 0}, takes_integers=True)
def relu(x: Tensor, *, slope: float = 0) -> Tensor:
    if slope and not x.dtype.is_float:
        raise ModelError("it cannot give a quantised blob a slope")
    return elementwise("leaky_relu", x, slope) if slope else elementwise("relu", x)


@layer("PReLU", {"num_slope": 0})
def prelu(weights: Weights, *, num_slope: int = 0) -> Forward:
    slopes = weights.floats(num_slope)
    return lambda x: elementwise("leaky_relu", x, per_channel(slopes, x))


@layer("Clip", {"min": 0, "max": 1})
def clip(x: Tensor, *, min: float = -math.inf, max: float = math.inf) -> Tensor:
    return elementwise("clamp", x, min, max)


@layer("HardSigmoid", {"alpha": 0, "beta": 1})
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return activations.hard_sigmoid(x, alpha, beta)


@layer("HardSwish", {"alpha": 0, "beta": 1})
def hard_swish(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return x * hard_sigmoid(x, alpha=alpha, beta=beta)


@layer("ELU", {"alpha": 0})
def elu(x: Tensor, *, alpha: float = 0.1) -> Tensor:
    return elementwise("elu", x, alpha)


@layer("SELU", {"alpha": 0, "lambda_": 1})
def selu(x: Tensor, *, alpha: float = 1.67326324, lambda_: float = 1.050700987) -> Tensor:
    return lambda_ * elu(x, alpha=alpha)


@layer("CELU", {"alpha": 0})
def celu(x: Tensor, *, alpha: float = 1) -> Tensor:
    return activations.celu(x, alpha)


@layer("GELU", {"fast_gelu": 0})
def gelu(x: Tensor, *, fast_gelu: Flag = 0) -> Tensor:
    return elementwise("gelu_tanh" if fast_gelu else "gelu", x)


@layer("Threshold", {"threshold": 0})
def step(x: Tensor, *, threshold: float = 0) -> Tensor:
    return where(x > threshold, 1, 0)


@layer("Shrink", {"bias": 0, "lambd": 1})
def shrink(x: Tensor, *, bias: float = 0, lambd: float = 0.5) -> Tensor:
    return activations.shrink(x, lambd, bias)


@layer("GLU", {"axis": 0})
def gated(x: Tensor, *, axis: int = 0) -> Tensor:
    return activations.gated(x, axis_of(axis, x.rank - 1))


ACTIVATION = {"activation_type": 9, "activation_params": 10}

#: By their numbers, each with the names of its parameters.
_ACTIVATIONS: list[tuple[Callable[..., Tensor], tuple[str, ...]]] = [
    (lambda x: x, ()),
    (relu, ()),
    (relu, ("slope",)),
    (clip, ("min", "max")),
    (_unary("sigmoid"), ()),
    (_unary("mish"), ()),
    (hard_swish, ("alpha", "beta")),
]


@dataclass(frozen=True, kw_only=True)
class Activation:
    """One that is fused into another layer."""

    activation_type: Literal[0, 1, 2, 3, 4, 5, 6] = 0
    activation_params: Floats = ()

    def __post_init__(self) -> None:
        if len(self.activation_params) < len(names := _ACTIVATIONS[self.activation_type][1]):
            raise ModelError(f"activation_type {self.activation_type} needs the activation_params {', '.join(names)}")

    def __call__(self, x: Tensor) -> Tensor:
        function, names = _ACTIVATIONS[self.activation_type]
        return function(x, **dict(zip(names, self.activation_params, strict=False)))
