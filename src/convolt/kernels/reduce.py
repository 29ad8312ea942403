"""Reductions, for GPUs and CPUs alike.

A row is the elements that differ only along the reduced axes, and a team of threads takes one row, or a vector of rows.
It may reduce it several times, each stage seeing the totals of those before, and may then write a whole row of results.
That makes softmax or a normalisation one kernel. The row is read again for each stage, from the cache.

    for each stage:
        each thread combines its share of the row
        the team combines its threads' totals in shared memory
    store the totals, or the row that follows from them, through the epilogue
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from convolt.graph.primitives import move
from convolt.kernels.access import Input, Output
from convolt.kernels.formula import Pick, Read, Sink, Source
from convolt.kernels.spec import KernelSpec
from convolt.lang import Kernel, Value, lanes, select
from convolt.lang.builder import comparisons
from convolt.scalar.dtypes import DType
from convolt.scalar.functions import FUNCTIONS, identity
from convolt.scalar.index import Int, Shape, ceil_div, inside, minimum, product, unravel

_MOST_UNROLLED = 9  # turns of a thread's loop over its share
_ABREAST = 4  # turns in each round of a longer loop, whose loads wait for memory together
_FAN_IN = 16  # totals that a thread combines between two barriers


@dataclass(frozen=True)
class Stage:
    function: str
    dtype: DType
    x: Source


@dataclass(frozen=True)
class ReduceProblem:
    stages: tuple[Stage, ...]
    axes: tuple[int, ...]
    out: Sink  # of the stages' shape, or of that with 1 along `axes`

    @property
    def shape(self) -> Shape:
        return self.stages[0].x.shape


@dataclass(frozen=True)
class ReduceTiling:
    tile: tuple[int, ...]  # a vector along one axis
    order: tuple[int, ...]  # of the axes, from the slowest in memory to the fastest
    team: int = 1  # threads for one row; a power of two
    teams: int = 1  # in a workgroup
    turns: int = 1  # rows for each team, which then is one thread
    has_inner_path: bool = False  # whether rows that meet no padding take a branch of their own, with no checks


@dataclass(frozen=True)
class ReduceKernel(KernelSpec):
    problem: ReduceProblem
    tiling: ReduceTiling

    def run(self, k: Kernel) -> None:
        (workgroup,), tiling = k.workgroup(self.grid), self.tiling
        for turn in k.loop(minimum(tiling.turns, self.rows - workgroup * tiling.turns) if tiling.turns > 1 else 1):
            row = _Row(k, self, (workgroup * tiling.turns + turn) * tiling.teams)
            for _ in row.paths():
                totals = list[Value]()
                for stage in self.problem.stages:
                    totals.append(row.share(stage, row.combine(stage, totals)))
                row.store(totals)

    @property
    def grid(self) -> Shape:
        return (ceil_div(self.rows, self.tiling.teams * self.tiling.turns),)

    @property
    def threads(self) -> int:
        return self.tiling.team * self.tiling.teams

    @property
    def rows(self) -> Int:
        return product(self.counts(is_reduced=False).values())

    @property
    def length(self) -> Int:
        """Of a row, in vectors."""
        return product(self.counts(is_reduced=True).values())

    @property
    def is_along_memory(self) -> bool:
        """Whether a row's vectors are closer together than those of neighbouring rows."""
        return self.tiling.order[-1] in self.problem.axes

    def counts(self, is_reduced: bool) -> dict[int, Int]:
        """The vectors along each of the reduced axes, or of the others."""
        axes = (axis for axis in self.tiling.order if (axis in self.problem.axes) == is_reduced)
        return {axis: ceil_div(self.problem.shape[axis], self.tiling.tile[axis]) for axis in axes}


