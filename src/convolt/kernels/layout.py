"""Where the elements of a tensor lie in its buffer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, ceil_div, product, ravel, round_up

CHANNELS = 1


@dataclass(frozen=True)
class Layout:
    """Row-major order, but for the channels, which are cut into blocks: `[N][C / block][*space][block]`.

    A block of 1 is plain NCHW, and one that holds every channel is NHWC. The spare lanes of the last block exist, so
    that it can be moved whole, but what they hold is undefined.
    """

    block: int = 1

    def padded(self, shape: Shape) -> Shape:
        return shape if self.block == 1 else (shape[0], round_up(shape[CHANNELS], self.block), *shape[2:])

    def offset(self, index: Sequence[Int], shape: Shape) -> Int:
        if self.block == 1:
            return ravel(index, shape)
        (n, channel, *place), blocks = index, ceil_div(shape[CHANNELS], self.block)
        block, lane = (0, channel) if blocks == 1 else (channel // self.block, channel % self.block)
        return ravel((n, block, *place, lane), (shape[0], blocks, *shape[2:], self.block))


@dataclass(frozen=True)
class Operand:
    """A tensor in the buffer that a kernel gets at `slot`."""

    slot: int
    dtype: DType
    shape: Shape
    layout: Layout

    @property
    def elements(self) -> Int:
        return product(self.layout.padded(self.shape))

    def offset(self, index: Sequence[Int]) -> Int:
        return self.layout.offset(index, self.shape)
