"""Convolution on a GPU, as an implicit matrix product.

A workgroup computes a tile of rows x columns x output channels, split between teams of threads. The input comes through
shared memory in chunks of channels, halo included. Weights are packed in the order in which a team's threads need them,
and go straight from the cache to registers.

    for each chunk of input channels:
        stage the chunk's halo, and start to fetch the next one
        for each column of the window:
            load every row of pixels that the team needs, once
            for each row of the window:
                sums[r] += pixels[r + row] @ weights[row, column]     for all the team's rows r
    store the sums through the epilogue
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from convolt.graph.primitives import positions
from convolt.kernels.conv.multipliers import VECTOR, Multiplier
from convolt.kernels.conv.problem import WEIGHTS_SLOT, ConvSpec, Packing, Picture, Walk
from convolt.lang import Buffer, Kernel, MatrixUnit, Value, lanes
from convolt.scalar.index import Int, Shape, ceil_div, ravel, unravel

_ACCESS_BYTES = 16


@dataclass(frozen=True)
class GpuTiling:
    multiplier: Multiplier
    rows: int  # of one team
    teams: tuple[int, int, int]  # along the rows, the columns and the output channels
    chunk: int  # input channels that are staged at once
    halos: tuple[bool, bool]  # along the rows and the columns
    is_unrolled: bool  # whether the steps within a chunk are
    is_channels_last: bool = False  # whether a chunk of one pixel is contiguous in the input
    stacks_taps: bool = False  # whether a row of the window is staged as the channels of one pixel; for thin inputs

    @property
    def tile(self) -> tuple[int, int, int]:
        """Rows, columns and output channels of a workgroup."""
        pixels, _, channels = self.multiplier.shape
        return self.teams[0] * self.rows, self.teams[1] * pixels, self.teams[2] * channels

    @property
    def pitch(self) -> int:
        """Elements from one staged pixel to the next: an odd number of accesses, so that neighbours use other banks."""
        access = _ACCESS_BYTES // self.multiplier.dtype.size
        return self.chunk if self.chunk <= access else (self.chunk // access | 1) * access


@dataclass(frozen=True)
class GpuConv(ConvSpec):
    tiling: GpuTiling

    def run(self, k: Kernel) -> None:
        tiling = self.tiling
        item, group, plane, *tile = k.workgroup(self.grid)
        top, left, first_channel = (number * size for number, size in zip(tile, tiling.tile, strict=True))
        picture = Picture(k, self.problem, item, group)
        team = _Team(k, self, group * self.grid[-1] + tile[-1])
        halo = _Halo(k, self, picture, (plane, top, left))

        for chunk in k.loop(self.chunks):
            halo.stage(chunk)
            team.accumulate(halo.memory, chunk)
            if self.chunks > 1:
                k.barrier()

        rows, columns, _ = tiling.tile
        for _ in k.cases(picture.has_output(plane, top + rows - 1, left + columns - 1)):
            for row, column, channel, sums in team.results():
                picture.store(first_channel + channel + lanes(len(sums)), plane, top + row, left + column, value=sums)

    @property
    def grid(self) -> Shape:
        """Output channels count fastest, so the workgroups that read the same pixels run together."""
        problem, (planes, *size) = self.problem, self.problem.size
        tiles = (ceil_div(n, tile) for n, tile in zip((*size, problem.outputs), self.tiling.tile, strict=True))
        return (problem.batch, problem.groups, planes, *tiles)

    @property
    def threads(self) -> int:
        return math.prod(self.tiling.teams) * self.tiling.multiplier.threads

    @property
    def matrix_unit(self) -> MatrixUnit | None:
        return self.tiling.multiplier.unit

    @cached_property
    def walks(self) -> tuple[Walk, Walk, Walk]:
        (deep, down, right), (rows, columns, _), halos = self.problem.windows, self.tiling.tile, self.tiling.halos
        if self.tiling.stacks_taps:
            right = replace(right, size=1)
        return Walk(deep, 1, False), Walk(down, rows, halos[0]), Walk(right, columns, halos[1])

    @property
    def stack(self) -> int:
        """The taps in a staged pixel."""
        return self.problem.windows[2].size if self.tiling.stacks_taps else 1

    def unstack(self, channel: Int) -> tuple[Int, Int, Int]:
        """A staged channel as a tap and a channel of the input, and the condition that the window reaches so far."""
        if self.stack == 1:
            return 0, channel, 1
        return channel // self.problem.inputs, channel % self.problem.inputs, channel < self.stack * self.problem.inputs

    @property
    def passes(self) -> tuple[int, ...]:
        """The chunks that are staged in turn, by pass along each axis and by input channel."""
        return (*(walk.passes for walk in self.walks), ceil_div(self.problem.inputs * self.stack, self.tiling.chunk))

    @property
    def chunks(self) -> int:
        return math.prod(self.passes)

    @property
    def steps(self) -> tuple[int, int]:
        """The steps within a chunk, by input channel and by column of the window."""
        return self.tiling.chunk // self.tiling.multiplier.shape[1], self.walks[2].taps

    @property
    def shared_bytes(self) -> int:
        return self.walks[1].length * self.walks[2].length * self.tiling.pitch * self.tiling.multiplier.dtype.size

    @property
    def packing(self) -> Packing:
        multiplier, (_, depth, channels) = self.tiling.multiplier, self.tiling.multiplier.shape
        slices = ceil_div(self.problem.outputs, self.tiling.tile[2]) * self.tiling.teams[2]
        shape = (slices, *self.passes, *self.steps, self.walks[1].taps, *multiplier.weights_shape)
        number, plane, row_pass, column_pass, chunk, step, column, row, *within = positions(shape)
        output, channel = multiplier.weight_at(*within)
        tap, channel, exists = self.unstack(chunk * self.tiling.chunk + step * depth + channel)
        channel += (1 - exists) * self.problem.inputs
        source = (number * channels + output, channel, plane, row_pass + row, column_pass + column + tap)
        return Packing(multiplier.dtype, shape, source)


class _Halo:
    """The input of a tile, on its way through registers into shared memory, as [row][column][channel]."""

    def __init__(self, k: Kernel, conv: GpuConv, picture: Picture, corner: Shape) -> None:
        self._k, self._conv, self._picture, self._corner = k, conv, picture, corner
        dtype = conv.tiling.multiplier.dtype
        self.memory = k.shared(dtype, conv.shared_bytes // dtype.size)
        self._fetched = [k.variable(value) for value in self._fetch(0)]

    def stage(self, chunk: Int) -> None:
        """Put `chunk` into shared memory. The loads of the next one are in flight while this one is multiplied."""
        k, conv = self._k, self._conv
        for (pixel, channel, exists), fetched in zip(self._shares(), self._fetched, strict=True):
            self.memory.store(pixel * conv.tiling.pitch + channel, fetched.value, exists)
        k.barrier()
        with k.when(chunk + 1 < conv.chunks):
            for fetched, value in zip(self._fetched, self._fetch(chunk + 1), strict=True):
                fetched.value = value

    def _fetch(self, chunk: Int) -> list[Value]:
        conv = self._conv
        *passes, number = unravel(chunk, conv.passes)
        values = []
        for pixel, channel, exists in self._shares():
            staged = (0, *unravel(pixel, [walk.length for walk in conv.walks[1:]]))
            tap, channel, is_tap = conv.unstack(number * conv.tiling.chunk + channel)
            source = map(Walk.source, conv.walks, self._corner, (*passes[:2], passes[2] + tap), staged)
            values.append(self._picture.load(channel, *source, where=exists & is_tap))
        return values

    def _shares(self) -> Iterator[tuple[Int, Int, Int]]:
        """The vectors that this thread moves, as (pixel, channels, whether it exists).

        Neighbouring threads take what is contiguous. If that is the pixels of a channel block, a thread takes every
        block of its pixels, unless there are too few pixels to go round.
        """
        k, conv = self._k, self._conv
        pixels, width = conv.walks[1].length * conv.walks[2].length, min(VECTOR, conv.tiling.chunk)
        blocks = conv.tiling.chunk // width
        if conv.tiling.is_channels_last:
            for first in range(0, pixels * blocks, k.threads):
                pixel, block = unravel(first + k.thread, (pixels, blocks))
                yield pixel, block * width + lanes(width), first + k.thread < pixels * blocks
            return
        abreast = max(n for n in range(1, blocks + 1) if blocks % n == 0 and (n == 1 or n * pixels <= k.threads))
        for first in range(0, abreast * pixels, k.threads):
            block, pixel = unravel(first + k.thread, (abreast, pixels)) if abreast > 1 else (0, first + k.thread)
            for turn in range(0, blocks, abreast):
                yield pixel, (turn + block) * width + lanes(width), first + k.thread < abreast * pixels


class _Team:
    """The threads that compute one part of a tile together, and their sums."""

    def __init__(self, k: Kernel, conv: GpuConv, channel_tile: Int) -> None:
        self._k, self._conv, self._multiplier = k, conv, conv.tiling.multiplier
        tiling, (pixels, _, channels) = conv.tiling, self._multiplier.shape
        down, right, along = unravel(k.thread // self._multiplier.threads, tiling.teams)
        self._top, self._left, self._first_channel = down * tiling.rows, right * pixels, along * channels
        self._weights = k.buffer(WEIGHTS_SLOT, self._multiplier.dtype)
        self._slice = channel_tile * tiling.teams[2] + along
        self._sums = [[k.variable(zero) for zero in self._multiplier.zeros(k)] for _ in range(tiling.rows)]

    def accumulate(self, halo: Buffer, chunk: Int) -> None:
        k, conv, multiplier = self._k, self._conv, self._multiplier
        (_, down, right), pitch = conv.walks, conv.tiling.pitch
        for part, column in k.loops(*conv.steps, unroll=conv.tiling.is_unrolled):
            weights = [self._load_weights(chunk, part, column, tap) for tap in range(down.taps)]
            corner = down.staged(self._top, 0) * right.length + right.staged(self._left, column)
            for line, uses in down.uses(len(self._sums)).items():
                start = (corner + line * right.length) * pitch + part * multiplier.shape[1]
                pixels = multiplier.load_pixels(k, halo, start, right.step * pitch)
                for row, tap in uses:
                    totals = multiplier.multiply(k, pixels, weights[tap], [total.value for total in self._sums[row]])
                    for total, value in zip(self._sums[row], totals, strict=True):
                        total.value = value

    def results(self) -> Iterator[tuple[Int, Int, Int, Value]]:
        """This thread's sums as (row, column, first channel, vector), counted from the tile's corner."""
        for row, sums in enumerate(self._sums):
            for column, channel, vector in self._multiplier.results(self._k, [total.value for total in sums]):
                yield self._top + row, self._left + column, self._first_channel + channel, vector

    def _load_weights(self, *step: Int) -> list[Value]:
        conv = self._conv
        number = ravel((self._slice, *step), (0, conv.chunks, *conv.steps, conv.walks[1].taps))
        return self._multiplier.load_weights(self._k, self._weights, number * math.prod(self._multiplier.weights_shape))
