"""Tensors and graphs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from convolt.errors import InputError, ModelError
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Index, Int, Shape, Symbol, alignment, substitute, symbol, symbols

_MOST_AXES, _MOST_ELEMENTS = 32, 1 << 48


class Primitive(ABC):
    """How a tensor is computed from its inputs."""

    @abstractmethod
    def compute(self, inputs: Sequence[Array], shape: tuple[int, ...], sizes: Mapping[str, int]) -> Array:
        """The definition in NumPy, for a result of `shape` when the open sizes have the values `sizes`."""

    def effort(self, shapes: Sequence[tuple[int, ...]]) -> int:
        """The elements that `compute` goes through for inputs of `shapes`, if those and the result do not tell."""
        return 0


@dataclass(frozen=True)
class Requirement:
    """A condition on the open sizes, and what to tell the user whose input breaks it."""

    condition: Index
    message: str


def _operator(function: str, reflected: bool = False) -> Callable[[Tensor, Tensor | float], Tensor]:
    def method(self: Tensor, other: Tensor | float) -> Tensor:
        from convolt.graph.build import elementwise

        return elementwise(function, other, self) if reflected else elementwise(function, self, other)

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """One node of a graph. With no `op` it is an input, or a constant if it has a `value`.

    Python's operators build on it elementwise, but for `==`, which is identity.
    """

    shape: Shape
    dtype: DType
    op: Primitive | None = None
    inputs: tuple[Tensor, ...] = ()
    value: Array | None = None
    requirements: tuple[Requirement, ...] = ()
    origin_size: int = 0  # if it was folded, the elements of the largest stored constant behind it

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __or__, __xor__ = _operator("bitwise_and"), _operator("bitwise_or"), _operator("bitwise_xor")
    __array_ufunc__ = None  # so that NumPy's numbers defer to the operators above

    def __post_init__(self) -> None:
        check_rank(self.shape)
        if math.prod(size or 1 for size in self.shape if isinstance(size, int)) > _MOST_ELEMENTS:
            raise ModelError(f"a tensor may have at most 2^{_MOST_ELEMENTS.bit_length() - 1} elements")

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __repr__(self) -> str:
        kind = type(self.op).__name__ if self.op else "input" if self.value is None else "constant"
        return f"<{kind} {self.dtype.value}{describe(self.shape)}>"


@dataclass(frozen=True)
class Graph:
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]

    @property
    def tensors(self) -> list[Tensor]:
        """Everything that the outputs depend on, each after its inputs."""
        return in_order(self.outputs.values())

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        return tuple(dict.fromkeys(each for tensor in self.tensors for each in tensor.requirements))

    def rewritten(self, rule: Callable[[Tensor], Tensor | None]) -> Graph:
        """`rule` sees each tensor on its new inputs, and may give another for its place."""
        new: dict[Tensor, Tensor] = {}
        for old in self.tensors:
            inputs = tuple(new[each] for each in old.inputs)
            tensor = old if inputs == old.inputs else replace(old, inputs=inputs)
            new[old] = rule(tensor) or tensor
        return Graph(self.inputs, {name: new[tensor] for name, tensor in self.outputs.items()})

    def evaluate(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs by their NumPy definitions. This is the oracle for tests; it never runs a user's model."""
        shapes = {name: tensor.shape for name, tensor in self.inputs.items()}
        sizes = bind_sizes(shapes, {name: array.shape for name, array in arrays.items()}, self.requirements)
        values = {tensor: arrays[name] for name, tensor in self.inputs.items()}
        for tensor in self.tensors:
            if tensor.value is not None:
                values[tensor] = tensor.value
            elif tensor.op:
                values[tensor] = compute(tensor, [values[each] for each in tensor.inputs], sizes)
        return {name: values[tensor] for name, tensor in self.outputs.items()}


def check_rank(shape: Sequence[Int]) -> None:
    if len(shape) > _MOST_AXES:
        raise ModelError(f"a tensor may have at most {_MOST_AXES} axes, not {len(shape)}")


def open_size(number: int) -> Int:
    """A size that is known only once the model is called. An input's axis is a number, or a multiple of one."""
    return symbol(f"n{number}", low=1)


def size_values(values: Sequence[int]) -> dict[str, int]:
    """The substitution that gives the open sizes their `values`."""
    return {f"n{number}": value for number, value in enumerate(values)}


def open_sizes(*expressions: Int) -> list[Symbol]:
    """Those in `expressions`, whose other symbols are positions."""
    return sorted((each for each in symbols(*expressions) if each.name.startswith("n")), key=repr)


def compute(tensor: Tensor, inputs: Sequence[Array], sizes: Mapping[str, int]) -> Array:
    assert tensor.op
    shape = tuple(substitute(size, sizes) for size in tensor.shape)
    with np.errstate(all="ignore"):
        return np.asarray(tensor.op.compute(inputs, shape, sizes)).astype(tensor.dtype.numpy, copy=False)


def in_order(results: Iterable[Tensor]) -> list[Tensor]:
    """`results` and all that they depend on, each after its inputs."""
    order: dict[Tensor, None] = {}
    stack = [(tensor, False) for tensor in reversed(list(results))]
    while stack:
        tensor, is_ready = stack.pop()
        if is_ready:
            order[tensor] = None
        elif tensor not in order:
            stack += [(tensor, True), *((each, False) for each in reversed(tensor.inputs))]
    return list(order)


def bind_sizes(
    declared: Mapping[str, Shape],
    given: Mapping[str, tuple[int, ...]],
    requirements: Iterable[Requirement],
    may_be_empty: bool = False,
) -> dict[str, int]:
    """The values that the open sizes take when the inputs have the `given` shapes."""
    sizes: dict[str, int] = {}
    for name, shape in declared.items():
        for size, actual in zip(shape, given[name], strict=False):
            for unknown in symbols(size):
                sizes.setdefault(unknown.name, actual // alignment(size))
        if (expected := tuple(substitute(size, sizes) for size in shape)) != given[name]:
            wanted = describe(expected if len(shape) == len(given[name]) else shape)
            raise InputError(f'input "{name}" has shape {describe(given[name])}, but the model takes {wanted}')
        if 0 in given[name] and 0 not in shape and not may_be_empty:
            raise InputError(f'input "{name}" is empty: its shape is {describe(given[name])}')
    for requirement in requirements:
        if not substitute(requirement.condition, sizes):
            shapes = ", ".join(f'"{name}" of shape {describe(shape)}' for name, shape in given.items())
            raise InputError(f"the model cannot take input {shapes}: {requirement.message}")
    return sizes


def describe(shape: Shape) -> str:
    """A shape for people to read, with "?" for an open size."""
    return "(" + ", ".join("?" if isinstance(size, Index) else str(size) for size in shape) + ")"
