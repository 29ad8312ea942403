"""Commands as a CUDA graph, or as plain launches where there are so few that those cost no more."""

import ctypes
import itertools
from collections.abc import Sequence
from typing import cast

import numpy as np

from convolt.backends.cuda.context import Context
from convolt.backends.cuda.driver import cu, made
from convolt.backends.cuda.hopper_emitter import TENSOR_MAP_BYTES
from convolt.backends.cuda.module import Module
from convolt.backends.device import Addressed, Command, Copy, Dispatch, Memory, Recording
from convolt.lang import hopper, parameter_values
from convolt.recent import Recent
from convolt.scalar.index import substitute

_MOST_PLAIN_LAUNCHES, _KEPT_GRAPHS = 3, 8
_NON_BLOCKING, _RELAXED_CAPTURE = 1, 2
_UINT16, _SWIZZLE_128_BYTES, _PROMOTE_128_BYTES = 1, 3, 2  # of a tensor map


class CudaRecording(Recording):
    def __init__(self, context: Context, commands: Sequence[Command]) -> None:
        self._context = context
        self._steps = [_Copy(each) if isinstance(each, Copy) else _Launch(each) for each in commands]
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


class _Launch:
    """The driver copies a kernel's arguments as it is launched, so they are kept in one place and rewritten."""

    def __init__(self, dispatch: Dispatch) -> None:
        self._module = cast(Module, dispatch.executable)
        binary = self._module.binary
        self._spans = [(span.slot, span.offset) for span in dispatch.buffers[: binary.buffers]]
        # One word for each. A parameter is its low half, which comes first.
        self._words = (ctypes.c_uint64 * (binary.buffers + len(dispatch.parameters)))(
            *[0] * binary.buffers, *dispatch.parameters
        )
        self._maps = [_TensorMap(each, dispatch.parameters) for each in binary.maps]
        places = [ctypes.addressof(self._words) + 8 * i for i in range(len(self._words))] + [
            m.address for m in self._maps
        ]
        self._arguments = (ctypes.c_void_p * len(places))(*places)
        self._shape = self._module.function, dispatch.workgroups, 1, 1, binary.threads, 1, 1, binary.shared_bytes

    def enqueue(self, addresses: Sequence[int], stream: int) -> None:
        self._words[: len(self._spans)] = [addresses[slot] + offset for slot, offset in self._spans]
        for each in self._maps:
            each.point_at(self._words[each.slot])
        cu.LaunchKernel(*self._shape, stream, self._arguments, None)


class _TensorMap:
    def __init__(self, map: hopper.TensorMap, parameters: Sequence[int]) -> None:
        assert map.dtype.size == 2
        self.slot, self._start, self._storage = map.slot, 0, np.zeros(2 * TENSOR_MAP_BYTES, np.uint8)
        self.address = self._storage.ctypes.data + -self._storage.ctypes.data % TENSOR_MAP_BYTES
        rank, values = len(map.box), parameter_values(parameters)
        self._head = self.address, _UINT16, rank
        self._tail = (
            (ctypes.c_uint64 * rank)(*(substitute(size, values) for size in map.sizes)),
            (ctypes.c_uint64 * rank)(*(substitute(stride, values) * map.dtype.size for stride in map.strides)),
            (ctypes.c_uint32 * rank)(*map.box),
            (ctypes.c_uint32 * rank)(*[1] * rank),
            # Swizzled rows are whole cache lines. Others straddle them, and would fetch up to twice what they use.
            *((0, _SWIZZLE_128_BYTES, _PROMOTE_128_BYTES, 0) if map.is_swizzled else (0, 0, 0, 0)),
        )

    def point_at(self, start: int) -> None:
        if start != self._start:
            cu.TensorMapEncodeTiled(*self._head, start, *self._tail)
            self._start = start


class _Graph:
    def __init__(self, context: Context, steps: Sequence[_Copy | _Launch], addresses: Sequence[int]) -> None:
        stream, graph = made(cu.StreamCreate, _NON_BLOCKING), ctypes.c_void_p()
        with context.capturing:
            cu.StreamBeginCapture(stream, _RELAXED_CAPTURE)
            try:
                for step in steps:
                    step.enqueue(addresses, stream)
            finally:
                cu.StreamEndCapture(stream, ctypes.byref(graph))
                cu.StreamDestroy(stream)
        self.handle = made(cu.GraphInstantiateWithFlags, graph, 0)
        context.destroy_with(self, cu.GraphExecDestroy, self.handle, waits=False)  # the driver lets a run finish
        cu.GraphDestroy(graph)
