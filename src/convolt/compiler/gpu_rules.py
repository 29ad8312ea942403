"""Layouts and tile shapes for a GPU. They follow from the problem and the device's limits, never from a network."""

from dataclasses import dataclass, replace

from convolt.backends.device import Gpu
from convolt.compiler.program import Choice, Precision
from convolt.kernels.conv.gpu import GpuConv, GpuTiling
from convolt.kernels.conv.multipliers import FmaMultiplier, MatrixMultiplier, Multiplier
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.formula import Sink
from convolt.kernels.layout import Layout
from convolt.kernels.map import MapKernel
from convolt.scalar.dtypes import DType
from convolt.scalar.index import bounds, ceil_div, product, round_up

_BLOCK = 8  # channels; 16 bytes of fp16, the widest access
_TEAMS, _MAX_ROWS = 4, 8
_MAX_REACH = 16  # of a window whose halo is staged
_SHARED_BYTES = 21 << 10  # three workgroups in the 64 KiB that a multiprocessor usually sets aside


@dataclass(frozen=True)
class GpuRules:
    gpu: Gpu
    precision: Precision

    @property
    def storage(self) -> DType:
        return DType.F16 if self.precision == "fp16" else DType.F32

    def layout(self, channels: int) -> Layout:
        return Layout(_BLOCK if channels >= _BLOCK // 2 else 1)

    def map(self, out: Sink) -> MapKernel:
        block = out.operand.layout.block
        width = block if block > 1 else _BLOCK if out.shape and out.shape[-1] % _BLOCK == 0 else 1
        return MapKernel(out, width, min(256, self.gpu.max_threads), vectors_per_thread=1)

    def conv(self, problem: ConvProblem, has_constant_weights: bool) -> list[Choice]:
        """The best tile and, for pictures that it would cut into too few to fill the device, a flat one."""
        large = self._fit(problem, self._ideal_tiling(problem))
        small = GpuConv(
            problem, replace(large.tiling, rows=min(large.tiling.rows, 2), teams=(1, 1, large.tiling.teams[2]))
        )
        fills_device = product(large.grid) >= 2 * self.gpu.multiprocessors
        if small == large or fills_device == 1:
            return [Choice(large)]
        return [Choice(small)] if fills_device == 0 else [Choice(large, fills_device), Choice(small)]

    def _ideal_tiling(self, problem: ConvProblem) -> GpuTiling:
        """Teams go side by side along the output channels first, since they then share all of the halo."""
        multiplier = self._multiplier(problem)
        pixels, depth, channels = multiplier.shape
        teams = max(1, min(_TEAMS, self.gpu.max_threads // multiplier.threads))
        along = min((n for n in (4, 2, 1) if n <= teams), key=lambda n: round_up(problem.outputs, n * channels))
        rows = max(1, min(_MAX_ROWS, self.gpu.sums * multiplier.threads // (pixels * channels)))
        if multiplier.unit and along < teams:  # stacked teams stage a taller halo, which needs registers too
            rows = max(1, rows * 3 // 4 if channels > multiplier.unit.n else rows // 2)
        height = bounds(problem.size[1])[1]
        rows = min(rows, height)
        down = min(teams // along, ceil_div(height, rows))
        chunk = depth * (2 if multiplier.unit and problem.inputs % (2 * depth) == 0 else 1)
        halos = [window.stride < window.reach <= _MAX_REACH for window in problem.windows[1:]]
        is_unrolled = multiplier.unit is not None and self.gpu.sums >= 64 and problem.windows[2].size <= 3
        return GpuTiling(multiplier, rows, (down, 1, along), chunk, (halos[0], halos[1]), is_unrolled)

    def _fit(self, problem: ConvProblem, tiling: GpuTiling) -> GpuConv:
        """Shrink a tile until its halo leaves room in shared memory for other workgroups to hide its waits."""
        while GpuConv(problem, tiling).shared_bytes > min(self.gpu.shared_bytes, _SHARED_BYTES):
            depth, (down, *others) = tiling.multiplier.shape[1], tiling.teams
            if tiling.chunk > depth:
                tiling = replace(tiling, chunk=depth)
            elif down > 1:
                tiling = replace(tiling, teams=(down // 2, others[0], others[1]))
            elif tiling.rows > 1:
                tiling = replace(tiling, rows=tiling.rows // 2)
            else:
                return GpuConv(problem, replace(tiling, halos=(False, False)))
        return GpuConv(problem, tiling)

    def _multiplier(self, problem: ConvProblem) -> Multiplier:
        unit = self.gpu.matrix_unit(DType.F16)
        if unit and self.precision == "fp16":
            return MatrixMultiplier(unit, min(2, ceil_div(problem.outputs, unit.n)), _BLOCK)
        depth, width = (1 << (n - 1).bit_length() for n in (min(problem.inputs, 4), min(problem.outputs, _BLOCK)))
        return FmaMultiplier(min(max(self.gpu.subgroup_size, 8), 32), depth, width, vectors=1)
