"""A matrix product whose two factors stream through the ring, a slab of 64 terms of the sum at a time.

producer:   for each tile, for each slab: copy its boxes of a and of b into the ring
consumers:  for each tile: multiply the slabs as they land, each consumer its own rows; then store
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from convolt.kernels.hopper.ring import CONSUMERS, THREADS, WARP, Ring, roles
from convolt.lang import Kernel, Value
from convolt.lang.hopper import DEPTH, ROW, ROWS, WARPGROUP, SharedMatrix, Sums, TensorMap
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, ceil_div, minimum, product


@dataclass(frozen=True)
class StreamTiling:
    tile: tuple[int, int]  # rows of a, and of b
    stages: int  # slabs in the ring
    multiprocessors: int
    occupancy: int = 1  # workgroups on each; with two, one multiplies while the other stores

    @property
    def threads(self) -> int:
        """Two workgroups have registers enough only if each producer is a single warp."""
        return THREADS if self.occupancy == 1 else CONSUMERS * WARPGROUP + WARP

    def grid(self, tiles: Shape) -> Shape:
        return (minimum(product(tiles), self.multiprocessors * self.occupancy),)


class Pipeline:
    """`turned` says of each factor whether its rows, and not the sum, are contiguous in the slabs."""

    def __init__(
        self, k: Kernel, tiling: StreamTiling, dtype: DType, slabs: Int, turned: tuple[bool, bool] = (False, False)
    ) -> None:
        self._k, self._tiling, self._slabs, self._turned, k.occupancy = k, tiling, slabs, turned, tiling.occupancy
        self._ring = Ring(k, dtype, sum(tiling.tile) * ROW, tiling.stages, 1, CONSUMERS * WARPGROUP // WARP)
        share = tiling.tile[0] // CONSUMERS
        #: Where this consumer's products start, among the rows of a tile.
        self.tops = [k.thread // WARPGROUP * share + row for row in range(0, share, ROWS)]

    def roles(self) -> Iterator[bool]:
        """A branch on whether this is the one thread that copies."""
        k = self._k
        for is_producer in roles(k, producer_registers=40):
            with k.when(k.thread % WARPGROUP < 1 if is_producer else 1):
                yield is_producer

    def each_tile(self, tiles: Shape) -> Iterator[tuple[Int, Shape]]:
        """A loop over this workgroup's turns and their tiles."""
        k, step = self._k, self._tiling.multiprocessors * self._tiling.occupancy
        (workgroup,) = k.workgroup(self._tiling.grid(tiles))
        for turn in k.loop(ceil_div(product(tiles) - workgroup, step)):
            yield turn, k.unravel(turn * step + workgroup, tiles)

    def fill(self, turn: Int, slab: Int, boxes: Sequence[tuple[TensorMap, Sequence[Int]]]) -> None:
        self._ring.fill(turn * self._slabs + slab, boxes)

    def multiply(self, turn: Int) -> list[Value]:
        """The sums from each of `tops` on. One group of products is always in flight, so a slab is released late."""
        k, ring, (rows, columns), first = self._k, self._ring, self._tiling.tile, turn * self._slabs
        sums, is_leader = [Sums(k, columns) for _ in self.tops], k.thread % WARP < 1
        for slab in k.loop(self._slabs):
            ring.acquire(first + slab)
            start = ring.start(first + slab)
            with sums[0].group():
                for step in range(ROW // DEPTH):
                    b = self._part(start + rows * ROW, step, self._turned[1])
                    for top, each in zip(self.tops, sums, strict=True):
                        a = self._part(start + top * ROW, step, self._turned[0])
                        each.add_product(a, b, is_first=(slab < 1) & (step == 0))
            for each in sums:
                each.wait(pending=1)
            with k.when(is_leader & (slab > 0)):
                ring.release(first + slab - 1)
        for each in sums:
            each.wait()
        with k.when(is_leader):
            ring.release(first + self._slabs - 1)
        return [each.value for each in sums]

    def _part(self, start: Int, step: int, is_turned: bool) -> SharedMatrix:
        start += step * DEPTH * (ROW if is_turned else 1)
        return SharedMatrix(self._ring.memory, start, is_turned, ROW * ROW * is_turned)
