"""Convolution on a GPU without staging: each thread gathers its operands from the cache straight into registers.

The pixels of the whole batch are numbered through, and so are the taps and channels of the sum. No tile is wasted on a
small picture or a thin layer, and no thread waits for another. That suits layers which are bound by memory or by
latency; where the windows of a large picture overlap, staging the halo is faster.

    for each few gathers of this team's part of the sum:
        load the pixels and the weights of them all
        sums += pixels @ weights
    add up the teams' parts in shared memory
    store the sums through the epilogue
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from operator import add

from convolt.graph.primitives import positions
from convolt.kernels.conv.multipliers import VECTOR, Multiplier
from convolt.kernels.conv.problem import WEIGHTS_SLOT, ConvSpec, Packing, Pixel
from convolt.lang import Kernel, MatrixUnit, Value, concatenate, lanes
from convolt.scalar.index import Int, Shape, ceil_div, minimum, product, ravel, round_up, unravel


@dataclass(frozen=True)
class GatheredTiling:
    multiplier: Multiplier
    products: tuple[int, int]  # of one team, along the pixels and the output channels
    teams: tuple[int, int, int]  # along the pixels, the output channels and the sum
    ahead: int  # gathers that are in flight together

    @property
    def tile(self) -> tuple[int, int]:
        """Pixels and output channels of a workgroup."""
        pixels, _, channels = self.multiplier.shape
        return self.teams[0] * self.products[0] * pixels, self.teams[1] * self.products[1] * channels

    @property
    def pitch(self) -> int:
        """From the parts of one pixel to those of the next, so that neighbours use other banks."""
        return self.tile[1] + 4

    @property
    def shared_bytes(self) -> int:
        return 4 * self.teams[2] * self.tile[0] * self.pitch * (self.teams[2] > 1)


@dataclass(frozen=True)
class GatheredConv(ConvSpec):
    tiling: GatheredTiling
    slot: int = WEIGHTS_SLOT

    def run(self, k: Kernel) -> None:
        (pixels, channels), (group, *tile) = self.tiling.tile, k.workgroup(self.grid)
        k.preview(self.slot, self.weights_bytes)
        pixel_at = cache(lambda pixel: Pixel.numbered(k, self.problem, group, tile[0] * pixels + pixel))
        for pixel, channel, sums in self.compute(k, pixel_at, tile[1], group):
            pixel_at(pixel).store(tile[1] * channels + channel, sums)

    def compute(
        self, k: Kernel, pixel_at: Callable[[Int], Pixel], channel_tile: Int, group: Int = 0
    ) -> Iterator[tuple[Int, Int, Value]]:
        """This thread's share of one tile's sums as (pixel, first channel, vector), counted from the tile's corner."""
        team, parts = _Team(k, self, pixel_at, channel_tile, group), self.tiling.teams[2]
        for turn in k.loop(ceil_div(self.gathers, parts * self.tiling.ahead)):
            team.accumulate(turn)
        return team.results() if parts == 1 else self.add_parts(k, team)

    def add_parts(self, k: Kernel, team: "_Team") -> Iterator[tuple[Int, Int, Value]]:
        """The tile's sums, shared out between all threads."""
        (pixels, channels), pitch, parts = self.tiling.tile, self.tiling.pitch, self.tiling.teams[2]
        memory, width = k.shared(self.tiling.multiplier.dtype.widened, parts * pixels * pitch), math.gcd(channels, 4)
        for pixel, channel, sums in team.results():
            memory[(team.part * pixels + pixel) * pitch + channel + lanes(len(sums))] = sums
        k.barrier()
        for first in range(0, pixels * channels // width, k.threads):
            pixel, vector = unravel(first + k.thread, (pixels, channels // width))
            with k.when(pixel < pixels):
                places = ((part * pixels + pixel) * pitch + vector * width for part in range(parts))
                yield pixel, vector * width, reduce(add, (memory[place + lanes(width)] for place in places))

    @property
    def grid(self) -> Shape:
        pixels, channels = self.tiling.tile
        return self.problem.groups, ceil_div(self.problem.pixels, pixels), ceil_div(self.problem.outputs, channels)

    @property
    def threads(self) -> int:
        return math.prod(self.tiling.teams) * self.tiling.multiplier.threads

    @property
    def matrix_unit(self) -> MatrixUnit | None:
        return self.tiling.multiplier.unit

    @cached_property
    def piece(self) -> int:
        """The channels of one tap that are loaded together. A vector of a thin layer covers several taps."""
        return min(VECTOR, 1 << (self.problem.inputs - 1).bit_length())

    @cached_property
    def terms(self) -> tuple[int, ...]:
        """Of the sum: the taps along each axis, and the channels in whole pieces."""
        return *self.problem.taps, round_up(self.problem.inputs, self.piece)

    @property
    def span(self) -> int:
        """The terms in one gather."""
        return self.tiling.multiplier.gather_shape[0] * self.tiling.multiplier.shape[1]

    @property
    def gathers(self) -> int:
        return ceil_div(math.prod(self.terms), self.span)

    @cached_property
    def packing(self) -> Packing:
        """It depends on the multiplier alone, so tile classes share it. Each slice ends in a gather of zeros."""
        multiplier, outputs = self.tiling.multiplier, self.tiling.multiplier.shape[2]
        shape = (ceil_div(self.problem.outputs, outputs), self.gathers + 1, multiplier.gather_shape[0])
        number, gather, step, *within = positions((*shape, *multiplier.weights_shape))
        output, column = multiplier.weight_at(*within)
        past, *taps, channel = unravel(gather * self.span + multiplier.gathered_channel(step, column), (0, *self.terms))
        source = (number * outputs + output, past * self.terms[-1] + channel, *taps)
        return Packing(multiplier.dtype, (*shape, *multiplier.weights_shape), source)


@dataclass(frozen=True)
class GatheredPair(ConvSpec):
    """A kernel of two layers, of which the first is gathered."""

    tiling: GatheredTiling

    @cached_property
    def lead(self) -> GatheredConv:
        return GatheredConv(self.problem, self.tiling)

    @property
    def threads(self) -> int:
        return self.lead.threads

    @property
    def matrix_unit(self) -> MatrixUnit | None:
        return self.lead.matrix_unit

    @property
    def packing(self) -> Packing:
        return self.lead.packing


class _Team:
    """The threads that compute one part of the sum for one part of a tile, and their sums."""

    def __init__(
        self, k: Kernel, conv: GatheredConv, pixel_at: Callable[[Int], Pixel], channel_tile: Int, group: Int
    ) -> None:
        self._k, self._conv, self._multiplier, self._group = k, conv, conv.tiling.multiplier, group
        tiling, (pixels, _, channels), (rows, columns) = conv.tiling, self._multiplier.shape, conv.tiling.products
        down, along, self.part = unravel(k.thread // self._multiplier.threads, tiling.teams)
        self._tops = [(down * rows + row) * pixels for row in range(rows)]
        self._lefts = [(along * columns + column) * channels for column in range(columns)]
        self._slices = [(channel_tile * tiling.tile[1] + left) // channels for left in self._lefts]
        self._places = [
            [(pixel_at(top + pixel), term) for pixel, term in self._multiplier.gather_places(k)] for top in self._tops
        ]
        self._sums = [[k.variable(zero) for zero in self._multiplier.zeros(k)] for _ in range(rows * columns)]

    def accumulate(self, turn: Int) -> None:
        """All loads come first, so that they wait for memory together."""
        k, tiling = self._k, self._conv.tiling
        gathers = [(turn * tiling.ahead + i) * tiling.teams[2] + self.part for i in range(tiling.ahead)]
        for vectors, weights in [(self._load_pixels(gather), self._load_weights(gather)) for gather in gathers]:
            pixels = [self._multiplier.gathered_pixels(row) for row in vectors]
            for step in range(self._multiplier.gather_shape[0]):
                for sums, (a, b) in zip(self._sums, itertools.product(pixels, weights), strict=True):
                    totals = self._multiplier.multiply(k, a[step], b[step], [total.value for total in sums])
                    for total, value in zip(sums, totals, strict=True):
                        total.value = value

    def results(self) -> Iterator[tuple[Int, Int, Value]]:
        for (top, left), sums in zip(itertools.product(self._tops, self._lefts), self._sums, strict=True):
            for pixel, channel, vector in self._multiplier.results(self._k, [total.value for total in sums]):
                yield top + pixel, left + channel, vector

    def _load_pixels(self, gather: Int) -> list[list[Value]]:
        conv, (_, width) = self._conv, self._multiplier.gather_shape

        @cache
        def find(term: Int) -> tuple[Int, Shape, Int]:
            """Its channels, its taps, and whether the sum reaches so far."""
            *taps, channel = conv.terms
            count = math.prod(conv.terms)
            *place, piece = self._k.unravel(
                minimum(term, count - conv.piece) // conv.piece, (*taps, channel // conv.piece)
            )
            return piece * conv.piece + lanes(conv.piece), tuple(place), term < count

        def load(pixel: Pixel, first: Int) -> Value:
            pieces = (pixel.load(*find(gather * conv.span + first + i)) for i in range(0, width, conv.piece))
            return concatenate([piece.astype(self._multiplier.dtype) for piece in pieces])

        return [[load(*place) for place in row] for row in self._places]

    def _load_weights(self, gather: Int) -> list[list[list[Value]]]:
        """By slice and product. Past the end, a thread takes the last ones again."""
        k, multiplier, (slices, gathers, steps, *shape) = self._k, self._multiplier, self._conv.packing.shape
        weights, gather = k.buffer(self._conv.slot, multiplier.dtype), minimum(gather, gathers - 1)

        def load(number: Int, step: int) -> list[Value]:
            place = ravel((self._group, minimum(number, slices - 1), gather, step), (0, slices, gathers, steps))
            return multiplier.load_weights(k, weights, place * product(shape))

        return [[load(number, step) for step in range(multiplier.gather_shape[0])] for number in self._slices]
