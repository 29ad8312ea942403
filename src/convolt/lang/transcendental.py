"""`exp`, `log` and their kin from plain arithmetic, so that they are vectors on a CPU and equal on every device.

Each reduces its argument by a power of two and sums a short series. All are within a few units in the last place.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from convolt.scalar.dtypes import DType

if TYPE_CHECKING:
    from convolt.lang.value import Value

# ln 2 in two parts. The first has so few bits that its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Likewise a quarter turn, in three.
_QUARTER_HIGH, _QUARTER_MIDDLE = 201 / 2**7, 253 / 2**19
_QUARTER_LOW = math.pi / 2 - _QUARTER_HIGH - _QUARTER_MIDDLE
_MANTISSA_BITS, _BIAS = 23, 127
_where: Any = np.where


def exp(x: Value) -> Value:
    whole, rest = _reduce(x)
    return _times_power_of_two(rest + 1, whole)


def exp2(x: Value) -> Value:
    """Cheaper than `exp`, since it gives zero below 2**-126.5 and infinity from 2**127.5."""
    x = _where(x < -_BIAS, -_BIAS, _where(x > _BIAS + 1, _BIAS + 1, x))
    whole: Any = np.rint(x)
    exponent = (whole + (2**_MANTISSA_BITS + _BIAS)).view(DType.I32)  # in its last bits
    power: Value = (exponent << _MANTISSA_BITS).view(DType.F32)
    return _polynomial(x - whole, [math.log(2) ** n / math.factorial(n) for n in range(7)]) * power


def expm1(x: Value) -> Value:
    whole, rest = _reduce(x)
    result: Value = _where(whole == 0, rest, _times_power_of_two(rest + 1, whole) - 1)
    return result


def tanh(x: Value) -> Value:
    t = expm1(-2 * abs(x))
    ratio = t / (t + 2)
    result: Value = _where(x < 0, ratio, -ratio)
    return result


def log(x: Value) -> Value:
    """With `x = m * 2**e` and `m` near 1, `ln m` is `2 atanh(s)` for `s = (m - 1) / (m + 1)`."""
    x = x.astype(DType.F32)
    is_tiny = x < 2.0**-100  # and so perhaps a denormal, which has no leading one
    bits = _where(is_tiny, x * 2.0**64, x).view(DType.I32)
    exponent = (bits - int(np.float32(0.5**0.5).view(np.int32))) >> _MANTISSA_BITS
    m = (bits - (exponent << _MANTISSA_BITS)).view(DType.F32)
    s = (m - 1) / (m + 1)
    whole = exponent.astype(DType.F32) - _where(is_tiny, 64.0, 0.0)
    finite = whole.fma(math.log(2), s * _polynomial(s * s, [2 / n for n in (1, 3, 5, 7, 9)]))
    result: Value = _where(x > 0, _where(x < math.inf, finite, x), _where(x == 0, -math.inf, math.nan))
    return result


def sin(x: Value, quarter_turns: int = 0) -> Value:
    """The argument is reduced by whole quarter turns, which is exact up to about 1e5."""
    turns: Any = np.rint(x * (2 / math.pi))
    r = turns.fma(-_QUARTER_LOW, turns.fma(-_QUARTER_MIDDLE, turns.fma(-_QUARTER_HIGH, x)))
    even, odd = (_polynomial(r * r, [(-1) ** n / math.factorial(2 * n + i) for n in range(5)]) for i in range(2))
    quadrant = _where(abs(turns) < 2.0**30, turns, 0).astype(DType.I32) + quarter_turns
    value = _where(quadrant & 1 == 0, r * odd, even)
    result: Value = _where(quadrant & 2 == 0, value, -value)
    return result


def cos(x: Value) -> Value:
    return sin(x, quarter_turns=1)


def arctan(x: Value) -> Value:
    """The tangent is brought below 1, and its angle is then halved twice."""
    t = _where(abs(x) > 1, 1 / abs(x), abs(x))
    for _ in range(2):
        t = t / (1 + np.sqrt(1 + t * t))
    angle = t * _polynomial(t * t, [4 * (-1) ** n / (2 * n + 1) for n in range(5)])
    angle = _where(abs(x) > 1, math.pi / 2 - angle, angle)
    result: Value = _where(x < 0, -angle, angle)
    return result


def _reduce(x: Value) -> tuple[Value, Value]:
    """`n` and `t` such that `exp(x) = (1 + t) * 2**n`. Past the bounds, the result is zero or infinite anyway."""
    x = _where(x < -104, -104, _where(x > 89, 89, x))
    whole: Any = np.rint(x * (1 / math.log(2)))
    r = whole.fma(-_LN2_LOW, whole.fma(-_LN2_HIGH, x))
    return _where(x == x, whole, 0), r * _polynomial(r, [1 / math.factorial(n) for n in range(1, 8)])


def _times_power_of_two(x: Value, exponent: Value) -> Value:
    """In two steps, since the power itself may be out of range."""
    whole = exponent.astype(DType.I32)
    for part in (whole >> 1, whole - (whole >> 1)):
        x = x * ((part + _BIAS) << _MANTISSA_BITS).view(DType.F32)
    return x


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.fma(coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = total.fma(x, coefficient)
    return total
