"""The elementwise functions, each defined once.

They are plain NumPy. A kernel's values answer to the same operators and ufuncs, so calling a function with arrays
computes it and calling it with those values compiles it.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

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
    return 1 / (1 + np.exp(-x))


def swish(x: Number) -> Number:
    return x * sigmoid(x)


def hard_swish(x: Number) -> Number:
    return x * clamp(x * (1 / 6) + 0.5, 0, 1)


def elu(x: Number, alpha: Number) -> Number:
    return np.where(x < 0, alpha * np.expm1(x), x)


def gelu(x: Number) -> Number:
    """`x` times the normal distribution function, which is within 1e-7 by Abramowitz and Stegun's formula 7.1.26."""
    t = 1 / (1 + 0.3275911 * 0.5**0.5 * abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    tail = 0.5 * series * np.exp(-0.5 * x * x)
    return x * np.where(x < 0, tail, 1 - tail)


def saturate(x: Number, low: Number, high: Number) -> Number:
    """The nearest whole number, ties to even, within the bounds. A NaN gives zero."""
    return np.where(x == x, clamp(np.rint(x), low, high), 0)


#: Those that give booleans.
PREDICATES = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_ARITHMETIC = (np.add, np.subtract, np.multiply, np.divide, np.minimum, np.maximum, np.negative, np.absolute)
_REAL = (np.sqrt, np.floor, np.rint, np.exp, np.expm1, np.log, np.tanh)
_ACTIVATIONS = (relu, leaky_relu, clamp, sigmoid, swish, hard_swish, elu, gelu, saturate)

#: Graphs and cached programs refer to a function by its name here.
FUNCTIONS: dict[str, Callable[..., Number]] = {
    function.__name__: function
    for function in (*_ARITHMETIC, *_REAL, *_ACTIVATIONS, *PREDICATES, np.bitwise_and, np.bitwise_or, np.where)
}
