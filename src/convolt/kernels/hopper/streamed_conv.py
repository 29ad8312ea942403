"""Any dense convolution on Hopper, as a product of [pixel, tap and channel] with the weights.

The copy engine gathers the windows, padding included, so a tile is any run of pixels in the batch. The output channels
are dealt so that a thread ends with whole vectors, which it stores itself: any epilogue fits.

Gathering is slower than multiplying, so the taps along a row share one copy where they can: the next tap of a pixel is
then the same tap of the next pixel. For that to hold at the end of a row, each row gets a few spare pixels.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from convolt.graph.primitives import Window, positions
from convolt.kernels.access import plain_strides
from convolt.kernels.conv.dealing import Dealing
from convolt.kernels.conv.problem import WEIGHTS_SLOT, ConvProblem, ConvSpec, Packing, Pixel
from convolt.kernels.hopper.pipeline import Pipeline, StreamSpec, StreamTiling
from convolt.lang import Kernel, MatrixUnit, Value
from convolt.lang.hopper import ROW, WARPGROUP, PatchMap, TensorMap, sums_layout
from convolt.scalar.index import Int, Shape, ceil_div, equal, product, round_up

#: The output channels in which each thread has one vector for each of its pixels. A tile is a multiple of it.
RUN = 32
DEALING = Dealing(sums_layout(RUN), 1)
_MAX_REACH, _MAX_STRIDE = 127, 8  # of a 2-D `PatchMap`


def pixel_map(problem: ConvProblem, spare: int = 0) -> tuple[TensorMap, Int] | None:
    """If the copy engine can gather the input: how, for one pixel, and the condition on the sizes."""
    if problem.groups != 1 or not (plain := plain_strides(problem.x)):
        return None
    (operand, strides), shape, channels = plain, problem.x.shape, problem.channel_axis
    axes = [axis for axis in reversed(range(len(shape))) if axis != channels and shape[axis] != 1]
    is_matrix = all(strides[b] == strides[a] * shape[a] for a, b in itertools.pairwise(axes))
    if axes and is_matrix and set(problem.windows) == {Window()}:
        sizes, pitches = (problem.inputs, problem.pixels), (strides[channels], strides[axes[0]])
        map = TensorMap.over(operand.slot, operand.dtype, sizes, pitches, (0, 1), (ROW, 1), True)
        is_whole = product(equal(n, problem.out.shape[axis]) for axis, n in enumerate(shape) if axis != channels)
        return (map, is_whole) if map else None  # it is not whole if the far ends are padded
    windows = problem.windows[:0:-1]
    if (len(shape), channels) != (4, 1) or any(
        max(w.reach, abs(w.before)) > _MAX_REACH or w.stride > _MAX_STRIDE for w in windows
    ):
        return None
    if shape[0] == 1:  # then the batch has no stride of its own
        strides = (strides[2] * shape[2], *strides[1:])
    if not (map := TensorMap.over(operand.slot, operand.dtype, shape, strides, (1, 3, 2, 0), (ROW, 1), True)):
        return None
    last = windows[0].source(problem.size[2] - 1 + spare, 0), windows[1].source(problem.size[1] - 1, 0)
    is_near = product((i - n >= -_MAX_REACH) & (i - n < _MAX_REACH) for i, n in zip(last, shape[:1:-1], strict=True))
    first, steps = tuple(-w.before for w in windows), tuple(w.stride for w in windows)
    return PatchMap(**vars(map), first=first, last=last, steps=steps), is_near


@dataclass(frozen=True)
class StreamedConv(ConvSpec, StreamSpec):
    map: TensorMap
    unit: MatrixUnit
    tiling: StreamTiling

    def run(self, k: Kernel) -> None:
        k.preview(WEIGHTS_SLOT, self.weights_bytes)
        pipeline = Pipeline(k, self.tiling, self.map.dtype, math.prod(self.slabs))
        for is_producer in pipeline.roles():
            for turn, tile in pipeline.each_tile(self.tiles):
                pixel, channel = (number * size for number, size in zip(tile, self.tiling.tile, strict=True))
                if is_producer:
                    self.fetch(k, pipeline, turn, pixel, channel)
                else:
                    for top, sums in zip(pipeline.tops, pipeline.multiply(turn), strict=True):
                        store_sums(k, sums, self.pixels_from(k, self.problem, pixel + top), channel)

    def fetch(self, k: Kernel, pipeline: Pipeline, turn: Int, pixel: Int, channel: Int) -> None:
        """The weights of a last tile that overhangs run on into the next slab's, and their sums are dropped."""
        (pixels, channels), (_, down, right), shifts = self.tiling.slab_rows, self.problem.windows, self.tiling.shifts
        a, slabs, rows = replace(self.map, box=(ROW, pixels)), math.prod(self.slabs), self._packed_rows
        b = TensorMap(WEIGHTS_SLOT, a.dtype, (ROW, slabs * shifts * rows), (ROW,), (ROW, channels), True)
        first = Pixel.numbered(k, self.problem, 0, pixel, shifts - 1)
        corner = right.source(first.place[2], 0), down.source(first.place[1], 0), first.picture.item
        for slab in k.loop(slabs):
            y, chunk, x = k.unravel(slab, self.slabs)
            place = (*corner, x * right.dilation, y * down.dilation) if isinstance(a, PatchMap) else (pixel,)
            weights = ([(b, (0, (slab * shifts + shift) * rows + channel))] for shift in range(shifts))
            pipeline.fill(turn, slab, [(a, (chunk * ROW, *place))], *weights)

    def pixels_from(self, k: Kernel, problem: ConvProblem, first: Int) -> dict[Int, Pixel]:
        """This thread's pixels in the product that starts at pixel `first`, by their row in it."""
        rows = (row for row, _ in DEALING.places(k.thread % WARPGROUP))
        return {row: Pixel.numbered(k, problem, 0, first + row, self.tiling.shifts - 1) for row in rows}

    @property
    def slabs(self) -> tuple[int, ...]:
        """Of the input: by the window's row, the chunk of channels, and the window's column."""
        _, down, right = self.problem.taps
        return down, ceil_div(self.problem.inputs, ROW), right // self.tiling.shifts

    @property
    def tiles(self) -> Shape:
        planes, height, width = self.problem.size
        pixels = self.problem.batch * planes * height * (width + self.tiling.shifts - 1)
        return tuple(map(ceil_div, (pixels, self.problem.outputs), self.tiling.tile))

    @property
    def packing(self) -> Packing:
        shape = (*self.slabs[:2], self.problem.taps[2], self._packed_rows // RUN, RUN, ROW)
        y, chunk, x, run, row, channel = positions(shape)
        return Packing(self.map.dtype, shape, (DEALING.channel(run, row), chunk * ROW + channel, 0, y, x))

    @property
    def _packed_rows(self) -> int:
        return round_up(self.problem.outputs, RUN)


def vectors_of(k: Kernel, sums: Value) -> Iterator[tuple[Int, Int, Value]]:
    """This thread's sums as (row, first channel, vector), one `RUN` after another."""
    held = DEALING.layout.elements
    return DEALING.collect(k.thread % WARPGROUP, [sums[i : i + held] for i in range(0, len(sums), held)])


def store_sums(k: Kernel, sums: Value, pixels: Mapping[Int, Pixel], first_channel: Int) -> None:
    for row, channel, vector in vectors_of(k, sums):
        pixels[row].store(first_channel + channel, vector)
