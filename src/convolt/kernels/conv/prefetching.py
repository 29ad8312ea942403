"""Asking a CPU for memory a little at a time while it multiplies, so that it has arrived when it is wanted."""

from dataclasses import dataclass

from convolt.graph.primitives import move
from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.formula import Pick, Read, Sink, Source
from convolt.lang import Buffer, Kernel
from convolt.scalar.index import Int, Shape, ceil_div

LINE_BYTES = 64


@dataclass(frozen=True)
class Stretch:
    """Consecutive elements, which need not exist."""

    buffer: Buffer
    start: Int
    length: int

    def prefetch(self, step: Int, steps: int) -> None:
        """The share of one of so many `steps`."""
        line = LINE_BYTES // self.buffer.dtype.size
        lines = ceil_div(self.length, line * steps)
        for number in range(lines):
            self.buffer.prefetch(self.start + (step * lines + number) * line)


def stretches(k: Kernel, problem: ConvProblem, side: Source | Sink, first: Shape, pixels: int) -> list[Stretch]:
    """What a row of `pixels` touches, in those operands of the input or the output that hold little else between them.

    `first` is (item, plane, row, column).
    """
    (item, plane, row, column), channels = first, side.shape[problem.channel_axis]
    if problem.groups != 1 or not isinstance(channels, int) or any(isinstance(step, Pick) for step in side.formula):
        return []
    indices = [problem.index(item, 0, 0, channels, (plane, row, column + i))[0] for i in range(2)]
    accesses = [(step.operand, step.index) for step in side.formula if isinstance(step, Read)]
    found = []
    for operand, place in [*accesses, (side.operand, side.index)] if isinstance(side, Sink) else accesses:
        start, following = (operand.offset(move(place, index)) for index in indices)
        if isinstance(pitch := following - start, int) and max(channels // 4, 1) < pitch <= 2 * channels:
            found.append(Stretch(operand.open(k), k.let(start), pixels * pitch))
    return found
