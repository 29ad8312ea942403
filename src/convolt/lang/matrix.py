"""Matrix units: hardware with which the threads of a subgroup multiply small matrices together."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

import numpy as np

from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int

#: A move of (rows, columns) within a matrix.
Step: TypeAlias = tuple[int, int]


class Role(Enum):
    """The part that a matrix plays in `sums + a @ b.T`. Both factors have the summed axis as their columns."""

    A = "a"
    B = "b"
    SUMS = "sums"


@dataclass(frozen=True)
class FragmentLayout:
    """Which elements of a matrix each thread of the subgroup holds.

    Every set bit of the thread's number, and of the element's number within the thread, moves by one step. A thread
    step of (0, 0) means that two threads hold copies.
    """

    thread_steps: tuple[Step, ...]
    element_steps: tuple[Step, ...]

    @staticmethod
    def fit(places: Array) -> FragmentLayout | None:
        """The layout in which a thread holds `places[thread, element] = (row, column)`, if there is one."""
        threads, elements, _ = places.shape

        def steps(line: Array) -> tuple[Step, ...]:
            return tuple((int(row), int(column)) for row, column in line[1 << np.arange((len(line) - 1).bit_length())])

        layout = FragmentLayout(steps(places[:, 0]), steps(places[0]))
        predicted = [[layout.place(thread, element) for element in range(elements)] for thread in range(threads)]
        return layout if layout.elements == elements and np.array_equal(np.array(predicted), places) else None

    @property
    def elements(self) -> int:
        """How many elements one thread holds."""
        return 1 << len(self.element_steps)

    @property
    def transposed(self) -> FragmentLayout:
        return FragmentLayout(*(tuple((c, r) for r, c in steps) for steps in (self.thread_steps, self.element_steps)))

    def place(self, thread: Int, element: Int) -> tuple[Int, Int]:
        """The row and the column of one element of one thread."""
        row: Int = 0
        column: Int = 0
        for number, steps in ((thread, self.thread_steps), (element, self.element_steps)):
            for bit, (down, right) in enumerate(steps):
                is_set = number // (1 << bit) % 2
                row, column = row + is_set * down, column + is_set * right
        return row, column

    def covers(self, rows: int, columns: int) -> bool:
        """Whether each bit of the row and of the column comes from exactly one step."""
        steps = [step for step in self.thread_steps if step != (0, 0)] + list(self.element_steps)
        return sorted(steps) == sorted(self.moves(rows, columns))

    @staticmethod
    def moves(rows: int, columns: int) -> list[Step]:
        """The steps that together reach every element of a matrix."""
        down = [(1 << bit, 0) for bit in range(rows.bit_length() - 1)]
        return down + [(0, 1 << bit) for bit in range(columns.bit_length() - 1)]


@dataclass(frozen=True)
class MatrixUnit:
    """Computes `sums[m, n] + a[m, k] @ b[n, k].T`, with fp32 sums."""

    m: int
    n: int
    k: int
    a: FragmentLayout
    b: FragmentLayout
    sums: FragmentLayout
    factors: DType = DType.F16

    def __post_init__(self) -> None:
        for role in Role:
            if not self.layout(role).covers(*self.shape(role)):
                raise ValueError(f"{self.layout(role)} does not cover a matrix of shape {self.shape(role)}")

    @property
    def threads(self) -> int:
        """The size of the subgroup."""
        return 1 << len(self.sums.thread_steps)

    def shape(self, role: Role) -> tuple[int, int]:
        return {Role.A: (self.m, self.k), Role.B: (self.n, self.k), Role.SUMS: (self.m, self.n)}[role]

    def dtype(self, role: Role) -> DType:
        return DType.F32 if role is Role.SUMS else self.factors

    def layout(self, role: Role) -> FragmentLayout:
        return {Role.A: self.a, Role.B: self.b, Role.SUMS: self.sums}[role]
