"""3x3 convolution on a CPU by Winograd's algorithm, with all three stages fused so that they meet in the cache.

A workgroup takes a block of consecutive tiles, which may run on into the next row or picture.

    for each tile:       scratch[point][tile] = B' input B
    for each point:      scratch[point]       = scratch[point] @ weights[point]       a small matrix product
    for each tile:       store A' scratch[point][tile] A through the epilogue
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from convolt.graph.primitives import positions
from convolt.kernels.conv.problem import WEIGHTS_SLOT, ConvSpec, Packing, Picture
from convolt.kernels.conv.register_tile import LINE, OuterProduct
from convolt.kernels.conv.winograd import Winograd
from convolt.lang import Buffer, Kernel, Value, lanes
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, ceil_div, minimum, product, ravel, round_up


@dataclass(frozen=True)
class CpuWinograd(ConvSpec):
    transform: Winograd
    registers: OuterProduct
    block: int  # tiles; a multiple of the register tile's pixels
    slices: int = 1  # workgroups that share out the panels of one block, where there would be too few blocks

    def run(self, k: Kernel) -> None:
        group, number, part = k.workgroup(self.grid)
        scratch = k.shared(DType.F32, (self.transform.inputs**2 + 1) * self._point_pitch)
        count = minimum(self.block, product(self._tiles) - number * self.block)
        for tile, picture, corner in self._each_tile(k, group, number, count):
            self.transform_input(k, picture, corner, scratch, tile)
        self.multiply(k, scratch, group * self.slices + part, count)
        for tile, picture, corner in self._each_tile(k, group, number, count):
            self.transform_output(k, picture, corner, scratch, tile, part * self._outputs)

    def transform_input(self, k: Kernel, picture: Picture, corner: Shape, scratch: Buffer, tile: Int) -> None:
        n, width = self.transform.inputs, self.registers.width
        top, left = (window.source(i, 0) for window, i in zip(self.problem.windows[1:], corner, strict=True))
        for _ in k.cases(picture.has_input(0, top, left) & picture.has_input(0, top + n - 1, left + n - 1)):
            for vector in k.loop(ceil_div(self._depth, width)):
                channel = vector * width + lanes(width)
                load = partial(picture.load, channel, 0)
                for y, x, value in self._both_ways(k, self.transform.transform_input, load, top, left):
                    scratch[self._place(y * n + x + 1, tile, channel)] = value

    def multiply(self, k: Kernel, scratch: Buffer, number: Int, count: Int) -> None:
        """Each point's products go where the previous point's input was, which halves the scratch."""
        registers, (depth, channels), (_, points, panels, parts) = self.registers, self.registers.shape, self._steps
        weights, size = k.buffer(WEIGHTS_SLOT, DType.F32), math.prod(registers.weights_shape)
        for point, panel, run in k.loops(points, panels, ceil_div(count, registers.pixels)):
            sums, tile = registers.zeros(k), run * registers.pixels
            first = ravel((number, point, panel, 0), self._steps)
            for part in k.loop(parts):
                registers.prefetch(weights, first + parts, parts, self.block // registers.pixels, run, part)
                start = self._place(point + 1, tile, part * depth)
                registers.accumulate(sums, scratch, start, self._tile_pitch, weights, (first + part) * size)
            for pixel, totals in enumerate(sums):
                for channel, vector in registers.results(totals):
                    scratch[self._place(point, tile + pixel, panel * channels + channel + lanes(len(vector)))] = vector

    def transform_output(
        self, k: Kernel, picture: Picture, corner: Shape, scratch: Buffer, tile: Int, first: Int
    ) -> None:
        n, m, width, (top, left) = self.transform.inputs, self.transform.outputs, self.registers.width, corner
        for _ in k.cases(picture.has_output(0, top + m - 1, left + m - 1)):
            for vector in k.loop(ceil_div(minimum(self._outputs, self.problem.outputs - first), width)):
                channel = vector * width + lanes(width)

                def load(x: Int, y: Int, channel: Int = channel) -> Value:  # transposed, so that stores go along rows
                    return scratch[self._place(y * n + x, tile, channel)]

                for x, y, value in self._both_ways(k, self.transform.transform_output, load, 0, 0):
                    picture.store(first + channel, 0, top + y, left + x, value=value)

    def _both_ways(
        self,
        k: Kernel,
        transform: Callable[[list[Value]], list[Value]],
        load: Callable[[Int, Int], Value],
        *corner: Int,
    ) -> Iterator[tuple[Int, Int, Value]]:
        """Transform each row of the square at `corner`, and then each column. It is too large for the registers."""
        n, width, (top, left) = self.transform.inputs, self.registers.width, corner
        halfway, results = k.shared(DType.F32, n * n * width), list[Value]()
        for row in k.loop(n):
            results = transform([load(top + row, left + i) for i in range(n)])
            for i, value in enumerate(results):
                halfway[(row * n + i) * width + lanes(width)] = value
        for column in k.loop(len(results)):
            for i, value in enumerate(transform([halfway[(j * n + column) * width + lanes(width)] for j in range(n)])):
                yield i, column, value

    @property
    def grid(self) -> Shape:
        return self.problem.groups, ceil_div(product(self._tiles), self.block), self.slices

    @property
    def packing(self) -> Packing:
        (depth, channels), n = self.registers.shape, self.transform.inputs
        shape = (self.slices, *self._steps[1:], *self.registers.weights_shape)
        number, point, panel, part, *within = positions(shape)
        output, channel = self.registers.weight_at(*within)
        source = (number * self._outputs + panel * channels + output, part * depth + channel, 0, point // n, point % n)
        return Packing(DType.F32, shape, source, (self.transform, self.transform))

    def _each_tile(self, k: Kernel, group: Int, number: Int, count: Int) -> Iterator[tuple[Int, Picture, Shape]]:
        for tile in k.loop(count):
            item, *place = k.unravel(number * self.block + tile, self._tiles)
            yield tile, Picture(k, self.problem, item, group), tuple(i * self.transform.outputs for i in place)

    def _place(self, point: Int, tile: Int, channel: Int) -> Int:
        return point * self._point_pitch + tile * self._tile_pitch + channel

    @property
    def _tiles(self) -> Shape:
        return (self.problem.batch, *(ceil_div(size, self.transform.outputs) for size in self.problem.size[1:]))

    @property
    def _steps(self) -> tuple[Int, int, int, int]:
        """Slices of all groups, points, panels of output channels, and parts of the sum."""
        slices, (depth, channels) = self.problem.groups * self.slices, self.registers.shape
        return slices, self.transform.inputs**2, self._outputs // channels, self._depth // depth

    @property
    def _outputs(self) -> int:
        """In one slice."""
        return round_up(ceil_div(self.problem.outputs, self.slices), self.registers.shape[1])

    @property
    def _depth(self) -> int:
        return round_up(self.problem.inputs, self.registers.shape[0])

    @property
    def _tile_pitch(self) -> int:
        return round_up(max(self._depth, self._outputs), LINE)

    @property
    def _point_pitch(self) -> int:
        """An odd number of cache lines, so that the points of one tile fall into different sets of the cache."""
        return (self.block * self._tile_pitch // LINE | 1) * LINE
