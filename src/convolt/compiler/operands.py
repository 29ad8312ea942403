"""Writes one kernel's share of the graph as formulas over its own buffers and launch parameters."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from convolt.compiler.fusion import Group, is_literal
from convolt.compiler.homes import Home
from convolt.compiler.rules import Choice
from convolt.graph.core import Tensor, open_sizes
from convolt.graph.primitives import Cast, Count, Gather, Map, Reindex, Scatter, Store, broadcast_index, move, positions
from convolt.kernels import formula
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import ON_CHIP, Operand
from convolt.kernels.spec import KernelSpec
from convolt.lang import parameter, parameter_values
from convolt.scalar.dtypes import LARGEST_HALF, DType
from convolt.scalar.index import Index, Int, Shape, alignment, inside, product, substitute, symbol

Item = TypeVar("Item")


class Operands:
    """Buffers and parameters are numbered in order of first use, so layers that are alike get equal descriptions."""

    def __init__(self, find_home: Callable[[Tensor], Home | None], reserved: int = 0, condition: Int = 1) -> None:
        """The first `reserved` slots are left for packed weights. The kernel runs only if the `condition` holds."""
        self.buffers: list[int] = []
        self.results: list[int] = []
        self.parameters: list[Int] = []
        self._find_home, self._reserved, self._condition = find_home, reserved, condition
        self._anchors: Sequence[Tensor] = ()
        self._steps: dict[formula.Step, int] = {}
        self._known: dict[tuple[Tensor, Shape, Int], int] = {}

    @property
    def slots(self) -> int:
        return self._reserved + len(self.buffers)

    def source(self, tensor: Tensor, anchors: Sequence[Tensor] = (), flag: int | None = None) -> Source:
        """The kernel gives the `anchors` itself. With the buffer `flag`, what overflows fp16 is reported there."""
        shape, self._anchors = self._shape(tensor.shape), anchors
        return Source(shape, self._finish(self._element(tensor, positions(shape), 1), flag))

    def stored(self, tensor: Tensor, home: Home) -> Source:
        operand = self._operand(tensor, home)
        return Source(operand.shape, (formula.Read(operand, positions(operand.shape)),))

    def exclusive(self, choices: Sequence[Choice]) -> Iterator[tuple[KernelSpec, Int]]:
        """Each kernel that may be chosen, with the condition on the network's open sizes under which it is."""
        is_undecided, values = self._condition, parameter_values(self.parameters)
        for choice in choices:
            holds = substitute(choice.condition, values)
            applies, is_undecided = is_undecided & holds, is_undecided & (holds < 1)
            if applies != 0:
                yield choice.kernel, applies

    def sink(self, group: Group, home: Home, flag: int | None = None, sums_flag: int | None = None) -> Sink:
        """With the buffer `sums_flag`, sums that are not finite are reported there, before the epilogue can hide it."""
        first, *rest = group.tail
        shape, self._anchors = self._shape(first.shape), group.anchors
        index, where = positions(shape), product(())
        if sums_flag is not None:
            sums, infinity = self._step(formula.Given()), self._step(formula.Literal(math.inf, DType.F32, False))
            is_number = self._step(formula.Apply("equal", (sums, sums)))
            self._step(self._watching(self._step(formula.Apply("where", (is_number, sums, infinity))), sums_flag))
        result = self._element(first, index, where)
        for tensor in rest:
            if isinstance(tensor.op, Reindex):
                assert tensor.op.target is not None
                index, where = self._follow(tensor, tensor.op.target, index, where)
            else:
                result = self._compute(tensor, index, where)
            self._known[tensor, index, where] = result
        return Sink(shape, self._finish(result, flag), self._result(group.result, home), index, where)

    def scattering_sink(self, tensor: Tensor, op: Scatter, home: Home, flag: int | None) -> Sink:
        _, updates, *picks = tensor.inputs
        shape = self._shape(updates.shape)
        index = self._pick(positions(shape), tensor, op.axes, picks, 1)
        result = self._element(updates, positions(shape), 1)
        return Sink(shape, self._finish(result, flag), self._result(tensor, home), index)

    def _follow(self, tensor: Tensor, target: Shape, index: Shape, where: Int) -> tuple[Shape, Int]:
        """Where an element goes, and the condition that it is kept. Only a crop can drop it."""
        index = move(self._sized(target), index)
        if product(tensor.shape) != product(tensor.inputs[0].shape):
            where &= inside(index, self._shape(tensor.shape))
        return broadcast_index(index, tensor.shape), where

    def _element(self, tensor: Tensor, index: Shape, where: Int) -> int:
        key = tensor, index, where
        if key not in self._known:
            if tensor in self._anchors:
                self._known[key] = self._step(formula.Given(self._anchors.index(tensor)))
            elif tensor.value is not None and is_literal(tensor):
                number = tensor.value.astype(tensor.dtype.widened.numpy).item()
                self._known[key] = self._step(formula.Literal(number, tensor.dtype, math.copysign(1, number) < 0))
            elif home := self._find_home(tensor):
                self._known[key] = self._step(formula.Read(self._operand(tensor, home), index, where))
            else:
                self._known[key] = self._compute(tensor, index, where)
        return self._known[key]

    def _compute(self, tensor: Tensor, index: Shape, where: Int) -> int:
        match tensor.op:
            case Reindex() as op:
                return self._reindex(tensor, op, index, where)
            case Count() as op:
                return self._step(formula.Number(*move(self._sized([op.index]), index)))
            case Gather() as op:
                x, *picks = tensor.inputs
                return self._element(x, self._pick(index, x, op.axes, picks, where), where)
        arguments = tuple(self._element(each, broadcast_index(index, each.shape), where) for each in tensor.inputs)
        if isinstance(tensor.op, Store):
            return arguments[0]
        if isinstance(tensor.op, Cast):
            return self._step(formula.Convert(tensor.dtype, *arguments))
        assert isinstance(tensor.op, Map)
        result = self._step(formula.Apply(tensor.op.function, arguments))
        is_narrow_integer = not tensor.dtype.is_float and tensor.dtype is not tensor.dtype.widened
        return self._step(formula.Convert(tensor.dtype, result)) if is_narrow_integer else result

    def _pick(self, index: Shape, x: Tensor, axes: Sequence[int], picks: Sequence[Tensor], where: Int) -> Shape:
        """`index` as a place in `x`, with its position along each of `axes` read from `picks`."""
        place = list(broadcast_index(index, x.shape))
        for axis, pick in zip(axes, picks, strict=True):
            argument = self._element(pick, broadcast_index(index, pick.shape), where)
            self._step(step := formula.Pick(argument, self._shape(x.shape)[axis]))
            place[axis] = step.place
        return tuple(place)

    def _reindex(self, tensor: Tensor, op: Reindex, index: Shape, where: Int) -> int:
        *source, valid = move(self._sized((*op.source, op.valid)), index)
        if valid == 1:
            return self._element(tensor.inputs[0], tuple(source), where)
        x, fallback = tensor.inputs
        if valid == 0:
            return self._element(fallback, broadcast_index(index, fallback.shape), where)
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

    def _finish(self, result: int, flag: int | None) -> formula.Formula:
        steps = tuple(self._steps)
        if flag is not None and not self._fits_half(steps, result):
            steps += (self._watching(result, flag),)
        elif result != len(steps) - 1:
            steps += (formula.Choose(1, result, result),)
        self._steps, self._known = {}, {}
        return steps

    def _watching(self, step: int, flag: int) -> formula.Watch:
        return formula.Watch(step, self._reserved + _number(self.buffers, flag))

    def _fits_half(self, steps: formula.Formula, number: int) -> bool:
        """Whether a step plainly cannot pass the range of fp16."""
        match steps[number]:
            case formula.Read(operand=operand):
                return operand.dtype in (DType.F16, DType.I8, DType.U8, DType.BOOL)
            case formula.Literal(value=value):
                return abs(value) <= LARGEST_HALF
            case formula.Convert(argument=argument):
                return self._fits_half(steps, argument)
            case formula.Choose(then=then, otherwise=otherwise):
                return self._fits_half(steps, then) and self._fits_half(steps, otherwise)
            case formula.Apply(function="clamp", arguments=(_, *bounds)):
                return all(self._fits_half(steps, each) for each in bounds)
        return False

    def _result(self, tensor: Tensor, home: Home) -> Operand:
        self.results += [home.buffer] * (home.buffer != ON_CHIP)
        return self._operand(tensor, home)

    def _operand(self, tensor: Tensor, home: Home) -> Operand:
        slot = ON_CHIP if home.buffer == ON_CHIP else self._reserved + _number(self.buffers, home.buffer)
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
