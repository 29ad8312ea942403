"""Hopper's asynchronous units: bulk copies into shared memory, and matrix products by a warpgroup of 128 threads.

Both run on while the threads go ahead. A copy reports to a `Signals`; products are awaited in groups.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from convolt.lang import ir
from convolt.lang.buffer import Buffer
from convolt.lang.kernel import Kernel
from convolt.lang.matrix import FragmentLayout
from convolt.lang.value import Value, Variable
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, alignment, bounds

WARPGROUP = 128
REGISTERS = 1 << 16  # of a multiprocessor
#: The rows of one product, the depth of its sum, and the elements in a swizzled row of 128 bytes.
ROWS, DEPTH, ROW = 64, 16, 64

_THREAD_STEPS = ((0, 2), (0, 4), (1, 0), (2, 0), (4, 0), (16, 0), (32, 0))
#: How a warpgroup holds the factor `a` of one product.
A_LAYOUT = FragmentLayout(_THREAD_STEPS, ((0, 1), (8, 0), (0, 8)))


def sums_layout(columns: int) -> FragmentLayout:
    return FragmentLayout(_THREAD_STEPS, ((0, 1), (8, 0), *FragmentLayout.moves(1, columns)[3:]))


def swizzled(offset: Int, row: Int) -> Int:
    """Where element `offset` of `row` lies, in rows of `ROW` elements from the start of a shared buffer.

    Its 16-byte piece is exchanged by the row's number, so that a column of pieces covers all the banks.
    """
    piece: Int = 0
    for bit in (1, 2, 4):
        piece += (offset // (8 * bit) + row // bit) % 2 * bit
    return row * ROW + piece * 8 + offset % 8


@dataclass(frozen=True)
class TensorMap:
    """How the copy engine sees a buffer: axes from the contiguous one outward, and the box that one copy moves.

    Strides are in elements, and multiples of 16 bytes. Outside the tensor it reads zeros.
    """

    slot: int
    dtype: DType
    sizes: Shape
    strides: Shape  # of all axes but the first
    box: tuple[int, ...]
    is_swizzled: bool  # then a row of the box is `ROW` elements

    @staticmethod
    def over(
        slot: int,
        dtype: DType,
        shape: Shape,
        strides: Shape,
        axes: Sequence[int],
        box: tuple[int, ...],
        is_swizzled: bool,
    ) -> TensorMap | None:
        """The map of a tensor's `axes`, if the copy engine can follow their strides."""
        first, *others = (strides[axis] for axis in axes)
        are_aligned = all(bounds(stride)[0] > 0 and alignment(stride * dtype.size) % 16 == 0 for stride in others)
        if first != 1 or not are_aligned or len(axes) > 5:
            return None
        return TensorMap(slot, dtype, tuple(shape[axis] for axis in axes), tuple(others), box, is_swizzled)


@dataclass(frozen=True)
class PatchMap(TensorMap):
    """A tensor of [channel, *space, item], from which a copy takes one tap of a run of windows (im2col).

    Its box is (channels, windows). The windows' corners follow each other by `steps`, from `first` to `last` along each
    axis of space, and run on into the next row and item.
    """

    first: tuple[int, ...]
    last: Shape
    steps: tuple[int, ...]


@dataclass(frozen=True)
class SharedMatrix:
    """A factor in swizzled shared memory, from element `start` on.

    Its rows of `ROW` elements run along the sum. If it `is_transposed` they run across it instead, and each further
    `ROW` of its width lies `pitch` elements on.
    """

    memory: Buffer
    start: Int
    is_transposed: bool = False
    pitch: int = 0


# Operations


@dataclass(eq=False)
class InitializeSignal(ir.Op):
    address: ir.Address
    arrivals: int


@dataclass(eq=False)
class Arrive(ir.Op):
    address: ir.Address
    nbytes: int  # that copies must also deliver in this phase


@dataclass(eq=False)
class AwaitPhase(ir.Op):
    address: ir.Address
    parity: ir.Result


@dataclass(eq=False)
class BulkCopy(ir.Op):
    map: TensorMap
    corner: tuple[ir.Result, ...]
    target: ir.Address
    signal: ir.Address


@dataclass(eq=False)
class BulkStore(ir.Op):
    """A copy out of shared memory, as a group of its own. What lies outside the tensor is dropped."""

    map: TensorMap
    corner: tuple[ir.Result, ...]
    source: ir.Address


@dataclass(eq=False)
class AwaitStores(ir.Op):
    pending: int


@dataclass(eq=False)
class WarpgroupBarrier(ir.Op):
    warpgroup: ir.Result


@dataclass(eq=False)
class Descriptor(ir.Result):
    """A `SharedMatrix`. It has no type that a kernel could use."""

    address: ir.Address
    is_transposed: bool
    pitch: int


@dataclass(eq=False)
class StartProduct(ir.Op):
    sums: ir.Variable
    a: ir.Result  # a fragment, or a descriptor
    b: Descriptor
    accumulates: ir.Result  # if not, the sums are replaced


