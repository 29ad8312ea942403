"""Recycles a device's memory, since allocating it costs far more than most kernels take.

A device runs its work in order, so memory can be handed out again while the kernels that last used it are still queued.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache

from convolt.backends.device import ALIGNMENT, Device, Memory
from convolt.errors import DeviceError


class Pool:
    """It takes no lock, since the collector may call `give` at any moment; each step on a list is atomic."""

    def __init__(self, limit: int) -> None:
        self._limit, self._idle_bytes = limit, 0
        self._idle: defaultdict[Hashable, list[Memory]] = defaultdict(list)

    def take(self, kind: Hashable, allocate: Callable[[], Memory]) -> Memory:
        """Idle memory of that `kind`, or else new."""
        try:
            memory = self._idle[kind].pop()
            self._idle_bytes -= memory.nbytes
            return memory
        except IndexError:
            pass
        try:
            return allocate()
        except DeviceError:
            self.clear()
            return allocate()

    def give(self, kind: Hashable, memory: Memory) -> None:
        if self._idle_bytes > self._limit:
            self.clear()
        if memory.nbytes <= self._limit:
            self._idle_bytes += memory.nbytes
            self._idle[kind].append(memory)

    def clear(self) -> None:
        self._idle, self._idle_bytes = defaultdict(list), 0


@cache
def pool_of(device: Device) -> Pool:
    return Pool(min(device.info.memory // 32, 2 << 30))


def size_class(nbytes: int, most: int) -> int:
    """`nbytes` rounded up by at most an eighth, so that arrays of nearly one size share their memory."""
    step = max(ALIGNMENT, 1 << max(nbytes.bit_length() - 4, 0))
    return max(nbytes, min(max(nbytes + -nbytes % step, step), most))
