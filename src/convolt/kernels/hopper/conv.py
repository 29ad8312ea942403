"""3x3 convolution of up to 64 input channels on Hopper.

The weights for 64 output channels stay in each consumer's registers, as the factor `a`.
A workgroup walks down a strip of 128 pixels, whose rows pass through the ring as [pixel][channel], so a tap is just an
offset into a row. The consumers take alternate output rows, and one multiplies while the other stores.

    producer:   for each input row: copy it into the ring, turning it first if the input is planar
    consumers:  for every other output row: 9 taps x 4 products of 64 x 128 x 16; then store
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from convolt.graph.primitives import positions
from convolt.kernels.access import contiguous_axis, plain_strides
from convolt.kernels.conv.problem import WEIGHTS_SLOT, ConvProblem, ConvSpec, Packing
from convolt.kernels.hopper.output import Pair, SquareOutput
from convolt.kernels.hopper.ring import CONSUMERS, THREADS, WARP, Ring, roles
from convolt.kernels.layout import CHANNELS
from convolt.lang import Kernel, MatrixUnit, Value, lanes
from convolt.lang.hopper import (
    A_LAYOUT,
    DEPTH,
    ROW,
    ROWS,
    WARPGROUP,
    SharedMatrix,
    Sums,
    TensorMap,
    publish_shared,
    sums_layout,
    swizzled,
    transpose_blocks,
)
from convolt.scalar.index import Int, Shape, ceil_div, maximum, minimum, product, unravel

STRIP, TAPS = 128, 3
_COLUMNS = 3  # their axis
_RING_ROWS, _TURNED_ROWS, _PLANAR_ROWS = 8, 6, 4
_TURNED_WIDTH = STRIP + 16  # whole blocks of 8 pixels, which cover a strip and its halo from any start
_PLANAR_WIDTH = _TURNED_WIDTH + 8  # an odd number of 16 bytes, so that a block's rows use different banks


def input_map(problem: ConvProblem) -> TensorMap | None:
    """None unless the input is just a read, channels last or planar, with strides that the copy engine can follow."""
    if not (plain := plain_strides(problem.x)):
        return None
    (operand, strides), batch = plain, [0] * (problem.batch != 1)
    is_planar = strides[CHANNELS] != 1
    axes, box = ([3, 1, 2], [_PLANAR_WIDTH, ROW, 1]) if is_planar else ([1, 3, 2], [ROW, STRIP + TAPS - 1, 1])
    box += [1] * len(batch)
    return TensorMap.over(
        operand.slot, operand.dtype, problem.x.shape, strides, axes + batch, tuple(box), not is_planar
    )


class _Share:
    """The `count` output rows of one workgroup.

    As far as whole shares go, every strip is cut at the same rows. Neighbours then run abreast, and share the cache
    lines and the memory pages of a row. What is left at the foot of each strip is laid end to end, with 2 extra rows
    that fall outside the picture, and cut into the remaining shares.
    """

    def __init__(self, k: Kernel, conv: HopperConv, number: Int) -> None:
        height, strips, shares = conv.problem.size[1], product(conv.strips), conv.grid[0]
        length = k.let((conv.rows + shares - 1) // shares, low=1)
        bands = minimum(shares // strips, height // length)
        band = k.let(minimum(number // strips, bands), low=0)
        self._top = k.let(band * length, low=0)
        self._shape = (*conv.strips, k.let(height - self._top + TAPS - 1, low=1))
        step = length + (band < bands) * (self._shape[-1] - length)
        self._first = k.let((number - band * strips) * step, low=0)
        self.count = k.let(minimum(length, product(self._shape) - (TAPS - 1) - self._first))

    def place(self, k: Kernel, row: Int) -> Shape:
        """The item, the strip and the picture's row for a row of the share."""
        item, strip, below = k.unravel(self._first + row, self._shape)
        return item, strip, self._top + below


