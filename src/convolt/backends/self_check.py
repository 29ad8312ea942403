"""One small kernel, by which a driver shows that it can compile, copy, launch and synchronise."""

import numpy as np

from convolt import cache
from convolt.backends.device import Device, Dispatch, Span
from convolt.errors import DeviceError
from convolt.lang import Kernel, ir
from convolt.scalar.dtypes import DType

_THREADS, _WORKGROUPS = 32, 4


def check_device(device: Device) -> None:
    """Raises a `DeviceError` unless a GPU gets the kernel right. A driver that has passed is not asked again."""
    if cache.fetch(key := f"checked {device.info.id} {device.fingerprint}") is not None:
        return
    x = np.arange(_WORKGROUPS * _THREADS, dtype=np.float32).reshape(_WORKGROUPS, _THREADS)
    memory, executable = device.upload(x), device.load(device.compile(_mirror()))
    device.record([Dispatch(executable, (Span(0, 0, x.nbytes),), (), _WORKGROUPS)]).launch([memory])
    if device.download(memory).tobytes() != (3 * x[:, ::-1] + 1).tobytes():
        raise DeviceError("it computed a test kernel wrongly")
    cache.store(key, b"")


def _mirror() -> ir.Function:
    k = Kernel(_THREADS)
    x, shared = k.buffer(0, DType.F32), k.shared(DType.F32, _THREADS)
    (row,) = k.workgroup([_WORKGROUPS])
    shared[k.thread] = x[row * _THREADS + k.thread]
    k.barrier()
    x[row * _THREADS + k.thread] = 3 * shared[_THREADS - 1 - k.thread] + 1
    return k.finish("mirror")