@dataclass(eq=False)
class AwaitProducts(ir.Op):
    sums: ir.Variable
    pending: int


@dataclass(eq=False)
class OpenProducts(ir.Op):
    """Orders earlier accesses to registers before the products that follow."""


@dataclass(eq=False)
class CloseProducts(ir.Op):
    """Makes a group of the products since the last."""


@dataclass(eq=False)
class TransposeBlocks(ir.Op):
    source: ir.Address
    target: ir.Address


@dataclass(eq=False)
class PublishShared(ir.Op):
    """Orders this thread's accesses to shared memory before later ones by the asynchronous units."""


@dataclass(eq=False)
class SetRegisters(ir.Op):
    count: int
    is_increase: bool


# The kernel's side


class Signals:
    """`count` barriers in shared memory. Each goes to its next phase when `arrivals` threads have arrived.

    The workgroup must pass `k.barrier()` between making them and using them.
    """

    def __init__(self, k: Kernel, count: int, arrivals: int) -> None:
        self._k, self._memory = k, k.shared(DType.U32, 2 * count)
        with k.when(k.thread < 1):
            for number in range(count):
                k.builder.emit(InitializeSignal(self._address(number), arrivals))
            publish_shared(k)

    def arrive(self, number: Int, nbytes: int = 0) -> None:
        self._k.builder.emit(Arrive(self._address(number), nbytes))

    def wait(self, number: Int, phase: Int) -> None:
        """Until `phase`, counted from 0, is over. Phase -1 always is. No thread may fall two phases behind."""
        self._k.builder.emit(AwaitPhase(self._address(number), self._k.builder.index(phase % 2)))

    def copy(self, number: Int, map: TensorMap, corner: Sequence[Int], target: Buffer, start: Int) -> None:
        """Start to copy the box at `corner`. Its bytes count toward those that an `arrive` has announced.

        For a `PatchMap`, that is the first window's corner, followed by the tap's offset along each axis of space.
        """
        self._k.buffer(map.slot, map.dtype)
        place = tuple(self._k.builder.index(i) for i in corner)
        self._k.builder.emit(BulkCopy(map, place, target.address(start), self._address(number)))

    def _address(self, number: Int) -> ir.Address:
        return self._memory.address(2 * number)


class Sums:
    """A warpgroup's `ROWS` x `columns` of fp32 sums, laid out as `sums_layout` says."""

    def __init__(self, k: Kernel, columns: int) -> None:
        self._k, self._variable = k, Variable(k.constant(0, lanes=columns // 2))

    @contextmanager
    def group(self) -> Iterator[None]:
        """Products are started inside this, and awaited together."""
        self._k.builder.emit(OpenProducts())
        yield
        self._k.builder.emit(CloseProducts())

    def add_product(self, a: Value | SharedMatrix, b: SharedMatrix, is_first: Int = 0) -> None:
        """Start `sums += a @ b.T`, or `sums = a @ b.T` where `is_first` holds."""
        builder, factor = self._k.builder, a.op if isinstance(a, Value) else self._describe(a)
        builder.emit(StartProduct(self._variable.op, factor, self._describe(b), builder.condition(is_first < 1)))

    def wait(self, pending: int = 0) -> None:
        """Until all but the last `pending` groups are done."""
        self._k.builder.emit(AwaitProducts(self._variable.op, pending))

    @property
    def value(self) -> Value:
        return self._variable.value

    def _describe(self, matrix: SharedMatrix) -> Descriptor:
        address = matrix.memory.address(matrix.start)
        return self._k.builder.emit(Descriptor(ir.INDEX, address, matrix.is_transposed, matrix.pitch))


def start_store(k: Kernel, map: TensorMap, corner: Sequence[Int], source: Buffer, start: Int) -> None:
    k.buffer(map.slot, map.dtype)
    k.builder.emit(BulkStore(map, tuple(k.builder.index(i) for i in corner), source.address(start)))


def await_stores(k: Kernel, pending: int) -> None:
    """Until all but this thread's last `pending` stores have read their shared memory."""
    k.builder.emit(AwaitStores(pending))


def warpgroup_barrier(k: Kernel) -> None:
    k.builder.emit(WarpgroupBarrier(k.builder.index(k.thread // WARPGROUP)))


def transpose_blocks(k: Kernel, source: Buffer, row: Int, target: Buffer, new_row: Int) -> None:
    """A warp turns four 8 x 8 blocks in shared memory. Each run of 8 threads says where the rows of one start."""
    k.builder.emit(TransposeBlocks(source.address(row), target.address(new_row)))


def publish_shared(k: Kernel) -> None:
    k.builder.emit(PublishShared())


def set_registers(k: Kernel, count: int) -> None:
    """Give each thread of this warpgroup `count` registers. It starts with an equal share of the multiprocessor's."""
    k.builder.emit(SetRegisters(count, is_increase=count * k.threads > REGISTERS))
