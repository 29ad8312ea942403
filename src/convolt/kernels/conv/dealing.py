"""How a matrix unit's operands and results become whole vectors of channels, with no exchange between threads.

The unit scatters a matrix over its threads, a few columns of a row to each. Which channel stands in which column is
ours to choose, since we pack the weights. So the channels are dealt in the order that gives a thread consecutive ones.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from convolt.lang import FragmentLayout, Value, concatenate
from convolt.lang.matrix import Step
from convolt.scalar.index import Int


@dataclass(frozen=True)
class Dealing:
    """For matrices of [pixel, channel] side by side. A thread's columns in a run of them make one vector."""

    layout: FragmentLayout
    run: int

    @staticmethod
    def filling(layout: FragmentLayout, width: int, most: int) -> "Dealing":
        """With vectors of `width`, if that takes runs of at `most` so many."""
        return Dealing(layout, max(1, min(width // Dealing(layout, 1).width, most)))

    @property
    def width(self) -> int:
        return self.run * self._held

    def channel(self, matrix: Int, column: Int) -> Int:
        def number(steps: Sequence[Step]) -> Int:
            bits = [column // right % 2 for _, right in steps if right]
            return sum(bit * (1 << place) for place, bit in enumerate(bits))

        vector = matrix // self.run * _count(self.layout.thread_steps) + number(self.layout.thread_steps)
        return vector * self.width + matrix % self.run * self._held + number(self.layout.element_steps)

    def places(self, thread: Int, matrix: int = 0) -> list[tuple[Int, Int]]:
        """The pixel and the first channel of each of a thread's vectors, in the run that starts at `matrix`."""
        pixel, column = self.layout.place(thread, 0)
        return [(pixel + row, self.channel(matrix, column)) for row in self._rows]

    def collect(self, thread: Int, matrices: Sequence[Value]) -> Iterator[tuple[Int, Int, Value]]:
        """A thread's shares of `matrices` as (pixel, first channel, vector)."""
        for first in range(0, len(matrices), self.run):
            for place, elements in zip(self.places(thread, first), self._rows.values(), strict=True):
                yield *place, concatenate([each[i] for each in matrices[first : first + self.run] for i in elements])

    def deal(self, vectors: Sequence[Value]) -> Iterator[Value]:
        """The converse, for one run."""
        rows = list(zip(vectors, self._rows.values(), strict=True))
        for first in range(0, self.width, self._held):
            held = {i: vector[first + lane] for vector, elements in rows for lane, i in enumerate(elements)}
            yield concatenate([held[i] for i in sorted(held)])

    @cached_property
    def _rows(self) -> dict[Int, list[int]]:
        """A thread's elements, by their distance from its first row."""
        rows: dict[Int, list[int]] = {}
        for element in range(self.layout.elements):
            rows.setdefault(self.layout.place(0, element)[0], []).append(element)
        return rows

    @property
    def _held(self) -> int:
        return _count(self.layout.element_steps)


def _count(steps: Sequence[Step]) -> int:
    """The columns that `steps` reach."""
    return 1 << sum(right > 0 for _, right in steps)
