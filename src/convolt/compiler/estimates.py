"""Chooses between tile shapes by an estimate of their cycles on a GPU.

The numbers are fitted to measurements of about 150 layers on an H100. Only the order that they give matters, and
that follows from what all GPUs share: how many multiprocessors a launch fills, and how often it waits for memory.
"""

import math
from collections.abc import Sequence
from functools import partial

from convolt.backends.device import Gpu
from convolt.compiler.rules import Choice
from convolt.kernels.conv.gpu_gathered import GatheredConv
from convolt.kernels.conv.multipliers import VECTOR
from convolt.kernels.hopper.streamed_conv import StreamedConv
from convolt.lang.hopper import PatchMap
from convolt.scalar.index import Int, bounds, ceil_div

#: The counts of pixels that stand for all those nearest to them, where the count is open.
_TYPICAL = [48 * 4**i for i in range(8)]
_SHORTLIST = 10
_WORTH_A_KERNEL = 1.2  # the gain for which a range of counts gets a tile class, which has to be compiled
#: Of a round of loads. On Hopper, the weights have come into the cache while the layer before was running.
_LATENCY, _HOPPER_LATENCY = 1100, 630
_TEAM_REGISTERS = 2048  # that a multiprocessor has for each thread of a team


def fastest(choices: Sequence[Choice], pixels: Int, gpu: Gpu) -> list[Choice]:
    """The best of `choices` for each range of `pixels`, from the largest. At least one must have no condition."""
    low, high = bounds(pixels)
    counts = [low] if low == high else [n for n in reversed(_TYPICAL) if 2 * n > low] or [low]

    def cycles(choice: Choice, count: int) -> float:
        return _cycles(choice.kernel, count, gpu, is_exact=low == high)

    possible, least = [choice for choice in choices if choice.condition != 0], dict[Choice, int]()
    for count in counts:
        best = min(possible, key=partial(cycles, count=count))
        last = next(reversed(least), best)
        least[last if cycles(last, count) <= _WORTH_A_KERNEL * cycles(best, count) else best] = count
    chosen = [
        Choice(choice.kernel, choice.condition & (2 * pixels >= count if count > counts[-1] else 1))
        for choice, count in least.items()
    ]
    return [*chosen, min((each for each in choices if each.condition == 1), key=partial(cycles, count=counts[-1]))]


def shortlist(choices: Sequence[Choice], pixels: int, gpu: Gpu) -> list[Choice]:
    """Those that are worth measuring."""
    return sorted(dict.fromkeys(choices), key=lambda choice: _cycles(choice.kernel, pixels, gpu, True))[:_SHORTLIST]


def _cycles(kernel: object, pixels: int, gpu: Gpu, is_exact: bool) -> float:
    assert isinstance(kernel, GatheredConv | StreamedConv)
    rows, columns = kernel.tiling.tile
    if isinstance(kernel, StreamedConv):
        width = kernel.problem.size[2]
        pixels += pixels * (kernel.tiling.shifts - 1) // (width if isinstance(width, int) else math.isqrt(pixels))
    tiles = bounds(kernel.problem.groups)[0] * ceil_div(pixels, rows) * ceil_div(kernel.problem.outputs, columns)
    share = tiles / gpu.multiprocessors
    share = math.ceil(share) if is_exact else max(share + 0.5, 1)  # of the busiest multiprocessor
    return _gathered_cycles(kernel, share, gpu) if isinstance(kernel, GatheredConv) else _streamed_cycles(kernel, share)


def _streamed_cycles(kernel: StreamedConv, tiles: float) -> float:
    """A slab takes as long as its products, their reads or its copies. Copies also take power from the products."""
    (rows, columns), shifts = kernel.tiling.tile, kernel.tiling.shifts
    copies = (4.4 if isinstance(kernel.map, PatchMap) else 2.25) * rows / shifts + 2.25 * columns
    slab = 0.9 * max(rows * columns / 36, rows * (1 + columns / 64), copies) + 0.1 * copies
    return 3000 + tiles * (math.prod(kernel.slabs) * shifts * slab + 0.106 * rows * columns + 140)


def _gathered_cycles(kernel: GatheredConv, workgroups: float, gpu: Gpu) -> float:
    tiling, has_unit = kernel.tiling, kernel.matrix_unit is not None
    (rows, columns), parts, teams = tiling.products, tiling.teams[2], workgroups * math.prod(tiling.teams)
    turns = ceil_div(kernel.gathers, parts * tiling.ahead)
    gather = (26 if kernel.piece == VECTOR else 40) * rows + 15 * columns + (0 if has_unit else 16) * rows * columns
    work = turns * tiling.ahead * gather + (48 if parts == 1 else 77) * rows * columns + 22
    registers = 16 * rows * columns + tiling.ahead * (8 * rows + 16 * columns) + 40
    latency = _HOPPER_LATENCY if gpu.is_hopper else _LATENCY
    return 2000 + teams * work + turns * latency * max(1, teams * registers / _TEAM_REGISTERS)
