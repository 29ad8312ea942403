"""Where Hopper's asynchronous schedules take over from those of any GPU."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from convolt.compiler.gpu_rules import GpuRules
from convolt.compiler.rules import Arithmetic, Choice
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.conv.multipliers import VECTOR
from convolt.kernels.conv.problem import ConvProblem, ConvSpec
from convolt.kernels.formula import Sink, Source
from convolt.kernels.hopper.conv import STRIP, TAPS, HopperConv, input_map
from convolt.kernels.hopper.matmul import Factor, HopperMatMul
from convolt.kernels.hopper.output import STAGING_BYTES
from convolt.kernels.hopper.pipeline import StreamTiling
from convolt.kernels.hopper.ring import CONSUMERS
from convolt.kernels.hopper.streamed_conv import RUN, StreamedConv, pixel_map
from convolt.kernels.layout import Blocked, Layout
from convolt.kernels.spec import KernelSpec
from convolt.lang.hopper import ROW, ROWS
from convolt.scalar.index import ceil_div, known, product, round_up

_RING_BYTES = 224 << 10  # of a multiprocessor's 228 KiB; the rest is for signals and the driver
_ROWS_TO_PAY_FOR_WEIGHTS = 8  # of a strip, for each multiprocessor


@dataclass(frozen=True)
class HopperRules(GpuRules):
    def layout(self, channels: int) -> Layout:
        """A bulk copy wants all of a pixel's channels in one row."""
        return Blocked(round_up(channels, VECTOR)) if channels >= 2 * VECTOR else super().layout(channels)

    def conv(self, problem: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        choices = self._resident(problem, arithmetic)
        if problem.inputs >= ROW and problem.outputs >= ROW:
            for tile in [(128, 256), (256, 128), (128, 128), (128, 64)]:
                if 4 * problem.outputs >= 3 * round_up(problem.outputs, tile[1]) or tile[1] == 64:
                    for each in self.streamed(problem, arithmetic, tile, 1 if tile[0] * tile[1] > 128 * 128 else 2):
                        assert isinstance(each.kernel, StreamedConv)
                        is_large = 4 * product(each.kernel.tiles) >= 3 * self.gpu.multiprocessors
                        choices.append(Choice(each.kernel, each.condition & is_large))
        return choices + super().conv(problem, arithmetic)

    def alternatives(self, kernel: KernelSpec, arithmetic: Arithmetic | None) -> Iterator[KernelSpec]:
        yield from super().alternatives(kernel, arithmetic)
        if isinstance(kernel, ConvSpec) and arithmetic:
            problem = kernel.problem
            yield from (each.kernel for each in self._resident(problem, arithmetic))
            for tile in itertools.product((128, 256), (32, 64, 96, 128, 192, 256)):
                if 4 * round_up(problem.outputs, RUN) >= 3 * round_up(problem.outputs, tile[1]):
                    for occupancy in range(1, 1 + min(2, 128 * 256 // math.prod(tile))):
                        yield from (each.kernel for each in self.streamed(problem, arithmetic, tile, occupancy))

    def _resident(self, problem: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        """Weights that fit into registers stay there."""
        unit = self.gpu.matrix_unit(arithmetic.factors)
        has_channels = ROW // 2 <= problem.inputs <= ROW and 3 * round_up(problem.outputs, ROWS) <= 4 * problem.outputs
        if not (unit and problem.is_plain_3x3 and has_channels and problem.groups == 1):
            return []
        if not (map := input_map(problem)) or map.dtype is not unit.factors:
            return []
        _, height, width = problem.size
        strips = ceil_div(width, STRIP)
        is_large = problem.batch * strips * height >= _ROWS_TO_PAY_FOR_WEIGHTS * self.gpu.multiprocessors
        fills_strips = (3 * width >= 2 * STRIP * strips) & (height >= 4 * TAPS)
        return [Choice(HopperConv(problem, map, unit, self.gpu.multiprocessors), is_large & fills_strips)]

    def streamed(
        self, problem: ConvProblem, arithmetic: Arithmetic, tile: tuple[int, int], occupancy: int
    ) -> list[Choice]:
        if isinstance(problem, MatMulProblem):
            problem = replace(problem, width=1)
        unit, found = self.gpu.matrix_unit(arithmetic.factors), pixel_map(problem)
        if not (unit and found and found[0].dtype is unit.factors):
            return []
        return [Choice(StreamedConv(problem, found[0], unit, self._tiling(tile, occupancy, _RING_BYTES)), found[1])]

    def _tiling(self, tile: tuple[int, int], occupancy: int, nbytes: int) -> StreamTiling:
        stages = min(8, (nbytes // occupancy - 2048 * (occupancy - 1)) // (sum(tile) * ROW * 2))
        return StreamTiling(tile, stages, self.gpu.multiprocessors, occupancy)

    def unpacked_matmul(self, a: Source, b: Source, out: Sink, arithmetic: Arithmetic) -> list[Choice]:
        """The widest tile of which there are enough to fill the device."""
        unit, (columns, depth), choices = self.gpu.matrix_unit(arithmetic.factors), known(b.shape[-2:]), []
        for width in (4 * ROW, 2 * ROW, ROW):
            left, right = Factor.of(a, CONSUMERS * ROWS), Factor.of(b, width)
            if not (unit and left and right and left.map.dtype is right.map.dtype is unit.factors):
                return []
            tiling = self._tiling((left.rows, width), 1, _RING_BYTES - STAGING_BYTES)
            kernel = HopperMatMul(left, right, depth, out, unit, tiling)
            if width == ROW:
                choices.append(Choice(kernel))
            elif 4 * columns >= 3 * round_up(columns, width):
                choices.append(Choice(kernel, 4 * product(kernel.tiles) >= 3 * self.gpu.multiprocessors))
        return choices
