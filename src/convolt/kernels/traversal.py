"""Threads take the tiles of a result in the order of its memory, so that neighbours touch the same lines."""

from collections.abc import Iterator
from dataclasses import dataclass

from convolt.graph.primitives import positions
from convolt.kernels.access import plain_strides
from convolt.kernels.formula import Sink
from convolt.kernels.layout import Blocked, Dense, Layout
from convolt.lang import Kernel
from convolt.scalar.index import Int, Shape, bounds, ceil_div, product


@dataclass(frozen=True)
class Traversal:
    tile: tuple[int, ...]  # of one thread, along each axis
    threads: int
    turns: int  # tiles for each thread

    def grid(self, out: Sink) -> Shape:
        return (ceil_div(product(count for _, count, _ in self._digits(out)), self.threads * self.turns),)

    def corners(self, k: Kernel, out: Sink) -> Iterator[Shape]:
        """A loop over the first elements of this thread's tiles."""
        digits, (workgroup,) = self._digits(out), k.workgroup(self.grid(out))
        counts = [count for _, count, _ in digits]
        for turn in k.loop(self.turns):
            number = (workgroup * self.turns + turn) * self.threads + k.thread
            with k.when(number < product(counts)):
                corner: list[Int] = [0] * len(out.shape)
                for (axis, _, step), i in zip(digits, k.unravel(number, counts), strict=True):
                    corner[axis] += i * step
                yield tuple(corner)

    def _digits(self, out: Sink) -> list[tuple[int, Int, int]]:
        """The digits of a tile's number, the slowest first, as (axis, count, step)."""
        shape, layout = out.shape, self._layout(out)
        digits = [(axis, ceil_div(shape[axis], self.tile[axis]), self.tile[axis]) for axis in layout.axes(len(shape))]
        if isinstance(layout, Blocked) and layout.block % (step := self.tile[layout.axis]) == 0:
            blocks = layout.axis, ceil_div(shape[layout.axis], layout.block), layout.block
            return [
                *digits[: layout.axis],
                blocks,
                *digits[layout.axis : -1],
                (layout.axis, layout.block // step, step),
            ]
        return digits

    @staticmethod
    def _layout(out: Sink) -> Layout:
        """An epilogue that does more than to transpose leaves no order to follow."""
        if out.operand.shape == out.shape and out.index == positions(out.shape):
            return out.operand.layout
        strides = plain[1] if (plain := plain_strides(out)) else ()
        return Dense(tuple(sorted(range(len(strides)), key=lambda axis: -bounds(strides[axis])[0])))
