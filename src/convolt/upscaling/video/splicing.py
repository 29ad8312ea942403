"""Gives pages to a Linux pipe in place of copying into it.

A pipe lets only one side copy at a time, which limits it to about 2 GB/s. With `vmsplice` only the reader copies. But
the reader may pass the pages on and look at them at any later time, so each frame gets new ones that are never reused.
"""

import contextlib
import ctypes
import mmap
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from convolt.scalar.dtypes import Array
from convolt.upscaling.video.formats import PIPE

_HUGE_PAGES = 14  # MADV_HUGEPAGE


def can_splice(path: Path) -> bool:
    return sys.platform == "linux" and (Path("/dev/stdout") if path == PIPE else path).is_fifo()


def on_new_pages(planes: Sequence[Array]) -> Sequence[Array]:
    """All of them, end to end, in a mapping of their own."""
    pages = mmap.mmap(-1, sum(plane.nbytes for plane in planes), mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # a kernel may be built without them
        pages.madvise(_HUGE_PAGES)
    return [np.concatenate(planes, axis=None, out=np.frombuffer(pages, planes[0].dtype))]


def splice(descriptor: int, pages: Array) -> memoryview:
    """Gives what is left for a plain write, which is all where a sandbox forbids the call."""
    vmsplice, done = ctypes.CDLL(None).vmsplice, 0
    while done < pages.nbytes:
        span = (ctypes.c_size_t * 2)(pages.ctypes.data + done, pages.nbytes - done)
        if (count := vmsplice(descriptor, span, ctypes.c_size_t(1), 0)) <= 0:
            break
        done += count
    return pages.data.cast("B")[done:]
