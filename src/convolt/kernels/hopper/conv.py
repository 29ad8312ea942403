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
from convolt.lang import Kernel, MatrixUnit, Value, concatenate, lanes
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
)
from convolt.scalar.index import Int, Shape, ceil_div, maximum, minimum, product, unravel

STRIP, TAPS = 128, 3
_COLUMNS = 3  # their axis
_RING_ROWS, _PLANAR_ROWS = 8, 3
_PAIRS = STRIP // 2 + 2  # of pixels, which cover a strip and its halo from any start
_PLANAR_WIDTH = 2 * _PAIRS + 12  # a bulk copy starts and ends on 16 bytes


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


@dataclass(frozen=True)
class HopperConv(ConvSpec):
    """The strips of all pictures, each with its 2 extra input rows, are laid end to end and shared out."""

    map: TensorMap
    unit: MatrixUnit
    multiprocessors: int
    #: Whether each strip is cut at the same rows instead, though that leaves some multiprocessors idle. Neighbours then
    #: run abreast, and share the cache lines that a planar row has in common with the next strip's.
    is_abreast: bool = False

    def run(self, k: Kernel) -> None:
        share, channel_tile = k.workgroup(self.grid)
        per_share = (self._rows + self.grid[0] - 1) // self.grid[0]
        first = k.let(share * per_share)
        count = k.let(minimum(per_share, self._rows - first))
        inputs = k.let((count + TAPS - 1) * (count > 0))  # a copy that nobody awaits must not outlive the kernel
        writers = WARPGROUP if self.is_planar else 1
        ring = Ring(k, self.map.dtype, 2 * _PAIRS * ROW, _RING_ROWS, writers, CONSUMERS * WARPGROUP // WARP)
        planar = Ring(k, self.map.dtype, ROW * _PLANAR_WIDTH, _PLANAR_ROWS, 1, WARPGROUP) if self.is_planar else None
        for is_producer in roles(k):
            if not is_producer:
                self.consume(k, ring, channel_tile, first, count)
            elif planar:
                self.produce_planar(k, ring, planar, first, inputs)
            else:
                with k.when(k.thread % WARPGROUP < 1):
                    for row in k.loop(inputs):
                        ring.fill(row, [self._box(first + row)])

    def produce_planar(self, k: Kernel, ring: Ring, planar: Ring, first: Int, count: Int) -> None:
        """Rows land as [channel][pixel], and the producer turns them, 8 channels of 2 pixels at a time."""
        thread, ahead = k.thread % WARPGROUP, _PLANAR_ROWS - 1
        for turn in k.loop(count + ahead):
            with k.when((thread < 1) & (turn < count)):
                planar.fill(turn, [self._box(first + turn)])
            with k.when(turn >= ahead):
                row = k.let(turn - ahead, low=0)
                planar.acquire(row)
                ring.claim(row)
                for part in k.loop(ceil_div(_PAIRS * ROW // 8, WARPGROUP)):
                    with k.when(part * WARPGROUP + thread < _PAIRS * ROW // 8):
                        block, pair = k.unravel(part * WARPGROUP + thread, (ROW // 8, _PAIRS))
                        start = planar.start(row) + 8 * block * _PLANAR_WIDTH + self._skew // 2 * 2 + 2 * pair
                        pairs = [planar.memory[start + channel * _PLANAR_WIDTH + lanes(2)] for channel in range(8)]
                        for i in range(2):
                            place = ring.start(row) + swizzled(8 * block + lanes(8), 2 * pair + i)
                            ring.memory[place] = concatenate([each[i] for each in pairs])
                publish_shared(k)
                planar.release(row)
                ring.publish(row)

    def consume(self, k: Kernel, ring: Ring, channel_tile: Int, first: Int, count: Int) -> None:
        """Each consumer releases every input row once, when it has done the last of its outputs that could read it."""
        consumer, is_leader = k.thread // WARPGROUP, k.thread % WARP < 1
        weights, sums = self.load_weights(k, channel_tile), Sums(k, STRIP)
        out = SquareOutput(k, self.problem.out, (CHANNELS, _COLUMNS) if self._stores_channels else (_COLUMNS, CHANNELS))
        with k.when(is_leader & (consumer > 0)):
            ring.release(0)
        for turn in k.loop(ceil_div(count - consumer, CONSUMERS)):
            row = CONSUMERS * turn + consumer
            for tap in range(TAPS):
                ring.acquire(row + tap)
            with sums.group():
                for number, (down, right, step) in enumerate(self._products):
                    start = ring.start(row + down) + (self._skew % 2 + right) * ROW + step * DEPTH
                    sums.add_product(weights[number], SharedMatrix(ring.memory, start), is_first=number == 0)
            sums.wait()
            with k.when(is_leader):
                ring.release(row)
                ring.release(row + 1)
            self.store_row(k, out, sums, channel_tile, first + row)
        out.close()

    def load_weights(self, k: Kernel, channel_tile: Int) -> list[Value]:
        weights, count = k.buffer(WEIGHTS_SLOT, self.map.dtype), len(self._products)
        starts = (((channel_tile * count + number) * WARPGROUP + k.thread % WARPGROUP) * 8 for number in range(count))
        return [weights[start + lanes(8)] for start in starts]

    def store_row(self, k: Kernel, out: SquareOutput, sums: Sums, channel_tile: Int, number: Int) -> None:
        """A thread holds blocks of 2 channels x 2 pixels, and pairs them along whichever is contiguous."""
        (item, strip, row), layout = k.unravel(number, self._strips), sums_layout(ROW)
        for square in range(STRIP // ROW):
            held, pairs = sums.value[square * layout.elements :], []
            for block, i in itertools.product(range(0, layout.elements, 4), range(2)):
                start, step = (block + i, 2) if self._stores_channels else (block + 2 * i, 1)
                weights_row, pixel = layout.place(k.thread % WARPGROUP, start)
                place = (pixel, self._channel(weights_row)) if self._stores_channels else (weights_row, pixel)
                pairs.append(Pair(*place, held[start : start + 2 * step : step]))
            out.store((item, channel_tile * ROWS, row, strip * STRIP + square * ROW), pairs, square)

    @property
    def grid(self) -> Shape:
        shares = self._bands * self.columns if self.is_abreast else minimum(self.most_shares, self._rows // CONSUMERS)
        return maximum(shares, 1), ceil_div(self.problem.outputs, ROWS)

    @property
    def most_shares(self) -> int:
        return self.multiprocessors // ceil_div(self.problem.outputs, ROWS)

    @property
    def columns(self) -> Int:
        """The strips of all pictures."""
        return self.problem.batch * ceil_div(self.problem.size[2], STRIP)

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

    def _box(self, number: Int) -> tuple[TensorMap, Shape]:
        (item, strip, row), (_, down, right) = unravel(number, self._strips), self.problem.windows
        x = right.source(strip * STRIP, 0) - self._skew
        corner = (x, 0) if self.is_planar else (0, x)
        return self.map, (*corner, down.source(row, 0), item)[: len(self.map.box)]

    @property
    def _strips(self) -> Shape:
        _, height, width = self.problem.size
        rows = (height + TAPS - 2 + self._bands) // self._bands * self._bands
        return self.problem.batch, ceil_div(width, STRIP), rows

    @property
    def _bands(self) -> Int:
        return maximum(self.most_shares // self.columns, 1) if self.is_abreast else 1

    @property
    def _rows(self) -> Int:
        return product(self._strips) - (TAPS - 1)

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
