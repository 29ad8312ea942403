"""A matrix product whose two factors each stream through a ring, a slab of 64 terms of the sum at a time.

producer:   for each tile, for each slab: copy its boxes of a and of b into the rings
consumers:  for each tile: multiply the slabs as they land, each consumer its own rows; then store

A slab of a may serve several of b, moved down by one row for each. Those are the taps along a row of a convolution.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from convolt.kernels.hopper.ring import CONSUMERS, THREADS, WARP, Boxes, Ring, roles
from convolt.kernels.spec import KernelSpec
from convolt.lang import Kernel, MatrixUnit, Value
from convolt.lang.hopper import DEPTH, ROW, ROWS, WARPGROUP, SharedMatrix, Sums
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, ceil_div, minimum, product


@dataclass(frozen=True)
class StreamTiling:
    tile: tuple[int, int]  # rows of a, and of b
    stages: tuple[int, int]  # slabs in the ring of each
    multiprocessors: int
    occupancy: int = 1  # workgroups on each; with two, one multiplies while the other stores
    shifts: int = 1  # slabs of b for each of a

    @property
    def slab_rows(self) -> tuple[int, int]:
        return self.tile[0] + self.shifts - 1, self.tile[1]

    @property
    def threads(self) -> int:
        """Two workgroups have registers enough only if each producer is a single warp."""
        return THREADS if self.occupancy == 1 else CONSUMERS * WARPGROUP + WARP

    def grid(self, tiles: Shape) -> Shape:
        return (minimum(product(tiles), self.multiprocessors * self.occupancy),)


class StreamSpec(KernelSpec):
    """A kernel that runs its `tiles` through a `Pipeline`."""

    unit: MatrixUnit
    tiling: StreamTiling

    @property
    @abstractmethod
    def tiles(self) -> Shape: ...

    @property
    def grid(self) -> Shape:
        return self.tiling.grid(self.tiles)

    @property
    def threads(self) -> int:
        return self.tiling.threads

    @property
    def matrix_unit(self) -> MatrixUnit:
        return self.unit


class Pipeline:
    """`turned` says of each factor whether its rows, and not the sum, are contiguous in the slabs.

    In each turn, `extras` more slabs of b follow those of the product, for the consumers to use as they will.
    """

    def __init__(
        self,
        k: Kernel,
        tiling: StreamTiling,
        dtype: DType,
        slabs: Int,
        turned: tuple[bool, bool] = (False, False),
        extras: int = 0,
    ) -> None:
        self._extras = extras
        self._k, self._tiling, self._slabs, self._turned, k.occupancy = k, tiling, slabs, turned, tiling.occupancy
        readers, rings = CONSUMERS * WARPGROUP // WARP, zip(tiling.slab_rows, tiling.stages, strict=True)
        self._a, self._b = (Ring(k, dtype, rows * ROW, stages, 1, readers) for rows, stages in rings)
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

    def fill(self, turn: Int, slab: Int, a: Boxes, *b: Boxes) -> None:
        self._a.fill(turn * self._slabs + slab, a)
        for shift, boxes in enumerate(b):
            self._b.fill(self._b_number(turn, slab, shift), boxes)

    def fill_extra(self, turn: Int, extra: int, boxes: Boxes) -> None:
        self._b.fill(self._b_number(turn, self._slabs, extra), boxes)

    def multiply(self, turn: Int) -> list[Value]:
        """The sums from each of `tops` on. One group of products is always in flight, so a slab is released late."""
        k, first = self._k, turn * self._slabs
        sums = [Sums(k, self._tiling.tile[1]) for _ in self.tops]
        for slab in k.loop(self._slabs):
            self._a.acquire(first + slab)
            for shift in range(self._tiling.shifts):
                self._b.acquire(number := self._b_number(turn, slab, shift))
                with sums[0].group():
                    for step in range(ROW // DEPTH):
                        b = _part(self._b, number, 0, step, self._turned[1])
                        for top, each in zip(self.tops, sums, strict=True):
                            a = _part(self._a, first + slab, top + shift, step, self._turned[0])
                            each.add_product(a, b, is_first=(slab < 1) & (shift == step == 0))
                self._retire(sums, 1, first + slab if shift == 0 else None, number, where=slab + shift > 0)
        self._retire(sums, 0, first + self._slabs, self._b_number(turn, self._slabs, 0))
        return [each.value for each in sums]

    def multiply_extras(
        self, turn: Int, factors: Sequence[Sequence[Value]], sums: Sequence[Sequence[Sums]], is_first: Int
    ) -> None:
        """Add `factors[top] @ b.T` to `sums[extra][top]`. An extra is squares that follow each other along the sum."""
        for extra, own in enumerate(sums):
            self._b.acquire(number := self._b_number(turn, self._slabs, extra))
            with own[0].group():
                for step, fragments in enumerate(zip(*factors, strict=True)):
                    square, within = divmod(step, ROW // DEPTH)
                    b = _part(self._b, number, square * ROW, within, False)
                    for a, each in zip(fragments, own, strict=True):
                        each.add_product(a, b, is_first & (step == 0))
            if extra:
                self._retire(sums[extra - 1], 1, None, number)
        self._retire(sums[-1], 0, None, number + 1)

    def _b_number(self, turn: Int, slab: Int, shift: int) -> Int:
        return turn * self._extras + (turn * self._slabs + slab) * self._tiling.shifts + shift

    def _retire(self, sums: Sequence[Sums], pending: int, a: Int | None, b: Int, where: Int = 1) -> None:
        """Wait for all but the `pending` groups, and release the slabs that come before `a` and `b`."""
        for each in sums:
            each.wait(pending)
        with self._k.when((self._k.thread % WARP < 1) & where):
            self._b.release(b - 1)
            if a is not None:
                self._a.release(a - 1)


def _part(ring: Ring, slab: Int, row: Int, step: int, is_turned: bool) -> SharedMatrix:
    start = ring.start(slab) + row * ROW + step * DEPTH * (ROW if is_turned else 1)
    return SharedMatrix(ring.memory, start, is_turned, ROW * ROW * is_turned)
