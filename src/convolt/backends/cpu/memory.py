"""Host memory for kernels."""

import numpy as np

from convolt.backends.device import ALIGNMENT, Memory
from convolt.errors import DeviceError
from convolt.scalar.dtypes import Array


class HostMemory(Memory):
    host: Array

    def __init__(self, array: Array) -> None:
        self.host, self.nbytes = array.reshape(-1).view(np.uint8), array.nbytes
        self.address: int = array.ctypes.data


def aligned_bytes(count: int) -> Array:
    """NumPy asks the system for huge pages where it pays."""
    try:
        raw = np.empty(count + ALIGNMENT, np.uint8)
    except MemoryError as error:
        raise DeviceError(f"there is no room for {count / 2**20:,.0f} MiB in memory; use a smaller input") from error
    return raw[-raw.ctypes.data % ALIGNMENT :][:count]
