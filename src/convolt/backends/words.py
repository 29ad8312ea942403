"""How GPU emitters keep vectors: as separate 32-bit registers, with narrow numbers packed several to a word.
A 64-bit integer counts as one register.

A GPU has no vector arithmetic within a thread, so nothing is lost. Shuffles cost nothing, and fp16 data that is only
moved is never unpacked, so it needs no fp16 support from the device.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from convolt.lang import ir
from convolt.scalar.dtypes import DType

Register = TypeVar("Register")


class Lane(NamedTuple, Generic[Register]):
    """One number: a register and, if the number is narrow, its place there. Other bits of the word are arbitrary."""

    register: Register
    place: int = 0


def per_word(dtype: DType) -> int:
    return 1 if dtype is dtype.widened else 4 // dtype.size


def is_long(dtype: DType) -> bool:
    return dtype in (DType.I64, DType.U64)


def unpack(words: Sequence[Register], dtype: DType, count: int) -> list[Lane[Register]]:
    """The first `count` numbers in `words`."""
    return [Lane(word, place) for word in words for place in range(per_word(dtype))][:count]


def pack(
    lanes: Sequence[Lane[Register]], dtype: DType, merge: Callable[[Sequence[Lane[Register]]], Register]
) -> list[Register]:
    """`lanes` as whole words. `merge` makes a word of those that are not in one already, in order."""
    groups = [lanes[start : start + per_word(dtype)] for start in range(0, len(lanes), per_word(dtype))]
    return [
        group[0].register if list(group) == unpack([group[0].register], dtype, len(group)) else merge(group)
        for group in groups
    ]


def access_bytes(address: ir.Address, lanes: int) -> int:
    """The widest single access that `lanes` elements at `address` can be moved in."""
    return min(min(lanes, address.alignment) * address.dtype.size, 16)


def pieces(address: ir.Address, lanes: int, nbytes: int) -> Iterator[tuple[int, slice]]:
    """An access in pieces of `nbytes`: each one's offset from the base in bytes, and its lanes."""
    step = nbytes // address.dtype.size
    for first in range(0, lanes, step):
        yield (address.offset + first) * address.dtype.size, slice(first, first + step)


def pairs(lanes: Sequence[Lane[Register]]) -> list[list[Register]]:
    """The registers two by two. An odd one out is paired with itself."""
    registers = [lane.register for lane in (*lanes, lanes[-1])]
    return [registers[first : first + 2] for first in range(0, len(lanes), 2)]


def repeated(number: float, dtype: DType) -> int:
    """The register that holds `number` in each of its places."""
    return int.from_bytes((dtype.numpy.type(number).tobytes() * 4)[: 8 if is_long(dtype) else 4], "little")
