"""Which of the schedules for any GPU runs a convolution, and in what tiles."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from convolt.backends.device import Gpu
from convolt.compiler.rules import Arithmetic, Choice
from convolt.graph.primitives import Window
from convolt.kernels.access import contiguous_axis
from convolt.kernels.conv.gpu import GpuConv, GpuTiling
from convolt.kernels.conv.gpu_gathered import GatheredConv, GatheredTiling
from convolt.kernels.conv.gpu_winograd import GpuWinograd, WinogradTiling
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.conv.multipliers import VECTOR, FmaMultiplier, MatrixMultiplier, Multiplier
from convolt.kernels.conv.problem import ConvProblem, ConvSpec
from convolt.kernels.conv.winograd import F2, F4, F6
from convolt.kernels.layout import is_image
from convolt.lang.texture import TEXEL
from convolt.scalar.dtypes import DType
from convolt.scalar.index import bounds, ceil_div, product, round_up

_TEAMS, _MAX_ROWS = 4, 8
_MAX_REACH = 16  # of a window whose halo is staged
_SHARED_BYTES = 21 << 10  # three workgroups in the 64 KiB that a multiprocessor usually sets aside
_WINOGRAD = [
    WinogradTiling((F6, F2), (16, 8), (2, 4), 2),
    WinogradTiling((F6, F2), (16, 8), (2, 4), 1),
    WinogradTiling((F6, F2), (8, 16), (4, 2), 1),
    WinogradTiling((F6, F2), (8, 8), (4, 4), 1),
    WinogradTiling((F6, F2), (8, 8), (2, 4), 1, 2),
    WinogradTiling((F6, F2), (16, 8), (1, 4), 2),
    WinogradTiling((F6, F2), (16, 8), (1, 8), 2),
    WinogradTiling((F6, F4), (16, 4), (1, 8), 2),
    WinogradTiling((F4, F2), (8, 8), (4, 4), 2),
    WinogradTiling((F4, F2), (16, 4), (2, 8), 2),
    WinogradTiling((F2, F2), (16, 8), (2, 8), 2),
    WinogradTiling((F2, F2), (16, 8), (2, 4), 2),
    WinogradTiling((F2, F2), (16, 8), (1, 8), 2),
    WinogradTiling((F2, F2), (8, 8), (4, 4), 1, 2),
    WinogradTiling((F2, F2), (8, 8), (2, 4), 1, 4),
    WinogradTiling((F2, F2), (4, 4), (2, 4), 1),
]


class ConvTilings:
    def __init__(self, gpu: Gpu, problem: ConvProblem, arithmetic: Arithmetic) -> None:
        self.gpu, self.arithmetic, self.unit = gpu, arithmetic, gpu.matrix_unit(arithmetic.factors)
        self.problem = problem
        if isinstance(problem, MatMulProblem):
            self.problem = replace(problem, width=1)

    def choices(self) -> list[Choice]:
        """From the one for the largest pictures to the one for the smallest."""
        gpu, problem, choices = self.gpu, self.problem, list[Choice]()
        if self._may_transform:
            fitting = (GpuWinograd(problem, each) for each in _WINOGRAD if self._fits(each))
            choices += [
                Choice(each, product(each.grid) >= gpu.multiprocessors) for each in itertools.islice(fitting, 1)
            ]
        large = self.staged()
        if is_image(problem.out.operand.layout):
            return [Choice(large)]
        (item, _, *tiles, _), (rows, columns, _) = large.grid, large.tiling.tile
        is_filled = 3 * problem.pixels >= 2 * item * product(tiles) * rows * columns
        is_deep = problem.inputs >= 512 or not self.unit
        if is_deep or (any(map(_has_halo, problem.windows)) and problem.inputs >= VECTOR):
            choices.append(Choice(large, (product(large.grid) >= 2 * gpu.multiprocessors) & is_filled))
        return choices + self._gathered_choices()

    def alternatives(self) -> Iterator[ConvSpec]:
        yield self.staged()
        if self._may_transform:
            yield from (GpuWinograd(self.problem, each) for each in _WINOGRAD if self._fits(each))
            return
        for products, parts in itertools.product([(1, 1), (2, 1), (2, 2), (4, 1), (4, 2), (2, 3)], (1, 2, 4, 8, 16)):
            for ahead in (2, 4) if products != (4, 2) else (1,):
                if kernel := self.gathered(products, parts, ahead):
                    yield kernel

    def gathered(self, products: tuple[int, int], parts: int, ahead: int) -> GatheredConv | None:
        multiplier = self.multiplier(most_fragments=2)
        (pixels, _, channels), teams = multiplier.shape, max(_TEAMS // parts, 1)
        slices = ceil_div(self.problem.outputs, channels)
        if products[1] > slices or math.prod(products) * pixels * channels > self.gpu.sums * multiplier.threads:
            return None
        along = min((n for n in (4, 2, 1) if n <= teams), key=lambda n: round_up(slices, n * products[1]))
        kernel = GatheredConv(self.problem, GatheredTiling(multiplier, products, (teams // along, along, parts), 1))
        share = ceil_div(kernel.gathers, parts)
        kernel = replace(kernel, tiling=replace(kernel.tiling, ahead=ceil_div(share, ceil_div(share, ahead))))
        is_possible = kernel.threads <= self.gpu.max_threads and kernel.tiling.shared_bytes <= self.gpu.shared_bytes
        return kernel if is_possible and parts <= kernel.gathers else None

    def staged(self) -> GpuConv:
        # Where rows of the window share pixels, a tall tile loads least for each product; elsewhere a square one.
        is_square = not any(map(_has_halo, self.problem.windows)) and self.gpu.sums >= 128
        multiplier = self.multiplier(
            4 if is_square and self.unit and self.problem.outputs % (4 * self.unit.n) == 0 else 2
        )
        problem = self.problem
        if isinstance(problem, MatMulProblem):
            problem = replace(problem, width=multiplier.shape[0])
        return self._fit(problem, self._ideal_tiling(problem, multiplier))

    def _gathered_choices(self) -> list[Choice]:
        steps = [((2, 2), 1), ((2, 1), 1), ((1, 1), 1), ((1, 1), 2), ((1, 1), 4), ((1, 1), 8), ((1, 1), 16)]
        *larger, last = filter(
            None, (self.gathered(products, parts, 2 if products[0] > 1 else 4) for products, parts in steps)
        )
        enough = 8 * 32 * self.gpu.multiprocessors
        return [*(Choice(each, product(each.grid) * each.threads >= enough) for each in larger), Choice(last)]

    @property
    def _may_transform(self) -> bool:
        problem, arithmetic = self.problem, self.arithmetic
        is_plain = not self.unit and arithmetic.may_transform and arithmetic.sums is DType.F32 and problem.is_plain_3x3
        return is_plain and problem.inputs >= 16 and problem.outputs >= 12

    def _fits(self, tiling: WinogradTiling) -> bool:
        gpu = self.gpu
        has_room = tiling.threads <= gpu.max_threads and tiling.shared_bytes <= gpu.shared_bytes
        return has_room and math.prod(tiling.share) <= gpu.sums

    def multiplier(self, most_fragments: int) -> Multiplier:
        problem, arithmetic = self.problem, self.arithmetic
        if self.unit:
            return MatrixMultiplier(self.unit, min(most_fragments, ceil_div(problem.outputs, self.unit.n)))
        is_half = arithmetic.sums is DType.F16 and self.gpu.has_half_arithmetic
        least_depth, least_width = 2 if is_half else 1, TEXEL if is_image(problem.out.operand.layout) else 1
        depth = max(least_depth, 1 << (min(problem.inputs, 4) - 1).bit_length())
        width = max(least_width, 1 << (min(problem.outputs, VECTOR) - 1).bit_length())
        dtype = DType.F16 if is_half else arithmetic.sums.widened
        return FmaMultiplier(dtype, min(max(self.gpu.subgroup_size, 8), 32), depth, width, vectors=1)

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


def _has_halo(window: Window) -> bool:
    return window.stride < window.reach <= _MAX_REACH
