"""Records a `post=[...]` chain by calling its functions on a stand-in for the value.

A chain is recorded at every call, which takes a few microseconds, so a function may close over whatever it likes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from convolt.errors import InputError
from convolt.scalar.functions import FUNCTIONS

#: ("value",), ("out",), ("array", number), ("literal", repr), or a function and the numbers of earlier steps.
Step: TypeAlias = tuple[Any, ...]
Post: TypeAlias = Callable[["Traced"], Any]

_UFUNCS = {function: name for name, function in FUNCTIONS.items() if isinstance(function, np.ufunc)}
del _UFUNCS[np.fmod], _UFUNCS[np.left_shift], _UFUNCS[np.right_shift], _UFUNCS[np.bitwise_xor]  # only for integers
_UFUNCS |= {np.logical_and: "bitwise_and", np.logical_or: "bitwise_or"}


class Tape:
    __slots__ = ("arrays", "steps")

    def __init__(self) -> None:
        self.steps: list[Step] = [("value",)]
        self.arrays: list[object] = []

    def apply(self, function: str, *operands: object) -> Traced:
        self.steps.append((function, *[x.number if type(x) is Traced else self._leaf(x) for x in operands]))
        return Traced(self, len(self.steps) - 1)

    def _leaf(self, x: object) -> int:
        if isinstance(x, int | float | np.number):
            self.steps.append(("literal", repr(int(x) if isinstance(x, int | np.integer) else float(x))))
        else:
            self.steps.append(("array", len(self.arrays)))
            self.arrays.append(x)
        return len(self.steps) - 1


def record(chain: Post | Sequence[Post]) -> Tape:
    """The last step of the tape is its result."""
    tape = Tape()
    value = Traced(tape, 0)
    for number, function in enumerate(chain if isinstance(chain, list | tuple) else [chain]):
        try:
            value = function(value)  # type: ignore[operator]
        except (TypeError, AttributeError, ValueError) as error:
            raise InputError(f'"post[{number}]" is not a function of the value that can be traced ({error})') from error
        if type(value) is not Traced or value.tape is not tape:
            raise InputError(f'"post[{number}]" must give a function of its argument, not {type(value).__name__}')
    del tape.steps[value.number + 1 :]
    return tape


def _operator(function: str, reflected: bool = False) -> Callable[[Traced, object], Traced]:
    if reflected:
        return lambda self, other: self.tape.apply(function, other, self)
    return lambda self, other: self.tape.apply(function, self, other)


class Traced:
    """One element of an operator's result. It answers to Python's operators and to NumPy's common functions."""

    __slots__ = ("number", "tape")

    def __init__(self, tape: Tape, number: int) -> None:
        self.tape, self.number = tape, number

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")  # type: ignore[assignment]
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")

    def __neg__(self) -> Traced:
        return self.tape.apply("negative", self)

    def __abs__(self) -> Traced:
        return self.tape.apply("absolute", self)

    def __pow__(self, exponent: float) -> Traced:
        if not isinstance(exponent, int | float | np.number):
            raise TypeError("an exponent must be a number")
        if exponent == 0.5:
            return self.tape.apply("sqrt", self)
        if not float(exponent).is_integer():
            return self.tape.apply("exp", self.tape.apply("log", self) * exponent)
        if exponent <= 0:
            return 1 / self**-exponent if exponent else self.tape.apply("where", self == self, 1, 1)
        if exponent == 1:
            return self
        root = self ** (int(exponent) // 2)
        return root * root * self if exponent % 2 else root * root

    def __bool__(self) -> bool:
        raise TypeError("it branches on the value; use np.where, np.minimum or np.maximum")

    def clip(self, min: object = None, max: object = None) -> Traced:
        value = self if min is None else self.tape.apply("maximum", self, min)
        return value if max is None else self.tape.apply("minimum", value, max)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: object) -> Any:
        if method != "__call__" or options or (ufunc not in _UFUNCS and ufunc not in _DERIVED):
            raise TypeError(f"np.{ufunc.__name__} is not supported")
        return self.tape.apply(_UFUNCS[ufunc], *operands) if ufunc in _UFUNCS else _DERIVED[ufunc](*operands)

    def __array_function__(self, function: Any, types: object, operands: Sequence[Any], options: dict[str, Any]) -> Any:
        if function is np.where and len(operands) == 3:
            return self.tape.apply("where", *operands)
        if function is np.clip and operands[0] is self:
            return self.clip(*operands[1:], **{name.removeprefix("a_"): bound for name, bound in options.items()})
        if function is np.round and len(operands) == 1 and not options:
            return self.tape.apply("rint", self)
        raise TypeError(f"np.{function.__name__} is not supported")


_DERIVED: dict[np.ufunc, Callable[..., Any]] = {
    np.square: lambda x: x * x,
    np.power: lambda x, exponent: Traced.__pow__(x, exponent),
    np.reciprocal: lambda x: 1 / x,
    np.ceil: lambda x: -np.floor(-x),
    np.sign: lambda x: np.where(x > 0, 1, np.where(x < 0, -1, x)),
}
