"""Where the elements of a tensor lie in its memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from convolt.lang import Buffer, Kernel
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, bounds, ceil_div, product, ravel, round_up

CHANNELS = 1
#: The slot of a tensor that one layer of a kernel hands to the next, and that is never in a buffer.
ON_CHIP = -1
_SMALL_BYTES = 256 << 10  # of biases and the like, whose first touch would otherwise wait for main memory


class Layout(ABC):
    @abstractmethod
    def offset(self, index: Sequence[Int], shape: Shape) -> Int: ...

    @abstractmethod
    def axes(self, rank: int) -> tuple[int, ...]:
        """From the one with the largest stride to the one with the smallest."""

    def padded(self, shape: Shape) -> Shape:
        """The elements that exist in memory."""
        return shape

    def elements(self, shape: Shape) -> Int:
        return product(self.padded(shape))


@dataclass(frozen=True)
class Dense(Layout):
    """No gaps, with the axes in `order`; by default, row-major."""

    order: tuple[int, ...] = ()

    def offset(self, index: Sequence[Int], shape: Shape) -> Int:
        axes = self.axes(len(shape))
        return ravel([index[axis] for axis in axes], [shape[axis] for axis in axes])

    def axes(self, rank: int) -> tuple[int, ...]:
        return self.order or tuple(range(rank))


@dataclass(frozen=True)
class Strided(Layout):
    """A view of somebody else's memory. Its strides are baked into kernels."""

    strides: tuple[int, ...]
    start: int

    def offset(self, index: Sequence[Int], shape: Shape) -> Int:
        return self.start + sum(i * stride for i, stride in zip(index, self.strides, strict=True))

    def axes(self, rank: int) -> tuple[int, ...]:
        return tuple(sorted(range(rank), key=lambda axis: -abs(self.strides[axis])))

    def elements(self, shape: Shape) -> Int:
        return (
            self.start + sum((size - 1) * max(stride, 0) for size, stride in zip(shape, self.strides, strict=True)) + 1
        )


@dataclass(frozen=True)
class Blocked(Layout):
    """Row-major, but for one axis, which is cut into blocks: `[N][C / block][*space][block]`.

    The spare lanes of the last block exist, so that it can be moved whole, but what they hold is undefined.
    """

    block: int
    axis: int = CHANNELS
    image_width: int = 0  # in texels, if the memory is an image; a block is then a texel

    def offset(self, index: Sequence[Int], shape: Shape) -> Int:
        axis, blocks = self.axis, ceil_div(shape[self.axis], self.block)
        block, lane = (0, index[axis]) if blocks == 1 else (index[axis] // self.block, index[axis] % self.block)
        return ravel(_with(index, axis, block), _with(shape, axis, blocks)) * self.block + lane

    def axes(self, rank: int) -> tuple[int, ...]:
        return (*(axis for axis in range(rank) if axis != self.axis), self.axis)

    def padded(self, shape: Shape) -> Shape:
        return _with(shape, self.axis, round_up(shape[self.axis], self.block))


ROW_MAJOR = Dense()


def is_image(layout: Layout) -> bool:
    return isinstance(layout, Blocked) and layout.image_width > 0


@dataclass(frozen=True)
class Operand:
    """A tensor in the memory that a kernel gets at `slot`."""

    slot: int
    dtype: DType
    shape: Shape
    layout: Layout

    def offset(self, index: Sequence[Int]) -> Int:
        return self.layout.offset(index, self.shape)

    def open(self, k: Kernel, is_constant: bool = False) -> Buffer:
        if isinstance(self.layout, Blocked) and self.layout.image_width:
            return k.texture(self.slot, self.dtype, self.layout.image_width)
        if is_constant and bounds(nbytes := self.layout.elements(self.shape) * self.dtype.size)[1] <= _SMALL_BYTES:
            k.preview(self.slot, nbytes)
        return k.buffer(self.slot, DType.U8 if self.dtype is DType.BOOL else self.dtype, is_constant)


def _with(items: Sequence[Int], axis: int, item: Int) -> Shape:
    return (*items[:axis], item, *items[axis + 1 :])
