"""Symbolic integers: the sizes that a model leaves open, and the positions and addresses inside a kernel.

An `Index` is a polynomial over symbols and a few operations on other indices, always in one canonical form. Every
symbol has bounds, so division and comparison often fold: with `0 <= lane < 8`, `(8 * block + lane) // 8` is `block`.
Whatever folds to a number is returned as a Python int, so the same code serves known sizes and open ones.

A condition is an index that is 0 or 1: `<` and its kin make one, and `&` joins them. `==` compares forms, not values.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeAlias, TypeVar

import numpy as np

UNBOUNDED = 2**62
# Each step of a model's arithmetic on sizes can double an index. No real one comes near these.
_MOST_TERMS, _MOST_FACTORS, _LONGEST_TEXT = 1 << 16, 128, 1 << 20
_TOO_INVOLVED = "its arithmetic on sizes is too involved"


class OpenSizeError(TypeError):
    """Python needs the value of a size that is still open."""


Known = TypeVar("Known")


class _Once(Generic[Known]):
    """`functools.cached_property` without its locks, on which threads that trace at once deadlock in Python 3.11."""

    def __init__(self, compute: Callable[[Any], Known]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type) -> Known:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


class _Form:
    """Two forms are equal when they print the same."""

    @_Once
    def text(self) -> str:
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False, repr=False)
class Symbol(_Form):
    """An unknown integer from `low` to `high`, both included."""

    name: str
    low: int
    high: int

    @_Once
    def text(self) -> str:
        return f"{self.name}[{self.low}..{'' if self.high == UNBOUNDED else self.high}]"

    @property
    def bounds(self) -> tuple[int, int]:
        return self.low, self.high

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset([self])


@dataclass(frozen=True, eq=False, repr=False)
class Operation(_Form):
    """What a polynomial cannot express. A divisor is always positive."""

    kind: Literal["div", "mod", "min", "max", "less"]
    left: Int
    right: Int

    @_Once
    def text(self) -> str:
        if len(text := f"{self.kind}({self.left}, {self.right})") > _LONGEST_TEXT:
            raise OverflowError(_TOO_INVOLVED)
        return text

    @_Once
    def bounds(self) -> tuple[int, int]:
        (a, b), (c, d) = bounds(self.left), bounds(self.right)
        match self.kind:
            case "div":
                corners = [x // max(y, 1) for x in (a, b) for y in (c, d)]
                return min(corners), max(corners)
            case "mod":
                return 0, min(b, d - 1) if a >= 0 else d - 1
            case "min":
                return min(a, c), min(b, d)
            case "max":
                return max(a, c), max(b, d)
            case "less":
                return 0, 1

    @_Once
    def symbols(self) -> frozenset[Symbol]:
        return symbols(self.left, self.right)


Factor: TypeAlias = Symbol | Operation
Product: TypeAlias = tuple[Factor, ...]
Term: TypeAlias = tuple[Product, int]


@dataclass(frozen=True, eq=False, repr=False)
class Index(_Form):
    """`constant` plus a sum of products, each with a coefficient. Build one from `symbol` and arithmetic."""

    terms: tuple[Term, ...]
    constant: int

    @_Once
    def text(self) -> str:
        terms = ["*".join([str(scale)] * (scale != 1) + [f.text for f in product]) for product, scale in self.terms]
        return " + ".join(terms + [str(self.constant)] * (self.constant != 0))

    @_Once
    def bounds(self) -> tuple[int, int]:
        total_low = total_high = self.constant
        for product, scale in self.terms:
            low = high = scale
            for factor in product:
                corners = [x * y for x in (low, high) for y in factor.bounds]
                low, high = min(corners), max(corners)
            total_low, total_high = total_low + low, total_high + high
        return total_low, total_high

    @_Once
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(factor.symbols for product, _ in self.terms for factor in product))

    def __bool__(self) -> bool:
        raise OpenSizeError(f"{self} is not known yet, so Python cannot branch on it")

    def __index__(self) -> int:
        raise OpenSizeError(f"{self} is not known yet, so it is not a number")

    def __add__(self, other: Int) -> Int:
        if isinstance(other, Index):
            return _polynomial(self.terms + other.terms, self.constant + other.constant)
        return Index(self.terms, self.constant + int(other)) if other else self

    def __mul__(self, other: Int) -> Int:
        if not isinstance(other, Index):
            terms = tuple((product, scale * int(other)) for product, scale in self.terms)
            return Index(terms, self.constant * int(other)) if other else 0
        left, right = (*self.terms, ((), self.constant)), (*other.terms, ((), other.constant))
        if len(left) * len(right) > _MOST_TERMS or any(len(p) > _MOST_FACTORS for p, _ in left):
            raise OverflowError(_TOO_INVOLVED)
        return _polynomial([(_multiply(p, q), a * b) for p, a in left for q, b in right])

    __radd__ = __add__
    __rmul__ = __and__ = __rand__ = __mul__

    def __neg__(self) -> Int:
        return self * -1

    def __sub__(self, other: Int) -> Int:
        return self + -other

    def __rsub__(self, other: int) -> Int:
        return -self + other

    def __floordiv__(self, divisor: Int) -> Int:
        return _divide(self, divisor)[0]

    def __rfloordiv__(self, dividend: int) -> Int:
        return _divide(dividend, self)[0]

    def __mod__(self, divisor: Int) -> Int:
        return _divide(self, divisor)[1]

    def __rmod__(self, dividend: int) -> Int:
        return _divide(dividend, self)[1]

    def __lt__(self, other: Int) -> Int:
        return _negative(self - other)

    def __le__(self, other: Int) -> Int:
        return _negative(self - other - 1)

    def __gt__(self, other: Int) -> Int:
        return _negative(other - self)

    def __ge__(self, other: Int) -> Int:
        return _negative(other - self - 1)


Int: TypeAlias = int | Index
Shape: TypeAlias = tuple[Int, ...]
Size = TypeVar("Size", int, Int)


def symbol(name: str, low: int = 0, high: int = UNBOUNDED) -> Int:
    return low if low == high else _factor(Symbol(name, low, high))


def position(name: str, size: Int) -> Int:
    """A symbol that ranges over `range(size)`."""
    return symbol(name, 0, min(max(bounds(size)[1] - 1, 0), UNBOUNDED))


def known(sizes: Sequence[Int]) -> tuple[int, ...]:
    """`sizes`, none of which may be open."""
    return tuple(map(int, sizes))


def bounds(x: Int) -> tuple[int, int]:
    return x.bounds if isinstance(x, Index) else (x, x)


def symbols(*xs: Int) -> frozenset[Symbol]:
    return frozenset().union(*(x.symbols for x in xs if isinstance(x, Index)))


def alignment(x: Int) -> int:
    """A number that is known to divide `x`; 0 if `x` is 0."""
    return math.gcd(x.constant, *(scale for _, scale in x.terms)) if isinstance(x, Index) else abs(x)


def split_constant(x: Int) -> tuple[Int, int]:
    """`x` as its unknown part plus a number."""
    return (Index(x.terms, 0), x.constant) if isinstance(x, Index) else (0, x)


def minimum(a: Int, b: Int) -> Int:
    low, high = bounds(a - b)
    return a if high <= 0 else b if low >= 0 else _factor(Operation("min", a, b))


def maximum(a: Int, b: Int) -> Int:
    low, high = bounds(a - b)
    return a if low >= 0 else b if high <= 0 else _factor(Operation("max", a, b))


def ceil_div(a: Size, b: int) -> Size:
    return (a + (b - 1)) // b


def round_up(a: Size, b: int) -> Size:
    return ceil_div(a, b) * b


def equal(a: Int, b: Int) -> Int:
    return (a <= b) & (a >= b)


def product(factors: Iterable[Int]) -> Int:
    result: Int = 1
    for factor in factors:
        result = result * factor
    return result


def inside(index: Sequence[Int], shape: Sequence[Int]) -> Int:
    """The condition that `index` lies in an array of `shape`."""
    return product((i >= 0) & (i < size) for i, size in zip(index, shape, strict=True))


def ravel(index: Sequence[Int], shape: Sequence[Int]) -> Int:
    """The number of the element at `index`, counting in row-major order."""
    number: Int = 0
    for i, size in zip(index, shape, strict=True):
        number = number * size + i
    return number


def unravel(number: Int, shape: Sequence[Int]) -> Shape:
    """The inverse of `ravel`. The first axis does not wrap around."""
    index: Shape = ()
    for size in reversed(shape[1:]):
        number, index = number // size, (number % size, *index)
    return (number, *index) if shape else ()


def substitute(x: Int, values: Mapping[str, Any]) -> Any:
    """Replace symbols, by name, with ints, other indices or NumPy arrays."""
    if not isinstance(x, Index):
        return x
    total: Any = x.constant
    for factors, term in x.terms:
        for factor in factors:
            term = term * _substitute_factor(factor, values)
        total = total + term
    return total


def _substitute_factor(factor: Factor, values: Mapping[str, Any]) -> Any:
    if not any(symbol.name in values for symbol in factor.symbols):
        return _factor(factor)
    if isinstance(factor, Symbol):
        return values[factor.name]
    left, right = substitute(factor.left, values), substitute(factor.right, values)
    on_indices, on_arrays = _OPERATIONS[factor.kind]
    return (on_arrays if isinstance(left, np.ndarray) or isinstance(right, np.ndarray) else on_indices)(left, right)


_OPERATIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "div": (operator.floordiv, np.floor_divide),
    "mod": (operator.mod, np.mod),
    "min": (minimum, np.minimum),
    "max": (maximum, np.maximum),
    "less": (operator.lt, np.less),
}


def is_comparison(factor: Factor) -> bool:
    return isinstance(factor, Operation) and factor.kind == "less"


def _factor(factor: Factor) -> Index:
    return Index((((factor,), 1),), 0)


def _multiply(a: Product, b: Product) -> Product:
    new = [factor for factor in b if not (is_comparison(factor) and factor in a)]  # 0 and 1 are their own squares
    return tuple(sorted([*a, *new], key=repr))


def _polynomial(terms: Iterable[Term], constant: int = 0) -> Int:
    scales: dict[Product, int] = {}
    for factors, scale in terms:
        scales[factors] = scales.get(factors, 0) + scale
    constant += scales.pop((), 0)
    kept = sorted((term for term in scales.items() if term[1]), key=lambda term: [f.text for f in term[0]])
    return Index(tuple(kept), constant) if kept else constant


def _split(x: Index, step: int) -> tuple[Int, Int]:
    """`x` as `step * whole + rest`, where `whole` takes every term that it can."""
    whole = [(factors, scale // step) for factors, scale in x.terms if scale % step == 0]
    rest = [(factors, scale) for factors, scale in x.terms if scale % step]
    return _polynomial(whole, x.constant // step), _polynomial(rest, x.constant % step)


def _coarsen(x: Index, divisor: int) -> tuple[int, Int, Int]:
    """The largest `step` that divides `divisor` and gives `x = step * whole + rest` with `0 <= rest < step`."""
    for step in sorted({math.gcd(scale, divisor) for _, scale in x.terms} - {1}, reverse=True):
        whole, rest = _split(x, step)
        low, high = bounds(rest)
        if low // step == high // step:
            return step, whole + low // step, rest - low // step * step
    return 1, x, 0


def _divide(x: Int, divisor: Int) -> tuple[Int, Int]:
    """Quotient and remainder, rounding down as Python does."""
    if isinstance(divisor, Index):
        if x == 0 or x == divisor:
            return int(x == divisor), 0
        return _factor(Operation("div", x, divisor)), _factor(Operation("mod", x, divisor))
    assert isinstance(x, Index) and divisor > 0
    whole, rest = _split(x, divisor)
    low, high = bounds(rest)
    if low // divisor == high // divisor:
        return whole + low // divisor, rest - low // divisor * divisor
    assert isinstance(rest, Index)
    step, coarse, fine = _coarsen(rest, divisor)
    if step > 1:
        return whole + coarse // (divisor // step), coarse % (divisor // step) * step + fine
    quotient: Int = _factor(Operation("div", rest, divisor))
    match rest.terms:  # a chain of strided layers would otherwise nest one division for each
        case (((Operation("div", inner, int(by)),), 1),):
            quotient = (inner + rest.constant * by) // (by * divisor)
    return whole + quotient, _factor(Operation("mod", rest, divisor))


def _negative(x: Int) -> Int:
    """The condition `x < 0`."""
    low, high = bounds(x)
    if high < 0 or low >= 0:
        return int(high < 0)
    assert isinstance(x, Index)
    step, coarse, _ = _coarsen(x, 0)
    if step > 1:
        return _negative(coarse)
    unknown, constant = split_constant(x)
    return _factor(Operation("less", unknown, -constant))
