"""Where Hopper's asynchronous schedules take over from those of any GPU."""

from dataclasses import dataclass

from convolt.compiler.gpu_rules import GpuRules
from convolt.compiler.rules import Arithmetic, Choice
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.formula import Sink, Source
from convolt.kernels.hopper.conv import STRIP, TAPS, HopperConv, input_map
from convolt.kernels.hopper.matmul import Factor, HopperMatMul
from convolt.kernels.hopper.ring import CONSUMERS
from convolt.kernels.layout import Blocked, Layout
from convolt.lang.hopper import ROW, ROWS
from convolt.scalar.index import ceil_div, known, product, round_up

_RING_BYTES = 192 << 10  # which leaves room for the results
_ROWS_TO_PAY_FOR_WEIGHTS = 8  # of a strip, for each multiprocessor


@dataclass(frozen=True)
class HopperRules(GpuRules):
    def layout(self, channels: int) -> Layout:
        """A bulk copy wants all of a pixel's channels in one row."""
        return Blocked(ROW) if channels == ROW else super().layout(channels)

    def conv(self, problem: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        choices, unit = super().conv(problem, arithmetic), self.gpu.matrix_unit(arithmetic.factors)
        is_3x3 = all((w.size, w.stride, w.dilation) == (TAPS, 1, 1) for w in problem.windows[1:])
        has_channels = ROW // 2 <= problem.inputs <= ROW and 3 * round_up(problem.outputs, ROWS) <= 4 * problem.outputs
        if not (unit and is_3x3 and has_channels and len(problem.out.shape) == 4 and problem.groups == 1):
            return choices
        if not (map := input_map(problem)) or map.dtype is not unit.factors:
            return choices
        _, height, width = problem.size
        strips = ceil_div(width, STRIP)
        is_large = problem.batch * strips * height >= _ROWS_TO_PAY_FOR_WEIGHTS * self.gpu.multiprocessors
        fills_strips = (3 * width >= 2 * STRIP * strips) & (height >= 4 * TAPS)
        return [Choice(HopperConv(problem, map, unit, self.gpu.multiprocessors), is_large & fills_strips), *choices]

    def unpacked_matmul(self, a: Source, b: Source, out: Sink, arithmetic: Arithmetic) -> list[Choice]:
        """The widest tile of which there are enough to fill the device."""
        unit, (columns, depth), choices = self.gpu.matrix_unit(arithmetic.factors), known(b.shape[-2:]), []
        for width in (4 * ROW, 2 * ROW, ROW):
            left, right = Factor.of(a, CONSUMERS * ROWS), Factor.of(b, width)
            if not (unit and left and right and left.map.dtype is right.map.dtype is unit.factors):
                return []
            stages = min(8, _RING_BYTES // ((left.rows + width) * ROW * unit.factors.size))
            kernel = HopperMatMul(left, right, depth, out, unit, self.gpu.multiprocessors, stages)
            if width == ROW:
                choices.append(Choice(kernel))
            elif 4 * columns >= 3 * round_up(columns, width):
                choices.append(Choice(kernel, 4 * product(kernel.tiles) >= 3 * self.gpu.multiprocessors))
        return choices
