"""Memory inside a kernel.

An index that contains `lanes(n)` addresses a whole vector: `x[8 * i + lanes(8)]` is one wide load. Any other
dependence on the lane, in the index or in the condition, is halved until its pieces are consecutive or single.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from convolt.lang import ir
from convolt.lang.builder import Builder
from convolt.lang.value import Value, concatenate, constant
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, alignment, split_constant, substitute, symbol, symbols

_LANE = "lane"
_WIDEST_ALIGNMENT = 64


def lanes(count: int) -> Int:
    """The lane's number in a vector of `count`."""
    return symbol(_LANE, 0, count - 1)


def lane_count(*indices: Int) -> int:
    """The width of the vector that `indices` range over."""
    return max((each.high + 1 for each in symbols(*indices) if each.name == _LANE), default=1)


def at_lane(index: Int, lane: Int) -> Int:
    return substitute(index, {_LANE: lane})  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Buffer:
    """A flat array of `dtype`. Nothing checks its bounds but the `where` of each access."""

    builder: Builder
    memory: ir.Memory
    dtype: DType
    is_constant: bool = False  # nothing changes it while it is being read, so an element is loaded only once

    def load(self, index: Int, where: Int = 1) -> Value:
        """The elements at `index`, and zero in the lanes where the condition fails."""
        runs = self._runs(index, where, lane_count(index, where))
        return concatenate([self._load_run(*run) for run in runs])

    def store(self, index: Int, value: Value, where: Int = 1) -> None:
        """Convert `value` to this buffer's type and write it, in the lanes where the condition holds."""
        count = max(len(value), lane_count(index, where))
        value, first = value.astype(self.dtype).broadcast(count), 0
        for start, condition, length in self._runs(index, where, count):
            if condition != 0:
                self._store_run(start, condition, value[first : first + length])
            first += length

    __getitem__ = load
    __setitem__ = store

    def prefetch(self, index: Int) -> None:
        self.builder.emit(ir.Prefetch(self.address(index)))

    def address(self, index: Int) -> ir.Address:
        base, offset = split_constant(index)
        aligned = math.gcd(alignment(index), _WIDEST_ALIGNMENT)
        return ir.Address(self.memory, self.dtype, self.builder.index(base), offset, aligned)

    def _runs(self, index: Int, where: Int, count: int) -> list[tuple[Int, Int, int]]:
        """The access as runs of consecutive elements: (start, condition, length)."""
        where = self.builder.simplify(where)
        start = index - lanes(count)
        if where == 0 or (count.bit_count() == 1 and lane_count(start, where) == 1):
            return [(start, where, count)]
        half = 1 << (count - 1).bit_length() - 1
        low, high = lanes(half), half + lanes(count - half)
        return [
            *self._runs(at_lane(index, low), at_lane(where, low), half),
            *self._runs(at_lane(index, high), at_lane(where, high), count - half),
        ]

    def _load_run(self, start: Int, where: Int, count: int) -> Value:
        if where == 0:
            return constant(self.builder, 0, self.dtype, count)
        load = ir.Load(ir.Type(self.dtype, count), self.address(start), self._mask(where))
        return Value(self.builder, self.builder.pure(load) if self.is_constant else self.builder.emit(load))

    def _store_run(self, start: Int, where: Int, value: Value) -> None:
        self.builder.emit(ir.Store(self.address(start), value.op, self._mask(where)))

    def _mask(self, where: Int) -> ir.Result | None:
        return None if where == 1 else self.builder.condition(where)
