"""When two layers run as one kernel on a GPU, and in what tiles."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from convolt.compiler.gpu_conv_tilings import ConvTilings
from convolt.compiler.rules import Choice
from convolt.compiler.vectors import channel_lanes, depthwise_kernel, even_share
from convolt.kernels.conv.gpu_bottleneck import Bottleneck
from convolt.kernels.conv.gpu_gathered import GatheredConv, GatheredTiling
from convolt.kernels.conv.gpu_paired import ConvThenDepthwise
from convolt.kernels.conv.problem import FOLLOWER_SLOT, ConvProblem
from convolt.kernels.formula import Source
from convolt.kernels.layout import ON_CHIP
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, ceil_div, product, round_up

_CHANNELS = 32  # of a workgroup
#: In the first layer's sum. A light pair is bound by memory and always gains. Up to the most, a pair saves a launch,
#: which is worth as much as it loses in a few rounds of workgroups.
_LIGHT_TERMS, _MOST_TERMS, _ROUNDS_OF_A_LAUNCH = 32, 256, 4
_MOST_REACH = 7
_MOST_REPEATED_WEIGHTS = 1 << 16  # that one multiprocessor reads in less than a launch's time


@dataclass(frozen=True)
class PairTilings:
    """For a convolution and the depthwise one behind it."""

    lead: ConvTilings
    follower: ConvProblem
    weights: Source

    def choices(self) -> list[Choice]:
        gpu, problem, follower = self.lead.gpu, self.lead.problem, self.follower
        is_local = all(window.reach <= _MOST_REACH and window.stride <= 2 for window in follower.windows)
        is_plain = problem.groups == 1 and len(follower.out.shape) == 4 and channel_lanes(follower, 2) == 2
        terms = problem.inputs * math.prod(problem.taps)
        if not (is_local and is_plain and terms <= _MOST_TERMS and self.lead.unit and gpu.sums >= 64):
            return []
        if not self._fits(small := self._kernel((1, 1), 8, 1)):
            return []
        is_light = terms <= _LIGHT_TERMS and math.prod(follower.taps) <= 9 * follower.windows[1].stride ** 2
        rows = 2 if math.prod(problem.taps) == 1 else 1
        larger = [self._kernel((2, 2), 4, rows), self._kernel((1, 2), 4 // rows, rows)] if is_light else []
        is_few = product(small.grid) <= _ROUNDS_OF_A_LAUNCH * gpu.multiprocessors
        return [Choice(small, is_few), *map(Choice, itertools.islice(filter(self._fits, larger), 1))]

    def alternatives(self) -> Iterator[Choice]:
        for factors, teams, rows in itertools.product([(1, 1), (1, 2), (2, 2)], (2, 4, 8), (1, 2)):
            if self._fits(kernel := self._kernel(factors, teams, rows)):
                yield Choice(kernel)

    def _kernel(self, factors: tuple[int, int], teams: int, rows: int) -> ConvThenDepthwise:
        """Its tile is `factors` times a square of up to 8, and each of its `teams` takes so many `rows` of products."""
        gpu, problem, multiplier = self.lead.gpu, self.lead.problem, self.lead.multiplier(2)
        sizes = self.follower.size[1:]
        height, width = (self._side(size, factors[1]) for size in sizes)
        down, right = (
            min(factor, ceil_div(n, side)) if isinstance(n, int) else factor
            for factor, n, side in zip(factors, sizes, (height, width), strict=True)
        )
        pixels, _, channels = multiplier.shape
        columns = 1 << (min(_CHANNELS // channels, ceil_div(problem.outputs, channels)) or 1).bit_length() - 1
        follower = depthwise_kernel(self.follower, self.weights, DType.F32, (down, width, 2), 1, 1, gpu.sums)
        tiling = GatheredTiling(multiplier, (rows, columns), (teams, 1, 1), 1)
        kernel = ConvThenDepthwise(problem, tiling, follower, (height * down // follower.tile[0], right))
        products = ceil_div(math.prod(kernel.halo), pixels * rows)
        teams = even_share(products, min(teams, gpu.max_threads // multiplier.threads))
        ahead = even_share(GatheredConv(problem, tiling).gathers, max(gpu.sums // (20 * rows), 1))
        return replace(kernel, tiling=replace(tiling, teams=(teams, 1, 1), ahead=ahead))

    def _side(self, size: Int, factor: int) -> int:
        """The one that wastes least. Twice 7 and a halo of 2 are whole products."""
        sides = [side for side in (7, 8, 6, 5) if 4 * side <= self.lead.gpu.sums] or [3]
        if not isinstance(size, int):
            return sides[0] if factor > 1 else max(sides)
        return min(size, min(sides, key=lambda side: round_up(size, side)))

    def _fits(self, kernel: ConvThenDepthwise) -> bool:
        return kernel.shared_bytes <= self.lead.gpu.shared_bytes and kernel.threads % (kernel.tile[2] // 2) == 0


def bottleneck(lead: ConvTilings, follower: ConvTilings) -> list[Choice]:
    """The lead's teams split its sum, and then go side by side along the follower's outputs."""
    gpu, problem, first, second = lead.gpu, lead.problem, lead.multiplier(2), follower.multiplier(2)
    is_small = problem.inputs * math.prod(problem.taps) * problem.outputs <= _MOST_REPEATED_WEIGHTS
    is_narrow = problem.outputs <= min(2 * first.shape[2], follower.problem.outputs) and problem.groups == 1
    middle = problem.out.operand
    is_alone = middle.slot == ON_CHIP and middle.dtype is first.dtype and follower.problem.is_pointwise
    if not (lead.unit and is_small and is_narrow and is_alone and product(problem.size) == 1):
        return []
    tiling = GatheredTiling(first, (1, ceil_div(problem.outputs, first.shape[2])), (1, 1, 1), 1)
    gathers = GatheredConv(problem, tiling).gathers
    teams = even_share(gathers, min(8, gpu.max_threads // first.threads))
    tiling = replace(tiling, teams=(1, 1, teams), ahead=even_share(ceil_div(gathers, teams), max(gpu.sums // 24, 1)))
    widening = GatheredConv(follower.problem, GatheredTiling(second, (1, 1), (1, teams, 1), 1), FOLLOWER_SLOT)
    kernel = Bottleneck(problem, tiling, replace(widening, tiling=replace(widening.tiling, ahead=widening.gathers)))
    return [Choice(kernel, product(kernel.grid) <= 2 * gpu.multiprocessors)] * (kernel.shared_bytes <= gpu.shared_bytes)
