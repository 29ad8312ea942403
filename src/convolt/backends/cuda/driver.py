"""CUDA's driver API, through ctypes.

Convolt calls a few dozen functions, by their versioned names, whose signatures NVIDIA keeps for good. So one build
works with old and new drivers alike, which a release of `cuda-bindings` does not.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from convolt.errors import DEVICE_ADVICE, DeviceError

_OUT_OF_MEMORY = 2
#: Handles and device addresses are all as wide as a pointer.
_TYPES = {"p": ctypes.c_void_p, "i": ctypes.c_int, "u": ctypes.c_uint, "z": ctypes.c_size_t, "s": ctypes.c_char_p}
_SIGNATURES = {
    "Init": "u",
    "DriverGetVersion": "p",
    "GetErrorString": "ip",
    "DeviceGetCount": "p",
    "DeviceGet": "pi",
    "DeviceGetName": "pii",
    "DeviceGetAttribute": "pii",
    "DeviceTotalMem_v2": "pi",
    "DevicePrimaryCtxRetain": "pi",
    "CtxPushCurrent_v2": "p",
    "CtxPopCurrent_v2": "p",
    "CtxSynchronize": "",
    "MemAlloc_v2": "pz",
    "MemFree_v2": "p",
    "MemHostAlloc": "pzu",
    "MemFreeHost": "p",
    "MemcpyAsync": "ppzp",
    "ModuleLoadData": "ps",
    "ModuleGetFunction": "pps",
    "ModuleUnload": "p",
    "FuncSetAttribute": "pii",
    "LaunchKernel": "puuuuuuuppp",
    "LaunchKernelEx": "pppp",
    "TensorMapEncodeIm2col": "piupppppuupiiii",
    "TensorMapEncodeTiled": "piupppppiiii",
    "StreamCreate": "pu",
    "StreamDestroy_v2": "p",
    "StreamSynchronize": "p",
    "StreamWaitEvent": "ppu",
    "StreamBeginCapture_v2": "pi",
    "StreamEndCapture": "pp",
    "GraphInstantiateWithFlags": "ppz",
    "GraphDestroy": "p",
    "GraphLaunch": "pp",
    "GraphExecDestroy": "p",
    "EventCreate": "pu",
    "EventRecord": "pp",
    "EventElapsedTime": "ppp",
    "EventDestroy_v2": "p",
}


@cache
def _library() -> ctypes.CDLL:
    """An OSError if there is no driver."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


class _Driver:
    """`cu.MemFree(address)` calls `cuMemFree_v2`, and raises a `DeviceError` if that fails."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        symbol = name if name in _SIGNATURES else f"{name}_v2"
        function = getattr(_library(), f"cu{symbol}")
        function.argtypes = [_TYPES[letter] for letter in _SIGNATURES[symbol]]

        def call(*arguments: object) -> None:
            if status := function(*arguments):
                raise _error(name, status)

        setattr(self, name, call)
        return call


cu = _Driver()


def made(function: Callable[..., None], *arguments: object, kind: Any = ctypes.c_void_p) -> Any:
    """What `function` writes to its first argument."""
    function(ctypes.byref(result := kind()), *arguments)
    return result.value


@cache
def driver_version() -> int:
    """12030 is 12.3."""
    return int(made(cu.DriverGetVersion, kind=ctypes.c_int))


def _error(name: str, status: int) -> DeviceError:
    if status == _OUT_OF_MEMORY:
        return DeviceError("CUDA ran out of memory; use a smaller input or another device")
    _library().cuGetErrorString(status, ctypes.byref(text := ctypes.c_char_p()))
    return DeviceError(f"CUDA failed in cu{name} ({(text.value or b'').decode() or status}); {DEVICE_ADVICE}")
