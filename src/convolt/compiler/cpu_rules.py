"""Layouts and tile shapes for a CPU. They follow from the problem and the vector registers, never from a network."""

import math
from dataclasses import dataclass

from convolt.backends.device import Processor
from convolt.compiler.program import Choice
from convolt.graph.primitives import Window
from convolt.kernels.conv.cpu_direct import CpuConv
from convolt.kernels.conv.cpu_winograd import CpuWinograd
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.conv.register_tile import InnerProduct, OuterProduct, RegisterTile
from convolt.kernels.conv.winograd import F6
from convolt.kernels.formula import Sink
from convolt.kernels.layout import Layout
from convolt.kernels.map import MapKernel
from convolt.scalar.dtypes import DType
from convolt.scalar.index import bounds, ceil_div, round_up

_HALO_BYTES = 128 << 10  # well inside any level 2 cache


@dataclass(frozen=True)
class CpuRules:
    processor: Processor

    #: Whatever the precision: converting fp16 would cost more than its bandwidth saves.
    storage = DType.F32

    def layout(self, channels: int) -> Layout:
        """All of a pixel's channels together, in whole vectors."""
        lanes = self.processor.lanes
        return Layout(round_up(channels, lanes) if channels >= lanes // 2 else 1)

    def map(self, out: Sink) -> MapKernel:
        return MapKernel(out, self.processor.lanes if out.shape else 1, workgroup_threads=1, vectors_per_thread=1024)

    def conv(self, problem: ConvProblem, has_constant_weights: bool) -> list[Choice]:
        if has_constant_weights and self._suits_winograd(problem):
            registers = self._outer_product(problem)
            block = round_up(3 * self.processor.lanes // 2, registers.pixels)  # wider cores have larger caches
            return [Choice(CpuWinograd(problem, F6, registers, block))]
        return [Choice(self._direct(problem))]

    def _suits_winograd(self, problem: ConvProblem) -> bool:
        """Thin layers spend more on the transforms than the product saves."""
        deep, *windows = problem.windows
        is_plain = deep == Window() and all((w.size, w.stride, w.dilation) == (3, 1, 1) for w in windows)
        return is_plain and len(problem.out.shape) == 4 and problem.inputs >= 16 and problem.outputs >= 12

    def _direct(self, problem: ConvProblem) -> CpuConv:
        registers = min(self._outer_product(problem), self._inner_product(problem), key=lambda r: _work(problem, r))
        halos = [window.stride < window.reach <= 4 * window.size for window in problem.windows[1:]]
        _, height, width = (bounds(size)[1] for size in problem.size)
        rows, runs = min(8, height), ceil_div(min(48, width), registers.pixels)
        while True:
            conv = CpuConv(problem, registers, (rows, runs * registers.pixels), (halos[0], halos[1]))
            if 4 * math.prod(conv.halo_shape) <= _HALO_BYTES or rows == runs == 1:
                return conv
            rows, runs = (
                (rows, ceil_div(runs, 2)) if runs * registers.pixels > 4 * rows or rows == 1 else (rows // 2, runs)
            )

    def _outer_product(self, problem: ConvProblem) -> OuterProduct:
        lanes = self.processor.lanes
        vectors = _even_share(ceil_div(problem.outputs, lanes), self.processor.registers // 8)
        return OuterProduct(self._pixels(vectors), vectors, lanes, _even_share(problem.inputs, 8))

    def _inner_product(self, problem: ConvProblem) -> InnerProduct:
        lanes, vectors = self.processor.lanes, _even_share(problem.outputs, self.processor.registers // 8 + 1)
        return InnerProduct(self._pixels(vectors), vectors, lanes, _even_share(ceil_div(problem.inputs, lanes), 2))

    def _pixels(self, vectors: int) -> int:
        """As many as the registers hold beside a row of weights and one input."""
        return min((self.processor.registers - vectors - 1) // vectors, 12 // min(vectors, 2))


def _even_share(total: int, most: int) -> int:
    """The size of the fewest equal parts, of at most `most`, that cover `total`."""
    return ceil_div(total, ceil_div(total, most))


def _work(problem: ConvProblem, registers: RegisterTile) -> int:
    """Vector instructions for one pixel, padding included."""
    (depth, channels), taps = registers.shape, math.prod(window.size for window in problem.windows)
    outputs = round_up(problem.outputs, channels)
    reductions = 8 * outputs if isinstance(registers, InnerProduct) else 0
    return taps * round_up(problem.inputs, depth) * outputs // registers.width + reductions
