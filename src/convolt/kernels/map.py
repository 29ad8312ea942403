"""Elementwise work that no other kernel has absorbed. All of it is in the output's formula.

The tensor is cut into vectors along the axis that is contiguous in the output, and these are taken in memory order.
"""

from dataclasses import dataclass

from convolt.kernels.access import Output
from convolt.kernels.formula import Sink
from convolt.kernels.layout import CHANNELS
from convolt.kernels.spec import KernelSpec
from convolt.lang import Kernel, lanes
from convolt.scalar.index import Int, Shape, ceil_div, inside, product


@dataclass(frozen=True)
class MapKernel(KernelSpec):
    out: Sink
    width: int  # of a vector; it divides the output's channel block, if that has one
    workgroup_threads: int
    vectors_per_thread: int

    @property
    def threads(self) -> int:
        return self.workgroup_threads

    @property
    def grid(self) -> Shape:
        return (ceil_div(product(self._vectors), self.threads * self.vectors_per_thread),)

    def run(self, k: Kernel) -> None:
        out = Output(k, self.out)
        (workgroup,) = k.workgroup(self.grid)
        for turn in k.loop(self.vectors_per_thread):
            number = (workgroup * self.vectors_per_thread + turn) * self.threads + k.thread
            with k.when(number < product(self._vectors)):
                place = k.unravel(number, self._vectors)
                for _ in k.cases(inside(self._index(place, self.width - 1), out.shape)):
                    out.store(self._index(place, lanes(self.width)))

    @property
    def _vectors(self) -> Shape:
        shape, block = self.out.shape, self.out.operand.layout.block
        if block > 1:
            return (shape[0], ceil_div(shape[CHANNELS], block), *shape[2:], block // self.width)
        return (*shape[:-1], ceil_div(shape[-1], self.width)) if shape else ()

    def _index(self, place: Shape, lane: Int) -> Shape:
        if (block := self.out.operand.layout.block) > 1:
            n, number, *pixel, vector = place
            return (n, number * block + vector * self.width + lane, *pixel)
        return (*place[:-1], place[-1] * self.width + lane) if place else ()
