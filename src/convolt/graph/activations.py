"""Activations that several formats have, and that are short formulas over the elementwise functions."""

from convolt.graph.build import elementwise, where
from convolt.graph.core import Tensor
from convolt.graph.movement import narrow


def hard_sigmoid(x: Tensor, slope: float, offset: float) -> Tensor:
    return elementwise("clamp", x * slope + offset, 0, 1)


def celu(x: Tensor, alpha: float) -> Tensor:
    return where(x < 0, alpha * elementwise("expm1", x / alpha), x)


def shrink(x: Tensor, threshold: float, amount: float) -> Tensor:
    """Zero within the `threshold`, and elsewhere nearer to zero by `amount`."""
    return where(x < -threshold, x + amount, where(x > threshold, x - amount, 0))


def gated(x: Tensor, axis: int) -> Tensor:
    """The first half of `x`, times the sigmoid of the second."""
    half = x.shape[axis] // 2
    return narrow(x, axis, 0, half) * elementwise("sigmoid", narrow(x, axis, half, half))
