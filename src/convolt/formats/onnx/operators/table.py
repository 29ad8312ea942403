"""The table of operators, and what their signatures are written with."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, TypeAlias, TypeVar

from convolt.errors import ModelError
from convolt.formats.onnx.tensors import element_type
from convolt.formats.signatures import choices_of, keywords_of
from convolt.graph.core import Tensor
from convolt.graph.sizes import as_sizes, require_constant
from convolt.scalar.dtypes import Array
from convolt.scalar.index import Int

Ints: TypeAlias = Sequence[int]
Sizes: TypeAlias = list[Int]
TypeCode: TypeAlias = Annotated[int, "the number of an element type"]
Function = TypeVar("Function", bound=Callable[..., Tensor | Sequence[Tensor]])
Item = TypeVar("Item")

MICROSOFT = "com.microsoft"


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Tensor | Sequence[Tensor]]
    sets_type: bool  # whether a result of fp32 is that, whatever the floats that it was given stood for
    takes: Callable[..., Any] | None  # the function whose attributes it takes too, and passes on

    def objections(self, attributes: Mapping[str, Any]) -> list[str]:
        objections = []
        for name, value in attributes.items():
            if name not in self._keywords:
                objections.append(f'attribute "{name}" is not supported')
            elif (choices := self.choices.get(name)) and value not in choices:
                objections.append(f'{name} "{value}" is not supported (only {", ".join(map(str, choices))})')
            elif self._keywords[name] == TypeCode and isinstance(value, int) and value:
                try:
                    element_type(value)
                except ModelError as error:
                    objections.append(f'attribute "{name}": {error}')
        return objections

    def __call__(self, inputs: Sequence[Tensor | None], attributes: Mapping[str, Any], **context: int) -> list[Tensor]:
        slots = self._slots
        arguments = [x and _convert(x, slots[min(number, len(slots) - 1)]) for number, x in enumerate(inputs)]
        wanted = {name: value for name, value in context.items() if name in self._keywords}
        result = self.function(*arguments, **{**wanted, **attributes})
        return [result] if isinstance(result, Tensor) else list(result)

    @cached_property
    def choices(self) -> dict[str, tuple[Any, ...]]:
        return choices_of(self._keywords)

    @cached_property
    def _keywords(self) -> dict[str, Any]:
        return {**(keywords_of(self.takes) if self.takes else {}), **keywords_of(self.function)}

    @cached_property
    def _slots(self) -> list[Any]:
        parameters = inspect.signature(self.function).parameters.values()
        return [each.annotation for each in parameters if each.kind < each.KEYWORD_ONLY]


#: By domain and name.
OPERATORS: dict[tuple[str, str], Operator] = {}


def operator(
    *names: str, domain: str = "", sets_type: bool = False, takes: Callable[..., Any] | None = None
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS.update({(domain, name): Operator(function, sets_type, takes) for name in names})
        return function

    return register


def axis_of(axis: Int, rank: int) -> int:
    if not -rank <= int(axis) < rank:
        raise ModelError(f"there is no axis {axis} among {rank}")
    return int(axis) % rank


def axes_of(axes: Iterable[Int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    if len(set(found)) < len(found):
        raise ModelError(f"the axes {found} repeat")
    return found


def pairs(items: Sequence[Item]) -> list[tuple[Item, Item]]:
    """ONNX lists the starts for all axes, and then the ends."""
    return list(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))


def _convert(x: Tensor, annotation: Any) -> Tensor | Array | Sizes | None:
    if annotation in (Sizes, Sizes | None):
        return as_sizes(x)
    if annotation in (Array, Array | None):
        return require_constant(x)
    return x
