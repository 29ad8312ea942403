"""Which of the schedules for any GPU runs a convolution, and in what tiles."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from convolt.backends.device import Gpu
from convolt.compiler.estimates import fastest, shortlist
from convolt.compiler.rules import Arithmetic, Choice
from convolt.compiler.vectors import even_share
from convolt.graph.primitives import Window
from convolt.kernels.access import contiguous_axis
from convolt.kernels.conv.gpu import GpuConv, GpuTiling
from convolt.kernels.conv.gpu_gathered import GatheredConv, GatheredTiling
from convolt.kernels.conv.gpu_winograd import GpuWinograd, WinogradTiling
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.conv.multipliers import VECTOR, FmaMultiplier, MatrixMultiplier, Multiplier
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.conv.winograd import F2, F4, F6
from convolt.kernels.layout import is_image
from convolt.lang.texture import TEXEL
from convolt.scalar.dtypes import DType
from convolt.scalar.index import bounds, ceil_div, product, round_up

_TEAMS, _MAX_ROWS = 4, 8
_MAX_REACH = 16  # of a window whose halo is staged
_SHARED_BYTES = 21 << 10  # three workgroups in the 64 KiB that a multiprocessor usually sets aside
_PRODUCTS = [(1, 1), (2, 1), (2, 2), (4, 1), (2, 3), (4, 2)]  # of a team that gathers
#: From the fastest to the one that asks least of a GPU.
_WINOGRAD = [
    WinogradTiling((F6, F4), (16, 4), (1, 8), 4),
    WinogradTiling((F6, F4), (16, 4), (1, 4), 4),
    WinogradTiling((F6, F2), (16, 8), (1, 8), 4),
    WinogradTiling((F6, F2), (16, 4), (1, 8), 2),
    WinogradTiling((F2, F2), (16, 4), (1, 8), 2),
    WinogradTiling((F2, F2), (4, 4), (2, 4), 1),
]


class ConvTilings:
    def __init__(self, gpu: Gpu, problem: ConvProblem, arithmetic: Arithmetic) -> None:
        self.gpu, self.arithmetic, self.unit = gpu, arithmetic, gpu.matrix_unit(arithmetic.factors)
        self.problem = problem
        if isinstance(problem, MatMulProblem):
            self.problem = replace(problem, width=1)

    def choices(self, rivals: Sequence[Choice] = ()) -> list[Choice]:
        """From the one for the largest pictures to that for the smallest. `rivals` compete with the gathering ones."""
        gpu, problem, staged = self.gpu, self.problem, self.staged()
        if is_image(problem.out.operand.layout):
            return [Choice(staged)]
        choices = [Choice(each, 2 * product(each.grid) >= gpu.multiprocessors) for each in self._transformed()[:1]]
        if self._suits_staging and not (rivals and problem.inputs >= 48 and problem.outputs > 32):
            (items, _, *tiles, _), (rows, columns, _) = staged.grid, staged.tiling.tile
            is_filled = 3 * problem.pixels >= 2 * items * product(tiles) * rows * columns
            choices.append(Choice(staged, (product(staged.grid) >= 2 * gpu.multiprocessors) & is_filled))
        return choices + fastest([*rivals, *map(Choice, self._gathered())], problem.pixels, gpu)

    def alternatives(self, pixels: int) -> Iterator[Choice]:
        if self._suits_staging and pixels >= 16 * self.gpu.multiprocessors:
            yield from map(Choice, self._restaged())
        if not is_image(self.problem.out.operand.layout):
            yield from map(Choice, self._transformed())
            yield from shortlist([*map(Choice, self._gathered())], pixels, self.gpu)

    def staged(self) -> GpuConv:
        # Where rows of the window share pixels, a tall tile loads least for each product; elsewhere a square one.
        problem, unit = self.problem, self.unit
        is_square = unit and not self._has_halo and self.gpu.sums >= 128 and problem.outputs % (4 * unit.n) == 0
        multiplier = self.multiplier(4 if is_square else 2)
        if isinstance(problem, MatMulProblem):
            problem = replace(problem, width=multiplier.shape[0])
        tiling = self._ideal_tiling(problem, multiplier)
        return self._unchunked(problem, tiling) or self._fit(problem, tiling)

    def _unchunked(self, problem: ConvProblem, tiling: GpuTiling) -> GpuConv | None:
        """With all channels staged at once, no registers hold a next chunk. It needs room for three workgroups."""
        depth, along = tiling.multiplier.shape[1], tiling.teams[2]
        chunk = round_up(problem.inputs, depth)
        if not (tiling.is_unrolled and all(tiling.halos) and 2 * depth < chunk <= 4 * depth and self.gpu.sums >= 128):
            return None
        heights = (rows for rows in (_MAX_ROWS, _MAX_ROWS // 2) if rows * along >= 2 * _MAX_ROWS)
        tiling = replace(tiling, teams=(1, 1, along), chunk=chunk)
        kernels = (GpuConv(problem, replace(tiling, rows=rows)) for rows in heights)
        return next((kernel for kernel in kernels if 3 * kernel.shared_bytes <= self.gpu.shared_bytes), None)

    def _restaged(self) -> Iterator[GpuConv]:
        staged = self.staged()
        tiling, along, (pixels, depth, channels) = staged.tiling, staged.tiling.teams[2], staged.tiling.multiplier.shape
        for rows, teams, chunk in itertools.product((2, 4, 6, 8), (2, 4, 8), (depth, 2 * depth, 4 * depth)):
            if teams >= along and round_up(self.problem.inputs * staged.stack, depth) % chunk == 0:
                other = replace(
                    staged, tiling=replace(tiling, rows=rows, teams=(teams // along, 1, along), chunk=chunk)
                )
                if self._fits(other.threads, other.shared_bytes, rows * pixels * channels // tiling.multiplier.threads):
                    yield other

    def _gathered(self) -> Iterator[GatheredConv]:
        """A workgroup's teams split the sum, and those that are left go side by side along the channels first."""
        multiplier = self.multiplier(most_fragments=2)
        (pixels, _, channels), problem = multiplier.shape, self.problem
        slices = ceil_div(problem.outputs, channels)
        gathers = GatheredConv(problem, GatheredTiling(multiplier, (1, 1), (1, 1, 1), 1)).gathers
        for (rows, columns), parts, most_ahead in itertools.product(_PRODUCTS, (1, 2, 4, 8, 16), (2, 4)):
            if columns > slices or parts > gathers:
                continue
            teams, share = (
                max(min(_TEAMS, self.gpu.max_threads // multiplier.threads) // parts, 1),
                ceil_div(gathers, parts),
            )
            along = _abreast(teams, columns, slices)
            sums = rows * columns * pixels * channels // multiplier.threads
            ahead = even_share(share, max(1, min(most_ahead, 3 * self.gpu.sums // (2 * sums), self.gpu.sums // 16)))
            kernel = GatheredConv(
                problem, GatheredTiling(multiplier, (rows, columns), (teams // along, along, parts), ahead)
            )
            if (rows, columns, parts) == (1, 1, 1) or self._fits(kernel.threads, kernel.tiling.shared_bytes, sums):
                yield kernel

    def _transformed(self) -> list[GpuWinograd]:
        """Those that waste the fewest output channels come first."""
        tilings = [
            t for t in _WINOGRAD if self._may_transform and self._fits(t.threads, t.shared_bytes, math.prod(t.share))
        ]
        tilings.sort(key=lambda tiling: round_up(self.problem.outputs, tiling.block[1]) * 2 // self.problem.outputs)
        return [GpuWinograd(self.problem, tiling) for tiling in tilings]

    @property
    def _has_halo(self) -> bool:
        return any(map(_has_halo, self.problem.windows))

    @property
    def _suits_staging(self) -> bool:
        """Shared memory pays where windows overlap, or where many teams use each pixel for long."""
        problem = self.problem
        return self._has_halo or not self.unit or (problem.inputs >= 256 and problem.outputs >= 128)

    @property
    def _may_transform(self) -> bool:
        problem, arithmetic = self.problem, self.arithmetic
        is_plain = not self.unit and arithmetic.may_transform and arithmetic.sums is DType.F32 and problem.is_plain_3x3
        return is_plain and problem.inputs >= 16 and problem.outputs >= 12

    def _fits(self, threads: int, shared_bytes: int, sums: int) -> bool:
        return threads <= self.gpu.max_threads and shared_bytes <= self.gpu.shared_bytes and sums <= self.gpu.sums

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
        depth, row, has_unit = multiplier.shape[1], problem.inputs * problem.windows[2].size, self.unit is not None
        stacks_taps = has_unit and problem.inputs < min(row, VECTOR) and row <= 2 * depth
        halos = _has_halo(problem.windows[1]), _has_halo(problem.windows[2]) and not stacks_taps
        # With few outputs, reading whole cache lines is all that counts.
        is_thin = problem.outputs <= 16 and _has_whole_pixels(problem, min(problem.inputs, 2 * VECTOR))
        steps = (2 if has_unit else 1) * (2 if is_thin or not any(halos) else 1)  # between two barriers
        chunk = depth * math.gcd(steps, ceil_div(row if stacks_taps else problem.inputs, depth))
        is_unrolled = has_unit and self.gpu.sums >= 64 and (problem.taps[2] <= 3 or stacks_taps)
        rows, teams = self._rows_and_teams(problem, multiplier, stacks_taps)
        is_channels_last = _has_whole_pixels(problem, chunk)
        return GpuTiling(multiplier, rows, teams, chunk, halos, is_unrolled, is_channels_last, stacks_taps)

    def _rows_and_teams(
        self, problem: ConvProblem, multiplier: Multiplier, stacks_taps: bool
    ) -> tuple[int, tuple[int, int, int]]:
        """Teams go side by side along the output channels first, since they then share all of the halo."""
        (pixels, _, channels), height = multiplier.shape, bounds(problem.size[1])[1]
        teams = max(1, min(_TEAMS, self.gpu.max_threads // multiplier.threads))
        along = _abreast(teams, channels, problem.outputs)
        rows = max(1, min(_MAX_ROWS, self.gpu.sums * multiplier.threads // (pixels * channels)))
        if self.unit and along < teams and self._has_halo:  # stacked teams stage a taller halo, which takes registers
            rows = max(1, rows * 3 // 4 if channels > self.unit.n else rows // 2)
        if stacks_taps and problem.windows[1].stride > 1:  # its halo is tall, and small workgroups hide the loads best
            teams, rows = max(along, min(teams, 2)), min(self.gpu.sums // 8, _MAX_ROWS)
        rows = min(rows, height, _MAX_ROWS // 2 if stacks_taps and along == 1 else _MAX_ROWS)
        return rows, (min(teams // along, ceil_div(height, rows)), 1, along)

    def _fit(self, problem: ConvProblem, tiling: GpuTiling) -> GpuConv:
        """Shrink a tile until its halo leaves room in shared memory for other workgroups to hide its waits."""
        keeps_chunk = tiling.multiplier.unit is not None and (tiling.is_channels_last or tiling.stacks_taps)
        keeps_chunk &= tiling.chunk > tiling.multiplier.shape[1]
        room = min(self.gpu.shared_bytes, _SHARED_BYTES * 4 // 3 if keeps_chunk else _SHARED_BYTES)
        while GpuConv(problem, tiling).shared_bytes > room:
            depth, (down, *others) = tiling.multiplier.shape[1], tiling.teams
            if tiling.chunk > depth and not (keeps_chunk and down > 2):
                tiling = replace(tiling, chunk=tiling.chunk // 2)
            elif down > 1:
                tiling = replace(tiling, teams=(down // 2, others[0], others[1]))
            elif tiling.rows > 1:
                tiling = replace(tiling, rows=tiling.rows // 2)
            else:
                return GpuConv(problem, replace(tiling, halos=(False, False)))
        return GpuConv(problem, tiling)


def _abreast(teams: int, share: int, total: int) -> int:
    """How many of `teams` go side by side along `total` outputs, a `share` each: the most of those that waste least."""
    return min((n for n in (4, 2, 1) if n <= teams), key=lambda n: round_up(total, n * share))


def _has_halo(window: Window) -> bool:
    return window.stride < window.reach <= _MAX_REACH


def _has_whole_pixels(problem: ConvProblem, channels: int) -> bool:
    """Whether so many of a pixel's channels lie together in the input."""
    return contiguous_axis(problem.x, channels) == problem.channel_axis
