"""Compiled kernels: shared between layers and models in memory, and kept on disk."""

import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from convolt import cache, forks
from convolt.backends.device import Device, Executable
from convolt.kernels.spec import KernelSpec

_loaded: weakref.WeakValueDictionary[tuple[Device, str], Executable] = weakref.WeakValueDictionary()
_lock = forks.lock()


def executables(device: Device, kernels: Sequence[tuple[KernelSpec, int]]) -> list[Executable]:
    """One for each (kernel, number of parameters). Drivers compile without Python's lock, so in parallel."""
    keys = [f"kernel {device.fingerprint} {parameters} {kernel!r}" for kernel, parameters in kernels]
    with _lock:
        found = {key: executable for key in keys if (executable := _loaded.get((device, key)))}
    missing = {key: request for key, request in zip(keys, kernels, strict=True) if key not in found}
    pool = ThreadPoolExecutor()
    try:
        found |= zip(missing, pool.map(lambda key: _obtain(device, key, *missing[key]), missing), strict=True)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the compilers
    with _lock:
        _loaded.update({(device, key): found[key] for key in missing})
    return [found[key] for key in keys]


@forks.postponed()
def _obtain(device: Device, key: str, kernel: KernelSpec, parameters: int) -> Executable:
    if (cached := cache.fetch(key)) is not None:
        return device.load(bytes(cached))
    binary = device.compile(kernel.trace(parameters, device.info.kind == "cpu"))
    cache.store(key, binary)
    return device.load(binary)
