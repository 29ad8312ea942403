"""Accessors: how kernels read and write tensors, by logical index.

An accessor hides the layout, the storage type, the bounds and whatever is fused. Any part of an index may depend on
`lanes(n)`, which makes the access a vector.
"""

from collections.abc import Sequence

from convolt.graph.primitives import at, move, positions
from convolt.kernels.formula import (
    Apply,
    Choose,
    Convert,
    Formula,
    Given,
    Literal,
    Number,
    Pick,
    Read,
    Sink,
    Source,
    Watch,
)
from convolt.kernels.layout import ON_CHIP, Blocked, Operand, is_image
from convolt.lang import Kernel, Value, lane_count, lanes, select
from convolt.scalar.dtypes import DType
from convolt.scalar.functions import FUNCTIONS
from convolt.scalar.index import Int, Shape, inside, substitute, symbols


class Input:
    def __init__(self, k: Kernel, source: Source) -> None:
        self._k, self._source = k, source
        self.shape = source.shape

    def load(self, *index: Int, where: Int = 1, given: Sequence[Value] = ()) -> Value:
        """The elements at `index`; zero outside the tensor, and where the condition fails."""
        k, formula = self._k, self._source.formula
        element = _Element(k, self.shape, index, where)
        value, is_wanted = element.evaluate(formula, given), k.simplify(where & inside(index, self.shape))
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

    def store(self, index: Sequence[Int], *given: Value, where: Int = 1) -> None:
        """Run the epilogue on `given` and write it at `index`. Elements outside, or that fail `where`, are dropped."""
        element = _Element(self._k, self.shape, index, where)
        if (is_kept := self._is_kept(element)) != 0:
            self._write(element, element.evaluate(self._sink.formula, given), is_kept)

    def pass_on(self, index: Sequence[Int], value: Value, where: Int = 1) -> Value:
        """Store, unless the result is `ON_CHIP`, and give it as the next layer would load it: zero outside."""
        k, operand, element = self._k, self._sink.operand, _Element(self._k, self.shape, index, where)
        result = element.evaluate(self._sink.formula, [value]).broadcast(lane_count(*index))
        if operand.slot != ON_CHIP:
            self._write(element, result, self._is_kept(element))
        if (is_inside := k.simplify(inside(index, self.shape))) != 1:
            result = select(k.truth(is_inside), result, 0)
        return result.astype(operand.dtype)

    def finish(self, index: Sequence[Int], value: Value) -> Value:
        """Only the epilogue, for a schedule that writes the result by other means."""
        return _Element(self._k, self.shape, index, 1).evaluate(self._sink.formula, [value])

    def _is_kept(self, element: "_Element") -> Int:
        sink = self._sink
        return element.move([sink.where])[0] & element.guard(sink.operand, sink.index, every_axis=True)

    def _write(self, element: "_Element", result: Value, where: Int) -> None:
        operand = self._sink.operand
        operand.open(self._k).store(operand.offset(element.move(self._sink.index)), result, where)


class _Element:
    """The element at `index` of a tensor of `shape`. It may lie outside, and counts only if `where` holds."""

    def __init__(self, k: Kernel, shape: Shape, index: Sequence[Int], where: Int) -> None:
        self._k, self._shape, self._index, self._where = k, shape, index, where
        self._symbols = at(index)

    def move(self, expressions: Sequence[Int]) -> Shape:
        """What they are at this element, with the places that it has picked so far."""
        return tuple(substitute(expression, self._symbols) for expression in expressions)

    def evaluate(self, formula: Formula, given: Sequence[Value]) -> Value:
        k, values = self._k, list[Value]()
        for step in formula:
            match step:
                case Given():
                    value = given[step.number]
                case Literal():
                    value = k.constant(step.value, step.dtype)
                case Read():
                    value = self._read(step)
                case Apply():
                    value = FUNCTIONS[step.function](*(values[number] for number in step.arguments))
                case Convert():
                    value = values[step.argument].astype(step.dtype)
                case Choose():
                    value = select(k.truth(*self.move([step.condition])), values[step.then], values[step.otherwise])
                case Number():
                    value = k.value(*self.move([step.index]))
                case Pick():
                    value = values[step.argument]
                    self._symbols[step.name] = k.index(value, step.size)
                case Watch():
                    value = values[step.argument]
                    k.watch(step.slot, value, self._where & inside(self._index, self._shape))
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
        *place, is_wanted = self.move((*read.index, read.where))
        buffer = operand.open(self._k, is_constant=True)
        value = buffer.load(operand.offset(place), is_wanted & self.guard(operand, read.index))
        return value.astype(DType.BOOL) if operand.dtype is DType.BOOL else value


def _chief_access(tensor: Source | Sink) -> tuple[Operand, Shape] | None:
    """The write, or else the read that depends on the most axes."""
    if isinstance(tensor, Sink):
        return tensor.operand, tensor.index
    reads = [(step.operand, step.index) for step in tensor.formula if isinstance(step, Read)]
    return max(reads, key=lambda read: len(symbols(*read[1])), default=None)


def distance(tensor: Source, axis: int, step: int) -> int:
    """Roughly how far apart in memory two elements are that are `step` apart along `axis`; 0 if nothing is read."""
    if not (access := _chief_access(tensor)):
        return 0
    offset, rank = access[0].offset(access[1]), len(tensor.shape)
    start, end = (move([offset], [n * (other == axis) for other in range(rank)])[0] for n in (step, 2 * step))
    return abs(int(substitute(end - start, {each.name: min(each.high, 1000) for each in symbols(end - start)})))


def contiguous_axis(tensor: Source | Sink, length: int = 2) -> int | None:
    """The axis, if any, along which the first `length` elements are neighbours in the tensor's chief operand."""
    if not (access := _chief_access(tensor)):
        return None
    operand, index = access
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


def reads_on_chip(sink: Sink) -> bool:
    return any(isinstance(step, Read) and step.operand.slot == ON_CHIP for step in sink.formula)
