"""A ring of buffers in shared memory, between a producer and its consumers, and the roles of the warpgroups."""

import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from convolt.lang import Kernel
from convolt.lang.hopper import REGISTERS, WARPGROUP, Signals, TensorMap, set_registers
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, round_up

CONSUMERS = 2
THREADS = (CONSUMERS + 1) * WARPGROUP
WARP = 32

Boxes: TypeAlias = Sequence[tuple[TensorMap, Sequence[Int]]]  # each with its corner

_SWIZZLE_BYTES = 1024


class Ring:
    """Items are numbered from 0 without end, and item `i` uses buffer `i % length`."""

    def __init__(self, k: Kernel, dtype: DType, elements: int, length: int, writers: int, readers: int) -> None:
        self._length, self._pitch = length, round_up(elements, _SWIZZLE_BYTES // dtype.size)
        self.memory = k.shared(dtype, length * self._pitch)
        self._full, self._empty = Signals(k, length, writers), Signals(k, length, readers)

    def start(self, item: Int) -> Int:
        return item % self._length * self._pitch

    def claim(self, item: Int) -> None:
        """Wait until the item that had its buffer before has been released."""
        self._empty.wait(item % self._length, item // self._length - 1)

    def publish(self, item: Int) -> None:
        self._full.arrive(item % self._length)

    def fill(self, item: Int, boxes: Boxes) -> None:
        """Claim the item, and copy these boxes into it one after another. They publish it as they land."""
        self.claim(item)
        self._full.arrive(item % self._length, sum(math.prod(map.box) * map.dtype.size for map, _ in boxes))
        start = self.start(item)
        for map, corner in boxes:
            self._full.copy(item % self._length, map, corner, self.memory, start)
            start += math.prod(map.box)

    def acquire(self, item: Int) -> None:
        self._full.wait(item % self._length, item // self._length)

    def release(self, item: Int) -> None:
        self._empty.arrive(item % self._length)


def roles(k: Kernel, producer_registers: int) -> Iterator[bool]:
    """A branch on whether this is the producer. If it is a whole warpgroup, it gives up its spare registers."""
    share = REGISTERS // THREADS // 8 * 8
    k.barrier()
    for is_consumer in k.cases(k.thread < CONSUMERS * WARPGROUP):
        if k.threads == THREADS:
            set_registers(k, share + (share - producer_registers) // CONSUMERS if is_consumer else producer_registers)
        yield not is_consumer
