"""3x3 convolution on a CPU by Winograd's algorithm, with all three stages fused so that they meet in the cache.

A workgroup takes a block of consecutive tiles, which may run on into the next row or picture.

    for each tile:       scratch[point][tile] = B' input B
    for each point:      scratch[point]       = scratch[point] @ weights[point]       a small matrix product
    for each tile:       store A' scratch[point][tile] A through the epilogue

The transforms would wait for main memory, so the products fetch the block's output and the next block's input.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from convolt.graph.primitives import positions
from convolt.kernels.conv.prefetching import LINE_BYTES, Stretch, stretches
from convolt.kernels.conv.problem import WEIGHTS_SLOT, ConvSpec, Packing, Picture
from convolt.kernels.conv.register_tile import RegisterTile
from convolt.kernels.conv.sharing import Share, parts_for, share
from convolt.kernels.conv.winograd import Winograd
from convolt.lang import Buffer, Kernel, Value, lanes
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, bounds, ceil_div, maximum, minimum, product, ravel, round_up, unravel

_LINE = LINE_BYTES // DType.F32.size


@dataclass(frozen=True)
class CpuWinograd(ConvSpec):
    transform: Winograd
    registers: RegisterTile
    block: int  # the most tiles; a multiple of the register tile's pixels
    sharers: int  # threads
    streams: bool = False  # its output past the caches, which spares reading what it overwrites

    def run(self, k: Kernel) -> None:
        (group, part, number), pixels, tiles = k.workgroup(self.grid), self.registers.pixels, product(self.tiles)
        scratch = k.shared(DType.F32, (self.transform.inputs**2 + 1) * self._point_pitch)
        if self.streams:
            self.problem.out.operand.open(k).stream()
        first, count = (n * pixels for n in share(k, number, self.grid[2], ceil_div(tiles, pixels)))
        block, panels = (first, minimum(count, tiles - first)), share(k, part, self.grid[1], self.panels)
        for tile, picture, corner in self._each_tile(k, group, *block):
            self.transform_input(k, picture, corner, scratch, tile)
        self.multiply(k, scratch, group, block, panels)
        for tile, picture, corner in self._each_tile(k, group, *block):
            self.transform_output(k, picture, corner, scratch, tile, panels)

    def transform_input(self, k: Kernel, picture: Picture, corner: Shape, scratch: Buffer, tile: Int) -> None:
        n, width = self.transform.inputs, self.registers.width
        top, left = (window.source(i, 0) for window, i in zip(self.problem.windows[1:], corner, strict=True))
        for _ in k.cases(picture.has_input(0, top, left) & picture.has_input(0, top + n - 1, left + n - 1)):
            for vector in k.loop(ceil_div(self._depth, width)):
                channel = vector * width + lanes(width)
                load = partial(picture.load, channel, 0)
                for y, x, value in self._both_ways(k, self.transform.transform_input, load, top, left):
                    scratch[self._place(y * n + x + 1, tile, channel)] = value

    def multiply(self, k: Kernel, scratch: Buffer, group: Int, block: Share, panels: Share) -> None:
        """Each point's products go where the previous point's input was, which halves the scratch."""
        registers, (depth, channels), (_, points, _, parts) = self.registers, self.registers.shape, self._steps
        weights, size, runs = k.buffer(WEIGHTS_SLOT, DType.F32), registers.weights_size, self.block // registers.pixels
        for point in k.loop(points):
            ahead = self._ahead(k, *block, point)
            for panel, run in k.loops(panels[1], ceil_div(block[1], registers.pixels)):
                sums, tile = registers.sums(k, registers.origin(k, weights, 0, parts)), run * registers.pixels
                step = ravel((group, point, panels[0] + panel, 0), self._steps)
                skipped = (panel + 1 >= panels[1]) * (self.panels - panels[1])  # on to the next point
                following = Stretch(weights, (step + (1 + skipped) * parts) * size, parts * size)
                for part in k.loop(parts):
                    following.prefetch(run * parts + part, runs * parts)
                    for stretch in ahead:
                        stretch.prefetch((panel * runs + run) * parts + part, self.panels * runs * parts)
                    start = self._place(point + 1, tile, part * depth)
                    registers.accumulate(sums, scratch, start, self._tile_pitch, weights, (step + part) * size)
                for pixel, totals in enumerate(sums):
                    for channel, vector in registers.results(totals):
                        own = panel * channels + channel + lanes(len(vector))
                        scratch[self._place(point, tile + pixel, own)] = vector

    def _ahead(self, k: Kernel, first: Int, count: Int, point: Int) -> list[Stretch]:
        """What is fetched during one point's product: one row of pixels in a few tiles."""
        problem, n, m = self.problem, self.transform.inputs, self.transform.outputs
        tiles, row, (_, down, right) = ceil_div(self.block, n), point % n, problem.windows
        if bounds(self.grid[2])[1] <= self.sharers:  # no block follows, and a picture so small is in the cache
            return []
        (item, y, x), (later, top, left) = (unravel(i + point // n * tiles, self.tiles) for i in (first, first + count))
        read = later, 0, down.source(top * m, row), right.source(left * m, n - m)
        found = stretches(k, problem, problem.out, (item, 0, y * m + minimum(row, m - 1), x * m), tiles * m)
        found = [each for each in found if not self.streams or each.buffer.memory != problem.out.operand.open(k).memory]
        return stretches(k, problem, problem.x, read, tiles * m) + found

    def transform_output(
        self, k: Kernel, picture: Picture, corner: Shape, scratch: Buffer, tile: Int, panels: Share
    ) -> None:
        first, count = (n * self.registers.shape[1] for n in panels)
        n, m, width, (top, left) = self.transform.inputs, self.transform.outputs, self.registers.width, corner
        for _ in k.cases(picture.has_output(0, top + m - 1, left + m - 1)):
            for vector in k.loop(ceil_div(minimum(count, self.problem.outputs - first), width)):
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

    @cached_property
    def grid(self) -> Shape:
        """Groups, slices and blocks. Where blocks are fewer than threads, each slice takes some panels of one."""
        groups, blocks = self.problem.groups, ceil_div(product(self.tiles), self.block)
        slices = minimum(maximum(self.sharers // (groups * blocks), 1), self.panels)
        return groups, slices, parts_for(self.sharers // slices, blocks, groups)

    @property
    def packing(self) -> Packing:
        (depth, channels), n = self.registers.shape, self.transform.inputs
        shape = (*self._steps[1:], *self.registers.weights_shape)
        point, panel, part, *within = positions(shape)
        output, channel = self.registers.weight_at(*within)
        source = (panel * channels + output, part * depth + channel, 0, point // n, point % n)
        return Packing(DType.F32, shape, source, (self.transform, self.transform))

    def _each_tile(self, k: Kernel, group: Int, first: Int, count: Int) -> Iterator[tuple[Int, Picture, Shape]]:
        for tile in k.loop(count):
            item, *place = k.unravel(first + tile, self.tiles)
            yield tile, Picture(k, self.problem, item, group), tuple(i * self.transform.outputs for i in place)

    def _place(self, point: Int, tile: Int, channel: Int) -> Int:
        return point * self._point_pitch + tile * self._tile_pitch + channel

    @property
    def tiles(self) -> Shape:
        return (self.problem.batch, *(ceil_div(size, self.transform.outputs) for size in self.problem.size[1:]))

    @property
    def _steps(self) -> tuple[Int, int, int, int]:
        """Groups, points, panels of output channels, and parts of the sum."""
        return self.problem.groups, self.transform.inputs**2, self.panels, self._depth // self.registers.shape[0]

    @property
    def panels(self) -> int:
        return ceil_div(self.problem.outputs, self.registers.shape[1])

    @property
    def _depth(self) -> int:
        return round_up(self.problem.inputs, self.registers.shape[0])

    @property
    def _tile_pitch(self) -> int:
        return round_up(max(self._depth, self.panels * self.registers.shape[1]), _LINE)

    @property
    def _point_pitch(self) -> int:
        """An odd number of cache lines, so that the points of one tile fall into different sets of the cache."""
        return (self.block * self._tile_pitch // _LINE | 1) * _LINE
