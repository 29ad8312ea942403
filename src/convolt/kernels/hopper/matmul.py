"""Matrix product on Hopper, straight from operands in any dense layout.

producer:   for each tile, for each 64 of the sum: copy a slab of a and a slab of b into the ring
consumers:  for each tile: multiply the slabs as they land, each consumer its own rows; then store
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from convolt.kernels.access import plain_strides
from convolt.kernels.formula import Sink, Source
from convolt.kernels.hopper.output import Pair, SquareOutput
from convolt.kernels.hopper.ring import CONSUMERS, THREADS, WARP, Ring, roles
from convolt.kernels.spec import KernelSpec
from convolt.lang import Kernel, MatrixUnit
from convolt.lang.hopper import DEPTH, ROW, ROWS, WARPGROUP, SharedMatrix, Sums, TensorMap, sums_layout
from convolt.scalar.index import Int, Shape, ceil_div, minimum, product

_TILE_ROWS = CONSUMERS * ROWS


@dataclass(frozen=True)
class Factor:
    """A batch of matrices of [rows, sum], as the copy engine reads it."""

    map: TensorMap
    rows: int  # in a slab
    is_transposed: bool  # whether the rows, and not the sum, are contiguous
    batch_axes: tuple[int, ...]  # those along which it is not broadcast

    @staticmethod
    def of(source: Source, rows: int) -> Factor | None:
        """None unless `source` is just a read, with strides that the copy engine can follow."""
        if not (plain := plain_strides(source)):
            return None
        operand, strides = plain
        *batch, row, depth = range(len(strides))
        is_transposed, batch = strides[depth] != 1, [axis for axis in batch if strides[axis] != 0]
        axes = [row, depth, *batch] if is_transposed else [depth, row, *batch]
        box = (ROW, ROW if is_transposed else rows, *[1] * len(batch))
        map = TensorMap.over(operand.slot, operand.dtype, source.shape, strides, axes, box, is_swizzled=True)
        return Factor(map, rows, is_transposed, tuple(batch)) if map else None

    def boxes(self, batch: Sequence[Int], row: Int, depth: Int) -> list[tuple[TensorMap, Shape]]:
        """Those that make up one slab."""
        corners = [(row + i, depth) for i in range(0, self.rows, ROW)] if self.is_transposed else [(depth, row)]
        return [(self.map, (*corner, *(batch[axis] for axis in self.batch_axes))) for corner in corners]

    def part(self, ring: Ring, slab: Int, row: Int, step: int) -> SharedMatrix:
        """One step of the sum within the slab that starts at `slab`, from `row` on."""
        start = slab + row * ROW + step * DEPTH * (ROW if self.is_transposed else 1)
        return SharedMatrix(ring.memory, start, self.is_transposed, ROW * ROW * self.is_transposed)


@dataclass(frozen=True)
class HopperMatMul(KernelSpec):
    a: Factor
    b: Factor
    depth: Int
    out: Sink
    unit: MatrixUnit
    multiprocessors: int
    stages: int

    def run(self, k: Kernel) -> None:
        slabs = ceil_div(self.depth, ROW)
        ring = Ring(
            k, self.a.map.dtype, (self.a.rows + self.b.rows) * ROW, self.stages, 1, CONSUMERS * WARPGROUP // WARP
        )
        for is_producer in roles(k):
            if is_producer:
                with k.when(k.thread % WARPGROUP < 1):
                    for turn, (*batch, top, left) in self._each_tile(k):
                        for slab in k.loop(slabs):
                            boxes = self.a.boxes(batch, top, slab * ROW) + self.b.boxes(batch, left, slab * ROW)
                            ring.fill(turn * slabs + slab, boxes)
            else:
                sums, rank = Sums(k, self.b.rows), len(self.out.shape)
                out = SquareOutput(k, self.out, axes=(rank - 1, rank - 2))
                for turn, corner in self._each_tile(k):
                    self.multiply(k, ring, sums, turn * slabs, slabs)
                    self.store_tile(k, out, sums, corner, turn)
                out.close()

    def multiply(self, k: Kernel, ring: Ring, sums: Sums, first: Int, slabs: Int) -> None:
        """One group of products is always in flight, so a slab is released one turn late."""
        is_leader = k.thread % WARP < 1
        for slab in k.loop(slabs):
            ring.acquire(first + slab)
            start = ring.start(first + slab)
            with sums.group():
                for step in range(ROW // DEPTH):
                    a = self.a.part(ring, start, k.thread // WARPGROUP * ROWS, step)
                    b = self.b.part(ring, start + self.a.rows * ROW, 0, step)
                    sums.add_product(a, b, is_first=(slab < 1) & (step == 0))
            sums.wait(pending=1)
            with k.when(is_leader & (slab > 0)):
                ring.release(first + slab - 1)
        sums.wait()
        with k.when(is_leader):
            ring.release(first + slabs - 1)

    def store_tile(self, k: Kernel, out: SquareOutput, sums: Sums, corner: Shape, turn: Int) -> None:
        (*batch, top, left), layout, squares = corner, sums_layout(ROW), self.b.rows // ROW
        for square in range(squares):
            held = sums.value[square * layout.elements :]
            pairs = (
                Pair(*layout.place(k.thread % WARPGROUP, i), held[i : i + 2]) for i in range(0, layout.elements, 2)
            )
            out.store((*batch, top + k.thread // WARPGROUP * ROWS, left + square * ROW), pairs, turn * squares + square)

    @property
    def grid(self) -> Shape:
        return (minimum(product(self.tiles), self.multiprocessors),)

    @property
    def threads(self) -> int:
        return THREADS

    @property
    def matrix_unit(self) -> MatrixUnit:
        return self.unit

    @property
    def tiles(self) -> Shape:
        *batch, rows, columns = self.out.shape
        return (*batch, ceil_div(rows, _TILE_ROWS), ceil_div(columns, self.b.rows))

    def _each_tile(self, k: Kernel) -> Iterator[tuple[Int, Shape]]:
        (workgroup,) = k.workgroup(self.grid)
        for turn in k.loop(ceil_div(product(self.tiles) - workgroup, self.multiprocessors)):
            *batch, row, column = k.unravel(turn * self.multiprocessors + workgroup, self.tiles)
            yield turn, (*batch, row * _TILE_ROWS, column * self.b.rows)
