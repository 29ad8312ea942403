"""Commands as a CUDA graph, or as plain launches where there are so few that those cost no more."""

import ctypes
import itertools
from collections.abc import Sequence
from typing import cast

from convolt.backends.cuda.context import Context
from convolt.backends.cuda.driver import cu, driver_version, made
from convolt.backends.cuda.launch import KernelLaunch
from convolt.backends.device import Addressed, Command, Copy, Memory, Recording
from convolt.recent import Recent

_MOST_PLAIN_LAUNCHES, _KEPT_GRAPHS = 3, 8
_NON_BLOCKING, _RELAXED_CAPTURE = 1, 2
_GRAPHS_OVERLAP = 12030  # the first driver whose graphs let a kernel start early


class CudaRecording(Recording):
    def __init__(self, context: Context, commands: Sequence[Command]) -> None:
        self._context = context
        self._steps = [_Copy(each) if isinstance(each, Copy) else KernelLaunch(each) for each in commands]
        self._graphs: Recent[tuple[int, ...], _Graph] = Recent(_KEPT_GRAPHS)

    def launch(self, memories: Sequence[Memory]) -> None:
        addresses = tuple([memory.address for memory in cast("Sequence[Addressed]", memories)])
        self._context.enqueue(self._enqueue, addresses)

    def profile(self, memories: Sequence[Memory]) -> list[float]:
        """The commands run twice. Python queues the second round during the first, so it adds no gaps to the times."""
        addresses = tuple(memory.address for memory in cast("Sequence[Addressed]", memories))

        def enqueue_timed(stream: int) -> None:
            self._enqueue(addresses, stream)
            cu.EventRecord(events[0], stream)
            for step, event in zip(self._steps, events[1:], strict=True):
                step.enqueue(addresses, stream)
                cu.EventRecord(event, stream)

        with self._context:
            events = [made(cu.EventCreate, 0) for _ in range(len(self._steps) + 1)]
            self._context.enqueue(enqueue_timed)
            self._context.wait()
            times = [made(cu.EventElapsedTime, *pair, kind=ctypes.c_float) / 1e3 for pair in itertools.pairwise(events)]
            for event in events:
                cu.EventDestroy(event)
        return times

    def _enqueue(self, addresses: tuple[int, ...], stream: int) -> None:
        if len(self._steps) <= _MOST_PLAIN_LAUNCHES:
            for step in self._steps:
                step.enqueue(addresses, stream)
            return
        if not (graph := self._graphs.get(addresses)):
            graph = self._graphs[addresses] = _Graph(self._context, self._steps, addresses)
        cu.GraphLaunch(graph.handle, stream)


class _Copy:
    def __init__(self, copy: Copy) -> None:
        self._copy = copy

    def enqueue(self, addresses: Sequence[int], stream: int) -> None:
        source, target = self._copy.source, self._copy.target
        cu.MemcpyAsync(
            addresses[target.slot] + target.offset, addresses[source.slot] + source.offset, source.nbytes, stream
        )


class _Graph:
    def __init__(self, context: Context, steps: Sequence[_Copy | KernelLaunch], addresses: Sequence[int]) -> None:
        stream, graph = made(cu.StreamCreate, _NON_BLOCKING), ctypes.c_void_p()
        with context.capturing:
            cu.StreamBeginCapture(stream, _RELAXED_CAPTURE)
            try:
                for before, step in itertools.pairwise([None, *steps]):
                    assert step
                    if isinstance(before, KernelLaunch) and isinstance(step, KernelLaunch):
                        step.enqueue(addresses, stream, overlaps=driver_version() >= _GRAPHS_OVERLAP)
                    else:
                        step.enqueue(addresses, stream)
            finally:
                cu.StreamEndCapture(stream, ctypes.byref(graph))
                cu.StreamDestroy(stream)
        self.handle = made(cu.GraphInstantiateWithFlags, graph, 0)
        context.destroy_with(self, cu.GraphExecDestroy, self.handle, waits=False)  # the driver lets a run finish
        cu.GraphDestroy(graph)
