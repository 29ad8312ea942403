"""A convolution and the depthwise one that follows it, on a CPU. The wide tensor between them stays in the cache.

A workgroup walks down a band of the picture, and keeps the last few rows of the first layer's result in a ring. The
ring holds the padding too, and its pitches are known, so the depthwise layer reads it with no checks.

    for each row between the layers:
        stage its input, multiply, and put the result through the epilogue into the ring
        if that completes the windows of a few output rows: run the depthwise layer on the ring, and store
"""

import math
from dataclasses import dataclass
from functools import cached_property

from convolt.kernels.conv.cpu_direct import CpuConv
from convolt.kernels.conv.prefetching import Stretch, stretches
from convolt.kernels.conv.problem import ConvProblem, ConvSpec, Packing, Picture, Walk
from convolt.kernels.conv.register_tile import RegisterTile
from convolt.kernels.conv.sharing import Share, parts_for, share
from convolt.kernels.depthwise import DepthwiseConv, Strip
from convolt.lang import Kernel, Value, lanes
from convolt.scalar.index import Int, Shape, ceil_div, maximum, minimum, ravel, round_up


@dataclass(frozen=True)
class CpuPair(ConvSpec):
    registers: RegisterTile  # with one input channel to a lane
    halos: tuple[bool, bool]  # of the first layer
    follower: DepthwiseConv  # with its vectors along the channels
    band: tuple[int, int]  # the most of the follower's tiles in a workgroup, along the rows and the columns
    sharers: int  # threads

    def run(self, k: Kernel) -> None:
        (item, *numbers), (rows, columns, _) = k.workgroup(self.grid), self.follower.tile
        downward, across = (share(k, *axis) for axis in zip(numbers, self.grid[1:], self._tiles, strict=True))
        (_, down, right), top, left = self.follower.problem.windows, downward[0] * rows, across[0] * columns
        ring, advance = _Ring(k, self, item, down.source(top, 0), right.source(left, 0)), rows * down.stride
        for row in k.loop(self.ring_shape[0]):
            ring.clear(row)
        for row in k.loop((downward[1] - 1) * advance + self.ring_shape[0]):
            self.lead(k, ring, row, (across[1] * columns - 1) * right.stride + right.reach)
            oldest = row + 1 - self.ring_shape[0]
            with k.when((oldest >= 0) & (oldest % advance < 1)):
                self.follow(k, ring, top + k.let(oldest // advance, low=0) * rows, across)

    def lead(self, k: Kernel, ring: "_Ring", row: Int, length: Int) -> None:
        """One row of the ring, as far as it lies in the picture."""
        conv, pixels, picture = self.conv, self.registers.pixels, Picture(k, self.problem, ring.item, 0)
        y, left = ring.top + row, k.let(maximum(ring.left, 0), low=0)
        runs = k.let(ceil_div(minimum(ring.left + length, self.problem.size[2]) - left, pixels))
        for is_inside in k.cases(picture.has_output(0, y, 0)):
            if not is_inside:
                ring.clear(row)
                continue
            halo = conv.stage_halo(k, picture, (0, y, left), (1, runs * pixels))
            for panel in k.loop(conv.panels):
                origin = conv.origin(k, panel)
                for run in k.loop(runs):
                    x = left + run * pixels
                    ahead = [(each, panel, conv.panels) for each in self._ahead(k, ring.item, y, x)]
                    sums = conv.accumulate(k, halo, panel, (0, run * pixels), origin, ahead)
                    for pixel, channel, vector in conv.results(k, picture, sums, panel, (0, y, x)):
                        ring.put(channel, row, x + pixel, picture.pass_on(channel, 0, y, x + pixel, value=vector))

    def follow(self, k: Kernel, ring: "_Ring", top: Int, across: Share) -> None:
        _, columns, width = self.follower.tile
        for vector in k.loop(ceil_div(self.problem.outputs, width)):
            channel = vector * width + lanes(width)
            if all(self.follower.halos):  # then the weights stay in registers along the row
                Strip(k, self.follower, ring, channel, 0).load_weights((0, 0, 0))
            for tile in k.loop(across[1]):
                left = (across[0] + tile) * columns
                for _ in k.cases(ring.has_output(0, top + self.follower.tile[0] - 1, left + columns - 1)):
                    self.follower.compute(k, Strip(k, self.follower, ring, channel, left), 0, top)

    def _ahead(self, k: Kernel, item: Int, row: Int, column: Int) -> list[Stretch]:
        """The input of the run below, and the output that this one is the first to bear on."""
        follower, pixels = self.follower.problem, self.registers.pixels
        place = (
            item,
            0,
            *(
                (i + window.before) // window.stride
                for i, window in zip((row, column), follower.windows[1:], strict=True)
            ),
        )
        written = stretches(k, follower, follower.out, place, ceil_div(pixels, follower.windows[2].stride))
        return [*self.conv.inputs_at(k, item, 0, row + 1, column), *written]

    @cached_property
    def grid(self) -> Shape:
        down, across = map(ceil_div, self._tiles, self.band)
        return self.problem.batch, parts_for(self.sharers, down, self.problem.batch * across), across

    @cached_property
    def conv(self) -> CpuConv:
        """The first layer, on one row."""
        columns = self.band[1] * self.follower.tile[1]
        length = round_up(Walk(self.follower.problem.windows[2], columns, True).length, self.registers.pixels)
        return CpuConv(self.problem, self.registers, (1, length), self.halos, 1)

    @cached_property
    def ring_shape(self) -> tuple[int, int, int, int]:
        """Rows, vectors, columns and lanes. The columns are odd, so that a pixel's vectors fall into different sets."""
        (_, down, right), width = self.follower.problem.windows, self.registers.width
        rows, vectors = Walk(down, self.follower.tile[0], True).length, self.conv.panels * self.registers.vectors
        return rows, vectors, self.conv.tile[1] + max(right.before, 0) | 1, width

    @property
    def packing(self) -> Packing:
        return self.conv.packing

    @property
    def problems(self) -> tuple[ConvProblem, ...]:
        return self.problem, self.follower.problem

    @property
    def _tiles(self) -> Shape:
        return tuple(map(ceil_div, self.follower.problem.size[1:], self.follower.tile))


class _Ring(Picture):
    """The follower's picture, whose input from (`top`, `left`) on is in scratch. Its rows count from `top`."""

    def __init__(self, k: Kernel, pair: CpuPair, item: Int, top: Int, left: Int) -> None:
        super().__init__(k, pair.follower.problem, item, 0)
        self._k, self._shape, self.top, self.left = k, pair.ring_shape, top, left
        self._memory = k.shared(pair.problem.out.operand.dtype.widened, math.prod(self._shape))

    def clear(self, row: Int) -> None:
        for vector, column in self._k.loops(*self._shape[1:3]):
            self.put(vector * self._shape[3] + lanes(self._shape[3]), row, self.left + column, self._k.constant(0))

    def put(self, channel: Int, row: Int, column: Int, value: Value) -> None:
        self._memory[self._place(channel, row, column)] = value

    def load(self, channel: Int, *pixel: Int, where: Int = 1) -> Value:
        return self._memory.load(self._place(channel, pixel[1] - self.top, pixel[2]), where)

    def _place(self, channel: Int, row: Int, column: Int) -> Int:
        rows, _, _, width = self._shape
        return ravel((row % rows, channel // width, column - self.left, channel % width), self._shape)
