"""Depthwise convolution, for GPUs and CPUs alike.

No sum runs over channels, so there is no matrix product, and speed is reuse in registers. A thread computes a tile of
rows x columns, either of one channel with its vectors along the rows, or of a vector of channels.

    for each pass (a tap of the axes that are too long to unroll):
        load the pass's weights
        for each input row that the tile touches:
            load the row once, in aligned vectors
            for each output row and tap that use it: sums[output row] += shifted row * weight
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from convolt.kernels.access import Input
from convolt.kernels.conv.problem import ConvProblem, Picture, Walk
from convolt.kernels.formula import Source
from convolt.kernels.spec import KernelSpec
from convolt.kernels.traversal import Traversal
from convolt.lang import Kernel, Value, Variable, fma, lanes, shuffle
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, ceil_div


@dataclass(frozen=True)
class DepthwiseConv(KernelSpec):
    problem: ConvProblem  # of one group, in which each input channel gives `outputs` channels of its own
    weights: Source  # [channel, 1, *taps]
    dtype: DType  # of the sums
    traversal: Traversal
    halos: tuple[bool, bool]  # along the rows and the columns

    def run(self, k: Kernel) -> None:
        rows, columns, channels = self.tile
        for item, first, *place in self.traversal.corners(k, self.problem.out):
            plane, top, left = corner = (0, 0, *place)[-3:]
            picture, channel = Picture(k, self.problem, item, 0), first + lanes(channels)
            # A GPU's threads would diverge here, and its masked loads cost next to nothing.
            for _ in k.cases(self._is_inner(picture, corner) if k.threads == 1 and channels == 1 < columns else 1):
                sums = [
                    [k.variable(k.constant(0, self.dtype, self._width)) for _ in self._vectors] for _ in range(rows)
                ]
                for passes in k.loops(*(walk.passes for walk in self.walks)):
                    self.accumulate(k, picture, channel, corner, passes, sums)
                for row, totals in enumerate(sums):
                    for column, total in zip(self._vectors, totals, strict=True):
                        across = column + lanes(self._width // channels)
                        picture.store(channel, plane, top + row, left + across, value=total.value)

    def accumulate(
        self, k: Kernel, picture: Picture, channel: Int, corner: Shape, passes: Shape, sums: list[list[Variable]]
    ) -> None:
        (deep, down, right), source = self.walks, Input(k, self.weights)
        plane, weights = deep.source(corner[0], passes[0], 0), {}
        for tap, across in itertools.product(range(down.taps), range(right.taps)):
            taps = passes[0], passes[1] + tap, passes[2] + across
            weights[tap, across] = source.load(channel, 0, *taps[5 - len(source.shape) :]).astype(self.dtype)
        for line, uses in down.uses(len(sums)).items():
            row = down.source(corner[1], passes[1], line)
            pixels = self.load_row(picture, channel // self.problem.outputs, plane, row, corner[2], passes[2])
            for across, (number, column) in itertools.product(range(right.taps), enumerate(self._vectors)):
                columns = range(column, column + self._width // self.tile[2])
                shifted = shuffle([lane for i in columns for lane in pixels[right.staged(i, across)]])
                for output, tap in uses:
                    sums[output][number].value = fma(shifted, weights[tap, across], sums[output][number].value)

    def load_row(
        self, picture: Picture, channel: Int, plane: Int, row: Int, left: Int, number: Int
    ) -> dict[Int, list[tuple[Value, int]]]:
        """The input of one pass over one row, by staged position, as (vector, lane) for each channel."""
        right, (_, columns, channels) = self.walks[2], self.tile
        pixels: dict[Int, list[tuple[Value, int]]] = {}
        if channels > 1:
            for i in right.uses(columns):
                vector = picture.load(channel, plane, row, right.source(left, number, i)).astype(self.dtype)
                pixels[i] = [(vector, lane) for lane in range(channels)]
            return pixels
        skew = -right.window.before % columns if right.has_halo else 0  # from the aligned start of the first vector
        for first, count in _aligned_runs(skew, skew + right.length, columns):
            place = right.source(left, number, first - skew + lanes(count))
            vector = picture.load(channel, plane, row, place).astype(self.dtype)
            pixels |= {first - skew + i: [(vector, i)] for i in range(count)}
        return pixels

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

    @property
    def _width(self) -> int:
        return self.tile[2] if self.tile[2] > 1 else self.tile[1]

    @property
    def _vectors(self) -> range:
        """The first column of each vector of sums in a row."""
        return range(self.tile[1] if self.tile[2] > 1 else 1)

    def _is_inner(self, picture: Picture, corner: Shape) -> Int:
        """Whether no vector along a row crosses an edge."""
        window, columns = self.walks[2].window, self.tile[1]
        first, last = window.source(corner[2] - columns, 0), window.source(corner[2] + 2 * columns, window.size - 1)
        return (
            picture.has_input(0, 0, first)
            & picture.has_input(0, 0, last)
            & picture.has_output(0, 0, corner[2] + columns - 1)
        )


def _aligned_runs(start: int, stop: int, width: int) -> Iterator[tuple[int, int]]:
    """Runs of (first, count) that cover `range(start, stop)`. Each is a power of two, at most `width`, and aligned."""
    for block in range(start // width, ceil_div(stop, width)):
        low, high = max(start, block * width), min(stop, (block + 1) * width) - 1
        count = 1 << (low ^ high).bit_length()
        yield low // count * count, count
