"""Lays a picture's rows end to end, for a layer that treats all pixels alike. No tile is then cut short by a row."""

from dataclasses import replace

from convolt.graph.primitives import Window, positions
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.formula import Choose, Formula, Number, Pick, Read, Step
from convolt.kernels.layout import Operand
from convolt.scalar.index import Int, Shape, symbols


class _NotFlatError(Exception):
    """Something tells the rows from each other, or leaves gaps between them."""


def flattened(problem: ConvProblem) -> ConvProblem:
    """With as many axes of pixels merged into the last as can be. Those keep a size of 1."""
    last = len(problem.out.shape) - (2 if isinstance(problem, MatMulProblem) else 1)
    first = 2 if not isinstance(problem, MatMulProblem) else 0 if problem.groups == 1 else last
    if set(problem.windows) != {Window()} or problem.x.shape[first : last + 1] != problem.out.shape[first : last + 1]:
        return problem
    for axis in (axis for axis in reversed(range(first, last)) if problem.out.shape[axis] != 1):
        x, out, merger = problem.x, problem.out, _Merger(problem.out.shape, axis, last)
        try:
            x = replace(x, shape=merger.shape(x.shape), formula=merger.formula(x.formula))
            operand, index = merger.access(out.operand, out.index)
            merger.refuse(out.where)
            out = replace(
                out, shape=merger.shape(out.shape), formula=merger.formula(out.formula), operand=operand, index=index
            )
        except _NotFlatError:
            break
        problem = replace(problem, x=x, out=out)
    return problem


class _Merger:
    """Of the axis `outer` into the axis `inner`."""

    def __init__(self, shape: Shape, outer: int, inner: int) -> None:
        self._axes, self._sizes = (outer, inner), (shape[outer], shape[inner])
        self._places, self._merged = (
            (positions(shape)[outer], positions(shape)[inner]),
            positions(self.shape(shape))[inner],
        )

    def shape(self, shape: Shape) -> Shape:
        return _put(shape, self._axes, 1, self._sizes[0] * self._sizes[1])

    def formula(self, formula: Formula) -> Formula:
        return tuple(map(self._step, formula))

    def refuse(self, *expressions: Int) -> None:
        if symbols(*expressions) & symbols(*self._places):
            raise _NotFlatError

    def access(self, operand: Operand, index: Shape) -> tuple[Operand, Shape]:
        if not symbols(*index) & symbols(*self._places):
            return operand, index
        if 0 in self._places or not all(place in index for place in self._places):
            raise _NotFlatError
        outer, inner = axes = tuple(map(index.index, self._places))
        self.refuse(*_put(index, axes, 0, 0))
        merged = replace(operand, shape=_put(operand.shape, axes, 1, self._sizes[0] * self._sizes[1]))
        here = positions(operand.shape)
        is_even = merged.offset(_put(here, axes, 0, here[outer] * self._sizes[1] + here[inner])) == operand.offset(here)
        if not is_even or (operand.shape[outer], operand.shape[inner]) != self._sizes:
            raise _NotFlatError
        return merged, _put(index, axes, 0, self._merged)

    def _step(self, step: Step) -> Step:
        match step:
            case Read():
                self.refuse(step.where)
                return Read(*self.access(step.operand, step.index), step.where)
            case Choose(condition=expression) | Number(index=expression):
                self.refuse(expression)
            case Pick():
                raise _NotFlatError
        return step


def _put(items: Shape, axes: tuple[int, ...], *values: Int) -> Shape:
    changes = dict(zip(axes, values, strict=True))
    return tuple(changes.get(axis, item) for axis, item in enumerate(items))
