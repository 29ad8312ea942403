"""Writes one kernel's share of the graph as formulas over its own buffers and launch parameters."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from convolt.compiler.fusion import Group, is_literal
from convolt.compiler.rules import Choice
from convolt.graph.core import Tensor, open_sizes
from convolt.graph.primitives import Cast, Map, Reindex, broadcast_index, move, positions
from convolt.kernels import formula
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import Layout, Operand
from convolt.kernels.spec import KernelSpec
from convolt.lang import parameter, parameter_values
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Index, Int, Shape, alignment, inside, product, substitute, symbol

Item = TypeVar("Item")


@dataclass(frozen=True)
class Home:
    """Where and how a tensor is stored."""

    buffer: int
    dtype: DType
    layout: Layout


class Operands:
    """Buffers and parameters are numbered in order of first use, so layers that are alike get equal descriptions."""

    def __init__(self, find_home: Callable[[Tensor], Home | None], reserved: int = 0) -> None:
        """`find_home` gives None for a tensor that is computed in place. The first `reserved` slots are not used."""
        self.buffers: list[int] = []
        self.parameters: list[Int] = []
        self._find_home, self._reserved = find_home, reserved
        self._steps: dict[formula.Step, int] = {}
        self._known: dict[tuple[Tensor, Shape, Int], int] = {}

    def source(self, tensor: Tensor) -> Source:
        shape = self._shape(tensor.shape)
        return Source(shape, self._finish(self._element(tensor, positions(shape), 1)))

    def stored(self, tensor: Tensor, home: Home) -> Source:
        operand = self._operand(tensor, home)
        return Source(operand.shape, (formula.Read(operand, positions(operand.shape)),))

    def exclusive(self, choices: Sequence[Choice]) -> Iterator[tuple[KernelSpec, Int]]:
        """Each kernel that may be chosen, with the condition on the network's open sizes under which it is."""
        is_undecided, values = product(()), parameter_values(self.parameters)
        for choice in choices:
            applies = is_undecided * substitute(choice.condition, values)
            is_undecided -= applies
            if applies != 0:
                yield choice.kernel, applies

    def sink(self, group: Group, home: Home) -> Sink:
        shape = self._shape((group.anchor or group.result).shape)
        index, where = positions(shape), product(())
        if group.anchor is None:
            result = self._element(group.result, index, where)
        else:
            result = self._known[group.anchor, index, where] = self._step(formula.Given())
        for tensor in group.epilogue:
            if isinstance(tensor.op, Reindex):
                assert tensor.op.target is not None
                index, where = self._scatter(tensor, tensor.op.target, index, where)
            else:
                result = self._compute(tensor, index, where)
            self._known[tensor, index, where] = result
        return Sink(shape, self._finish(result), self._operand(group.result, home), index, where)

    def _scatter(self, tensor: Tensor, target: Shape, index: Shape, where: Int) -> tuple[Shape, Int]:
        """Where an element goes, and the condition that it is kept. Only a crop can drop it."""
        index = move(self._sized(target), index)
        if product(tensor.shape) != product(tensor.inputs[0].shape):
            where &= inside(index, self._shape(tensor.shape))
        return broadcast_index(index, tensor.shape), where

    def _element(self, tensor: Tensor, index: Shape, where: Int) -> int:
        key = tensor, index, where
        if key not in self._known:
            if tensor.value is not None and is_literal(tensor):
                number = tensor.value.astype(tensor.dtype.widened.numpy).item()
                self._known[key] = self._step(formula.Literal(number, tensor.dtype, math.copysign(1, number) < 0))
            elif home := self._find_home(tensor):
                self._known[key] = self._step(formula.Read(self._operand(tensor, home), index, where))
            else:
                self._known[key] = self._compute(tensor, index, where)
        return self._known[key]

    def _compute(self, tensor: Tensor, index: Shape, where: Int) -> int:
        if isinstance(tensor.op, Reindex):
            return self._gather(tensor, tensor.op, index, where)
        arguments = tuple(self._element(each, broadcast_index(index, each.shape), where) for each in tensor.inputs)
        if isinstance(tensor.op, Cast):
            return self._step(formula.Convert(tensor.dtype, *arguments))
        assert isinstance(tensor.op, Map)
        result = self._step(formula.Apply(tensor.op.function, arguments))
        return (
            result
            if tensor.dtype.is_float or tensor.dtype is DType.BOOL
            else self._step(formula.Convert(tensor.dtype, result))
        )

    def _gather(self, tensor: Tensor, op: Reindex, index: Shape, where: Int) -> int:
        *source, valid = move(self._sized((*op.source, op.valid)), index)
        if valid == 1:
            return self._element(tensor.inputs[0], tuple(source), where)
        x, fallback = tensor.inputs
        chosen = self._element(x, tuple(source), where & valid)
        if (
            fallback.value is not None
            and not any(fallback.value.tobytes())
            and isinstance(list(self._steps)[chosen], formula.Read)
        ):
            return chosen  # a masked read is zero already
        otherwise = self._element(fallback, broadcast_index(index, fallback.shape), where)
        return self._step(formula.Choose(valid, chosen, otherwise))

    def _step(self, step: formula.Step) -> int:
        return self._steps.setdefault(step, len(self._steps))

    def _finish(self, result: int) -> formula.Formula:
        steps = tuple(self._steps)[: result + 1]
        self._steps, self._known = {}, {}
        return steps

    def _operand(self, tensor: Tensor, home: Home) -> Operand:
        slot = self._reserved + _number(self.buffers, home.buffer)
        return Operand(slot, home.dtype, self._shape(tensor.shape), home.layout)

    def _shape(self, shape: Shape) -> Shape:
        """What is known to divide an open size stays in the kernel, so that its vectors can be aligned."""
        return tuple(
            alignment(n) * parameter(_number(self.parameters, n // alignment(n))) if isinstance(n, Index) else n
            for n in shape
        )

    def _sized(self, expressions: Sequence[Int]) -> Shape:
        """`expressions` with launch parameters in the place of the network's open sizes."""
        sizes = open_sizes(*expressions)
        values = {each.name: self._shape((symbol(each.name, each.low, each.high),))[0] for each in sizes}
        return tuple(substitute(expression, values) for expression in expressions)


def _number(items: list[Item], item: Item) -> int:
    if item not in items:
        items.append(item)
    return items.index(item)
