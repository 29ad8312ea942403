"""Where Hopper's asynchronous schedules take over from those of any GPU."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from convolt.compiler.estimates import shortlist
from convolt.compiler.gpu_conv_tilings import ConvTilings
from convolt.compiler.gpu_rules import GpuRules
from convolt.compiler.rules import Arithmetic, Choice
from convolt.kernels.conv.multipliers import VECTOR
from convolt.kernels.conv.problem import ConvProblem, ConvSpec
from convolt.kernels.formula import Sink, Source
from convolt.kernels.hopper.chained_conv import ChainedConv
from convolt.kernels.hopper.conv import STRIP, TAPS, HopperConv, input_map
from convolt.kernels.hopper.matmul import Factor, HopperMatMul
from convolt.kernels.hopper.output import STAGING_BYTES
from convolt.kernels.hopper.pipeline import StreamTiling
from convolt.kernels.hopper.ring import CONSUMERS
from convolt.kernels.hopper.streamed_conv import RUN, StreamedConv, pixel_map
from convolt.kernels.layout import Blocked, Layout
from convolt.kernels.spec import KernelSpec
from convolt.lang.hopper import ROW, ROWS
from convolt.scalar.index import Int, bounds, ceil_div, known, product, round_up, substitute

_SHARED_BYTES = 228 << 10  # of a multiprocessor
_RESERVED_BYTES = 2 << 10  # in each workgroup, for the driver and for signals
_FEWEST_STAGES = 3  # one that is multiplied, one that waits to be released, and one that lands
_MOST_SUMS = 128 * 256  # on a multiprocessor
_MOST_CHAINED_SUMS = 128 * 384  # in registers, with the factors that are made of them
_ELEMENTS_TO_CHAIN = 8 << 20  # between two layers
_ROWS_TO_PAY_FOR_WEIGHTS = 8  # of a strip, for each multiprocessor


@dataclass(frozen=True)
class HopperRules(GpuRules):
    def layout(self, channels: int) -> Layout:
        """A bulk copy wants all of a pixel's channels in one row."""
        return Blocked(round_up(channels, VECTOR)) if channels >= 2 * VECTOR else super().layout(channels)

    def conv(self, problem: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        tilings = ConvTilings(self.gpu, problem, arithmetic)
        return self._resident(problem, arithmetic) + tilings.choices(self.streamed(tilings.problem, arithmetic))

    def conv_then_conv(self, lead: ConvProblem, follower: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        """It pays where the tensor between them is the wider one, and too large to stay in the cache."""
        is_wide = 3 * lead.outputs >= 4 * follower.outputs and lead.outputs > ROW and follower.outputs <= 3 * ROW
        if not (is_wide and follower.is_pointwise) or self._resident(lead, arithmetic):
            return super().conv_then_conv(lead, follower, arithmetic)
        is_large = lead.pixels * lead.outputs >= _ELEMENTS_TO_CHAIN
        chained = self.chained(lead, follower, arithmetic)[:1]
        return [Choice(each.kernel, each.condition & is_large) for each in chained]

    def splits_taps(self, inputs: int, columns: int, pixels: Int, is_half: bool) -> bool:
        return is_half and inputs > ROW >= columns and bounds(pixels)[1] * inputs >= _ELEMENTS_TO_CHAIN

    def alternatives(
        self, kernel: KernelSpec, arithmetic: Arithmetic | None, sizes: Mapping[str, Int]
    ) -> Iterator[Choice]:
        if isinstance(kernel, ChainedConv) and arithmetic:
            yield from self.chained(kernel.problem, kernel.follower, arithmetic)
            return
        yield from super().alternatives(kernel, arithmetic, sizes)
        if isinstance(kernel, ConvSpec) and len(kernel.problems) == 1 and arithmetic:
            problem = ConvTilings(self.gpu, kernel.problem, arithmetic).problem
            yield from (Choice(each.kernel) for each in self._resident(problem, arithmetic))
            yield from shortlist(
                self.streamed(problem, arithmetic, (1, 2)), substitute(problem.pixels, sizes), self.gpu
            )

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

    def streamed(self, problem: ConvProblem, arithmetic: Arithmetic, occupancies: Sequence[int] = ()) -> list[Choice]:
        """In every tile. By default, two workgroups share a multiprocessor if they can and need few stages."""
        unit, choices = self.gpu.matrix_unit(arithmetic.factors), []
        is_short = math.prod(problem.taps) * problem.inputs <= 8 * ROW
        for shifts in sorted({1, _most_shifts(problem)}):
            if not (unit and (found := pixel_map(problem, shifts - 1)) and found[0].dtype is unit.factors):
                return []
            for tile in itertools.product((2 * ROWS, 4 * ROWS), (32, 64, 96, 128, 192, 256)):
                most = min(2, _MOST_SUMS // math.prod(tile)) if tile[1] < 2 * round_up(problem.outputs, RUN) else 0
                tilings = (
                    self._tiling(tile, n, shifts) for n in occupancies or (1 + (is_short or shifts > 1), 1) if n <= most
                )
                fitting = [tiling for tiling in tilings if min(tiling.stages) >= _FEWEST_STAGES][
                    : len(occupancies) or 1
                ]
                choices += [Choice(StreamedConv(problem, found[0], unit, tiling), found[1]) for tiling in fitting]
        return choices

    def chained(self, lead: ConvProblem, follower: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        """In every tile whose sums fit into registers: those that waste least first, and of those the largest."""
        unit, shifts = self.gpu.matrix_unit(arithmetic.factors), _most_shifts(lead)
        if not (unit and (found := pixel_map(lead, shifts - 1))):
            return []
        if not found[0].dtype is lead.out.operand.dtype is unit.factors:
            return []
        totals, tiles = round_up(follower.outputs, RUN), itertools.product((2 * ROWS, 4 * ROWS), (256, 192, 128, 64))
        tiles_that_fit = (tile for tile in tiles if tile[0] * (5 * tile[1] // 4 + totals) <= _MOST_CHAINED_SUMS)
        ranked = sorted(tiles_that_fit, key=lambda tile: (round_up(lead.outputs, tile[1]), -math.prod(tile)))
        tilings = [tiling for tile in ranked if min((tiling := self._tiling(tile, 1, shifts)).stages) >= _FEWEST_STAGES]
        return [Choice(ChainedConv(lead, found[0], unit, tiling, follower), found[1]) for tiling in tilings]

    def _tiling(self, tile: tuple[int, int], occupancy: int = 1, shifts: int = 1, staging: int = 0) -> StreamTiling:
        rows = (_SHARED_BYTES // occupancy - _RESERVED_BYTES - staging) // (2 * ROW)
        a, b = round_up(tile[0] + shifts - 1, 8), tile[1]
        stages = min(max(rows // (a + shifts * b), _FEWEST_STAGES), 8)
        return StreamTiling(
            tile, (stages, min((rows - stages * a) // b, 8 * shifts)), self.gpu.multiprocessors, occupancy, shifts
        )

    def unpacked_matmul(self, a: Source, b: Source, out: Sink, arithmetic: Arithmetic) -> list[Choice]:
        """The widest tile of which there are enough to fill the device."""
        unit, (columns, depth), choices = self.gpu.matrix_unit(arithmetic.factors), known(b.shape[-2:]), []
        for width in (4 * ROW, 2 * ROW, ROW):
            left, right = Factor.of(a, CONSUMERS * ROWS), Factor.of(b, width)
            if not (unit and left and right and left.map.dtype is right.map.dtype is unit.factors):
                return []
            tiling = self._tiling((left.rows, width), staging=STAGING_BYTES)
            kernel = HopperMatMul(left, right, depth, out, unit, tiling)
            if width == ROW:
                choices.append(Choice(kernel))
            elif 4 * columns >= 3 * round_up(columns, width):
                choices.append(Choice(kernel, 4 * product(kernel.tiles) >= 3 * self.gpu.multiprocessors))
        return choices


def _most_shifts(problem: ConvProblem) -> int:
    """The taps along a row that can share one copy."""
    right = problem.windows[2]
    return right.size if right.stride == right.dilation == 1 and right.size <= 8 else 1
