"""Accessors: how kernels read and write tensors, by logical index.

An accessor hides the layout, the storage type, the bounds and whatever is fused. Any part of an index may depend on
`lanes(n)`, which makes the access a vector.
"""

from collections.abc import Sequence

from convolt.graph.primitives import move, positions
from convolt.kernels.formula import Apply, Choose, Convert, Formula, Given, Literal, Read, Sink, Source
from convolt.kernels.layout import Blocked, Operand, is_image
from convolt.lang import Kernel, Value, lane_count, lanes, select
from convolt.scalar.dtypes import DType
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
            operand.open(self._k).store(operand.offset(place), result, is_kept)

    def finish(self, index: Sequence[Int], value: Value) -> Value:
        """Only the epilogue, for a schedule that writes the result by other means."""
        return _Element(self._k, self.shape, index, 1).evaluate(self._sink.formula, value)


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
            for axis, (own, padded) in enumerate(zip(operand.shape, operand.layout.padded(operand.shape), strict=True)):
                if position == place[axis] != 0 and size == own:
                    size = padded
            if every_axis or symbols(position) & used:
                condition &= inside([i], [size])
        return condition

    def _read(self, read: Read) -> Value:
        operand = read.operand
        *place, is_wanted = move((*read.index, read.where), self._index)
        buffer = operand.open(self._k, is_constant=True)
        value = buffer.load(operand.offset(place), is_wanted & self.guard(operand, read.index))
        return value.astype(DType.BOOL) if operand.dtype is DType.BOOL else value


def contiguous_axis(tensor: Source | Sink, length: int = 2) -> int | None:
    """The axis, if any, along which the first `length` elements are neighbours in the tensor's chief operand."""
    reads = [(step.operand, step.index) for step in tensor.formula if isinstance(step, Read)]
    accesses = [(tensor.operand, tensor.index)] if isinstance(tensor, Sink) else reads
    if not accesses:
        return None
    operand, index = max(accesses, key=lambda access: len(symbols(*access[1])))
    if isinstance(operand.layout, Blocked) and operand.layout.image_width and index == positions(tensor.shape):
        return operand.layout.axis  # even if it has one element, which says nothing by its offsets
    zeros = [0] * len(tensor.shape)
    start = operand.offset(move(index, zeros))
    for axis in reversed(range(len(zeros))):
        if operand.offset(move(index, [*zeros[:axis], lanes(length), *zeros[axis + 1 :]])) - start == lanes(length):
            return axis
    return None


def plain_strides(tensor: Source | Sink) -> tuple[Operand, Shape] | None:
    """If all of `tensor` lies as a strided view at the start of a buffer: that operand, and each axis's stride."""
    access = tensor if isinstance(tensor, Sink) else tensor.formula[0] if len(tensor.formula) == 1 else None
    if not isinstance(access, Sink | Read) or access.where != 1 or is_image(access.operand.layout):
        return None
    here, offset = positions(tensor.shape), access.operand.offset(access.index)
    strides = tuple(move([offset], [int(i == axis) for i in range(len(here))])[0] for axis in range(len(here)))
    is_linear = offset == sum(i * stride for i, stride in zip(here, strides, strict=True))
    return (access.operand, strides) if is_linear else None
