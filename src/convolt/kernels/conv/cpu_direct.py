"""Direct convolution on a CPU.

A workgroup copies the input of its tile into scratch, widened and with all padding and fused work done, so that the
product runs with no checks and from the cache.

    stage the tile's halo, all channels
    for each panel of output channels, for each run of pixels in each row:
        sums = 0
        for each tap, for each few input channels: sums += pixels @ weights
        store the sums through the epilogue

Tiles are as even as they can be, and there are as many for each thread. Where there are fewer than threads, several
workgroups stage the same tile, and each takes a slice of that loop.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from convolt.graph.primitives import positions
from convolt.kernels.access import contiguous_axis
from convolt.kernels.conv.prefetching import Stretch, stretches
from convolt.kernels.conv.problem import WEIGHTS_SLOT, ConvSpec, Packing, Picture, Walk
from convolt.kernels.conv.register_tile import RegisterTile
from convolt.kernels.conv.sharing import named, parts_for, share, worthwhile_threads
from convolt.kernels.layout import CHANNELS
from convolt.lang import Buffer, Kernel, Value, Variable, lanes, shuffle
from convolt.scalar.index import Int, Shape, ceil_div, maximum, minimum, product, ravel, round_up

#: A stretch to prefetch, and which of how many equal parts of it.
Fetch: TypeAlias = tuple[Stretch, Int, int]
_MOST_PLANES = 4  # that are interleaved in registers
_FETCHING_RUNS = 8  # of a panel, which share the fetching of the next one's weights


@dataclass(frozen=True)
class CpuConv(ConvSpec):
    registers: RegisterTile
    tile: tuple[int, int]  # the most rows and columns; the columns are a multiple of the register tile's pixels
    halos: tuple[bool, bool]
    sharers: int  # threads

    def run(self, k: Kernel) -> None:
        (item, group, plane, down, across, number), pixels = k.workgroup(self.grid), self.registers.pixels
        (*_, tiles_down, tiles_across, slices), (_, height, width) = self.grid, self.problem.size
        top, rows = share(k, down, tiles_down, height)
        first_run, runs = share(k, across, tiles_across, ceil_div(width, pixels))
        picture, left = Picture(k, self.problem, item, group), first_run * pixels
        halo = self.stage_halo(k, picture, (plane, top, left), (rows, runs * pixels))

        wraps, follows = across + 1 >= tiles_across, named(k, product(self.grid) > self.sharers)
        next_top, next_left = named(k, top + wraps * rows), named(k, (1 - wraps) * (left + runs * pixels))
        for panel, first, count in self._slice(k, number, slices, rows * runs):
            origin = self.origin(k, group * self.panels + panel)
            for turn in k.loop(count):
                row, run = k.unravel(first + turn, (rows, runs)) if rows != 1 else (0, first + turn)
                ahead = self._next_weights(k, group * self.panels + panel, turn)
                ahead += self._next_tile(k, follows, (item, plane, next_top + row, next_left + run * pixels), panel)
                sums = self.accumulate(k, halo, group * self.panels + panel, (row, run * pixels), origin, ahead)
                y, x = top + row, left + run * pixels
                for pixel, channel, vector in self.results(k, picture, sums, panel, (plane, y, x)):
                    picture.store(channel, plane, y, x + pixel, value=vector)

    def stage_halo(self, k: Kernel, picture: Picture, corner: Shape, size: Shape) -> Buffer:
        """A pixel at a time, or, from a few planes, a vector of pixels that are then interleaved."""
        (*passes, _, _, channels), width = self.halo_shape, self.registers.width
        halo, abreast = k.shared(self.registers.dtype, math.prod(self.halo_shape)), width if self._has_planes else 1
        rows, columns = (
            walk.length - (walk.outputs - n) * walk.step for walk, n in zip(self.walks[1:], size, strict=True)
        )

        def load(channel: Int, source: Shape) -> Value:
            value = picture.load(channel, *source)
            return value + self.registers.shift if self.registers.shift else value

        for *taps, row, turn in k.loops(*passes, rows, ceil_div(columns, abreast)):
            first, last, source = (
                tuple(map(Walk.source, self.walks, corner, taps, (0, row, turn * abreast + i)))
                for i in (0, abreast - 1, lanes(abreast))
            )
            start = ravel((*taps, row, turn * abreast, 0), self.halo_shape)
            for _ in k.cases(picture.has_input(*first) & picture.has_input(*last)):
                if self._has_planes:
                    planes = [load(channel, source) for channel in range(channels)]
                    mixed = [(plane, lane) for lane in range(width) for plane in planes]
                    for i in range(0, len(mixed), width):
                        halo[start + i + lanes(width)] = shuffle(mixed[i : i + width])
                    continue
                length = math.gcd(channels, width)
                for (vector,) in k.loops(channels // length, unroll=channels <= 4 * length):
                    channel = vector * length + lanes(length)
                    halo[start + channel] = load(channel, source)
        return halo

    def origin(self, k: Kernel, panel: Int) -> list[Value]:
        return self.registers.origin(k, self._weights(k), panel * self._panel_size, math.prod(self.steps))

    def accumulate(
        self, k: Kernel, halo: Buffer, panel: Int, place: Shape, origin: list[Value], ahead: Sequence[Fetch]
    ) -> list[list[Variable]]:
        """The sums of the run at that row and column of the tile."""
        registers, (_, down, right), steps = self.registers, self.walks, math.prod(self.steps)
        weights, sums, (row, column) = self._weights(k), registers.sums(k, origin), place
        for step in k.loops(*self.steps):
            *passes, row_tap, column_tap, part = step
            staged = (*passes, down.staged(row, row_tap), right.staged(column, column_tap), part * registers.shape[0])
            for stretch, number, parts in ahead:
                stretch.prefetch(number * steps + ravel(step, self.steps), parts * steps)
            start, first = ravel(staged, self.halo_shape), ravel((panel, *step), (0, *self.steps))
            registers.accumulate(
                sums, halo, start, right.step * self.halo_shape[-1], weights, first * registers.weights_size
            )
        return sums

    def results(
        self, k: Kernel, picture: Picture, sums: list[list[Variable]], panel: Int, first: Shape
    ) -> Iterator[tuple[int, Int, Value]]:
        """Each (pixel, channels, vector) of the run from `first` on; in a branch of its own if all of it exists."""
        for _ in k.cases(picture.has_output(*first[:2], first[2] + len(sums) - 1)):
            for pixel, totals in enumerate(sums):
                for channel, vector in self.registers.results(totals):
                    yield pixel, panel * self.registers.shape[1] + channel + lanes(len(vector)), vector

    def inputs_at(self, k: Kernel, item: Int, plane: Int, row: Int, column: Int) -> list[Stretch]:
        """What the run of outputs from there on reads, as far as the runs above and before it do not."""
        problem, (deep, down, right), found = self.problem, self.problem.windows, []
        for tap in range(max(down.size - down.stride, 0), down.size):
            first = item, deep.source(plane, 0), down.source(row, tap), right.source(column, right.size - 1)
            found += stretches(k, problem, problem.x, first, self.registers.pixels * right.stride)
        return found

    def _slice(self, k: Kernel, number: Int, slices: Int, turns: Int) -> Iterator[Shape]:
        """A loop over the panels in one slice, each with the first and the count of its `turns` that fall into it."""
        first, count = share(k, number, slices, self.panels * turns)
        for panel in k.loop(self.panels):
            if slices == 1:
                yield panel, 0, turns
                continue
            start = k.let(maximum(first - panel * turns, 0), low=0)
            with k.when((own := k.let(minimum(first + count - panel * turns, turns) - start)) > 0):
                yield panel, start, own

    def _next_weights(self, k: Kernel, panel: Int, turn: Int) -> list[Fetch]:
        runs, size = min(math.prod(self.tile) // self.registers.pixels, _FETCHING_RUNS), self._panel_size
        if self.panels == 1 or runs == 1:
            return []
        return [(Stretch(self._weights(k), (panel + 1) * size, size), k.let(minimum(turn, runs - 1)), runs)]

    def _next_tile(self, k: Kernel, follows: Int, place: Shape, panel: Int) -> list[Fetch]:
        """One run of it. Where each thread has just one tile, the next is another's, and must be left to it."""
        if follows == 0:
            return []
        place = place if follows == 1 else tuple(k.let(follows * i) for i in place)
        written = stretches(k, self.problem, self.problem.out, place, self.registers.pixels)
        return [(each, panel, self.panels) for each in self.inputs_at(k, *place) + written]

    def _weights(self, k: Kernel) -> Buffer:
        return k.buffer(WEIGHTS_SLOT, self.registers.weights_dtype)

    @property
    def _panel_size(self) -> int:
        return math.prod(self.steps) * self.registers.weights_size

    @cached_property
    def grid(self) -> Shape:
        problem, (planes, height, width) = self.problem, self.problem.size
        pictures, down, across = (problem.batch, problem.groups, planes), *map(ceil_div, (height, width), self.tile)
        products = problem.pixels * problem.groups * math.prod(self.packing.shape)
        threads = worthwhile_threads(products, self.sharers)
        slices = maximum(threads // (product(pictures) * down * across), 1)
        if height == 1:
            return *pictures, 1, parts_for(threads // slices, across, product(pictures)), slices
        return *pictures, parts_for(threads // slices, down, product(pictures) * across), across, slices

    @cached_property
    def _has_planes(self) -> bool:
        is_thin = self.problem.inputs <= _MOST_PLANES and self.problem.channel_axis == CHANNELS
        return is_thin and contiguous_axis(self.problem.x) == len(self.problem.x.shape) - 1

    @cached_property
    def walks(self) -> tuple[Walk, ...]:
        return tuple(map(Walk, self.problem.windows, (1, *self.tile), (False, *self.halos)))

    @property
    def panels(self) -> int:
        return ceil_div(self.problem.outputs, self.registers.shape[1])

    @property
    def steps(self) -> tuple[int, ...]:
        """Of the sum: by pass along each axis, by tap within the pass, and by input channel."""
        parts = ceil_div(self.problem.inputs, self.registers.shape[0])
        return (*(walk.passes for walk in self.walks), *(walk.taps for walk in self.walks[1:]), parts)

    @cached_property
    def halo_shape(self) -> tuple[int, ...]:
        """Its channels, or else its columns, are staged in whole vectors."""
        (_, down, right), width = self.walks, self.registers.width
        channels = round_up(self.problem.inputs, self.registers.shape[0])
        if self._has_planes:
            return *(walk.passes for walk in self.walks), down.length, round_up(right.length, width), channels
        channels = round_up(channels, width) if channels > width // 2 else channels
        return *(walk.passes for walk in self.walks), down.length, right.length, channels

    @property
    def packing(self) -> Packing:
        depth, channels = self.registers.shape
        shape = (self.panels, *self.steps, *self.registers.weights_shape)
        panel, plane, row_pass, column_pass, row, column, part, *within = positions(shape)
        output, channel = self.registers.weight_at(*within)
        source = (panel * channels + output, part * depth + channel, plane, row_pass + row, column_pass + column)
        return Packing(self.registers.weights_dtype, shape, source)
