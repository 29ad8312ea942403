"""What tracing a kernel gives and emitters read: typed operations in SSA form, nested in loops and branches.

An operation is its own result, and is visible from where it stands to the end of its block. State that crosses the
end of a block lives in a `Variable`. Operands are never converted or broadcast implicitly.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import TypeAlias

from convolt.lang.matrix import MatrixUnit, Role
from convolt.scalar.dtypes import DType


@dataclass(frozen=True)
class Type:
    """A vector of `lanes` numbers; one lane is a scalar. With a `role`, one thread's fragment of a matrix."""

    dtype: DType
    lanes: int = 1
    role: Role | None = None


INDEX = Type(DType.INDEX)
BOOL = Type(DType.BOOL)


class Primitive(Enum):
    """The lane-by-lane operations. Operands share one type, which is never narrower than 32 bits, except as noted."""

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()  # integers count as unsigned, and the divisor is not zero
    NEGATE = auto()
    # Floats only.
    FMA = auto()  # a * b + c, rounded once or twice as the device prefers; the only arithmetic on fp16
    ABSOLUTE = auto()
    SQRT = auto()
    FMAX = auto()  # a number wins over a NaN
    # On GPUs only, as fast as they have them: within a few units in the last place, and denormals may become zero.
    EXP2 = auto()
    RECIPROCAL = auto()
    FLOOR = auto()
    ROUND = auto()  # to the nearest whole number, ties to even
    # Integers only.
    REMAINDER = auto()  # as DIVIDE
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()  # arithmetic if the type is signed
    DOT = auto()  # of (narrow, narrow, int32s): each int32 gains the products in its own four bytes; on a CPU only
    # Integers and booleans.
    AND = auto()
    OR = auto()
    XOR = auto()
    # Comparisons give booleans. With a NaN, only NOT_EQUAL holds.
    LESS = auto()
    LESS_EQUAL = auto()
    EQUAL = auto()
    NOT_EQUAL = auto()
    SELECT = auto()  # of (booleans, if true, if false)
    # CONVERT goes between a narrow type and its `widened` one, or between two wide ones (never booleans). Floats
    # become integers by truncation and must be in range; integers wrap; fp32 becomes fp16 by rounding to nearest even.
    CONVERT = auto()
    # bf16 is never converted: it is only bits here, and the language does the rest.
    BITCAST = auto()  # between types of one size


class Builtin(Enum):
    WORKGROUP = auto()  # workgroups are numbered along a single axis, and so are their threads
    THREAD = auto()
    # A kernel that uses a matrix unit numbers its threads by these two instead.
    SUBGROUP = auto()
    SUBGROUP_THREAD = auto()


@dataclass(frozen=True)
class Argument:
    """A buffer that is bound at launch. On a GPU it starts on a 16-byte boundary."""

    slot: int


@dataclass(frozen=True, eq=False)
class Shared:
    """Memory that lives as long as its workgroup, starts undefined, and is aligned for any use."""

    nbytes: int


@dataclass(frozen=True)
class Image:
    """A 2-D texture that is bound at launch. A texel is four `dtype`. One kernel either reads or writes it."""

    slot: int
    dtype: DType


Memory: TypeAlias = Argument | Shared


@dataclass(frozen=True)
class Address:
    """Element `base + offset` of `memory`, seen as an array of `dtype`. The sum is a multiple of `alignment`.

    `base` alone may be negative. `alignment` is a power of two, and counts elements.
    """

    memory: Memory
    dtype: DType
    base: Result
    offset: int
    alignment: int


@dataclass(eq=False)
class Op:
    @property
    def addresses(self) -> Iterator[Address]:
        return (value for value in vars(self).values() if isinstance(value, Address))

    @property
    def operands(self) -> Iterator[Result]:
        for value in vars(self).values():
            match value:
                case Result():
                    yield value
                case Address():
                    yield value.base
                case tuple():
                    yield from (item[0] if isinstance(item, tuple) else item for item in value)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()


Block: TypeAlias = list[Op]


@dataclass(eq=False)
class Result(Op):
    """An operation that gives a value and has no other effect."""

    type: Type


@dataclass(eq=False)
class Constant(Result):
    """The same number in every lane."""

    value: bool | int | float


@dataclass(eq=False)
class Parameter(Result):
    """An index that is given at launch."""

    number: int


@dataclass(eq=False)
class Identifier(Result):
    builtin: Builtin


@dataclass(eq=False)
class Compute(Result):
    primitive: Primitive
    arguments: tuple[Result, ...]


@dataclass(eq=False)
class Shuffle(Result):
    """A vector gathered from (value, lane) pairs: a broadcast, a slice, a concatenation or any mix of them."""

    sources: tuple[tuple[Result, int], ...]


