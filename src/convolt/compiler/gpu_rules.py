"""Layouts and tile shapes for a GPU."""

import math
from dataclasses import dataclass, replace

from convolt.backends.device import Gpu
from convolt.compiler.rules import Arithmetic, Choice, Rules
from convolt.compiler.vectors import channel_lanes, depthwise_kernel, reduce_tiling, vector_tile
from convolt.graph.primitives import Window
from convolt.kernels.access import contiguous_axis
from convolt.kernels.conv.gpu import GpuConv, GpuTiling
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.conv.multipliers import FmaMultiplier, MatrixMultiplier, Multiplier
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.depthwise import SlidingDepthwiseConv
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import ROW_MAJOR, Blocked, Layout, is_image
from convolt.kernels.map import MapKernel
from convolt.kernels.reduce import ReduceKernel, ReduceProblem
from convolt.kernels.traversal import Traversal
from convolt.lang.texture import TEXEL
from convolt.scalar.dtypes import DType
from convolt.scalar.index import alignment, bounds, ceil_div, product, round_up

_BLOCK = 8  # channels; 16 bytes of fp16, the widest access
_TEAMS, _MAX_ROWS = 4, 8
_STRIP_ROWS = 64  # that a sliding depthwise kernel walks down; each strip repeats a window's height of work
_OPEN_ROW = 128  # a guess at the vectors in a reduction whose length is open
_MAX_REACH = 16  # of a window whose halo is staged
_SHARED_BYTES = 21 << 10  # three workgroups in the 64 KiB that a multiprocessor usually sets aside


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
        """A team for each row, unless rows are short, or are so many that neighbouring threads can take one each."""
        threads = 1 << min(256, self.gpu.max_threads).bit_length() - 1
        tiling = replace(reduce_tiling(problem, _BLOCK), teams=threads)
        alone = ReduceKernel(problem, tiling)
        length = alone.length if isinstance(alone.length, int) else _OPEN_ROW
        if length <= (2 if alone.is_along_memory and max(tiling.tile[axis] for axis in problem.axes) > 1 else 9):
            return [Choice(alone)]
        team = min(1 << (length // 2).bit_length() - 1, threads if alone.is_along_memory else threads // 8)
        shared = ReduceKernel(problem, replace(tiling, team=team, teams=max(threads // 2 // team, 1)))
        if shared.threads * max(tiling.tile) * 16 * len(problem.stages) > self.gpu.shared_bytes:
            shared = ReduceKernel(problem, replace(tiling, team=min(team, 16), teams=2))
        are_many = product(alone.grid) >= 2 * self.gpu.multiprocessors
        return [Choice(alone, 0 if alone.is_along_memory and length > 32 else are_many), Choice(shared)]

    def depthwise(self, problem: ConvProblem, weights: Source, sums: DType) -> list[Choice]:
        """The best tile of which there are enough to fill the device, down to one output for each thread."""
        (_, down, right), channels, gpu = problem.windows, channel_lanes(problem, 4), self.gpu
        threads, taps, widest = (
            min(128, gpu.max_threads),
            down.size * right.size,
            _BLOCK if alignment(problem.size[2]) >= _BLOCK else 4,
        )
        if channels > 1:  # a row of a larger window already fills the registers with weights
            rows, columns = (4, 2) if taps <= 9 else (1, 7) if taps <= 64 else (1, 14)
        else:  # tiles of a middling window are narrow, so that their code stays short
            rows, columns = 4, 4 if 9 < taps <= 64 else widest if taps <= 9 else _BLOCK
        tile = max(1, min(rows, gpu.sums // (columns * channels))), min(columns, gpu.sums // channels), channels
        large = depthwise_kernel(problem, weights, sums, tile, threads, 1, registers=gpu.sums // 2)
        small = depthwise_kernel(problem, weights, sums, (1, 1, channels), threads, 1, registers=0)
        choices = [Choice(large, product(large.grid) >= max(gpu.multiprocessors, 8)), Choice(small)]
        if channels == 1 and taps > 25 and large.halos == (True, True) and len(problem.out.shape) == 4:
            strips = Traversal((1, 1, _STRIP_ROWS, widest), threads // 2, 1)
            sliding = SlidingDepthwiseConv(problem, weights, sums, strips, large.halos)
            choices.insert(0, Choice(sliding, product(sliding.grid) >= 4 * gpu.multiprocessors))
        return choices

    def conv(self, problem: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        """The best tile and, for pictures that it would cut into too few to fill the device, a flat one."""
        multiplier = self._multiplier(problem, arithmetic)
        if isinstance(problem, MatMulProblem):
            problem = replace(problem, width=multiplier.shape[0])
        large = self._fit(problem, self._ideal_tiling(problem, multiplier))
        flat = replace(large.tiling, rows=min(large.tiling.rows, 2), teams=(1, 1, large.tiling.teams[2]))
        return [Choice(large, product(large.grid) >= 2 * self.gpu.multiprocessors), Choice(GpuConv(problem, flat))]

    def _ideal_tiling(self, problem: ConvProblem, multiplier: Multiplier) -> GpuTiling:
        """Teams go side by side along the output channels first, since they then share all of the halo."""
        pixels, depth, channels = multiplier.shape
        teams = max(1, min(_TEAMS, self.gpu.max_threads // multiplier.threads))
        along = min((n for n in (4, 2, 1) if n <= teams), key=lambda n: round_up(problem.outputs, n * channels))
        rows = max(1, min(_MAX_ROWS, self.gpu.sums * multiplier.threads // (pixels * channels)))
        if (
            multiplier.unit and along < teams and any(map(_has_halo, problem.windows))
        ):  # stacked teams stage a taller halo, which needs registers too
            rows = max(1, rows * 3 // 4 if channels > multiplier.unit.n else rows // 2)
        height = bounds(problem.size[1])[1]
        rows = min(rows, height)
        down = min(teams // along, ceil_div(height, rows))
        halos = list(map(_has_halo, problem.windows[1:]))
        steps = (2 if multiplier.unit else 1) * (1 if any(halos) else 2)  # between two barriers
        chunk = depth * math.gcd(steps, ceil_div(problem.inputs, depth))
        is_unrolled = multiplier.unit is not None and self.gpu.sums >= 64 and problem.windows[2].size <= 3
        is_channels_last = contiguous_axis(problem.x, chunk) == problem.channel_axis
        return GpuTiling(multiplier, rows, (down, 1, along), chunk, (halos[0], halos[1]), is_unrolled, is_channels_last)

    def _fit(self, problem: ConvProblem, tiling: GpuTiling) -> GpuConv:
        """Shrink a tile until its halo leaves room in shared memory for other workgroups to hide its waits."""
        while GpuConv(problem, tiling).shared_bytes > min(self.gpu.shared_bytes, _SHARED_BYTES):
            depth, (down, *others) = tiling.multiplier.shape[1], tiling.teams
            if tiling.chunk > depth:
                tiling = replace(tiling, chunk=tiling.chunk // 2)
            elif down > 1:
                tiling = replace(tiling, teams=(down // 2, others[0], others[1]))
            elif tiling.rows > 1:
                tiling = replace(tiling, rows=tiling.rows // 2)
            else:
                return GpuConv(problem, replace(tiling, halos=(False, False)))
        return GpuConv(problem, tiling)

    def _multiplier(self, problem: ConvProblem, arithmetic: Arithmetic) -> Multiplier:
        if unit := self.gpu.matrix_unit(arithmetic.factors):
            # Where rows of the window share pixels, a tall tile loads least for each product; elsewhere a square one.
            is_square = (
                not any(map(_has_halo, problem.windows))
                and self.gpu.sums >= 128
                and problem.outputs % (4 * unit.n) == 0
            )
            return MatrixMultiplier(unit, min(4 if is_square else 2, ceil_div(problem.outputs, unit.n)), _BLOCK)
        is_half = arithmetic.sums is DType.F16 and self.gpu.has_half_arithmetic
        least_depth, least_width = 2 if is_half else 1, TEXEL if is_image(problem.out.operand.layout) else 1
        depth = max(least_depth, 1 << (min(problem.inputs, 4) - 1).bit_length())
        width = max(least_width, 1 << (min(problem.outputs, _BLOCK) - 1).bit_length())
        dtype = DType.F16 if is_half else arithmetic.sums.widened
        return FmaMultiplier(dtype, min(max(self.gpu.subgroup_size, 8), 32), depth, width, vectors=1)


def _has_halo(window: Window) -> bool:
    return window.stride < window.reach <= _MAX_REACH
