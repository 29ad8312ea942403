"""The table of layers, and what their signatures are written with."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from functools import cached_property, partial
from typing import Any, Literal, TypeAlias, TypeVar, get_args, get_origin

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.expressions import Expression
from convolt.formats.ncnn.param import Value
from convolt.formats.ncnn.weights import MismatchError, Weights
from convolt.formats.signatures import choices_of, keywords_of
from convolt.graph.core import Tensor

Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]
Flag: TypeAlias = Literal[0, 1]
#: Width first. None where the file gives nothing.
PerAxis: TypeAlias = Sequence[int | None]
Keys: TypeAlias = Mapping[str, int | tuple[int, ...]]
Forward: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
Function = TypeVar("Function", bound=Callable[..., Any])

#: In a parameter's place: "whatever is left", "as it is", or a padding that follows from the input's size.
AUTO = -233

#: Any layer may say what shapes to expect, and which of ncnn's faster paths to avoid. Neither changes a result.
_HINTS = (30, 31)


@dataclass(frozen=True)
class Taking:
    """A function of blobs whose weights tell the shape of the first, with 0 for any size."""

    shape: tuple[int, ...]
    forward: Forward

    def __call__(self, *blobs: Tensor) -> Tensor | Sequence[Tensor]:
        return self.forward(*blobs)


@dataclass(frozen=True)
class Bound:
    """A layer with its parameters and weights, or else the reasons why it cannot be had."""

    forward: Forward | None = None
    takes_integers: bool = False
    objections: Sequence[str] = ()

    def __call__(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        assert self.forward
        if not self.takes_integers and not all(x.dtype.is_float for x in inputs):
            raise ModelError("it cannot take a quantised blob")
        result = self.forward(*inputs)
        return [result] if isinstance(result, Tensor) else result


@dataclass(frozen=True)
class Layer:
    function: Callable[..., Any]
    keys: Keys  # the numbers of each parameter, by its name
    takes_integers: bool

    @cached_property
    def has_weights(self) -> bool:
        return any(each.annotation is Weights for each in inspect.signature(self.function).parameters.values())

    @cached_property
    def choices(self) -> dict[str, tuple[Any, ...]]:
        """The values that each parameter may have, where those are few and it is more than a flag."""
        return choices_of({name: kind for name, kind in self._types.items() if kind != Flag})

    def parameters(self, values: Mapping[int, Value]) -> dict[str, Any]:
        """`values` by name, as the types that the function takes. One error tells all that is wrong with them."""
        objections = [f"parameter {key} is not supported" for key in values if key not in self._known_keys]
        named: dict[str, Any] = {}
        for name, key in self.keys.items():
            try:
                if isinstance(key, tuple):
                    named[name] = [_convert(values[each], int) if each in values else None for each in key]
                elif key in values:
                    named[name] = _convert(values[key], self._types[name])
            except ModelError as error:
                objections.append(f"{name} (parameter {key}): {error}")
        if objections:
            raise ModelError(" and ".join(objections))
        return named

    def bind(self, values: Mapping[int, Value], outputs: int, weights: Weights) -> Bound:
        try:
            arguments = _arguments(self.function, {**self.parameters(values), "outputs": outputs})
            function = partial(self.function, **arguments)
            return Bound(function(weights) if self.has_weights else function, self.takes_integers)
        except MismatchError:
            raise
        except ModelError as error:
            return Bound(objections=[str(error)])

    @cached_property
    def _types(self) -> dict[str, Any]:
        owners = self.function, *_groups(self.function).values()
        return {name: kind for owner in owners for name, kind in keywords_of(owner).items() if name in self.keys}

    @cached_property
    def _known_keys(self) -> set[int]:
        return {*_HINTS}.union(*(key if isinstance(key, tuple) else [key] for key in self.keys.values()))


#: By the name of the layer's type.
LAYERS: dict[str, Layer] = {}


def layer(name: str, keys: Keys | None = None, takes_integers: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        LAYERS[name] = Layer(function, keys or {}, takes_integers)
        return function

    return register


def _arguments(function: Callable[..., Any], named: Mapping[str, Any]) -> dict[str, Any]:
    groups = {name: group(**_arguments(group, named)) for name, group in _groups(function).items()}
    return {name: named[name] for name in keywords_of(function) if name in named} | groups


def _groups(function: Callable[..., Any]) -> dict[str, Any]:
    return {name: kind for name, kind in keywords_of(function).items() if is_dataclass(kind)}


def _convert(value: Value, kind: Any) -> Any:
    if kind in (Ints, Floats):
        if not isinstance(value, list):
            raise ModelError(f"{value} is not an array")
        return [_convert(each, get_args(kind)[0]) for each in value]
    if kind == Expression | None:
        if not isinstance(value, str):
            raise ModelError(f"{value} is not an expression")
        return Expression(value)
    if isinstance(value, str | list):
        raise ModelError(f"{value} is not a number")
    if kind in (float, float | None):
        return float(value)
    if isinstance(value, float):
        raise ModelError(f"{value} is not written as a whole number")
    if get_origin(kind) is Literal and value not in get_args(kind):
        raise ModelError(f"{value} is not supported (only {', '.join(map(str, get_args(kind)))})")
    return int(value)
