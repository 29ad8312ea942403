"""3x3 convolution on a GPU without matrix units, by Winograd's algorithm, with all three stages in one kernel.

A workgroup takes a block of consecutive tiles and of output channels. Its threads have two jobs in turn. To transform,
a thread takes one channel of one tile; to multiply, it takes a part of one point's matrix product. Shared memory
carries the numbers from one job to the other, and each weight goes straight to the few threads that need it.

    for each chunk of input channels:
        exchange[channel][point][tile] = B' input B, and start to fetch the next chunk
        sums[tile, output] += exchange[channel][point][tile] * weights[channel][point][output]
    for each chunk of output channels:
        exchange[output][point][tile] = sums
        store A' exchange A through the epilogue
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from convolt.graph.primitives import positions
from convolt.kernels.conv.problem import WEIGHTS_SLOT, ConvSpec, Packing, Picture
from convolt.kernels.conv.winograd import Winograd
from convolt.lang import Buffer, Kernel, Value, concatenate, fma, lanes
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, ceil_div, minimum, product, ravel, unravel

CHUNK = 8  # channels; a block of the layout
_QUAD = 4  # fp32 numbers in the widest access


@dataclass(frozen=True)
class WinogradTiling:
    transforms: tuple[Winograd, Winograd]  # along the rows and the columns
    share: tuple[int, int]  # tiles and output channels of one thread, both in whole quads
    sharers: tuple[int, int]  # the threads of one point, along the same
    ahead: int  # input channels by which the loads of weights lead
    occupancy: int = 1

    @property
    def points(self) -> int:
        return self.transforms[0].inputs * self.transforms[1].inputs

    @property
    def block(self) -> tuple[int, int]:
        """Tiles and output channels of a workgroup."""
        return self.share[0] * self.sharers[0], self.share[1] * self.sharers[1]

    @property
    def threads(self) -> int:
        return self.points * math.prod(self.sharers)

    @property
    def shared_bytes(self) -> int:
        return 4 * int(self.place(CHUNK, 0, 0))

    def place(self, channel: Int, point: Int, tile: Int) -> Int:
        """In the exchange. Either job's neighbouring threads use different banks."""
        run = _QUAD * self.sharers[0]
        return channel * (self.points * self.block[0] + _QUAD) + (tile // run * self.points + point) * run + tile % run

    def output(self, sharer: Int, number: Int) -> Int:
        """One of a thread's output channels. Every thread has its part of every chunk."""
        part = CHUNK // self.sharers[1]
        return number // part * CHUNK + sharer * part + number % part


@dataclass(frozen=True)
class GpuWinograd(ConvSpec):
    tiling: WinogradTiling

    def run(self, k: Kernel) -> None:
        tiling, k.occupancy = self.tiling, self.tiling.occupancy
        (group, number, channel_block), (tiles, channels) = k.workgroup(self.grid), tiling.block
        exchange = k.shared(DType.F32, tiling.shared_bytes // 4)
        jobs = [_Tile(k, self, group, number, first + k.thread) for first in range(0, tiles * CHUNK, k.threads)]
        point = _Point(k, self, group * self.grid[-1] + channel_block)

        for chunk in k.loop(self.chunks):
            for job in jobs:
                job.transform_input(exchange)
            k.barrier()
            with k.when(chunk + 1 < self.chunks):
                for job in jobs:
                    job.fetch(chunk + 1)
            point.accumulate(exchange, chunk)
            k.barrier()

        for first in range(0, channels, CHUNK):
            point.hand_over(exchange, first)
            k.barrier()
            for job in jobs:
                job.transform_output(exchange, channel_block * channels + first)
            k.barrier()

    @property
    def tiles(self) -> Shape:
        sizes = zip(self.problem.size[1:], self.tiling.transforms, strict=True)
        return self.problem.batch, *(ceil_div(size, transform.outputs) for size, transform in sizes)

    @property
    def chunks(self) -> int:
        return ceil_div(self.problem.inputs, CHUNK)

    @property
    def grid(self) -> Shape:
        return self.problem.groups, *map(ceil_div, (product(self.tiles), self.problem.outputs), self.tiling.block)

    @property
    def threads(self) -> int:
        return self.tiling.threads

    @cached_property
    def packing(self) -> Packing:
        """Each block's weights end in zeros for the loads that run ahead."""
        tiling, columns = self.tiling, self.tiling.transforms[1].inputs
        step = (tiling.share[1] // _QUAD, tiling.points, tiling.sharers[1], _QUAD)
        shape = (self.grid[-1], self.chunks * CHUNK + tiling.ahead, *step)
        block, channel, quad, point, sharer, lane = positions(shape)
        output = block * tiling.block[1] + tiling.output(sharer, quad * _QUAD + lane)
        return Packing(DType.F32, shape, (output, channel, 0, point // columns, point % columns), tiling.transforms)


class _Tile:
    """A thread's job of transforming one channel, in each chunk, of one tile."""

    def __init__(self, k: Kernel, conv: GpuWinograd, group: Int, block: Int, job: Int) -> None:
        self._k, self._conv, self._tiling, tiles = k, conv, conv.tiling, conv.tiling.block[0]
        self._tile, self._channel = unravel(job, (tiles, CHUNK))
        number, count = block * tiles + self._tile, product(conv.tiles)
        self._is_job, self._exists = self._tile < tiles, number < count
        item, *place = k.unravel(minimum(number, count - 1), conv.tiles)
        self._picture = Picture(k, conv.problem, item, group)
        self._corner = [i * transform.outputs for i, transform in zip(place, self._tiling.transforms, strict=True)]
        self._fetched = [k.variable(k.constant(0)) for _ in range(self._tiling.points)]
        self.fetch(0)

    def fetch(self, chunk: Int) -> None:
        k, picture, (rows, columns) = self._k, self._picture, (each.inputs for each in self._tiling.transforms)
        top, left = (
            window.source(i, 0) for window, i in zip(self._conv.problem.windows[1:], self._corner, strict=True)
        )
        with k.when(self._is_job):
            for _ in k.cases(
                picture.has_input(0, top, left) & picture.has_input(0, top + rows - 1, left + columns - 1)
            ):
                for fetched, (y, x) in zip(self._fetched, itertools.product(range(rows), range(columns)), strict=True):
                    fetched.value = picture.load(chunk * CHUNK + self._channel, 0, top + y, left + x).astype(DType.F32)

    def transform_input(self, exchange: Buffer) -> None:
        with self._k.when(self._is_job):
            square = [fetched.value for fetched in self._fetched]
            for point, (_, _, value) in enumerate(self._both_ways(Winograd.transform_input, square)):
                exchange[self._tiling.place(self._channel, point, self._tile)] = value

    def transform_output(self, exchange: Buffer, first: Int) -> None:
        k, (top, left), (down, right) = self._k, self._corner, self._tiling.transforms
        with k.when(self._is_job & self._exists):
            places = (self._tiling.place(self._channel, point, self._tile) for point in range(self._tiling.points))
            results = list(self._both_ways(Winograd.transform_output, [exchange[place] for place in places]))
            for _ in k.cases(self._picture.has_output(0, top + down.outputs - 1, left + right.outputs - 1)):
                for y, x, value in results:
                    self._picture.store(first + self._channel, 0, top + y, left + x, value=value)

    def _both_ways(
        self, transform: Callable[[Winograd, Sequence[Value]], list[Value]], square: Sequence[Value]
    ) -> Iterator[tuple[int, int, Value]]:
        down, right = self._tiling.transforms
        columns = [transform(down, square[x :: right.inputs]) for x in range(right.inputs)]
        for y, row in enumerate(zip(*columns, strict=True)):
            yield from ((y, x, value) for x, value in enumerate(transform(right, row)))


class _Point:
    """A thread's job of multiplying, for one point. Its sums are a vector of tiles for each output channel."""

    def __init__(self, k: Kernel, conv: GpuWinograd, channel_block: Int) -> None:
        self._conv, self._tiling, self._block = conv, conv.tiling, channel_block
        (tiles, channels), sharers = self._tiling.share, self._tiling.sharers
        self._point, down, self._along = unravel(k.thread, (self._tiling.points, *sharers))
        self._quads = [(quad * sharers[0] + down) * _QUAD + lanes(_QUAD) for quad in range(tiles // _QUAD)]
        self._sums = [k.variable(k.constant(0, lanes=tiles)) for _ in range(channels)]
        self._weights = k.buffer(WEIGHTS_SLOT, DType.F32)
        self._loaded = [k.variable(self._load_weights(channel)) for channel in range(self._tiling.ahead)]

    def accumulate(self, exchange: Buffer, chunk: Int) -> None:
        weights = [each.value for each in self._loaded]
        for channel in range(CHUNK):
            weights.append(self._load_weights(chunk * CHUNK + channel + self._tiling.ahead))
            tiles = concatenate([exchange[self._tiling.place(channel, self._point, quad)] for quad in self._quads])
            for output, total in enumerate(self._sums):
                total.value = fma(tiles, weights[channel][output], total.value)
        for loaded, value in zip(self._loaded, weights[CHUNK:], strict=True):
            loaded.value = value

    def hand_over(self, exchange: Buffer, first: int) -> None:
        """Its part of the chunk of output channels from `first` on."""
        sharers = self._tiling.sharers[1]
        for number in range(first // sharers, (first + CHUNK) // sharers):
            channel, total = self._tiling.output(self._along, number) - first, self._sums[number].value
            for i, quad in enumerate(self._quads):
                exchange[self._tiling.place(channel, self._point, quad)] = total[i * _QUAD : (i + 1) * _QUAD]

    def _load_weights(self, channel: Int) -> Value:
        shape, quads = self._conv.packing.shape, range(self._tiling.share[1] // _QUAD)
        places = ((self._block, channel, quad, self._point, self._along, lanes(_QUAD)) for quad in quads)
        return concatenate([self._weights[ravel(place, shape)] for place in places])
