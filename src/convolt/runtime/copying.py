"""Copies between host arrays."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from convolt.scalar.dtypes import Array

_BYTES_PER_THREAD = 4 << 20
_MAX_THREADS = 8


def copy_array(target: Array, source: Array) -> None:
    """A large copy is shared between threads: one alone is slower than the bus, the more so into untouched pages."""
    threads = min(target.nbytes // _BYTES_PER_THREAD, _MAX_THREADS, os.cpu_count() or 1)
    if threads < 2:
        np.copyto(target, source)
        return
    axis = int(np.argmax(np.array(target.shape) >= threads))
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(np.copyto, np.array_split(target, threads, axis), np.array_split(source, threads, axis)))
