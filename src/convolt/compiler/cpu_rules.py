"""Layouts and tile shapes for a CPU."""

from dataclasses import dataclass, replace

from convolt.backends.device import Processor
from convolt.compiler.cpu_conv_tilings import CpuConvTilings
from convolt.compiler.rules import Arithmetic, Choice, Rules
from convolt.compiler.vectors import channel_lanes, depthwise_kernel, even_share, reduce_tiling, vector_tile
from convolt.kernels.access import contiguous_axis, distance
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.depthwise import DepthwiseConv
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import CHANNELS, ROW_MAJOR, Blocked, Layout
from convolt.kernels.map import MapKernel
from convolt.kernels.reduce import ReduceKernel, ReduceProblem
from convolt.kernels.traversal import Traversal
from convolt.scalar.dtypes import DType
from convolt.scalar.index import bounds, ceil_div, product, round_up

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
        turns = ceil_div(self._grain * self.processor.lanes, width)
        return [Choice(MapKernel(out, Traversal(vector_tile(out, width), threads=1, turns=turns)))]

    def reduce(self, problem: ReduceProblem) -> list[Choice]:
        """A workgroup takes enough rows to be worth its call. Short windows leave the lanes to an axis that slides."""
        tiling, lanes, x = reduce_tiling(problem, self.processor.lanes), self.processor.lanes, problem.stages[0].x
        long = (axis for axis, size in enumerate(x.shape) if axis not in problem.axes and bounds(size)[1] >= lanes)
        if max(tiling.tile) < 4 and (sliding := [axis for axis in long if 0 < distance(x, axis, 1) <= 2]):
            tiling = replace(tiling, tile=tuple(lanes if axis == sliding[-1] else 1 for axis in range(len(x.shape))))
        turns = ceil_div(self._grain, bounds(ReduceKernel(problem, tiling).length)[1])
        return [Choice(ReduceKernel(problem, replace(tiling, turns=turns, has_inner_path=True)))]

    def depthwise(self, problem: ConvProblem, weights: Source, sums: DType) -> list[Choice]:
        """A small result is not worth compiling a whole tile for."""
        large = self._depthwise(problem, weights, sums)
        channels = large.tile[2]
        small = depthwise_kernel(problem, weights, sums, (1, 1, channels), 1, 64, registers=0)
        return [Choice(large, product(problem.out.shape) >= 256 * channels), Choice(small)]

    def conv(self, problem: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        return CpuConvTilings(self.processor, problem, arithmetic).choices()

    def conv_then_depthwise(
        self, lead: ConvProblem, follower: ConvProblem, weights: Source, arithmetic: Arithmetic
    ) -> list[Choice]:
        depthwise = self._depthwise(follower, weights, lead.out.operand.dtype.widened)
        return CpuConvTilings(self.processor, lead, arithmetic).paired_with(depthwise)

    @property
    def _grain(self) -> int:
        """Vectors in a workgroup that has no product: enough to be worth its call, and few enough to go round."""
        return 1024 // min(ceil_div(self.processor.threads, 4), 4)

    def _depthwise(self, problem: ConvProblem, weights: Source, sums: DType) -> DepthwiseConv:
        """Eight vectors of sums hide the latency of an FMA."""
        lanes, registers, (_, down, right) = self.processor.lanes, self.processor.registers, problem.taps
        channels, width = channel_lanes(problem, lanes), bounds(problem.size[2])[1]
        if channels > 1 and isinstance(count := problem.out.shape[CHANNELS], int):  # the last vector is masked
            channels = max(channels, min(1 << (count - 1).bit_length(), lanes))
        if channels == 1:
            tile, weights_registers = (8, lanes, 1), 49
        elif 3 * down * right <= registers:
            tile, weights_registers = (2, even_share(width, 7), channels), registers * channels
        else:  # one row of the window at a time
            tile, weights_registers = (1, even_share(width, min(max(registers - right - 3, 8), 14)), channels), 1
        return depthwise_kernel(problem, weights, sums, tile, 1, self._grain // 32, weights_registers)
