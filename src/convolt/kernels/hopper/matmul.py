"""Matrix product on Hopper, straight from operands in any dense layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from convolt.kernels.access import plain_strides
from convolt.kernels.formula import Sink, Source
from convolt.kernels.hopper.output import Pair, SquareOutput
from convolt.kernels.hopper.pipeline import Pipeline, StreamSpec, StreamTiling
from convolt.lang import Kernel, MatrixUnit, Value
from convolt.lang.hopper import ROW, WARPGROUP, TensorMap, sums_layout
from convolt.scalar.index import Int, Shape, ceil_div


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


@dataclass(frozen=True)
class HopperMatMul(StreamSpec):
    a: Factor
    b: Factor
    depth: Int
    out: Sink
    unit: MatrixUnit
    tiling: StreamTiling

    def run(self, k: Kernel) -> None:
        slabs, rank, (rows, columns) = ceil_div(self.depth, ROW), len(self.out.shape), self.tiling.tile
        pipeline = Pipeline(k, self.tiling, self.a.map.dtype, slabs, (self.a.is_transposed, self.b.is_transposed))
        for is_producer in pipeline.roles():
            if is_producer:
                for turn, (*batch, row, column) in pipeline.each_tile(self.tiles):
                    for slab in k.loop(slabs):
                        a = self.a.boxes(batch, row * rows, slab * ROW)
                        pipeline.fill(turn, slab, a, self.b.boxes(batch, column * columns, slab * ROW))
            else:
                out, (top,) = SquareOutput(k, self.out, axes=(rank - 1, rank - 2)), pipeline.tops
                for turn, (*batch, row, column) in pipeline.each_tile(self.tiles):
                    (sums,) = pipeline.multiply(turn)
                    self.store(k, out, sums, (*batch, row * rows + top, column * columns), turn)
                out.close()

    def store(self, k: Kernel, out: SquareOutput, sums: Value, corner: Shape, turn: Int) -> None:
        (*others, left), layout, squares = corner, sums_layout(ROW), self.b.rows // ROW
        for square in range(squares):
            held = sums[square * layout.elements :]
            pairs = (
                Pair(*layout.place(k.thread % WARPGROUP, i), held[i : i + 2]) for i in range(0, layout.elements, 2)
            )
            out.store((*others, left + square * ROW), pairs, turn * squares + square)

    @property
    def tiles(self) -> Shape:
        *batch, rows, columns = self.out.shape
        return (*batch, *map(ceil_div, (rows, columns), self.tiling.tile))