@dataclass(frozen=True)
class HopperConv(ConvSpec):
    map: TensorMap
    unit: MatrixUnit
    multiprocessors: int

    def run(self, k: Kernel) -> None:
        number, channel_tile = k.workgroup(self.grid)
        share, readers = _Share(k, self, number), CONSUMERS * WARPGROUP // WARP
        inputs = k.let((share.count + TAPS - 1) * (share.count > 0))  # a copy must not outlive the kernel
        if self.is_planar:
            ring = Ring(k, self.map.dtype, _TURNED_WIDTH * ROW, _TURNED_ROWS, WARPGROUP, readers)
            planar = Ring(k, self.map.dtype, ROW * _PLANAR_WIDTH, _PLANAR_ROWS, 1, WARPGROUP)
        else:
            ring = Ring(k, self.map.dtype, (STRIP + TAPS - 1) * ROW, _RING_ROWS, 1, readers)
        for is_producer in roles(k, producer_registers=24):
            if not is_producer:
                self.consume(k, ring, channel_tile, share)
            elif self.is_planar:
                self.produce_planar(k, ring, planar, share, inputs)
            else:
                with k.when(k.thread % WARPGROUP < 1):
                    for row in k.loop(inputs):
                        ring.fill(row, [self._box(*share.place(k, row))])

    def produce_planar(self, k: Kernel, ring: Ring, planar: Ring, share: _Share, count: Int) -> None:
        """Rows land as [channel][pixel], and each warp of the producer turns 32 channels of 8 pixels at a time."""
        (side, half, member), ahead = unravel(k.thread % WARPGROUP, (2, 2, WARP)), _PLANAR_ROWS - 1
        for turn in k.loop(count + ahead):
            with k.when((k.thread % WARPGROUP < 1) & (turn < count)):
                planar.fill(turn, [self._box(*share.place(k, turn))])
            with k.when(turn >= ahead):
                row = k.let(turn - ahead, low=0)
                planar.acquire(row)
                ring.claim(row)
                source = planar.start(row) + (half * WARP + member) * _PLANAR_WIDTH + 8 * side
                target = ring.start(row) + swizzled(half * WARP + member // 8 * 8, 8 * side + member % 8)
                for pixel in range(0, _TURNED_WIDTH, 16):
                    transpose_blocks(k, planar.memory, source + pixel, ring.memory, target + pixel * ROW)
                publish_shared(k)
                planar.release(row)
                ring.publish(row)

    def consume(self, k: Kernel, ring: Ring, channel_tile: Int, share: _Share) -> None:
        """Each consumer releases every input row once, when it has done the last of its outputs that could read it."""
        consumer, is_leader = k.thread // WARPGROUP, k.thread % WARP < 1
        weights, sums = self.load_weights(k, channel_tile), Sums(k, STRIP)
        out = SquareOutput(k, self.problem.out, (CHANNELS, _COLUMNS) if self._stores_channels else (_COLUMNS, CHANNELS))
        with k.when(is_leader & (consumer > 0)):
            ring.release(0)
        for turn in k.loop(ceil_div(share.count - consumer, CONSUMERS)):
            row = CONSUMERS * turn + consumer
            for tap in range(TAPS):
                ring.acquire(row + tap)
            with sums.group():
                for number, (down, right, step) in enumerate(self._products):
                    start = ring.start(row + down) + (self._skew + right) * ROW + step * DEPTH
                    sums.add_product(weights[number], SharedMatrix(ring.memory, start), is_first=number == 0)
            sums.wait()
            with k.when(is_leader):
                ring.release(row)
                ring.release(row + 1)
            self.store_row(k, out, sums, channel_tile, share.place(k, row))
        out.close()

    def load_weights(self, k: Kernel, channel_tile: Int) -> list[Value]:
        weights, count = k.buffer(WEIGHTS_SLOT, self.map.dtype), len(self._products)
        starts = (((channel_tile * count + number) * WARPGROUP + k.thread % WARPGROUP) * 8 for number in range(count))
        return [weights[start + lanes(8)] for start in starts]

    def store_row(self, k: Kernel, out: SquareOutput, sums: Sums, channel_tile: Int, place: Shape) -> None:
        """A thread holds blocks of 2 channels x 2 pixels, and pairs them along whichever is contiguous."""
        (item, strip, row), layout = place, sums_layout(ROW)
        for square in range(STRIP // ROW):
            held, pairs = sums.value[square * layout.elements :], []
            for block, i in itertools.product(range(0, layout.elements, 4), range(2)):
                start, step = (block + i, 2) if self._stores_channels else (block + 2 * i, 1)
                weights_row, pixel = layout.place(k.thread % WARPGROUP, start)
                within = (pixel, self._channel(weights_row)) if self._stores_channels else (weights_row, pixel)
                pairs.append(Pair(*within, held[start : start + 2 * step : step]))
            out.store((item, channel_tile * ROWS, row, strip * STRIP + square * ROW), pairs, square)

    @property
    def grid(self) -> Shape:
        tiles = ceil_div(self.problem.outputs, ROWS)
        return maximum(minimum(self.multiprocessors // tiles, self.rows // CONSUMERS), 1), tiles

    @property
    def strips(self) -> Shape:
        return self.problem.batch, ceil_div(self.problem.size[2], STRIP)

    @property
    def rows(self) -> Int:
        """Of all strips, laid end to end."""
        return product(self.strips) * (self.problem.size[1] + TAPS - 1) - (TAPS - 1)

    @property
    def threads(self) -> int:
        return THREADS

    @property
    def matrix_unit(self) -> MatrixUnit:
        return self.unit

    @property
    def packing(self) -> Packing:
        shape = (self.grid[1], TAPS, TAPS, ceil_div(self.problem.inputs, DEPTH), WARPGROUP, A_LAYOUT.elements)
        channel_tile, down, right, step, thread, element = positions(shape)
        row, column = A_LAYOUT.place(thread, element)
        return Packing(
            self.map.dtype, shape, (channel_tile * ROWS + self._channel(row), step * DEPTH + column, 0, down, right)
        )

    def _box(self, item: Int, strip: Int, row: Int) -> tuple[TensorMap, Shape]:
        _, down, right = self.problem.windows
        x = right.source(strip * STRIP, 0) - self._skew
        corner = (x, 0) if self.is_planar else (0, x)
        return self.map, (*corner, down.source(row, 0), item)[: len(self.map.box)]

    @property
    def _products(self) -> list[tuple[int, int, int]]:
        return list(itertools.product(range(TAPS), range(TAPS), range(ceil_div(self.problem.inputs, DEPTH))))

    @property
    def is_planar(self) -> bool:
        return not self.map.is_swizzled

    @property
    def _skew(self) -> int:
        """The pixels by which a planar copy starts early, to be aligned."""
        return -self.problem.windows[2].before % 8 if self.is_planar else 0

    @property
    def _stores_channels(self) -> bool:
        return contiguous_axis(self.problem.out) == CHANNELS

    def _channel(self, row: Int) -> Int:
        """The output channel in a row of the weights. A thread holds rows `r` and `r + 8`, which can be neighbours."""
        return row // 16 * 16 + row % 8 * 2 + row // 8 % 2 if self._stores_channels else row
