"""Memory inside a kernel.

An index that contains `lanes(n)` addresses a whole vector: `x[8 * i + lanes(8)]` is one wide load. Any other
dependence on the lane, in the index or in the condition, is halved until its pieces are consecutive or single. A CPU
need not split for the condition, since it masks single lanes, and it loads lanes that lie close together as one run.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from operator import and_

from convolt.lang import ir
from convolt.lang.builder import Builder, comparisons
from convolt.lang.value import Value, concatenate, constant, shuffle
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, alignment, maximum, minimum, product, split_constant, substitute, symbol, symbols

_LANE = "lane"
_WIDEST_ALIGNMENT = 64
_FAR = 1 << 30  # an index is clamped to this to be compared in 32 bits
_MOST_PICKED, _MOST_COVERED = 16, 64  # lanes that are picked from one run, and its length


def lanes(count: int) -> Int:
    """The lane's number in a vector of `count`."""
    return symbol(_LANE, 0, count - 1)


def lane_count(*indices: Int) -> int:
    """The width of the vector that `indices` range over."""
    return max((each.high + 1 for each in symbols(*indices) if each.name == _LANE), default=1)


def at_lane(index: Int, lane: Int) -> Int:
    return substitute(index, {_LANE: lane})  # type: ignore[no-any-return]


def truth(builder: Builder, condition: Int, count: int) -> Value:
    """A condition as `count` booleans."""
    condition = builder.simplify(condition)
    if lane_count(condition) == 1:
        return Value(builder, builder.condition(condition)).broadcast(count)
    if not (builder.is_on_cpu and (parts := comparisons(condition))):
        return concatenate([truth(builder, at_lane(condition, lane), 1) for lane in range(count)])
    uniform = product(part.left < part.right for part in parts if lane_count(part.left) == 1)
    varying = [_below_zero(builder, part.left - part.right, count) for part in parts if lane_count(part.left) > 1]
    return reduce(and_, varying if uniform == 1 else [*varying, truth(builder, uniform, count)])


def _below_zero(builder: Builder, x: Int, count: int) -> Value:
    """One comparison of vectors, if the lanes differ only by numbers."""
    first, steps = _spread(x, count)
    if isinstance(first, int) or not all(isinstance(step, int) and abs(step) < _FAR for step in steps):
        return concatenate([truth(builder, at_lane(x, lane) < 0, 1) for lane in range(count)])
    near = Value(builder, builder.index(maximum(minimum(first, _FAR), -_FAR))).astype(DType.I32)
    return near < concatenate([constant(builder, -int(step), DType.I32) for step in steps])


def _spread(index: Int, count: int) -> tuple[Int, list[Int]]:
    """The first lane's index, and each lane's distance from it."""
    first = at_lane(index, 0)
    return first, [at_lane(index, lane) - first for lane in range(count)]


@dataclass(frozen=True)
class Buffer:
    """A flat array of `dtype`. Nothing checks its bounds but the `where` of each access."""

    builder: Builder
    memory: ir.Memory
    dtype: DType
    is_constant: bool = False  # nothing changes it while it is being read, so an element is loaded only once

    def load(self, index: Int, where: Int = 1) -> Value:
        """The elements at `index`, and zero in the lanes where the condition fails."""
        return self._load(index, where, lane_count(index, where))

    def store(self, index: Int, value: Value, where: Int = 1) -> None:
        """Convert `value` to this buffer's type and write it, in the lanes where the condition holds."""
        count = max(len(value), lane_count(index, where))
        self._store(index, where, value.astype(self.dtype).broadcast(count))

    __getitem__ = load
    __setitem__ = store

    def prefetch(self, index: Int) -> None:
        self.builder.emit(ir.Prefetch(self.address(index)))

    def stream(self) -> None:
        self.builder.emit(ir.Stream(self.memory))

    def address(self, index: Int) -> ir.Address:
        base, offset = split_constant(index)
        aligned = math.gcd(alignment(index), _WIDEST_ALIGNMENT)
        return ir.Address(self.memory, self.dtype, self.builder.index(base), offset, aligned)

    def _load(self, index: Int, where: Int, count: int) -> Value:
        where = self.builder.simplify(where)
        if where == 0 or self._is_run(index, where, count):
            return self._load_run(index - lanes(count), where, count)
        if (
            self.builder.is_on_cpu
            and 4 <= count <= _MOST_PICKED
            and (picked := self._pick(index, where, count)) is not None
        ):
            return picked
        return concatenate([self._load(*half) for half in _halves(index, where, count)])

    def _pick(self, index: Int, where: Int, count: int) -> Value | None:
        """The lanes from one masked run that covers them, if they lie at known distances that are short."""
        (first, steps), conditions = _spread(index, count), [at_lane(where, lane) for lane in range(count)]
        wanted = {(step, condition) for step, condition in zip(steps, conditions, strict=True) if condition != 0}
        if not wanted or len(dict(wanted)) < len(wanted) or not all(isinstance(step, int) for step, _ in wanted):
            return None
        masks = {int(step): condition for step, condition in wanted}
        low, length = min(masks), 1 << (max(masks) - min(masks)).bit_length()
        if not 1 < length <= _MOST_COVERED:
            return None
        mask = concatenate([truth(self.builder, masks.get(low + i, 0), 1) for i in range(length)])
        run, zero = self._masked_load(first + low, mask.op, length), constant(self.builder, 0, self.dtype)
        return shuffle(
            [(zero, 0) if c == 0 else (run, int(step) - low) for step, c in zip(steps, conditions, strict=True)]
        )

    def _store(self, index: Int, where: Int, value: Value) -> None:
        where, count = self.builder.simplify(where), len(value)
        if where == 0:
            return
        if self._is_run(index, where, count):
            self._store_run(index - lanes(count), where, value)
            return
        (low, low_where, half), (high, high_where, _) = _halves(index, where, count)
        self._store(low, low_where, value[:half])
        self._store(high, high_where, value[half:])

    def _is_run(self, index: Int, where: Int, count: int) -> bool:
        is_maskable = self.builder.is_on_cpu and count >= 4
        return count.bit_count() == 1 and lane_count(index - lanes(count), 1 if is_maskable else where) == 1

    def _load_run(self, start: Int, where: Int, count: int) -> Value:
        if where == 0:
            return constant(self.builder, 0, self.dtype, count)
        return self._masked_load(start, self._mask(where, count), count)

    def _store_run(self, start: Int, where: Int, value: Value) -> None:
        self.builder.emit(ir.Store(self.address(start), value.op, self._mask(where, len(value))))

    def _masked_load(self, start: Int, mask: ir.Result | None, count: int) -> Value:
        load = ir.Load(ir.Type(self.dtype, count), self.address(start), mask)
        return Value(self.builder, self.builder.pure(load) if self.is_constant else self.builder.emit(load))

    def _mask(self, where: Int, count: int) -> ir.Result | None:
        return None if where == 1 else truth(self.builder, where, count if lane_count(where) > 1 else 1).op


def _halves(index: Int, where: Int, count: int) -> list[tuple[Int, Int, int]]:
    half = 1 << (count - 1).bit_length() - 1
    parts = (lanes(half), half), (half + lanes(count - half), count - half)
    return [(at_lane(index, lane), at_lane(where, lane), length) for lane, length in parts]