class _Row:
    """One thread's view of its team's row. A team that has none repeats the last, since it must meet the barriers."""

    def __init__(self, k: Kernel, kernel: ReduceKernel, first: Int) -> None:
        self._k, self._kernel, self._problem, self._tiling = k, kernel, kernel.problem, kernel.tiling
        team, teams = self._tiling.team, self._tiling.teams
        self._member_step = 1 if kernel.is_along_memory else teams  # so that neighbouring threads read neighbours
        self._member = k.thread // self._member_step % team
        number = first + (k.thread // team if kernel.is_along_memory else k.thread % teams)
        self._exists = number < kernel.rows if teams > 1 else 1
        kept = kernel.counts(is_reduced=False)
        self._place = dict(zip(kept, k.unravel(minimum(number, kernel.rows - 1), list(kept.values())), strict=True))
        self._spans_lanes = any(self._tiling.tile[axis] > 1 for axis in self._problem.axes)

    def paths(self) -> Iterator[None]:
        """Branches for a row that meets padding or not, and for one whose vector overhangs its axis or not."""
        if not self._tiling.has_inner_path:
            yield
            return
        k, x, tile = self._k, self._problem.stages[0].x, self._tiling.tile
        first = [self._place.get(axis, 0) * n for axis, n in enumerate(tile)]
        last = [i + tile[axis] - 1 if axis in self._place else x.shape[axis] - 1 for axis, i in enumerate(first)]
        checks = [step.where for step in x.formula if isinstance(step, Read)]
        checks = [
            each for each in checks if comparisons(each) and not any(isinstance(step, Pick) for step in x.formula)
        ]
        for _ in k.cases(product((*move(checks, first), *move(checks, last)))):
            for _ in k.cases(self._is_whole(self._place)):
                yield

    def combine(self, stage: Stage, totals: Sequence[Value]) -> Value:
        """This thread's share of the row."""
        k, function, start = self._k, FUNCTIONS[stage.function], identity(stage.function, stage.dtype)
        x, total = Input(k, stage.x), k.variable(k.constant(start, stage.dtype, max(self._tiling.tile)))
        for index, exists in self._share():
            value, counts = x.load(*index, where=exists, given=totals), k.simplify(exists & inside(index, x.shape))
            total.value = function(
                total.value, select(k.truth(counts), value, start) if start and counts != 1 else value
            )
        return total.value.reduce(function) if self._spans_lanes else total.value

    def share(self, stage: Stage, total: Value) -> Value:
        """The whole row's total, in every thread of the team."""
        k, width, span = self._k, len(total), 1
        while span < self._tiling.team:
            count, memory = min(_FAN_IN, self._tiling.team // span), k.shared(stage.dtype, k.threads * width)
            memory[k.thread * width + lanes(width)] = total
            k.barrier()
            step = span * self._member_step
            first = k.thread - self._member // span % count * step
            parts = (memory[(first + i * step) * width + lanes(width)] for i in range(count))
            total, span = functools.reduce(FUNCTIONS[stage.function], parts), span * count
        return total

    def store(self, totals: Sequence[Value]) -> None:
        out = Output(self._k, self._problem.out)
        if out.shape != self._problem.shape:
            with self._k.when(self._exists & (self._member < 1)):
                for index in self._vector(self._place):
                    out.store(index, *totals)
            return
        with self._k.when(self._exists):
            for index, exists in self._share():
                out.store(index, *totals, where=exists)

    def _share(self) -> Iterator[tuple[Shape, Int]]:
        """A loop over this thread's vectors, each with the condition that the row reaches so far."""
        k, team, counts = self._k, self._tiling.team, self._kernel.counts(is_reduced=True)
        turns = ceil_div(self._kernel.length, team)
        unroll = isinstance(turns, int) and turns <= _MOST_UNROLLED
        if team == 1:
            places = ((place, product(())) for place in k.loops(*counts.values(), unroll=unroll))
        else:
            abreast = int(turns) if unroll else _ABREAST
            numbers = (
                (turn * abreast + i) * team + self._member
                for turn in k.loop(ceil_div(turns, abreast))
                for i in range(abreast)
            )
            places = ((unravel(number, list(counts.values())), number < self._kernel.length) for number in numbers)
        for place, exists in places:
            for index in self._vector(self._place | dict(zip(counts, place, strict=True))):
                yield index, exists

    def _vector(self, place: dict[int, Int]) -> Iterator[Shape]:
        """The index of the vector at `place`, in one branch where it is whole and one where it overhangs its axis."""
        unsettled = {axis: i for axis, i in place.items() if not (self._tiling.has_inner_path and axis in self._place)}
        for _ in self._k.cases(self._is_whole(unsettled)):
            yield tuple(place[axis] * n + lanes(n) if axis in place else 0 for axis, n in enumerate(self._tiling.tile))

    def _is_whole(self, place: dict[int, Int]) -> Int:
        tile, shape = self._tiling.tile, self._problem.shape
        axes = [axis for axis in place if tile[axis] > 1 and shape[axis] % tile[axis] != 0]
        return product((place[axis] + 1) * tile[axis] <= shape[axis] for axis in axes)
