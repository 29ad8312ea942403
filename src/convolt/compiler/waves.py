"""Sorts launches into waves whose kernels need nothing from each other, so that they can run side by side."""

from collections.abc import Sequence

from convolt.compiler.program import Launch

_SMALL_BYTES = 8 << 20  # a kernel that touches more fills a device alone, and moving it would only cost memory


def waves_of(launches: Sequence[Launch], nbytes: Sequence[int]) -> list[list[int]]:
    """The launches' numbers. A small one joins the first wave after those that write its buffers.

    Nothing writes a buffer once it has been read, so that is the only order to keep.
    """
    waves: list[list[int]] = []
    written: dict[int, int] = {}
    first_open = 0
    for number, (launch, size) in enumerate(zip(launches, nbytes, strict=True)):
        if size > _SMALL_BYTES:
            wave, first_open = len(waves), len(waves) + 1
        else:
            wave = max([first_open, *(written[buffer] + 1 for buffer in launch.buffers if buffer in written)])
        if wave == len(waves):
            waves.append([])
        waves[wave].append(number)
        written |= dict.fromkeys(launch.results, wave)
    return waves
