"""Elementwise work that no other kernel has absorbed. All of it is in the output's formula."""

from dataclasses import dataclass

from convolt.kernels.access import Output
from convolt.kernels.formula import Sink
from convolt.kernels.spec import KernelSpec
from convolt.kernels.traversal import Traversal
from convolt.lang import Kernel, lanes
from convolt.scalar.index import Shape, inside


@dataclass(frozen=True)
class MapKernel(KernelSpec):
    out: Sink
    traversal: Traversal  # its tile is a vector along one axis

    def run(self, k: Kernel) -> None:
        out, tile = Output(k, self.out), self.traversal.tile
        for corner in self.traversal.corners(k, self.out):
            for _ in k.cases(inside([i + size - 1 for i, size in zip(corner, tile, strict=True)], out.shape)):
                out.store([i + lanes(size) for i, size in zip(corner, tile, strict=True)])

    @property
    def grid(self) -> Shape:
        return self.traversal.grid(self.out)

    @property
    def threads(self) -> int:
        return self.traversal.threads
