"""Layouts and tile shapes for a CPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from convolt.backends.device import Processor
from convolt.compiler.rules import Arithmetic, Choice, Rules
from convolt.compiler.vectors import channel_lanes, depthwise_kernel, even_share, reduce_tiling, vector_tile
from convolt.kernels.access import contiguous_axis
from convolt.kernels.conv.cpu_direct import CpuConv
from convolt.kernels.conv.cpu_winograd import CpuWinograd
from convolt.kernels.conv.flattening import flattened
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.conv.register_tile import InnerProduct, OuterProduct, PairedProduct, RegisterTile
from convolt.kernels.conv.winograd import F2, F4, F6, Winograd
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import ROW_MAJOR, Blocked, Layout
from convolt.kernels.map import MapKernel
from convolt.kernels.reduce import ReduceKernel, ReduceProblem
from convolt.kernels.traversal import Traversal
from convolt.scalar.dtypes import DType
from convolt.scalar.index import UNBOUNDED, bounds, ceil_div, known, product, round_up, symbols

_HALO_BYTES = 128 << 10  # well inside any level 2 cache
_WEIGHTS_BYTES = 128 << 10  # past which they no longer stay there from one tile to the next
_CYCLES_PER_WEIGHT = 0.7  # to bring it from main memory
_WIDEST_PIXEL = 512  # channels, past which the code for one would take too long to compile
_SHARES = 4  # workgroups for each thread, that keep them evenly busy whatever their number


@dataclass(frozen=True)
class CpuRules(Rules):
    processor: Processor

    half_storage = DType.F32  # converting fp16 would cost more than its bandwidth saves

    def layout(self, channels: int) -> Layout:
        """All of a pixel's channels together, in whole vectors."""
        lanes = self.processor.lanes
        return Blocked(round_up(channels, lanes)) if channels >= lanes // 2 else ROW_MAJOR

    def map(self, out: Sink) -> list[Choice]:
        """Where channels are rearranged, a tile is a whole pixel, so that it is known which lane goes where."""
        layout, width = out.operand.layout, self.processor.lanes
        if (
            isinstance(layout, Blocked)
            and layout.block <= _WIDEST_PIXEL
            and contiguous_axis(Source(out.shape, out.formula)) is None
        ):
            width = layout.block
        turns = 1024 * self.processor.lanes // width
        return [Choice(MapKernel(out, Traversal(vector_tile(out, width), threads=1, turns=turns)))]

    def reduce(self, problem: ReduceProblem) -> list[Choice]:
        """A workgroup takes enough rows to be worth its call."""
        tiling = reduce_tiling(problem, self.processor.lanes)
        turns = ceil_div(1024, bounds(ReduceKernel(problem, tiling).length)[1])
        return [Choice(ReduceKernel(problem, replace(tiling, turns=turns)))]

    def depthwise(self, problem: ConvProblem, weights: Source, sums: DType) -> list[Choice]:
        """Eight vectors of sums hide the latency of an FMA. A small result is not worth compiling that for."""
        channels = channel_lanes(problem, self.processor.lanes)
        registers, (_, down, right), width = self.processor.registers, problem.taps, bounds(problem.size[2])[1]
        if channels == 1:
            tile, weights_registers = (8, self.processor.lanes, 1), 49
        elif 3 * down * right <= registers:
            tile, weights_registers = (2, even_share(width, 7), channels), registers * channels
        else:  # one row of the window at a time
            tile, weights_registers = (1, even_share(width, min(max(registers - right - 3, 8), 14)), channels), 1
        large = depthwise_kernel(problem, weights, sums, tile, 1, 32, weights_registers)
        small = depthwise_kernel(problem, weights, sums, (1, 1, 1), 1, 256, registers=0)
        return [Choice(large, product(problem.out.shape) >= 1 << 12), Choice(small)]

    def conv(self, problem: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        dtype, threads = (
            DType.I16 if arithmetic.factors is DType.I16 else arithmetic.sums.widened,
            self.processor.threads,
        )
        if arithmetic.may_transform and dtype.is_float and self._suits_winograd(problem):
            return self._winograd(problem)
        problem = flattened(problem)
        whole = self._direct(problem, dtype)
        tiles = bounds(product(whole.grid))[0]
        choices = [Choice(whole, product(whole.grid) >= _SHARES * threads if threads > 1 else 1)]
        choices.append(Choice(replace(whole, slices=self._slices(tiles, whole.panels))))
        if isinstance(problem, MatMulProblem) and bounds(problem.pixels)[0] == 1 < bounds(problem.pixels)[1]:
            # A classifier's head behind an open batch, which is usually one.
            single = self._direct(problem, dtype, width=1)
            choices.insert(0, Choice(replace(single, slices=self._slices(1, single.panels)), problem.pixels < 2))
        return choices

    def _suits_winograd(self, problem: ConvProblem) -> bool:
        """Thin layers spend more on the transforms than the product saves."""
        return problem.is_plain_3x3 and problem.inputs >= 16 and problem.outputs >= 12

    def _winograd(self, problem: ConvProblem) -> list[Choice]:
        """Larger transforms save more products, but have more weights to read and waste more of a small picture."""
        size = (problem.batch, *problem.size[1:])
        if not symbols(*size):
            return [
                Choice(min((self._transformed(problem, each, known(size)) for each in (F6, F4, F2)), key=self._cycles))
            ]
        small = (1, 14, 14)
        large, sliced = self._transformed(problem, F6), self._transformed(problem, F4, small)
        return [Choice(large, product(large.grid) >= _SHARES * self.processor.threads), Choice(sliced)]

    def _transformed(self, problem: ConvProblem, transform: Winograd, size: Sequence[int] = ()) -> CpuWinograd:
        most = 3 * self.processor.lanes // 2  # tiles in a block; wider cores have larger caches
        tiles = size[0] * math.prod(ceil_div(n, transform.outputs) for n in size[1:]) if size else UNBOUNDED
        block = even_share(tiles, most * F6.inputs // transform.inputs) if tiles < 8 * most else most
        registers = self._outer_product(problem, DType.F32, block)
        block = round_up(block, registers.pixels)
        slices = self._slices(ceil_div(tiles, block), ceil_div(problem.outputs, registers.shape[1]), shares=1)
        return CpuWinograd(problem, transform, registers, block, slices)

    def _cycles(self, kernel: CpuWinograd) -> float:
        problem, points, blocks = kernel.problem, kernel.transform.inputs**2, int(kernel.grid[1])
        product_ = problem.inputs * problem.outputs * max(kernel.block / self.processor.lanes / 1.5, _CYCLES_PER_WEIGHT)
        transforms = 5 * kernel.block * (problem.inputs * kernel.slices + problem.outputs) / self.processor.lanes
        return blocks * points * (product_ + transforms)

    def _slices(self, tiles: int, panels: int, shares: int = _SHARES) -> int:
        """The fewest that give all threads about equal work. Each slice reads its tile's input again."""
        threads = self.processor.threads

        def duration(slices: int) -> float:
            return ceil_div(tiles * slices, threads) * (ceil_div(panels, slices) + 0.1 / shares)

        return min(range(1, min(panels, shares * threads) + 1), key=duration)

    def _direct(self, problem: ConvProblem, dtype: DType, width: int | None = None) -> CpuConv:
        is_matrix = isinstance(problem, MatMulProblem)
        width = width or bounds(problem.size[1 if is_matrix else 2])[1]
        candidates = self._outer_product(problem, dtype, width), self._inner_product(problem, dtype.widened)
        registers = min(candidates, key=lambda candidate: _work(problem, candidate))
        if isinstance(problem, MatMulProblem):
            problem = replace(problem, width=registers.pixels)
        halos = [window.stride < window.reach <= 4 * window.size for window in problem.windows[1:]]
        height, across = bounds(problem.size[1])[1], ceil_div(min(bounds(problem.size[2])[1], width), registers.pixels)
        is_large = 4 * math.prod(problem.taps) * problem.inputs * problem.outputs > _WEIGHTS_BYTES
        budget = _HALO_BYTES * (4 if is_large else 1)  # large weights are read once for each tile
        threads, panels = self.processor.threads, ceil_div(problem.outputs, registers.shape[1])
        # Threads share out the panels of large weights if those go round, and otherwise the pixels.
        is_sliced = is_large and (panels % threads == 0 or panels > _SHARES * threads)
        pixels, sharers = 384 if is_sliced or any(halos) else 96, 1 if is_sliced else threads
        runs = even_share(
            across, ceil_div(48 if height > 1 else pixels, registers.pixels), sharers if height == 1 else 1
        )
        rows = even_share(height, max(pixels // (runs * registers.pixels), 1), sharers if across == runs else 1)
        while True:
            conv = CpuConv(problem, registers, (rows, runs * registers.pixels), (halos[0], halos[1]), 1)
            if 4 * math.prod(conv.halo_shape) <= budget or rows == runs == 1:
                return replace(conv, prefetches=is_large and rows * runs > 1)
            if runs > 1 and (rows == 1 or runs * registers.pixels > 4 * rows):
                runs = ceil_div(runs, 2)
            else:
                rows = ceil_div(rows, 2)

    def _outer_product(self, problem: ConvProblem, dtype: DType, width: int = UNBOUNDED) -> OuterProduct:
        """The one that takes least for `width` pixels, overhang included. A step takes its products or its loads."""
        lanes = self.processor.lanes

        def duration(tile: tuple[int, int]) -> float:
            pixels, vectors = tile
            step = max(pixels * vectors, pixels + vectors, 8) + (pixels + vectors) / 8
            return ceil_div(width, pixels) * ceil_div(problem.outputs, vectors * lanes) * step

        tiles = ((n, vectors) for vectors in range(1, 9) for n in range(1, self._pixels(vectors) + 1))
        kind, terms = (
            (PairedProduct, ceil_div(problem.inputs, 2)) if dtype is DType.I16 else (OuterProduct, problem.inputs)
        )
        steps = min(range(min(terms, 8), min(terms, 4) - 1, -1), key=lambda n: round_up(terms, n))
        return kind(dtype, *min(tiles, key=duration), lanes, steps)

    def _inner_product(self, problem: ConvProblem, dtype: DType) -> InnerProduct:
        lanes, vectors = self.processor.lanes, even_share(problem.outputs, self.processor.registers // 8 + 1)
        return InnerProduct(
            dtype, self._pixels(vectors), vectors, lanes, even_share(ceil_div(problem.inputs, lanes), 2)
        )

    def _pixels(self, vectors: int) -> int:
        """As many as the registers hold beside a row of weights and one input."""
        return min(
            (self.processor.registers - vectors - 1) // vectors,
            12 // min(vectors, 2) if self.processor.registers < 32 else 12,
        )


def _work(problem: ConvProblem, registers: RegisterTile) -> int:
    """Vector instructions for one pixel, padding included."""
    (depth, channels), taps = registers.shape, math.prod(window.size for window in problem.windows)
    outputs = round_up(problem.outputs, channels)
    reductions = 8 * outputs if isinstance(registers, InnerProduct) else 0
    return taps * round_up(problem.inputs, depth) * outputs // registers.weights_shape[-1] + reductions
