"""One kernel's launch, with its arguments as the driver takes them."""

import ctypes
from collections.abc import Sequence
from typing import cast

import numpy as np

from convolt.backends.cuda.driver import cu
from convolt.backends.cuda.hopper_emitter import TENSOR_MAP_BYTES
from convolt.backends.cuda.module import Module
from convolt.backends.device import Dispatch
from convolt.lang import hopper, parameter_values
from convolt.scalar.index import Int, substitute

_UINT16, _SWIZZLE_128_BYTES, _PROMOTE_128_BYTES = 1, 3, 2  # of a tensor map
#: A `CUlaunchAttribute`: programmatic stream serialization, allowed.
_STARTS_EARLY = (ctypes.c_uint64 * 9)(6, 1)


class _Configuration(ctypes.Structure):
    """`CUlaunchConfig`."""

    _fields_ = (
        ("shape", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("count", ctypes.c_uint),
    )


class KernelLaunch:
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

    def enqueue(self, addresses: Sequence[int], stream: int, overlaps: bool = False) -> None:
        """If it `overlaps`, it may start before the kernel ahead of it has ended."""
        self._words[: len(self._spans)] = [addresses[slot] + offset for slot, offset in self._spans]
        for each in self._maps:
            each.point_at(self._words[each.slot])
        if overlaps and self._module.binary.may_start_early:
            configuration = _Configuration(self._shape[1:], stream, ctypes.addressof(_STARTS_EARLY), 1)
            cu.LaunchKernelEx(ctypes.byref(configuration), self._shape[0], self._arguments, None)
        else:
            cu.LaunchKernel(*self._shape, stream, self._arguments, None)


class _TensorMap:
    def __init__(self, map: hopper.TensorMap, parameters: Sequence[int]) -> None:
        assert map.dtype.size == 2
        self.slot, self._start, self._storage = map.slot, 0, np.zeros(2 * TENSOR_MAP_BYTES, np.uint8)
        self.address = self._storage.ctypes.data + -self._storage.ctypes.data % TENSOR_MAP_BYTES
        rank, values = len(map.sizes), parameter_values(parameters)

        def array(kind: type[ctypes.c_uint64 | ctypes.c_int32], numbers: Sequence[Int]) -> object:
            return (kind * rank)(*(substitute(number, values) for number in numbers))

        if isinstance(map, hopper.PatchMap):
            margins = [last + 1 - size for last, size in zip(map.last, map.sizes[1:], strict=False)]
            corners = array(ctypes.c_int32, map.first), array(ctypes.c_int32, margins)
            self._encode, box = (
                cu.TensorMapEncodeIm2col,
                (*corners, *map.box, array(ctypes.c_int32, (1, *map.steps, 1))),
            )
        else:
            self._encode, box = (
                cu.TensorMapEncodeTiled,
                (array(ctypes.c_int32, map.box), array(ctypes.c_int32, [1] * rank)),
            )
        self._head = self.address, _UINT16, rank
        self._tail = (
            array(ctypes.c_uint64, map.sizes),
            array(ctypes.c_uint64, [stride * map.dtype.size for stride in map.strides]),
            *box,
            # Swizzled rows are whole cache lines. Others straddle them, and would fetch up to twice what they use.
            *((0, _SWIZZLE_128_BYTES, _PROMOTE_128_BYTES, 0) if map.is_swizzled else (0, 0, 0, 0)),
        )

    def point_at(self, start: int) -> None:
        if start != self._start:
            self._encode(*self._head, start, *self._tail)
            self._start = start
