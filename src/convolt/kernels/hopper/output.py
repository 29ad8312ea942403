"""A consumer's results on their way out: through the epilogue into shared memory, and from there by bulk copy.

A thread holds only pairs of neighbouring results. Storing those one by one keeps it from multiplying for too long.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from convolt.kernels.access import Output, plain_strides
from convolt.kernels.formula import Sink
from convolt.kernels.hopper.ring import CONSUMERS
from convolt.lang import Kernel, Value, lanes
from convolt.lang.hopper import (
    ROW,
    WARPGROUP,
    TensorMap,
    await_stores,
    publish_shared,
    start_store,
    swizzled,
    warpgroup_barrier,
)
from convolt.scalar.index import Int, Shape

_BUFFERS = 2  # of each consumer: one fills while the other is copied
STAGING_BYTES = CONSUMERS * _BUFFERS * ROW * ROW * 2


class Pair(NamedTuple):
    """Two results that are neighbours in a row of a square."""

    row: Int
    column: Int
    value: Value


class SquareOutput:
    """Stores squares of 64 x 64. Their rows run along the first of `axes`, and follow each other along the second."""

    def __init__(self, k: Kernel, sink: Sink, axes: tuple[int, int]) -> None:
        self._k, self._out, self._axes, self._map = k, Output(k, sink), list(axes), None
        if (plain := plain_strides(sink)) and sink.operand.dtype.size == 2:
            self._axes += [axis for axis, size in enumerate(sink.shape) if axis not in axes and size != 1]
            box = (ROW, ROW, *[1] * (len(self._axes) - 2))
            self._map = TensorMap.over(
                sink.operand.slot, sink.operand.dtype, sink.shape, plain[1], self._axes, box, True
            )
        self._staging = k.shared(sink.operand.dtype, STAGING_BYTES // 2)

    def store(self, corner: Shape, pairs: Iterable[Pair], number: Int) -> None:
        """`number` counts this consumer's squares. Where the copy engine cannot follow the output, threads store."""
        k, is_leader = self._k, self._k.thread % WARPGROUP < 1
        if not self._map:
            for pair in pairs:
                self._out.store(self._index(corner, pair), pair.value)
            return
        start = (k.thread // WARPGROUP * _BUFFERS + number % _BUFFERS) * ROW * ROW
        with k.when(is_leader):
            await_stores(k, pending=_BUFFERS - 1)
        warpgroup_barrier(k)
        for pair in pairs:
            place = start + swizzled(pair.column, pair.row) + lanes(2)
            self._staging[place] = self._out.finish(self._index(corner, pair), pair.value)
        publish_shared(k)
        warpgroup_barrier(k)
        with k.when(is_leader):
            start_store(k, self._map, [corner[axis] for axis in self._axes], self._staging, start)

    def close(self) -> None:
        """Shared memory must outlast the copies that read it."""
        if self._map:
            await_stores(self._k, pending=0)

    def _index(self, corner: Shape, pair: Pair) -> Sequence[Int]:
        index = list(corner)
        index[self._axes[0]] += pair.column + lanes(2)
        index[self._axes[1]] += pair.row
        return index
