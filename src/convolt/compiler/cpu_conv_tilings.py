"""The schedule and the tile of a dense convolution on a CPU. Threads share the tiles out by themselves, at launch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from convolt.backends.device import Processor
from convolt.compiler.cpu_register_tiles import register_tile
from convolt.compiler.rules import Arithmetic, Choice
from convolt.compiler.vectors import even_share
from convolt.graph.primitives import Window
from convolt.kernels.conv.cpu_direct import CpuConv
from convolt.kernels.conv.cpu_paired import CpuPair
from convolt.kernels.conv.cpu_winograd import CpuWinograd
from convolt.kernels.conv.flattening import flattened
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.conv.prefetching import LINE_BYTES
from convolt.kernels.conv.problem import ConvProblem, Walk
from convolt.kernels.conv.winograd import F2, F4, F6, Winograd
from convolt.kernels.depthwise import DepthwiseConv
from convolt.kernels.layout import Blocked
from convolt.scalar.index import bounds, ceil_div, known, product, round_up, symbols

_CACHED_BYTES = 128 << 10  # of a halo or of weights, which then stay in any level 2 cache from one tile to the next
_UNCACHED_BYTES = 512 << 10  # for each thread, past which a tensor no longer stays there from one layer to the next
_STREAMED_BYTES = 32 << 20  # likewise for the last level
_CYCLES_PER_SPILL = 8  # for a vector to leave the level 2 cache and come back
_CYCLES_PER_WEIGHT = 0.7  # to bring it from main memory
_LEAST_INPUTS = 6144  # of a tile, so that thin rows are long enough for the processor to read ahead
_BAND_ROWS = 64  # of a pair's workgroup


@dataclass(frozen=True)
class CpuConvTilings:
    processor: Processor
    problem: ConvProblem
    arithmetic: Arithmetic

    def choices(self) -> list[Choice]:
        if self._may_transform:
            return self._winograd_choices()
        problem = flattened(self.problem)
        if not isinstance(problem, MatMulProblem):
            return [Choice(self._direct(problem, bounds(problem.size[2])[1]))]
        single = self._direct(problem, 1)  # as in a classifier's head behind an open batch
        return [Choice(single, problem.pixels < 2), Choice(self._direct(problem, bounds(problem.size[1])[1]))]

    def paired_with(self, follower: DepthwiseConv) -> list[Choice]:
        """Where the tensor between them would not stay in the threads' caches, and few rows are computed twice."""
        lead, threads, (rows, columns, lanes) = self.problem, self.processor.threads, follower.tile
        _, down, right = follower.problem.windows
        is_plain = len(lead.out.shape) == 4 and lead.groups == 1 and lanes == self.processor.lanes
        if not is_plain or self._may_transform or not all(_halos(follower.problem)):
            return []
        tile_bytes = 4 * Walk(down, rows, True).length * columns * right.stride * round_up(lead.outputs, lanes)
        tiles = ceil_div(bounds(follower.problem.size[2])[1], columns)
        band = _BAND_ROWS // rows, even_share(tiles, ceil_div(2 * _CACHED_BYTES, tile_bytes))
        length = min(bounds(lead.size[2])[1], Walk(right, band[1] * columns, True).length)
        registers = register_tile(self.processor, lead, self.arithmetic, length, is_plain=True)
        pair = CpuPair(lead, registers, _halos(lead), follower, band, threads)
        repeated = pair.grid[1] * (down.reach - down.stride) * math.prod(lead.taps) * lead.inputs  # cycles of a column
        is_large = 4 * lead.pixels * lead.outputs >= _UNCACHED_BYTES * threads
        return [Choice(pair, is_large & (repeated <= _CYCLES_PER_SPILL * lead.size[1]))]

    @property
    def _may_transform(self) -> bool:
        """Thin layers spend more on the transforms than the product saves."""
        problem, arithmetic = self.problem, self.arithmetic
        is_wide = min(problem.inputs, problem.outputs) >= 8 and problem.inputs * problem.outputs >= 192
        return arithmetic.may_transform and arithmetic.sums.is_float and problem.is_plain_3x3 and is_wide

    def _direct(self, problem: ConvProblem, length: int) -> CpuConv:
        """For rows of `length` pixels. The tile is halved until its halo fits into the cache."""
        registers, halos = register_tile(self.processor, problem, self.arithmetic, length), _halos(problem)
        problem = replace(problem, width=registers.pixels) if isinstance(problem, MatMulProblem) else problem
        size, (height, width) = registers.dtype.size, (bounds(n)[1] for n in problem.size[1:])
        # A larger tile pays for the rim of its halo, and for weights that must be read again for each.
        is_heavy = size * math.prod(problem.taps) * problem.inputs * problem.outputs > _CACHED_BYTES
        pixels = max(384 if is_heavy or any(halos) else 96, _LEAST_INPUTS // problem.inputs)
        columns = max(pixels // 8, 48) if height > 1 else pixels
        runs = even_share(ceil_div(width, registers.pixels), ceil_div(columns, registers.pixels))
        rows = even_share(height, ceil_div(pixels, runs * registers.pixels))
        while True:
            conv = CpuConv(problem, registers, (rows, runs * registers.pixels), halos, self.processor.threads)
            if size * math.prod(conv.halo_shape) <= _CACHED_BYTES * (4 if is_heavy else 1) or rows == runs == 1:
                return conv
            is_wide = runs > 1 and (rows == 1 or conv.tile[1] > 4 * rows)
            rows, runs = (rows, ceil_div(runs, 2)) if is_wide else (ceil_div(rows, 2), runs)

    def _winograd_choices(self) -> list[Choice]:
        """Larger transforms save more products, but have more weights to read and waste more of a small picture."""
        problem = self.problem
        if symbols(*(size := (problem.batch, *problem.size[1:]))):
            large, small = self._winograd(F6, (1, 1080, 1920)), self._winograd(F4, (1, 14, 14))
        else:
            large = small = min((self._winograd(each, known(size)) for each in (F6, F4, F2)), key=self._cycles)
        # Only our own tensors are blocked, and so aligned. Narrower vectors would stream half lines.
        may_stream = isinstance(problem.out.operand.layout, Blocked) and 4 * self.processor.lanes == LINE_BYTES
        return [
            Choice(replace(large, streams=True), may_stream * (4 * product(problem.out.shape) >= _STREAMED_BYTES)),
            Choice(large, problem.pixels >= 2 * large.block * F6.outputs**2),
            Choice(small),
        ]

    def _winograd(self, transform: Winograd, size: Sequence[int]) -> CpuWinograd:
        """Narrower cores have smaller caches and so smaller blocks, unless the weights outgrow those anyway."""
        problem, processor = self.problem, self.processor
        most = 24 if processor.lanes >= 16 or problem.inputs * problem.outputs > 32 * 64 else 12
        tiles = size[0] * math.prod(ceil_div(n, transform.outputs) for n in size[1:])
        block = even_share(tiles, most * F6.inputs // transform.inputs) if tiles < 8 * most else most
        registers = register_tile(processor, problem, self.arithmetic, block, is_plain=True)
        return CpuWinograd(problem, transform, registers, round_up(block, registers.pixels), processor.threads)

    def _cycles(self, kernel: CpuWinograd) -> float:
        """Of the busiest thread."""
        inputs, (groups, slices, blocks), lanes = self.problem.inputs, known(kernel.grid), self.processor.lanes
        tiles = round_up(ceil_div(int(product(kernel.tiles)), blocks), kernel.registers.pixels)
        outputs = ceil_div(kernel.panels, slices) * kernel.registers.shape[1]
        point = inputs * outputs * max(tiles / lanes, _CYCLES_PER_WEIGHT) + 5 * tiles * (inputs + outputs) / lanes
        return ceil_div(groups * slices * blocks, kernel.sharers) * kernel.transform.inputs**2 * point


def _halos(problem: ConvProblem) -> tuple[bool, bool]:
    return _has_halo(problem.windows[1]), _has_halo(problem.windows[2])


def _has_halo(window: Window) -> bool:
    """Whether neighbouring windows touch, and leave no wide gaps between their taps."""
    return window.size > 1 and window.stride <= window.reach <= 4 * window.size
