"""A convolution and the depthwise one that follows it, on a GPU. The wide tensor between them never leaves the chip.

A depthwise layer mixes no channels, so a workgroup needs only its own slice of the first layer's outputs. All that is
computed twice is the halo.

    for each run of the pixels that the tile's windows touch:
        gather and multiply, and put the result through the epilogue into shared memory
    for each of this thread's parts of the tile:
        run the depthwise layer on shared memory, and store
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property, partial

from convolt.graph.primitives import Window
from convolt.kernels.conv.gpu_gathered import GatheredPair
from convolt.kernels.conv.problem import WEIGHTS_SLOT, ConvProblem, Picture, Pixel, Walk
from convolt.kernels.depthwise import DepthwiseConv, Strip
from convolt.lang import Kernel, Value, lanes
from convolt.scalar.index import Int, Shape, ceil_div, ravel, unravel

_ACCESS_BYTES = 16


@dataclass(frozen=True)
class ConvThenDepthwise(GatheredPair):
    follower: DepthwiseConv  # with its vectors along the channels
    parts: tuple[int, int]  # the follower's tiles in a workgroup's, along the rows and the columns

    def run(self, k: Kernel) -> None:
        item, *tile = k.workgroup(self.grid)
        top, left, first = (number * size for number, size in zip(tile, self.tile, strict=True))
        k.preview(WEIGHTS_SLOT, self.weights_bytes)
        halo, (rows, columns, width) = _Halo(k, self, item, (top, left, first)), self.follower.tile
        # A thread keeps its channels, so the follower's weights can be on their way during the first layer.
        vectors = self.tile[2] // width
        strip_at = partial(Strip, k, self.follower, halo, first + k.thread % vectors * width + lanes(width))
        strip_at(left).load_weights((0, 0, 0))
        self.stage(k, halo, Picture(k, self.problem, item, 0), tile[2])
        k.barrier()
        for turn in k.loop(ceil_div(math.prod(self.parts) * vectors, k.threads)):
            with k.when((part := turn * (k.threads // vectors) + k.thread // vectors) < math.prod(self.parts)):
                right, down = k.unravel(part, self.parts[::-1])
                self.follower.compute(k, strip_at(left + right * columns), 0, top + down * rows)

    def stage(self, k: Kernel, halo: "_Halo", picture: Picture, channel_tile: Int) -> None:
        (pixels, channels), count = self.tiling.tile, math.prod(self.halo)
        for turn in k.loop(ceil_div(count, pixels)):
            pixel_at = cache(partial(halo.pixel, picture, turn * pixels))
            for pixel, channel, sums in self.lead.compute(k, pixel_at, channel_tile):
                place = (turn * pixels + pixel) * self.pitch + channel + lanes(len(sums))
                result = pixel_at(pixel).pass_on(channel_tile * channels + channel, sums)
                halo.memory.store(place, result, pixel_at(pixel).exists)

    @cached_property
    def tile(self) -> tuple[int, int, int]:
        """Rows, columns and channels of a workgroup."""
        rows, columns, _ = self.follower.tile
        return self.parts[0] * rows, self.parts[1] * columns, self.tiling.tile[1]

    @cached_property
    def halo(self) -> tuple[int, ...]:
        """Its rows and columns."""
        return tuple(Walk(*axis, True).length for axis in zip(self.problems[1].windows[1:], self.tile, strict=False))

    @property
    def pitch(self) -> int:
        """Elements from one pixel to the next: an odd number of accesses, so that neighbours use other banks."""
        access = _ACCESS_BYTES // self.problem.out.operand.dtype.size
        return (ceil_div(self.tile[2], access) | 1) * access

    @property
    def shared_bytes(self) -> int:
        return math.prod(self.halo) * self.pitch * self.problem.out.operand.dtype.size

    @property
    def grid(self) -> Shape:
        sizes = *self.follower.problem.size[1:], self.problem.outputs
        return self.problem.batch, *map(ceil_div, sizes, self.tile)

    @property
    def problems(self) -> tuple[ConvProblem, ...]:
        return self.problem, self.follower.problem


class _Halo(Picture):
    """The follower's picture, whose input is in shared memory as [row][column][channel], padding included."""

    def __init__(self, k: Kernel, conv: ConvThenDepthwise, item: Int, corner: Shape) -> None:
        super().__init__(k, conv.follower.problem, item, 0)
        self._conv, dtype = conv, conv.problem.out.operand.dtype
        self._top, self._left = map(Window.source, self.problem.windows[1:], corner, (0, 0))
        self._first, self.memory = corner[2], k.shared(dtype, conv.shared_bytes // dtype.size)

    def pixel(self, lead: Picture, first: Int, number: Int) -> Pixel:
        row, column = unravel(first + number, self._conv.halo)
        return Pixel(lead, (0, self._top + row, self._left + column), first + number < math.prod(self._conv.halo))

    def load(self, channel: Int, *pixel: Int, where: Int = 1) -> Value:
        number = ravel((pixel[1] - self._top, pixel[2] - self._left), self._conv.halo)
        return self.memory.load(number * self._conv.pitch + channel - self._first, where)
