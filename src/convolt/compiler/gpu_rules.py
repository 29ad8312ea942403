"""Layouts and tile shapes for a GPU."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from convolt.backends.device import Gpu
from convolt.compiler.gpu_conv_tilings import ConvTilings
from convolt.compiler.gpu_pair_tilings import PairTilings, bottleneck
from convolt.compiler.rules import Arithmetic, Choice, Rules
from convolt.compiler.vectors import channel_lanes, depthwise_kernel, even_share, reduce_tiling, vector_tile
from convolt.kernels.conv.gpu_paired import ConvThenDepthwise
from convolt.kernels.conv.problem import ConvProblem, ConvSpec
from convolt.kernels.depthwise import DepthwiseConv, SlidingDepthwiseConv
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import CHANNELS, ROW_MAJOR, Blocked, Layout, is_image
from convolt.kernels.map import MapKernel
from convolt.kernels.reduce import ReduceKernel, ReduceProblem
from convolt.kernels.spec import KernelSpec
from convolt.kernels.traversal import Traversal
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, alignment, bounds, product, substitute

_BLOCK = 8  # channels; 16 bytes of fp16, the widest access
_STRIP_ROWS = 64  # that a sliding depthwise kernel walks down; each strip repeats a window's height of work
_THREADS_TO_FILL = 450  # on each multiprocessor, to keep memory busy
_OPEN_ROW = 128  # a guess at the vectors in a reduction whose length is open


@dataclass(frozen=True)
class GpuRules(Rules):
    gpu: Gpu

    half_storage = DType.F16

    def layout(self, channels: int) -> Layout:
        return Blocked(_BLOCK) if channels >= _BLOCK // 2 else ROW_MAJOR

    def map(self, out: Sink) -> list[Choice]:
        layout = out.operand.layout
        sizes = (
            [layout.block] if isinstance(layout, Blocked) else [out.shape[axis] for axis in layout.axes(len(out.shape))]
        )
        width = math.gcd(alignment(sizes[-1]) if sizes else 1, _BLOCK)
        return [Choice(MapKernel(out, Traversal(vector_tile(out, width), min(256, self.gpu.max_threads), turns=1)))]

    def reduce(self, problem: ReduceProblem) -> list[Choice]:
        """A team for each row, unless rows are short. Across memory, the smallest team that fills the device."""
        alone = self._reduction(problem, 1, 256)
        length = alone.length if isinstance(alone.length, int) else _OPEN_ROW
        if length <= (2 if alone.is_along_memory and max(alone.tiling.tile[axis] for axis in problem.axes) > 1 else 9):
            return [Choice(alone)]
        largest = 1 << (length // 2).bit_length() - 1
        teams = [] if alone.is_along_memory else [team for team in (1, 8, 16, 32, 128) if team < largest]
        kernels = [self._reduction(problem, team, 256 if team in (1, 128) else 128) for team in teams]
        enough = _THREADS_TO_FILL * self.gpu.multiprocessors
        choices = [Choice(kernel, kernel.rows * kernel.tiling.team >= enough) for kernel in kernels]
        return [*choices, Choice(self._reduction(problem, largest, max(128, min(largest, 256))))]

    def depthwise(self, problem: ConvProblem, weights: Source, sums: DType) -> list[Choice]:
        """The best tile of which there are enough to fill the device, down to one output for each thread."""
        (_, down, right), channels, gpu = problem.windows, channel_lanes(problem, 4), self.gpu
        taps, (height, width) = down.size * right.size, (bounds(size)[1] for size in problem.size[1:])
        widest = _BLOCK if alignment(problem.size[2]) >= _BLOCK else 4
        # With two channels to a thread, a middling window's weights all fit into registers. That takes many narrow
        # loads, which pay only if they lie at known distances.
        is_plain = isinstance(problem.out.shape[CHANNELS], int) and not is_image(problem.out.operand.layout)
        holds_window = channels > 1 and 2 * taps <= self._weights_registers and is_plain
        if holds_window and taps <= 9 and down.stride > 1:
            tile = 2, 2, channels
        elif holds_window:
            tile = (even_share(min(height, 64), 8), 2, 2) if taps <= 25 else (2, even_share(min(width, 56), 7), 2)
        elif channels > 1:
            tile = (4, 2, channels) if taps <= 9 else (1, 7 if taps <= 64 else 14, channels)
        else:  # tiles of a middling window are narrow, so that their code stays short
            tile = 4, 4 if 9 < taps <= 64 else widest if taps <= 9 else _BLOCK, 1
        large = self._depthwise(problem, weights, sums, tile)
        small = depthwise_kernel(problem, weights, sums, (1, 1, channels), large.threads, 1, registers=0)
        if holds_window:
            small = self._depthwise(problem, weights, sums, (2, 2, 2))
        choices = [
            Choice(large, product(large.grid) >= max((1 + holds_window) * gpu.multiprocessors, 8)),
            Choice(small),
        ]
        if channels == 1 and taps > 25 and large.halos == (True, True) and len(problem.out.shape) == 4:
            strips = Traversal((1, 1, _STRIP_ROWS, widest), large.threads // 2, 1)
            sliding = SlidingDepthwiseConv(problem, weights, sums, strips, large.halos)
            choices.insert(0, Choice(sliding, product(sliding.grid) >= 4 * gpu.multiprocessors))
        return choices

    def conv(self, problem: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        return ConvTilings(self.gpu, problem, arithmetic).choices()

    def conv_then_depthwise(
        self, lead: ConvProblem, follower: ConvProblem, weights: Source, arithmetic: Arithmetic
    ) -> list[Choice]:
        return PairTilings(ConvTilings(self.gpu, lead, arithmetic), follower, weights).choices()

    def conv_then_conv(self, lead: ConvProblem, follower: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        return bottleneck(ConvTilings(self.gpu, lead, arithmetic), ConvTilings(self.gpu, follower, arithmetic))

    def alternatives(
        self, kernel: KernelSpec, arithmetic: Arithmetic | None, sizes: Mapping[str, Int]
    ) -> Iterator[Choice]:
        others: Iterable[KernelSpec] = ()
        match kernel:
            case ConvThenDepthwise(follower=follower) if arithmetic:
                lead = ConvTilings(self.gpu, kernel.problem, arithmetic)
                return PairTilings(lead, follower.problem, follower.weights).alternatives()
            case ConvSpec(problems=(problem,)) if arithmetic:
                return ConvTilings(self.gpu, problem, arithmetic).alternatives(substitute(problem.pixels, sizes))
            case DepthwiseConv(problem=problem) if (channels := channel_lanes(problem, 4)) > 1:
                lanes = {channels} if is_image(problem.out.operand.layout) else {2, channels}
                tiles = itertools.product((1, 2, 4, 7), (1, 2, 4, 7), lanes)
                others = (self._depthwise(problem, kernel.weights, kernel.dtype, tile) for tile in tiles)
            case ReduceKernel(problem=problem):
                length = substitute(kernel.length, sizes)
                teams = (1 << n for n in range(9) if min(length // 64, 32) <= 1 << n <= length)
                others = (self._reduction(problem, team, threads) for team in teams for threads in (128, 256))
        return map(Choice, others)

    def _reduction(self, problem: ReduceProblem, team: int, threads: int) -> ReduceKernel:
        """With fewer threads, if the device has no room for so many."""
        tiling = reduce_tiling(problem, _BLOCK)
        room = self.gpu.shared_bytes // (max(tiling.tile) * 16 * len(problem.stages)) if team > 1 else threads
        threads = 1 << min(threads, self.gpu.max_threads, room).bit_length() - 1
        return ReduceKernel(problem, replace(tiling, team=min(team, threads), teams=max(threads // team, 1)))

    def _depthwise(
        self, problem: ConvProblem, weights: Source, sums: DType, tile: tuple[int, int, int]
    ) -> DepthwiseConv:
        """With a smaller tile, if its sums do not fit."""
        (rows, columns, channels), gpu = tile, self.gpu
        tile = max(1, min(rows, gpu.sums // (columns * channels))), min(columns, gpu.sums // channels), channels
        registers = (
            self._weights_registers if isinstance(problem.out.shape[CHANNELS], int) and channels > 1 else gpu.sums // 2
        )
        return depthwise_kernel(problem, weights, sums, tile, min(128, gpu.max_threads), 1, registers)

    @property
    def _weights_registers(self) -> int:
        return max(self.gpu.sums * 7 // 8, 18)
