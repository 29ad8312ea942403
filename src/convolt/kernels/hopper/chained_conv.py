"""A streamed convolution and the pointwise one that follows it. The tensor between them stays in registers.

A thread's sums lie just as the next product wants its first factor, so nothing is exchanged.

    for each tile of pixels:
        for each chunk of the first layer's outputs:
            multiply, and put the sums through the epilogue
            totals += those @ the follower's weights for this chunk
        store the totals through the follower's epilogue
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from convolt.graph.primitives import positions
from convolt.kernels.conv.dealing import Dealing
from convolt.kernels.conv.problem import FOLLOWER_SLOT, WEIGHTS_SLOT, ConvProblem, Packing
from convolt.kernels.hopper.pipeline import Pipeline
from convolt.kernels.hopper.streamed_conv import DEALING, RUN, StreamedConv, store_sums, vectors_of
from convolt.lang import Kernel, Value
from convolt.lang.hopper import A_LAYOUT, DEPTH, ROW, Sums, TensorMap
from convolt.scalar.index import Int, Shape, ceil_div, product, round_up

_FACTORS = Dealing(A_LAYOUT, RUN // DEPTH)


@dataclass(frozen=True)
class ChainedConv(StreamedConv):
    """The second side of its tile is the chunk, a multiple of `ROW`."""

    follower: ConvProblem

    def run(self, k: Kernel) -> None:
        k.preview(WEIGHTS_SLOT, self.weights_bytes)
        k.preview(FOLLOWER_SLOT, product(self.packings[1].shape) * self.map.dtype.size)
        pipeline = Pipeline(k, self.tiling, self.map.dtype, math.prod(self.slabs), extras=len(self.widths))
        for is_producer in pipeline.roles():
            for turn, (tile,) in pipeline.each_tile(self.tiles):
                (self.produce if is_producer else self.consume)(k, pipeline, turn, tile * self.tiling.tile[0])

    def produce(self, k: Kernel, pipeline: Pipeline, turn: Int, pixel: Int) -> None:
        size, extras = self.tiling.tile[1], len(self.widths)
        shape = ROW, self.chunks * extras * size
        weights = TensorMap(FOLLOWER_SLOT, self.map.dtype, shape, (ROW,), (ROW, size), is_swizzled=True)
        for chunk in k.loop(self.chunks):
            self.fetch(k, pipeline, number := turn * self.chunks + chunk, pixel, chunk * size)
            for extra in range(extras):
                pipeline.fill_extra(number, extra, [(weights, (0, (chunk * extras + extra) * size))])

    def consume(self, k: Kernel, pipeline: Pipeline, turn: Int, pixel: Int) -> None:
        totals = [[Sums(k, width) for _ in pipeline.tops] for width in self.widths]
        for chunk in k.loop(self.chunks):
            products = zip(pipeline.tops, pipeline.multiply(number := turn * self.chunks + chunk), strict=True)
            factors = [list(self.factors(k, sums, pixel + top, chunk * self.tiling.tile[1])) for top, sums in products]
            pipeline.multiply_extras(number, factors, totals, is_first=chunk < 1)
        for top, own in zip(pipeline.tops, zip(*totals, strict=True), strict=True):
            pixels = self.pixels_from(k, self.follower, pixel + top)
            for extra, total in enumerate(own):
                store_sums(k, total.value, pixels, extra * ROW)

    def factors(self, k: Kernel, sums: Value, pixel: Int, first: Int) -> Iterator[Value]:
        """The follower's fragments of the input, for one product from that `pixel` and `first` channel on."""
        pixels = self.pixels_from(k, self.problem, pixel)
        results = [pixels[row].pass_on(first + channel, vector) for row, channel, vector in vectors_of(k, sums)]
        for run in range(0, len(results), len(pixels)):
            yield from _FACTORS.deal(results[run : run + len(pixels)])

    @property
    def chunks(self) -> int:
        return ceil_div(self.problem.outputs, self.tiling.tile[1])

    @property
    def widths(self) -> list[int]:
        """Of the follower's products, which lie side by side."""
        outputs = round_up(self.follower.outputs, RUN)
        return [min(outputs - first, ROW) for first in range(0, outputs, ROW)]

    @property
    def tiles(self) -> Shape:
        return super().tiles[:1]

    @property
    def problems(self) -> tuple[ConvProblem, ...]:
        return self.problem, self.follower

    @property
    def packings(self) -> tuple[Packing, ...]:
        size = self.tiling.tile[1]
        shape = (self.chunks, len(self.widths), size // ROW, ROW // RUN, RUN, ROW // DEPTH, DEPTH)
        chunk, extra, square, run, row, step, column = positions(shape)
        channel = chunk * size + square * ROW + _FACTORS.channel(step, column)
        source = (extra * ROW + DEALING.channel(run, row), channel, 0, 0, 0)
        return self.packing, Packing(self.map.dtype, shape, source)
