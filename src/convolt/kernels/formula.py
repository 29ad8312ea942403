"""The elementwise work that is fused into a kernel's loads and stores.

A formula gives one element, as a list of steps that refer to earlier ones by number; the last is the result. Its
indices are written in the `positions` of that element.
"""

from dataclasses import dataclass
from typing import TypeAlias

from convolt.kernels.layout import Operand
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, position


@dataclass(frozen=True)
class Given:
    """What the kernel itself has computed for this element. Only a reduction has more than one such thing."""

    number: int = 0


@dataclass(frozen=True)
class Literal:
    value: float
    dtype: DType
    is_negative: bool  # so that the two zeros differ


@dataclass(frozen=True)
class Read:
    """An element of an operand; zero, without touching memory, where the condition fails."""

    operand: Operand
    index: Shape
    where: Int = 1


@dataclass(frozen=True)
class Apply:
    function: str
    arguments: tuple[int, ...]


@dataclass(frozen=True)
class Convert:
    dtype: DType
    argument: int


@dataclass(frozen=True)
class Choose:
    condition: Int
    then: int
    otherwise: int


@dataclass(frozen=True)
class Number:
    """An index as an int32."""

    index: Int


@dataclass(frozen=True)
class Pick:
    """The converse. From here on, indices may use `place`, which is the argument clamped to `range(size)`."""

    argument: int
    size: Int

    @property
    def name(self) -> str:
        return f"pick{self.argument}:{self.size}"

    @property
    def place(self) -> Int:
        return position(self.name, self.size)


@dataclass(frozen=True)
class Watch:
    """The argument as it is, on its way to becoming fp16. If it is too large for that, the flag at `slot` is set."""

    argument: int
    slot: int


Step: TypeAlias = Given | Literal | Read | Apply | Convert | Choose | Number | Pick | Watch
Formula: TypeAlias = tuple[Step, ...]


@dataclass(frozen=True)
class Source:
    """A tensor of `shape` that is computed as it is loaded."""

    shape: Shape
    formula: Formula


@dataclass(frozen=True)
class Sink:
    """What becomes of a kernel's result of `shape`: each element goes through `formula` and is written.

    It lands at `index` of `operand` if `where` holds, and is dropped otherwise.
    """

    shape: Shape
    formula: Formula
    operand: Operand
    index: Shape
    where: Int = 1
