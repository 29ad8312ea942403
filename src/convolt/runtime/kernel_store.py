"""Compiled kernels: shared between layers and models in memory, and kept on disk."""

import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from convolt.backends.device import Device, Executable
from convolt.kernels.spec import KernelSpec
from convolt.runtime import cache

_loaded: weakref.WeakValueDictionary[tuple[Device, str], Executable] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def executables(device: Device, kernels: Sequence[tuple[KernelSpec, int]]) -> list[Executable]:
    """One for each (kernel, number of parameters). Drivers compile without Python's lock, so in parallel."""
    keys = [f"kernel {device.fingerprint} {parameters} {kernel!r}" for kernel, parameters in kernels]
    with _lock:
        found = {key: executable for key in keys if (executable := _loaded.get((device, key)))}
    missing = {key: request for key, request in zip(keys, kernels, strict=True) if key not in found}
    with ThreadPoolExecutor() as pool:
        found |= zip(missing, pool.map(lambda key: _obtain(device, key, *missing[key]), missing), strict=True)
    with _lock:
        _loaded.update({(device, key): found[key] for key in missing})
    return [found[key] for key in keys]


def _obtain(device: Device, key: str, kernel: KernelSpec, parameters: int) -> Executable:
    if (cached := cache.fetch(key)) is not None:
        return device.load(bytes(cached))
    binary = device.compile(kernel.trace(parameters, device.info.kind == "cpu"))
    cache.store(key, binary)
    return device.load(binary)
