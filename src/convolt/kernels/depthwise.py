"""Depthwise convolution, for GPUs and CPUs alike.

No sum runs over channels, so there is no matrix product, and speed is reuse in registers. A thread computes a tile of
rows x columns, either of one channel with its vectors along the rows, or of a vector of channels. It loads a row of
input once, and adds it, shifted and weighted, to the sums of each output row that it touches.

`DepthwiseConv` keeps the sums of its whole tile. `SlidingDepthwiseConv` keeps all the weights instead, and walks down.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from convolt.kernels.access import Input
from convolt.kernels.conv.problem import ConvProblem, Picture, Walk
from convolt.kernels.formula import Source
from convolt.kernels.spec import KernelSpec
from convolt.kernels.traversal import Traversal
from convolt.lang import Kernel, Value, Variable, fma, lanes, shuffle
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, ceil_div, maximum, minimum


@dataclass(frozen=True)
class DepthwiseConv(KernelSpec):
    """For any window.

    for each pass (a tap of the axes that are not unrolled):
        load the pass's weights
        for each input row of the tile: load it, and add it to the sums of the rows that use it
    store the sums
    """

    problem: ConvProblem  # of one group, in which each input channel gives `outputs` channels of its own
    weights: Source  # [channel, 1, *taps]
    dtype: DType  # of the sums
    traversal: Traversal
    halos: tuple[bool, bool]  # along the rows and the columns

    def run(self, k: Kernel) -> None:
        _, columns, channels = self.tile
        for item, first, *place in self.traversal.corners(k, self.problem.out):
            strip = Strip(k, self, Picture(k, self.problem, item, 0), first + lanes(channels), left=place[-1])
            # A GPU's threads would diverge here, and its masked loads cost next to nothing.
            for _ in k.cases(strip.is_inner if k.threads == 1 and channels == 1 < columns else 1):
                self.compute(k, strip, *(0, 0, *place)[-3:-1])

    def compute(self, k: Kernel, strip: "Strip", plane: Int, top: Int) -> None:
        (deep, down, _), sums = self.walks, [strip.zeros() for _ in range(self.tile[0])]
        for passes in k.loops(*(walk.passes for walk in self.walks)):
            weights = strip.load_weights(passes)
            for line, uses in down.uses(len(sums)).items():
                pixels = strip.load(deep.source(plane, passes[0], 0), down.source(top, passes[1], line), passes[2])
                strip.add(pixels, [(sums[row], weights[tap]) for row, tap in uses])
        for row, totals in enumerate(sums):
            strip.store(plane, top + row, totals)

    @property
    def grid(self) -> Shape:
        return self.traversal.grid(self.problem.out)

    @property
    def threads(self) -> int:
        return self.traversal.threads

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        """Rows, columns and channels."""
        _, channels, *space = self.traversal.tile
        rows, columns = (1, *space)[-2:]
        return rows, columns, channels

    @cached_property
    def walks(self) -> tuple[Walk, ...]:
        return tuple(map(Walk, self.problem.windows, (1, *self.tile[:2]), (False, *self.halos)))


@dataclass(frozen=True)
class SlidingDepthwiseConv(DepthwiseConv):
    """For a 2-D window with halos and no dilation down the rows. Its loop is short enough for the instruction cache.

    load the weights
    for each output row: add the next input rows to the sums that are open, store the oldest, and open a new one
    """

    def compute(self, k: Kernel, strip: "Strip", plane: Int, top: Int) -> None:
        window = self.problem.windows[1]
        weights, sums = (
            strip.load_weights((0, 0, 0)),
            [strip.zeros() for _ in range(ceil_div(window.size, window.stride))],
        )
        # Rows that lie in the padding add nothing, and are skipped unless they finish an output.
        first = k.let(maximum(top, minimum(window.before // window.stride, top + len(sums) - 1)))
        stop = minimum(top + self.tile[0], self.problem.size[1]) + len(sums) - 1

        def fetch(newest: Int) -> list[list[Value]]:
            return [strip.load(plane, window.source(newest, tap), 0) for tap in range(min(window.stride, window.size))]

        fetched = [[k.variable(vector) for vector in line] for line in fetch(first)]
        for turn in k.loop(stop - first):
            lines = [[vector.value for vector in line] for line in fetched]
            for vector, value in zip(itertools.chain(*fetched), itertools.chain(*fetch(first + turn + 1)), strict=True):
                vector.value = value
            for phase, pixels in enumerate(lines):
                strip.add(pixels, list(zip(sums, weights[phase :: window.stride], strict=False)))
            with k.when(first + turn - len(sums) + 1 >= top):
                strip.store(plane, first + turn - len(sums) + 1, sums[-1])
            for older, newer in itertools.pairwise([*reversed(sums), strip.zeros()]):
                for total, other in zip(older, newer, strict=True):
                    total.value = other.value


class Strip:
    """The columns and the channels of one thread. A row of sums is one vector along it, or one for each column."""

    def __init__(self, k: Kernel, conv: DepthwiseConv, picture: Picture, channel: Int, left: Int) -> None:
        self._k, self._conv, self._channel, self._left = k, conv, channel, left
        self._picture, self._right = picture, conv.walks[2]
        _, self._columns, self._channels = conv.tile
        self._span = 1 if self._channels > 1 else self._columns  # the columns in one vector

    @property
    def is_inner(self) -> Int:
        """Whether no vector crosses the picture's left or right edge."""
        window, left, picture = self._right.window, self._left, self._picture
        first, last = window.source(left - self._columns, 0), window.source(left + 2 * self._columns, window.size - 1)
        has_input = picture.has_input(0, 0, first) & picture.has_input(0, 0, last)
        return has_input & picture.has_output(0, 0, left + self._columns - 1)

    def zeros(self) -> list[Variable]:
        zero = self._k.constant(0, self._conv.dtype, self._span * self._channels)
        return [self._k.variable(zero) for _ in range(0, self._columns, self._span)]

    def load_weights(self, passes: Shape) -> list[list[Value]]:
        """Those of one pass, by row and column."""
        source, (_, down, right) = Input(self._k, self._conv.weights), self._conv.walks

        def load(*taps: Int) -> Value:
            return source.load(self._channel, 0, *taps[5 - len(source.shape) :]).astype(self._conv.dtype)

        return [[load(passes[0], passes[1] + i, passes[2] + j) for j in range(right.taps)] for i in range(down.taps)]

    def load(self, plane: Int, row: Int, pass_number: Int) -> list[Value]:
        """One row of input, as a vector for each of `_runs`."""
        channel = self._channel // self._conv.problem.outputs
        columns = (self._right.source(self._left, pass_number, first + lanes(count)) for first, count in self._runs)
        return [self._picture.load(channel, plane, row, column) for column in columns]

    def add(self, vectors: Sequence[Value], uses: Sequence[tuple[list[Variable], list[Value]]]) -> None:
        """Add a row of input to each row of sums in `uses`, through the row of weights that comes with it."""
        pixels: dict[Int, list[tuple[Value, int]]] = {}  # by staged position: a (vector, lane) for each channel
        for (first, count), vector in zip(self._runs, vectors, strict=True):
            wide = vector.astype(self._conv.dtype)
            pixels |= {first + i: [(wide, i + channel) for channel in range(self._channels)] for i in range(count)}
        for tap, (number, start) in itertools.product(
            range(self._right.taps), enumerate(range(0, self._columns, self._span))
        ):
            shifted = shuffle([lane for i in range(self._span) for lane in pixels[self._right.staged(start + i, tap)]])
            for sums, weights in uses:
                sums[number].value = fma(shifted, weights[tap], sums[number].value)

    def store(self, plane: Int, row: Int, sums: Sequence[Variable]) -> None:
        for number, total in enumerate(sums):
            self._picture.store(
                self._channel, plane, row, self._left + number * self._span + lanes(self._span), value=total.value
            )

    @cached_property
    def _runs(self) -> list[tuple[Int, int]]:
        """The staged positions that are loaded together, as (first, count)."""
        if self._channels > 1:
            return [(i, 1) for i in self._right.uses(self._columns)]
        skew = -self._right.window.before % self._columns if self._right.has_halo else 0  # from an aligned position
        return [(first - skew, count) for first, count in _aligned_runs(skew, skew + self._right.length, self._columns)]


def _aligned_runs(start: int, stop: int, width: int) -> Iterator[tuple[int, int]]:
    """Runs of (first, count) that cover `range(start, stop)`. Each is a power of two, at most `width`, and aligned."""
    for block in range(start // width, ceil_div(stop, width)):
        low, high = max(start, block * width), min(stop, (block + 1) * width) - 1
        count = 1 << (low ^ high).bit_length()
        yield low // count * count, count
