"""Accessors: how kernels read and write tensors, by logical index.

An accessor hides the layout, the storage type, the bounds and whatever is fused. Any part of an index may depend on
`lanes(n)`, which makes the access a vector.
"""

from collections.abc import Sequence

from convolt.graph.primitives import move, positions
from convolt.kernels.formula import Apply, Choose, Convert, Formula, Given, Literal, Read, Sink, Source
from convolt.kernels.layout import CHANNELS, Operand
from convolt.lang import Kernel, Value, lane_count, select
from convolt.scalar.functions import FUNCTIONS
from convolt.scalar.index import Int, Shape, inside, symbols


class Input:
    def __init__(self, k: Kernel, source: Source) -> None:
        self._k, self._source = k, source
        self.shape = source.shape

    def load(self, *index: Int, where: Int = 1) -> Value:
        """The elements at `index`; zero outside the tensor, and where the condition fails."""
        k, formula = self._k, self._source.formula
        element = _Element(k, self.shape, index, where)
        value, is_wanted = element.evaluate(formula), k.simplify(where & inside(index, self.shape))
        match formula:
            case (Read() as read,) if k.simplify(element.guard(read.operand, read.index)) == is_wanted:
                pass  # the load's own mask has given the zeros
            case _ if is_wanted != 1:
                value = select(k.truth(is_wanted), value, 0).astype(value.dtype)
        return value.broadcast(lane_count(*index))


class Output:
    def __init__(self, k: Kernel, sink: Sink) -> None:
        self._k, self._sink = k, sink
        self.shape = sink.shape

    def store(self, index: Sequence[Int], value: Value | None = None, where: Int = 1) -> None:
        """Run the epilogue on `value` and write it at `index`. Elements outside, or that fail `where`, are dropped."""
        sink, operand = self._sink, self._sink.operand
        element = _Element(self._k, self.shape, index, where)
        *place, is_kept = move((*sink.index, sink.where), index)
        is_kept &= element.guard(operand, sink.index, every_axis=True)
        if is_kept != 0:
            result = element.evaluate(sink.formula, value)
            self._k.buffer(operand.slot, operand.dtype).store(operand.offset(place), result, is_kept)


class _Element:
    """The element at `index` of a tensor of `shape`. It may lie outside, and counts only if `where` holds."""

    def __init__(self, k: Kernel, shape: Shape, index: Sequence[Int], where: Int) -> None:
        self._k, self._shape, self._index, self._where = k, shape, index, where

    def evaluate(self, formula: Formula, given: Value | None = None) -> Value:
        k, values = self._k, list[Value]()
        for step in formula:
            match step:
                case Given():
                    assert given is not None
                    value = given
                case Literal():
                    value = k.constant(step.value, step.dtype)
                case Read():
                    value = self._read(step)
                case Apply():
                    value = FUNCTIONS[step.function](*(values[number] for number in step.arguments))
                case Convert():
                    value = values[step.argument].astype(step.dtype)
                case Choose():
                    (condition,) = move([step.condition], self._index)
                    value = select(k.truth(condition), values[step.then], values[step.otherwise])
            values.append(value)
        return values[-1]

    def guard(self, operand: Operand, place: Shape, every_axis: bool = False) -> Int:
        """The condition under which `place`, written in this tensor's positions, is safe to touch in `operand`.

        It leaves out the axes that `place` does not depend on, so that a bias is loaded once for all pixels. It lets a
        vector run on into the spare lanes of a channel block, so that it is not split.
        """
        used, condition = symbols(*place), self._where
        for position, i, size in zip(positions(self._shape), self._index, self._shape, strict=True):
            if operand.layout.block > 1 and position == place[CHANNELS] != 0 and size == operand.shape[CHANNELS]:
                size = operand.layout.padded(operand.shape)[CHANNELS]
            if every_axis or symbols(position) & used:
                condition &= inside([i], [size])
        return condition

    def _read(self, read: Read) -> Value:
        operand = read.operand
        *place, is_wanted = move((*read.index, read.where), self._index)
        buffer = self._k.buffer(operand.slot, operand.dtype, is_constant=True)
        return buffer.load(operand.offset(place), is_wanted & self.guard(operand, read.index))
