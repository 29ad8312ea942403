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


#: Graphs and cached programs refer to a function by its name here.
FUNCTIONS: dict[str, Callable[..., Number]] = {
    function.__name__: function
    for function in (
        np.add,
        np.subtract,
        np.multiply,
        np.divide,
        np.minimum,
        np.maximum,
        np.negative,
        np.absolute,
        np.sqrt,
        np.floor,
        np.rint,
        relu,
        leaky_relu,
        clamp,
    )
}
