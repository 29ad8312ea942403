"""Layouts and tile shapes for a GPU."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from convolt.backends.device import Gpu
from convolt.compiler.gpu_conv_tilings import ConvTilings
from convolt.compiler.rules import Arithmetic, Choice, Rules
from convolt.compiler.vectors import channel_lanes, depthwise_kernel, reduce_tiling, vector_tile
from convolt.kernels.conv.problem import ConvProblem, ConvSpec
from convolt.kernels.depthwise import DepthwiseConv, SlidingDepthwiseConv
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import ROW_MAJOR, Blocked, Layout
from convolt.kernels.map import MapKernel
from convolt.kernels.reduce import ReduceKernel, ReduceProblem
from convolt.kernels.spec import KernelSpec
from convolt.kernels.traversal import Traversal
from convolt.scalar.dtypes import DType
from convolt.scalar.index import alignment, bounds, product

_BLOCK = 8  # channels; 16 bytes of fp16, the widest access
_STRIP_ROWS = 64  # that a sliding depthwise kernel walks down; each strip repeats a window's height of work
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
        return ConvTilings(self.gpu, problem, arithmetic).choices()

    def alternatives(self, kernel: KernelSpec, arithmetic: Arithmetic | None) -> Iterator[KernelSpec]:
        match kernel:
            case ConvSpec(problem=problem) if arithmetic:
                yield from ConvTilings(self.gpu, problem, arithmetic).alternatives()
            case DepthwiseConv(problem=problem) if (channels := channel_lanes(problem, _BLOCK)) > 1:
                for lanes, rows, columns in itertools.product(
                    {channels, min(channels, 4), 2}, (1, 2, 4, 7), (1, 2, 4, 7)
                ):
                    if lanes * rows * columns <= min(self.gpu.sums, 100):
                        tile = rows, columns, lanes
                        yield depthwise_kernel(problem, kernel.weights, kernel.dtype, tile, kernel.threads, 1, 100)
            case ReduceKernel(problem=problem, tiling=tiling):
                for team, threads in itertools.product((1, 2, 4, 8, 16, 32, 64, 128, 256), (128, 256)):
                    if (
                        team <= threads <= self.gpu.max_threads
                        and bounds(kernel.length)[1] / 32 <= team <= bounds(kernel.length)[1]
                    ):
                        yield ReduceKernel(problem, replace(tiling, team=team, teams=threads // team))
