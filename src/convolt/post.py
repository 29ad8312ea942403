"""Steps for an operator's `post=[...]`, which run in order inside its kernel, on fp32 values or exact int32 sums.

A step is any function of the value: these, or your own. Those without arguments are used as they are, or called:
`post=[post.relu]` and `post=[post.relu()]` are the same.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from convolt.errors import InputError
from convolt.operators.tracing import Post, Traced
from convolt.runtime.placement import ArrayLike

__all__ = [
    "add",
    "clamp",
    "elu",
    "gelu",
    "hard_swish",
    "leaky_relu",
    "maximum",
    "minimum",
    "multiply",
    "prelu",
    "quantize",
    "relu",
    "sigmoid",
    "subtract",
    "sum",
    "swish",
    "tanh",
]


def _activation(function: str, **defaults: float) -> Callable[..., Any]:
    default = defaults.values()

    def step(argument: object = None, **named: object) -> Any:
        if type(argument) is Traced:
            return argument.tape.apply(function, argument, *default)
        if unknown := named.keys() - defaults.keys():
            raise InputError(f'post.{function} has no argument "{min(unknown)}"')
        given = [argument] * (argument is not None) + list(named.values())
        if len(given) > len(default):
            raise InputError(f"post.{function} takes {len(default)} arguments, but got {len(given)}")
        return lambda value: value.tape.apply(function, value, *(given or default))

    step.__name__ = step.__qualname__ = function
    return step


def _with_tensor(function: str) -> Callable[[ArrayLike], Post]:
    def step(other: ArrayLike) -> Post:
        """`other` is a number, or an array that broadcasts to the result as in NumPy."""
        return lambda value: value.tape.apply(function, value, other)

    step.__name__ = step.__qualname__ = function
    return step


relu, sigmoid, tanh, swish, hard_swish, gelu = map(
    _activation, ("relu", "sigmoid", "tanh", "swish", "hard_swish", "gelu")
)
leaky_relu = _activation("leaky_relu", slope=0.01)
elu = _activation("elu", alpha=1.0)
add, subtract, multiply, minimum, maximum = map(_with_tensor, ("add", "subtract", "multiply", "minimum", "maximum"))


def prelu(slopes: ArrayLike) -> Post:
    """A one-dimensional `slopes` has one for each channel; any other broadcasts as in NumPy."""
    return lambda value: value.tape.apply("leaky_relu", value, value.tape.apply("per_channel", slopes))


def clamp(low: ArrayLike = None, high: ArrayLike = None) -> Post:
    return lambda value: value.clip(low, high)


def sum(scale: float = 1.0) -> Post:
    """Adds `scale` times what `out` held before the call."""
    return lambda value: value + value.tape.apply("out") * scale


def quantize(scale: ArrayLike, zero_point: ArrayLike = 0) -> Post:
    """`round(value / scale) + zero_point`, for an `out_dtype` of int8 or uint8. Either may be one for each channel."""

    def step(value: Traced) -> Any:
        divisor, offset = (value.tape.apply("per_channel", _as_operand(x)) for x in (scale, zero_point))
        return value.tape.apply("rint", value / divisor) + offset

    return step


def _as_operand(x: ArrayLike) -> ArrayLike:
    """A number as an array, so that kernels read it and are not compiled again for each value."""
    return np.array(x, np.float32) if isinstance(x, int | float | np.number) else x
