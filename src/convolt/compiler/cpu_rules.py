"""Layouts and tile shapes for a CPU."""

import math
from dataclasses import dataclass, replace

from convolt.backends.device import Processor
from convolt.compiler.rules import Arithmetic, Choice, Rules
from convolt.compiler.vectors import channel_lanes, depthwise_kernel, even_share, reduce_tiling, vector_tile
from convolt.kernels.conv.cpu_direct import CpuConv
from convolt.kernels.conv.cpu_winograd import CpuWinograd
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.conv.register_tile import InnerProduct, OuterProduct, RegisterTile
from convolt.kernels.conv.winograd import F6
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import ROW_MAJOR, Blocked, Layout
from convolt.kernels.map import MapKernel
from convolt.kernels.reduce import ReduceKernel, ReduceProblem
from convolt.kernels.traversal import Traversal
from convolt.scalar.dtypes import DType
from convolt.scalar.index import bounds, ceil_div, product, round_up

_HALO_BYTES = 128 << 10  # well inside any level 2 cache
_ENOUGH_WORKGROUPS = 64  # to keep the cores of a large processor evenly busy


@dataclass(frozen=True)
class CpuRules(Rules):
    processor: Processor

    half_storage = DType.F32  # converting fp16 would cost more than its bandwidth saves

    def layout(self, channels: int) -> Layout:
        """All of a pixel's channels together, in whole vectors."""
        lanes = self.processor.lanes
        return Blocked(round_up(channels, lanes)) if channels >= lanes // 2 else ROW_MAJOR

    def map(self, out: Sink) -> list[Choice]:
        return [Choice(MapKernel(out, Traversal(vector_tile(out, self.processor.lanes), threads=1, turns=1024)))]

    def reduce(self, problem: ReduceProblem) -> list[Choice]:
        """A workgroup takes enough rows to be worth its call."""
        tiling = reduce_tiling(problem, self.processor.lanes)
        turns = ceil_div(1024, bounds(ReduceKernel(problem, tiling).length)[1])
        return [Choice(ReduceKernel(problem, replace(tiling, turns=turns)))]

    def depthwise(self, problem: ConvProblem, weights: Source, sums: DType) -> list[Choice]:
        """Eight vectors of sums hide the latency of an FMA. A small result is not worth compiling that for."""
        channels = channel_lanes(problem, self.processor.lanes)
        tile = (2, 4, channels) if channels > 1 else (8, self.processor.lanes, 1)
        large = depthwise_kernel(problem, weights, sums, tile, 1, 32, registers=49 * tile[2])
        small = depthwise_kernel(problem, weights, sums, (1, 1, 1), 1, 256, registers=0)
        return [Choice(large, product(problem.out.shape) >= 1 << 12), Choice(small)]

    def conv(self, problem: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        dtype = arithmetic.sums.widened
        if arithmetic.may_transform and dtype.is_float and self._suits_winograd(problem):
            registers = self._outer_product(problem, dtype)
            block = round_up(3 * self.processor.lanes // 2, registers.pixels)  # wider cores have larger caches
            return [Choice(CpuWinograd(problem, F6, registers, block))]
        whole = self._direct(problem, dtype)
        sliced = replace(whole, slices=ceil_div(whole.panels, max(4, ceil_div(whole.panels, _ENOUGH_WORKGROUPS))))
        return [Choice(whole, 1 if sliced == whole else product(whole.grid) >= _ENOUGH_WORKGROUPS), Choice(sliced)]

    def _suits_winograd(self, problem: ConvProblem) -> bool:
        """Thin layers spend more on the transforms than the product saves."""
        return problem.is_plain_3x3 and problem.inputs >= 16 and problem.outputs >= 12

    def _direct(self, problem: ConvProblem, dtype: DType) -> CpuConv:
        candidates = self._outer_product(problem, dtype), self._inner_product(problem, dtype)
        registers = min(candidates, key=lambda candidate: _work(problem, candidate))
        if isinstance(problem, MatMulProblem):
            problem = replace(problem, width=registers.pixels)
        halos = [window.stride < window.reach <= 4 * window.size for window in problem.windows[1:]]
        _, height, width = (bounds(size)[1] for size in problem.size)
        rows, runs = min(8, height), ceil_div(min(48, width), registers.pixels)
        while True:
            conv = CpuConv(problem, registers, (rows, runs * registers.pixels), (halos[0], halos[1]), slices=1)
            if 4 * math.prod(conv.halo_shape) <= _HALO_BYTES or rows == runs == 1:
                return conv
            if runs > 1 and (rows == 1 or runs * registers.pixels > 4 * rows):
                runs = ceil_div(runs, 2)
            else:
                rows //= 2

    def _outer_product(self, problem: ConvProblem, dtype: DType) -> OuterProduct:
        lanes = self.processor.lanes
        vectors = even_share(ceil_div(problem.outputs, lanes), self.processor.registers // 8)
        return OuterProduct(dtype, self._pixels(vectors), vectors, lanes, even_share(problem.inputs, 8))

    def _inner_product(self, problem: ConvProblem, dtype: DType) -> InnerProduct:
        lanes, vectors = self.processor.lanes, even_share(problem.outputs, self.processor.registers // 8 + 1)
        return InnerProduct(
            dtype, self._pixels(vectors), vectors, lanes, even_share(ceil_div(problem.inputs, lanes), 2)
        )

    def _pixels(self, vectors: int) -> int:
        """As many as the registers hold beside a row of weights and one input."""
        return min((self.processor.registers - vectors - 1) // vectors, 12 // min(vectors, 2))


def _work(problem: ConvProblem, registers: RegisterTile) -> int:
    """Vector instructions for one pixel, padding included."""
    (depth, channels), taps = registers.shape, math.prod(window.size for window in problem.windows)
    outputs = round_up(problem.outputs, channels)
    reductions = 8 * outputs if isinstance(registers, InnerProduct) else 0
    return taps * round_up(problem.inputs, depth) * outputs // registers.width + reductions
