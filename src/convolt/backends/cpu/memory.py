"""Host memory for kernels."""

import numpy as np

from convolt.backends.device import ALIGNMENT, Addressed
from convolt.errors import DeviceError
from convolt.scalar.dtypes import Array


class HostMemory(Addressed):
    host: Array

    def __init__(self, array: Array) -> None:
        super().__init__(array.ctypes.data, array.nbytes)
        self.host = array.reshape(-1).view(np.uint8)


def aligned_bytes(count: int) -> Array:
    """NumPy asks the system for huge pages where it pays."""
    try:
        raw = np.empty(count + ALIGNMENT, np.uint8)
    except MemoryError as error:
        raise DeviceError(f"there is no room for {count / 2**20:,.0f} MiB in memory; use a smaller input") from error
    return raw[-raw.ctypes.data % ALIGNMENT :][:count]
