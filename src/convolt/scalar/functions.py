"""The elementwise functions, each defined once.

They are plain NumPy. A kernel's values answer to the same operators and ufuncs, so calling a function with arrays
computes it and calling it with those values compiles it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from convolt.scalar.dtypes import DType

#: A NumPy array, a Python number, or a value inside a kernel.
Number: TypeAlias = Any


def relu(x: Number) -> Number:
    return np.maximum(x, 0)


def leaky_relu(x: Number, slope: Number) -> Number:
    """Also PReLU, whose slope is a tensor."""
    return np.where(x < 0, x * slope, x)


def clamp(x: Number, low: Number, high: Number) -> Number:
    return np.minimum(np.maximum(x, low), high)


def sigmoid(x: Number) -> Number:
    return _logistic(x, 1)


def _logistic(x: Number, steepness: float) -> Number:
    return np.reciprocal(1 + np.exp2(x * (-steepness * math.log2(math.e))))


def swish(x: Number) -> Number:
    return x * sigmoid(x)


def hard_swish(x: Number) -> Number:
    return x * clamp(x * (1 / 6) + 0.5, 0, 1)


def elu(x: Number, alpha: Number) -> Number:
    return np.where(x < 0, alpha * np.expm1(x), x)


def softplus(x: Number) -> Number:
    return relu(x) + log1p(np.exp(-abs(x)))


def mish(x: Number) -> Number:
    return x * np.tanh(softplus(x))


def gelu(x: Number) -> Number:
    """`x` times the normal distribution function."""
    tail = _normal_tail(abs(x))
    return x * np.where(x < 0, tail, 1 - tail)


def gelu_tanh(x: Number) -> Number:
    return x * _logistic(x + 0.044715 * x * x * x, (8 / math.pi) ** 0.5)


def erf(x: Number) -> Number:
    series = [2 / math.pi**0.5 * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(5)]
    return np.where(abs(x) < 0.4, x * _polynomial(x * x, series), _with_sign(1 - 2 * _normal_tail(2**0.5 * abs(x)), x))


def _normal_tail(x: Number) -> Number:
    """The normal distribution's share beyond `x >= 0`, within 2e-8. Its logarithm is fitted by a polynomial."""
    fit = [-1.15110604, -0.45919827, -0.0525336542, 7.12693117e-3, -1.91758492e-4, -1.61269478e-4, 3.37323803e-5]
    return np.exp2(_polynomial(x, [-1, *fit, -2.33447055e-6]))


def log1p(x: Number) -> Number:
    """Near zero, where `1 + x` would lose the digits of `x`, it is `2 atanh(s)` for `s = x / (2 + x)`."""
    s = x / (2 + x)
    return np.where(abs(x) < 0.3, s * _polynomial(s * s, [2 / n for n in (1, 3, 5, 7, 9)]), np.log(1 + x))


def power(x: Number, y: Number) -> Number:
    magnitude, is_odd = np.exp(y * np.log(abs(x))), np.floor(0.5 * y) != 0.5 * y
    of_negative = np.where(np.floor(y) != y, math.nan, np.where(is_odd, -magnitude, magnitude))
    return np.where((y == 0) | (x == 1), 1, np.where(x < 0, of_negative, magnitude))


def sinh(x: Number) -> Number:
    return 0.5 * (np.expm1(x) - np.expm1(-x))


def cosh(x: Number) -> Number:
    return 0.5 * (np.exp(x) + np.exp(-x))


def arcsinh(x: Number) -> Number:
    near = log1p(abs(x) + x * x / (1 + np.sqrt(1 + x * x)))
    return _with_sign(np.where(abs(x) < 1e9, near, np.log(abs(x)) + math.log(2)), x)


def arccosh(x: Number) -> Number:
    return log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1))


def arctanh(x: Number) -> Number:
    return 0.5 * (log1p(x) - log1p(-x))


def tan(x: Number) -> Number:
    return np.sin(x) / np.cos(x)


def arcsin(x: Number) -> Number:
    return 2 * np.arctan(x / (1 + np.sqrt((1 - x) * (1 + x))))


def arccos(x: Number) -> Number:
    return 2 * np.arctan(np.sqrt((1 - x) / (1 + x)))


def ceil(x: Number) -> Number:
    return -np.floor(-x)


def trunc(x: Number) -> Number:
    return _with_sign(np.floor(abs(x)), x)


def quotient(a: Number, b: Number) -> Number:
    """Of integers, rounded toward zero. Like their remainders, it is zero if `b` is."""
    return np.floor_divide(a - np.fmod(a, b), b)


def remainder(a: Number, b: Number) -> Number:
    """Of integers, with the sign of `b`."""
    rest = np.fmod(a, b)
    return np.where((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def whole_power(x: Number, y: Number) -> Number:
    """Of integers, by squaring. Past 6 bits of `y` it overflows unless `abs(x) <= 1`, and then only parity counts."""
    result, square = x * 0 + 1, x
    for bit in range(6):
        result, square = np.where(y >> bit & 1 != 0, result * square, result), square * square
    return np.where(((y < 0) | (y > 63)) & (abs(x) != 1), 0, result)


def _with_sign(magnitude: Number, x: Number) -> Number:
    return np.where(x < 0, -magnitude, magnitude)


def _polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    step = getattr(x, "fma", lambda total, coefficient: x * total + coefficient)
    return functools.reduce(step, reversed(coefficients))


def saturate(x: Number, low: Number, high: Number) -> Number:
    """The nearest whole number, ties to even, within the bounds. A NaN gives zero."""
    return np.where(x == x, clamp(np.rint(x), low, high), 0)


#: Those that give booleans.
PREDICATES = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.minimum, np.maximum, np.negative, np.absolute)
_REAL = (np.sqrt, np.floor, ceil, trunc, np.rint, np.exp, np.expm1, np.log, log1p, power, erf)
_CIRCULAR = (np.sin, np.cos, tan, arcsin, arccos, np.arctan, sinh, cosh, np.tanh, arcsinh, arccosh, arctanh)
_ACTIVATIONS = (relu, leaky_relu, clamp, sigmoid, swish, hard_swish, elu, softplus, mish, gelu, gelu_tanh, saturate)
_INTEGRAL = (quotient, remainder, np.fmod, whole_power, np.left_shift, np.right_shift)
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.where)

#: Graphs and cached programs refer to a function by its name here.
FUNCTIONS: dict[str, Callable[..., Number]] = {
    function.__name__: function
    for function in (*_ARITHMETIC, *_REAL, *_CIRCULAR, *_ACTIVATIONS, *_INTEGRAL, *PREDICATES, *_LOGICAL)
}


def identity(function: str, dtype: DType) -> float:
    """The number that a reduction by `function` starts from."""
    return {"add": 0, "multiply": 1, "maximum": dtype.limits[0], "minimum": dtype.limits[1]}[function]
