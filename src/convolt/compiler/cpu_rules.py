"""Layouts and tile shapes for a CPU."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from convolt.backends.device import Processor
from convolt.compiler.rules import Arithmetic, Choice, Rules
from convolt.compiler.traits import holds
from convolt.compiler.vectors import channel_lanes, depthwise_kernel, even_share, reduce_tiling, vector_tile
from convolt.graph.primitives import Window
from convolt.kernels.access import contiguous_axis, distance
from convolt.kernels.conv.cpu_direct import CpuConv
from convolt.kernels.conv.cpu_paired import CpuPair
from convolt.kernels.conv.cpu_winograd import CpuWinograd
from convolt.kernels.conv.flattening import flattened
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.conv.prefetching import LINE_BYTES
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.conv.register_tile import RegisterTile
from convolt.kernels.conv.winograd import F2, F4, F6, Winograd
from convolt.kernels.depthwise import DepthwiseConv
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import CHANNELS, ROW_MAJOR, Blocked, Layout
from convolt.kernels.map import MapKernel
from convolt.kernels.reduce import ReduceKernel, ReduceProblem
from convolt.kernels.traversal import Traversal
from convolt.scalar.dtypes import DType
from convolt.scalar.index import bounds, ceil_div, known, product, round_up, symbols

_CACHED_BYTES = 128 << 10  # of a halo or of weights, which then stay in any level 2 cache from one tile to the next
_UNCACHED_BYTES = 512 << 10  # for each thread, past which a tensor no longer stays there from one layer to the next
_STREAMED_BYTES = 32 << 20  # likewise for the last level
_CYCLES_PER_SPILL = 8  # for a vector of it to leave that cache and come back
_CYCLES_PER_WEIGHT = 0.7  # to bring it from main memory
_FLOATS = Arithmetic(DType.F32, DType.F32, may_transform=True)
_WIDEST_PIXEL = 512  # channels, past which the code for one would take too long to compile


@dataclass(frozen=True)
class CpuRules(Rules):
    processor: Processor

    half_storage = DType.F32  # converting fp16 would cost more than its bandwidth saves
    prefers_integers = True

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
        """A workgroup takes enough rows to be worth its call. Short windows leave the lanes to an axis that slides."""
        tiling, lanes, x = reduce_tiling(problem, self.processor.lanes), self.processor.lanes, problem.stages[0].x
        kept = [axis for axis in range(len(x.shape)) if axis not in problem.axes and bounds(x.shape[axis])[1] >= lanes]
        along = min(
            (axis for axis in kept if distance(x, axis, 1)), key=lambda axis: distance(x, axis, 1), default=None
        )
        if max(tiling.tile) < 4 and along is not None and distance(x, along, 1) <= 2:
            tiling = replace(tiling, tile=tuple(lanes if axis == along else 1 for axis in range(len(x.shape))))
        turns = ceil_div(1024, bounds(ReduceKernel(problem, tiling).length)[1])
        return [Choice(ReduceKernel(problem, replace(tiling, turns=turns, has_inner_path=True)))]

    def depthwise(self, problem: ConvProblem, weights: Source, sums: DType) -> list[Choice]:
        """A small result is not worth compiling a whole tile for."""
        large = self._depthwise(problem, weights, sums)
        channels = large.tile[2]
        small = depthwise_kernel(problem, weights, sums, (1, 1, channels), 1, 64, registers=0)
        return [Choice(large, product(problem.out.shape) >= 256 * channels), Choice(small)]

    def conv_then_depthwise(
        self, lead: ConvProblem, follower: ConvProblem, weights: Source, arithmetic: Arithmetic
    ) -> list[Choice]:
        """Where the tensor between them would not stay in the threads' caches, and few rows are computed twice."""
        lanes, threads, (_, down, right) = self.processor.lanes, self.processor.threads, follower.windows
        depthwise = self._depthwise(follower, weights, lead.out.operand.dtype.widened)
        is_plain = len(lead.out.shape) == 4 and lead.groups == 1 and depthwise.tile[2] == lanes
        if not is_plain or self._may_transform(lead, arithmetic) or not all(_has_halo(w) for w in (down, right)):
            return []
        rows, columns, _ = depthwise.tile
        column_bytes = 4 * ((rows - 1) * down.stride + down.reach) * right.stride * round_up(lead.outputs, lanes)
        across = even_share(
            ceil_div(bounds(follower.size[2])[1], columns), ceil_div(2 * _CACHED_BYTES, column_bytes * columns)
        )
        length = min(bounds(lead.size[2])[1], (across * columns - 1) * right.stride + right.reach)
        registers = self._registers(lead, arithmetic, length, is_plain=True)
        pair = CpuPair(lead, registers, _halos(lead), depthwise, (64 // rows, across), threads)
        repeated = (down.reach - down.stride) * math.prod(lead.taps) * lead.inputs  # cycles, for each vector of a row
        is_large = 4 * lead.pixels * lead.outputs >= _UNCACHED_BYTES * threads
        return [Choice(pair, is_large & (repeated * pair.grid[1] <= _CYCLES_PER_SPILL * lead.size[1]))]

    def _depthwise(self, problem: ConvProblem, weights: Source, sums: DType) -> DepthwiseConv:
        """Eight vectors of sums hide the latency of an FMA."""
        lanes, registers, (_, down, right) = self.processor.lanes, self.processor.registers, problem.taps
        channels, width = channel_lanes(problem, lanes), bounds(problem.size[2])[1]
        if channels > 1 and isinstance(count := problem.out.shape[CHANNELS], int):  # the last vector is masked
            channels = max(channels, min(1 << (count - 1).bit_length(), lanes))
        if channels == 1:
            return depthwise_kernel(problem, weights, sums, (8, lanes, 1), 1, 32, 49)
        if 3 * down * right <= registers:
            return depthwise_kernel(
                problem, weights, sums, (2, even_share(width, 7), channels), 1, 32, registers * lanes
            )
        columns = even_share(width, min(max(registers - right - 3, 8), 14))  # one row of the window at a time
        return depthwise_kernel(problem, weights, sums, (1, columns, channels), 1, 32, 1)

    def conv(self, problem: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        if self._may_transform(problem, arithmetic):
            return self._winograd(problem)
        problem = flattened(problem)
        if not isinstance(problem, MatMulProblem):
            return [Choice(self._direct(problem, self._registers(problem, arithmetic, bounds(problem.size[2])[1])))]

        def in_runs(rows: int) -> CpuConv:
            registers = self._registers(problem, arithmetic, rows)
            return self._direct(replace(problem, width=registers.pixels), registers)

        # A classifier's head behind an open batch usually has one row.
        return [Choice(in_runs(1), problem.pixels < 2), Choice(in_runs(bounds(problem.size[1])[1]))]

    def _may_transform(self, problem: ConvProblem, arithmetic: Arithmetic) -> bool:
        return arithmetic.may_transform and arithmetic.sums.is_float and self._suits_winograd(problem)

    def _suits_winograd(self, problem: ConvProblem) -> bool:
        """Thin layers spend more on the transforms than the product saves."""
        return problem.is_plain_3x3 and problem.inputs >= 16 and problem.outputs >= 12

    def _winograd(self, problem: ConvProblem) -> list[Choice]:
        """Larger transforms save more products, but have more weights to read and waste more of a small picture."""
        size = (problem.batch, *problem.size[1:])
        if symbols(*size):
            large, small = self._transformed(problem, F6, (1, 1080, 1920)), self._transformed(problem, F4, (1, 14, 14))
        else:
            large = small = min(
                (self._transformed(problem, each, known(size)) for each in (F6, F4, F2)), key=self._cycles
            )
        # Only our own tensors are blocked, and so aligned. Narrower vectors would stream half lines.
        may_stream = isinstance(problem.out.operand.layout, Blocked) and 4 * self.processor.lanes == LINE_BYTES
        return [
            Choice(replace(large, streams=True), may_stream * (4 * product(problem.out.shape) >= _STREAMED_BYTES)),
            Choice(large, problem.pixels >= 2 * large.block * F6.outputs**2),
            Choice(small),
        ]

    def _transformed(self, problem: ConvProblem, transform: Winograd, size: Sequence[int]) -> CpuWinograd:
        # Tiles in a block. Narrower cores have smaller caches, but weights that outgrow them are read for each block.
        most = 24 if self.processor.lanes >= 16 or problem.inputs * problem.outputs > 32 * 64 else 12
        tiles = size[0] * math.prod(ceil_div(n, transform.outputs) for n in size[1:])
        block = even_share(tiles, most * F6.inputs // transform.inputs) if tiles < 8 * most else most
        registers = self._registers(problem, _FLOATS, block, is_plain=True)
        return CpuWinograd(problem, transform, registers, round_up(block, registers.pixels), self.processor.threads)

    def _cycles(self, kernel: CpuWinograd) -> float:
        """Of the busiest thread."""
        problem, (groups, slices, blocks), lanes = kernel.problem, known(kernel.grid), self.processor.lanes
        tiles = round_up(ceil_div(int(product(kernel.tiles)), blocks), kernel.registers.pixels)
        outputs = ceil_div(kernel.panels, slices) * kernel.registers.shape[1]
        products = problem.inputs * outputs * max(tiles / lanes, _CYCLES_PER_WEIGHT)
        transforms = 5 * tiles * (problem.inputs + outputs) / lanes
        return ceil_div(groups * slices * blocks, kernel.sharers) * kernel.transform.inputs**2 * (products + transforms)

    def _direct(self, problem: ConvProblem, registers: RegisterTile) -> CpuConv:
        """The tile is halved until its halo fits into the cache."""
        is_heavy = registers.dtype.size * math.prod(problem.taps) * problem.inputs * problem.outputs > _CACHED_BYTES
        # Enough to pay for reading the weights or the halo's rim, and for thin rows to be long enough to stream in.
        pixels = max(
            384 if is_heavy or any(_halos(problem)) else 96, 6144 // max(problem.inputs, problem.outputs // 16)
        )
        height, width = (bounds(size)[1] for size in problem.size[1:])
        columns = max(pixels // 8, 48) if height > 1 else pixels
        runs = even_share(ceil_div(width, registers.pixels), ceil_div(columns, registers.pixels))
        rows = even_share(height, ceil_div(pixels, runs * registers.pixels))
        while True:
            conv = CpuConv(problem, registers, (rows, runs * registers.pixels), _halos(problem), self.processor.threads)
            if (
                registers.dtype.size * math.prod(conv.halo_shape) <= _CACHED_BYTES * (4 if is_heavy else 1)
                or rows == runs == 1
            ):
                return conv
            is_wide = runs > 1 and (rows == 1 or conv.tile[1] > 4 * rows)
            rows, runs = (rows, ceil_div(runs, 2)) if is_wide else (ceil_div(rows, 2), runs)

    def _inputs(self, arithmetic: Arithmetic) -> tuple[DType, int]:
        """The narrowest type that the processor multiplies, and what must be added for the inputs to fit it."""
        if arithmetic.byte_range and (dtype := self.processor.byte_inputs):
            return dtype, 0 if holds(dtype, *arithmetic.byte_range) else int(dtype.limits[0]) - arithmetic.byte_range[0]
        return DType.I16 if arithmetic.factors is DType.I16 else arithmetic.sums.widened, 0

    def _registers(
        self, problem: ConvProblem, arithmetic: Arithmetic, width: int, is_plain: bool = False
    ) -> RegisterTile:
        """The one that takes least for a row of `width` pixels, with all padding. A plain one is an outer product."""
        lanes, registers, (dtype, shift) = self.processor.lanes, self.processor.registers, self._inputs(arithmetic)

        def duration(tile: RegisterTile) -> float:
            """A step waits for its products, its loads, its weights from the level 2 cache, or an FMA's latency."""
            sums, loads, (depth, channels) = tile.pixels * tile.vectors, tile.pixels + tile.vectors, tile.shape
            steps = math.prod(problem.taps) * ceil_div(problem.inputs, depth) * tile.steps
            adding_up = tile.pixels * 3 * (tile.vectors + tile.span.bit_length()) * (tile.span > 1)
            run = steps * (max(sums, loads, 3 * tile.vectors, 8) + loads / 8) + adding_up
            return ceil_div(width, tile.pixels) * ceil_div(problem.outputs, channels) * run

        def tiles(span: int) -> Iterator[RegisterTile]:
            terms = ceil_div(problem.inputs, span * 4 // dtype.size)
            steps = min(range(min(terms, 8), min(terms, 4) - 1, -1), key=lambda n: round_up(terms, n))
            if not is_plain and lanes // 2 >= max(problem.outputs * span, 4):  # half vectors, as fast or faster
                yield from (RegisterTile(dtype, n, 1, lanes // 2, steps, span, shift) for n in range(1, 13))
            for vectors in range(
                1, 9
            ):  # beside the sums, registers hold a row of weights, an input, and int16's products
                most = min((registers - vectors - 1 - (dtype is DType.I16)) // vectors, 12)
                yield from (RegisterTile(dtype, n, vectors, lanes, steps, span, shift) for n in range(1, most + 1))

        spans = [1] if is_plain else [1 << n for n in range(lanes.bit_length())]
        return min((tile for span in spans for tile in tiles(span)), key=duration)


def _halos(problem: ConvProblem) -> tuple[bool, bool]:
    return _has_halo(problem.windows[1]), _has_halo(problem.windows[2])


def _has_halo(window: Window) -> bool:
    """Whether neighbouring windows touch, and leave no wide gaps between their taps."""
    return window.size > 1 and window.stride <= window.reach <= 4 * window.size
