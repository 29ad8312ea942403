"""The table of operators, and what their signatures are written with."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from convolt.formats.signatures import choices_of
from convolt.graph.build import cast, constant
from convolt.graph.core import Tensor
from convolt.scalar.dtypes import DType

Ints: TypeAlias = Sequence[int]
Operand: TypeAlias = Tensor | float
Function = TypeVar("Function", bound=Callable[..., Tensor | Sequence[Tensor]])

#: These say where and how PyTorch keeps a tensor, and change none of its values.
_STORAGE = {"device", "layout", "pin_memory", "memory_format", "non_blocking", "copy", "implicit"}
_STORAGE |= {"cudnn_enable", "cudnn_enabled"}


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Tensor | Sequence[Tensor]]
    shaping: Collection[str]  # the arguments whose whole effect is on the shape or the type of `result`

    def objections(self, arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
        objections = []
        for name, value in list(arguments.items())[1:]:
            if name in self._keywords:
                if (choices := self.choices.get(name)) and value not in choices:
                    objections.append(f"{name}={value!r} is not supported (only {', '.join(map(repr, choices))})")
            elif name not in {*_STORAGE, *self.shaping} and (name not in defaults or value != defaults[name]):
                objections.append(f'argument "{name}" is not supported')
        return objections

    def __call__(self, arguments: Mapping[str, Any], result: Tensor) -> list[Tensor]:
        (_, first), *others = [*arguments.items(), ("result", result)]
        y = self.function(first, **{name: value for name, value in others if name in self._keywords})
        return [y] if isinstance(y, Tensor) else list(y)

    @cached_property
    def choices(self) -> dict[str, tuple[Any, ...]]:
        return choices_of(self._keywords)

    @cached_property
    def _keywords(self) -> dict[str, Any]:
        return {each.name: each.annotation for each in list(inspect.signature(self.function).parameters.values())[1:]}


#: By the name in `torch.ops.aten`.
OPERATORS: dict[str, Operator] = {}


def operator(*names: str, shaping: Collection[str] = ()) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(names, Operator(function, shaping)))
        return function

    return register


def axis_of(dim: int, x: Tensor) -> int:
    return dim % max(x.rank, 1)


def each_axis(values: Ints, count: int) -> list[int]:
    """One number may stand for all `count` axes."""
    return list(values) * count if len(values) == 1 else list(values)


def as_tensor(x: Operand, dtype: DType) -> Tensor:
    return cast(x, dtype) if isinstance(x, Tensor) else constant(x, dtype)


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x * weight if weight else x
    return x + bias if bias else x