@dataclass(eq=False)
class Load(Result):
    """Consecutive elements, a power of two of them. Where `mask` is false: zeros, and no access.

    The mask is a scalar, or on a CPU a vector.
    """

    address: Address
    mask: Result | None


@dataclass(eq=False)
class Store(Op):
    """The converse of `Load`."""

    address: Address
    value: Result
    mask: Result | None


@dataclass(eq=False)
class ReadTexel(Result):
    """Four fp32."""

    image: Image
    x: Result
    y: Result


@dataclass(eq=False)
class WriteTexel(Op):
    """Four fp32, which the image's type can hold exactly."""

    image: Image
    x: Result
    y: Result
    value: Result


@dataclass(eq=False)
class Prefetch(Op):
    """A hint to bring an address, which need not be valid, into the second-level cache."""

    address: Address


@dataclass(eq=False)
class Stream(Op):
    """On a CPU: a buffer starts on a cache line, and the whole lines that are stored to it should bypass the caches."""

    memory: Memory


@dataclass(eq=False)
class Variable(Result):
    """A register that can be assigned. It is only ever an operand of `Read` and `Assign`."""


@dataclass(eq=False)
class Read(Result):
    variable: Variable


@dataclass(eq=False)
class Assign(Op):
    variable: Variable
    value: Result


@dataclass(eq=False)
class Counter(Result):
    """The number of a loop's current iteration. Its `Loop` defines it; it stands in no block."""


@dataclass(eq=False)
class Loop(Op):
    """Runs `body` `count` times; never, if that is not positive. It should not be unrolled: Python does that."""

    counter: Counter
    count: Result
    body: Block = field(default_factory=list)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(eq=False)
class Branch(Op):
    condition: Result
    then: Block = field(default_factory=list)
    otherwise: Block = field(default_factory=list)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


@dataclass(eq=False)
class Barrier(Op):
    """Waits for the whole workgroup, and makes its stores to shared memory visible."""


@dataclass(eq=False)
class Recast(Result):
    """The same lanes with the role added or dropped: a vector as a fragment, or a fragment as a vector."""

    value: Result


@dataclass(eq=False)
class LoadFragment(Result):
    """The subgroup loads a factor from shared memory. Its rows are `pitch` elements apart and 16-byte aligned."""

    address: Address
    pitch: int


@dataclass(eq=False)
class MultiplyFragments(Result):
    """`sums + a @ b.T` on the matrix unit."""

    a: Result
    b: Result
    sums: Result


@dataclass(frozen=True)
class Function:
    """A traced kernel. It takes `buffers` buffers and `parameters` indices, and may leave some of them unused."""

    name: str
    buffers: int
    parameters: int
    threads: int
    occupancy: int  # workgroups that should fit on a multiprocessor; a hint, which limits registers
    matrix_unit: MatrixUnit | None
    body: Block
    previews: tuple[tuple[int, int], ...] = ()  # a hint: the (slot, bytes) of buffers that are worth fetching early

    @property
    def shared(self) -> list[Shared]:
        """Its shared memories, in order of first use."""
        used = (address.memory for op in walk(self.body) for address in op.addresses)
        return list(dict.fromkeys(memory for memory in used if isinstance(memory, Shared)))

    def place_shared(self, alignment: int) -> tuple[dict[Shared, int], int]:
        """An offset for each shared memory within one block, and that block's bytes. Small ones need less alignment."""
        offsets, end = {}, 0
        for memory in sorted(self.shared, key=lambda memory: -memory.nbytes):
            offsets[memory] = end + -end % min(alignment, 1 << (memory.nbytes - 1).bit_length())
            end = offsets[memory] + memory.nbytes
        return offsets, end

    @property
    def images(self) -> dict[Image, bool]:
        """Each image, and whether it is written."""
        return {
            op.image: isinstance(op, WriteTexel) for op in walk(self.body) if isinstance(op, ReadTexel | WriteTexel)
        }

    @property
    def written(self) -> set[Memory]:
        return {op.address.memory for op in walk(self.body) if isinstance(op, Store)}


def walk(block: Block) -> Iterator[Op]:
    """Every operation in `block`, at any depth, in program order."""
    for op in block:
        yield op
        for inner in op.blocks:
            yield from walk(inner)


def without_dead_code(function: Function) -> Function:
    live: set[Op] = set()

    def sweep(block: Block) -> Block:
        kept = []
        for op in reversed(block):
            if op in live or not isinstance(op, Result):
                for inner in op.blocks:
                    inner[:] = sweep(inner)
                live.update(op.operands)
                kept.append(op)
        return kept[::-1]

    return replace(function, body=sweep(function.body))
