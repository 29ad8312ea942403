"""Direct convolution on a CPU.

A workgroup copies the input of its tile into scratch, widened and with all padding and fused work done, so that the
product runs with no checks and from the cache.

    stage the tile's halo, all channels
    for each panel of output channels, for each row, for each run of pixels:
        sums = 0
        for each tap, for each few input channels: sums += pixels @ weights
        store the sums through the epilogue
"""

import math
from dataclasses import dataclass
from functools import cached_property

from convolt.graph.primitives import positions
from convolt.kernels.conv.problem import WEIGHTS_SLOT, ConvSpec, Packing, Picture, Walk
from convolt.kernels.conv.register_tile import RegisterTile
from convolt.lang import Buffer, Kernel, Variable, lanes
from convolt.scalar.index import Int, Shape, ceil_div, minimum, ravel, round_up


@dataclass(frozen=True)
class CpuConv(ConvSpec):
    registers: RegisterTile
    tile: tuple[int, int]  # rows and columns; the columns are a multiple of the register tile's pixels
    halos: tuple[bool, bool]
    slices: int  # workgroups that share out the panels of one tile, where there would be too few tiles
    prefetches: bool = False

    def run(self, k: Kernel) -> None:
        item, group, plane, *tile, number = k.workgroup(self.grid)
        top, left = (number * size for number, size in zip(tile, self.tile, strict=True))
        picture = Picture(k, self.problem, item, group)
        halo = self.stage_halo(k, picture, (plane, top, left))

        (_, height, width), pixels = self.problem.size, self.registers.pixels
        rows, columns = minimum(self.tile[0], height - top), minimum(self.tile[1], width - left)
        share = ceil_div(self.panels, self.slices)
        for turn, row, run in k.loops(minimum(share, self.panels - number * share), rows, ceil_div(columns, pixels)):
            panel = number * share + turn
            number_of_run = row * (self.tile[1] // pixels) + run
            sums = self.accumulate(k, halo, group * self.panels + panel, row, run * pixels, number_of_run)
            first = left + run * pixels
            for _ in k.cases(picture.has_output(plane, top + row, first + pixels - 1)):
                for pixel, totals in enumerate(sums):
                    for channel, vector in self.registers.results(totals):
                        channels = panel * self.registers.shape[1] + channel + lanes(len(vector))
                        picture.store(channels, plane, top + row, first + pixel, value=vector)

    def stage_halo(self, k: Kernel, picture: Picture, corner: Shape) -> Buffer:
        *space, channels = self.halo_shape
        halo, width = (
            k.shared(self.registers.dtype, math.prod(self.halo_shape)),
            math.gcd(channels, self.registers.width),
        )
        for *passes, row, column in k.loops(*space):
            source = tuple(map(Walk.source, self.walks, corner, passes, (0, row, column)))
            for _ in k.cases(picture.has_input(*source)):
                for (vector,) in k.loops(channels // width, unroll=channels <= 4 * width):
                    channel = vector * width + lanes(width)
                    halo[ravel((*passes, row, column, channel), self.halo_shape)] = picture.load(channel, *source)
        return halo

    def accumulate(self, k: Kernel, halo: Buffer, panel: Int, row: Int, column: Int, run: Int) -> list[list[Variable]]:
        """Where the weights outgrow the near caches, the runs of a tile share the fetching of the next panel."""
        registers, (_, down, right) = self.registers, self.walks
        weights, sums = k.buffer(WEIGHTS_SLOT, self.registers.dtype), registers.zeros(k)
        for step in k.loops(*self.steps):
            *passes, row_tap, column_tap, part = step
            staged = (*passes, down.staged(row, row_tap), right.staged(column, column_tap), part * registers.shape[0])
            first = ravel((panel, *step), (0, *self.steps)) * math.prod(registers.weights_shape)
            if self.prefetches:
                runs = math.prod(self.tile) // registers.pixels
                registers.prefetch(
                    weights,
                    (panel + 1) * math.prod(self.steps),
                    math.prod(self.steps),
                    runs,
                    run,
                    ravel(step, self.steps),
                )
            registers.accumulate(
                sums, halo, ravel(staged, self.halo_shape), right.step * self.halo_shape[-1], weights, first
            )
        return sums

    @property
    def grid(self) -> Shape:
        planes, *size = self.problem.size
        return (self.problem.batch, self.problem.groups, planes, *map(ceil_div, size, self.tile), self.slices)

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

    @property
    def halo_shape(self) -> tuple[int, ...]:
        channels = round_up(self.problem.inputs, self.registers.shape[0])
        if channels > self.registers.width // 2:  # then they are staged in whole vectors
            channels = round_up(channels, self.registers.width)
        return (*(walk.passes for walk in self.walks), *(walk.length for walk in self.walks[1:]), channels)

    @property
    def packing(self) -> Packing:
        depth, channels = self.registers.shape
        shape = (self.panels, *self.steps, *self.registers.weights_shape)
        panel, plane, row_pass, column_pass, row, column, part, *within = positions(shape)
        output, channel = self.registers.weight_at(*within)
        source = (panel * channels + output, part * depth + channel, plane, row_pass + row, column_pass + column)
        return Packing(self.registers.dtype, shape, source)
