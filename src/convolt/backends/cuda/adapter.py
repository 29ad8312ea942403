"""Which CUDA devices there are, and what each can do."""

import ctypes
from dataclasses import dataclass
from functools import cache

from convolt.backends import ptx
from convolt.backends.cuda.driver import cu, driver_version, made
from convolt.backends.device import SUMS_BY_KIND, DeviceInfo, Gpu
from convolt.errors import DeviceError

_OLDEST_DRIVER = 12000
# CUdevice_attribute
_MAX_THREADS, _MULTIPROCESSORS, _IS_INTEGRATED, _MAJOR, _MINOR, _MAX_SHARED_BYTES = 1, 16, 18, 75, 76, 97


@dataclass(frozen=True)
class Adapter:
    handle: int
    capability: tuple[int, int]
    info: DeviceInfo
    gpu: Gpu


@cache
def adapters() -> list[Adapter]:
    """Those of Turing or later. They keep CUDA's own numbers, which DLPack and PyTorch use too."""
    try:
        cu.Init(0)
        version, count = driver_version(), made(cu.DeviceGetCount, kind=ctypes.c_int)
    except (OSError, DeviceError):
        return []
    found = [_describe(number, version) for number in range(count)] if version >= _OLDEST_DRIVER else []
    return [adapter for adapter in found if adapter.capability >= ptx.TURING]


def describe_gpu(capability: tuple[int, int], multiprocessors: int, threads: int, shared_bytes: int) -> Gpu:
    units, sums = ptx.matrix_units(capability), SUMS_BY_KIND["discrete"]
    return Gpu(multiprocessors, 32, threads, shared_bytes, sums, units, True, is_hopper=capability == ptx.HOPPER)


def _describe(number: int, version: int) -> Adapter:
    handle, name = made(cu.DeviceGet, number, kind=ctypes.c_int), ctypes.create_string_buffer(256)
    cu.DeviceGetName(name, len(name), handle)

    def attribute(which: int) -> int:
        return int(made(cu.DeviceGetAttribute, which, handle, kind=ctypes.c_int))

    capability = attribute(_MAJOR), attribute(_MINOR)
    info = DeviceInfo(
        id=f"cuda:{number}",
        name=name.value.decode(errors="replace"),
        kind="integrated" if attribute(_IS_INTEGRATED) else "discrete",
        driver=f"CUDA {version // 1000}.{version % 1000 // 10}",
        memory=made(cu.DeviceTotalMem, handle, kind=ctypes.c_size_t),
        features=(f"sm_{capability[0]}{capability[1]}", "matrix 16x16x16"),
    )
    gpu = describe_gpu(capability, *map(attribute, (_MULTIPROCESSORS, _MAX_THREADS, _MAX_SHARED_BYTES)))
    return Adapter(handle, capability, info, gpu)
