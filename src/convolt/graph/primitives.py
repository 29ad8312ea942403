"""The few operations that every network is lowered onto. `convolt.graph.build` makes tensors from them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from convolt.errors import ModelError
from convolt.graph.core import Primitive, check_rank
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.functions import FUNCTIONS, identity
from convolt.scalar.index import Int, Shape, position, substitute

#: Of a window's stride, dilation or padding. With it, a place in the padding still fits a GPU's 32 bits.
_LARGEST_STEP = 1 << 24


def check_steps(*steps: Int) -> None:
    if any(isinstance(step, int) and abs(step) > _LARGEST_STEP for step in steps):
        raise ModelError(f"a stride, a dilation or a padding may be at most {_LARGEST_STEP:,}")


@dataclass(frozen=True)
class Window:
    """How a convolution slides along one axis. Padding is zeros; a negative amount drops input."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    def __post_init__(self) -> None:
        check_steps(self.stride, self.dilation, self.before, self.after)

    @property
    def reach(self) -> int:
        """The distance from the first tap to the last, both included."""
        return (self.size - 1) * self.dilation + 1

    def outputs(self, inputs: Int) -> Int:
        return (inputs + self.before + self.after - self.reach) // self.stride + 1

    def source(self, output: Int, tap: Int) -> Int:
        """The input position that `tap` reads for `output`."""
        return output * self.stride + tap * self.dilation - self.before


@dataclass(frozen=True)
class Conv(Primitive):
    """Cross-correlation of `x[batch, channel, *space]` with `weights[out, channel in group, *taps]`."""

    windows: tuple[Window, ...]
    groups: int = 1

    def effort(self, shapes: Sequence[tuple[int, ...]]) -> int:
        padded = (n + max(w.before, 0) + max(w.after, 0) for n, w in zip(shapes[0][2:], self.windows, strict=True))
        return math.prod((*shapes[0][:2], *padded, *shapes[1][2:]))

    def compute(self, inputs: Sequence[Array], shape: tuple[int, ...], sizes: Mapping[str, int]) -> Array:
        x, weights = (array.astype(np.float64) for array in inputs)
        x = np.pad(x, [(0, 0), (0, 0), *((max(w.before, 0), max(w.after, 0)) for w in self.windows)])
        groups = x.shape[1] // weights.shape[1]
        weights = weights.reshape(groups, shape[1] // groups, weights.shape[1], -1)
        total = np.zeros((shape[0], groups, weights.shape[1], int(np.prod(shape[2:]))))
        for number, taps in enumerate(itertools.product(*(range(window.size) for window in self.windows))):
            seen = x
            for axis, (window, tap) in enumerate(zip(self.windows, taps, strict=True), start=2):
                first = tap * window.dilation + max(-window.before, 0)
                seen = seen.take(first + window.stride * np.arange(shape[axis]), axis)
            total += weights[..., number].copy() @ seen.reshape(shape[0], groups, weights.shape[2], -1)
        return total.reshape(shape)


@dataclass(frozen=True)
class Depthwise(Conv):
    """A convolution with one group for each input channel, however many there are, of `multiplier` outputs."""

    multiplier: int = 1


@dataclass(frozen=True)
class MatMul(Primitive):
    """`a[*batch, M, K] @ b[..., K, N]`, where the batch of `b` broadcasts. `sums` may allow narrower sums."""

    sums: DType | None = None

    def compute(self, inputs: Sequence[Array], shape: tuple[int, ...], sizes: Mapping[str, int]) -> Array:
        return np.asarray(inputs[0].astype(np.float64) @ inputs[1].astype(np.float64))


@dataclass(frozen=True)
class Map(Primitive):
    """One of `FUNCTIONS`, applied elementwise to inputs that broadcast as in NumPy."""

    function: str

    def compute(self, inputs: Sequence[Array], shape: tuple[int, ...], sizes: Mapping[str, int]) -> Array:
        return np.asarray(FUNCTIONS[self.function](*(x.astype(DType.of(x.dtype).widened.numpy) for x in inputs)))


@dataclass(frozen=True)
class Cast(Primitive):
    """Conversion to the tensor's own type. A float must be within the range of the integer type that it becomes."""

    def compute(self, inputs: Sequence[Array], shape: tuple[int, ...], sizes: Mapping[str, int]) -> Array:
        return inputs[0]


@dataclass(frozen=True)
class Store(Primitive):
    """Its input as it is, kept in memory at its type's full precision. All its users then see the very same numbers."""

    def compute(self, inputs: Sequence[Array], shape: tuple[int, ...], sizes: Mapping[str, int]) -> Array:
        return inputs[0]


@dataclass(frozen=True)
class Count(Primitive):
    """An index, written in the `positions` of the result and in open sizes, as a tensor of int32."""

    index: Int

    def compute(self, inputs: Sequence[Array], shape: tuple[int, ...], sizes: Mapping[str, int]) -> Array:
        return np.broadcast_to(substitute(self.index, {**sizes, **at(np.indices(shape, sparse=True))}), shape)


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines all elements along `axes`, which remain with size 1, by add, multiply, maximum or minimum."""

    function: str
    axes: tuple[int, ...]

    def compute(self, inputs: Sequence[Array], shape: tuple[int, ...], sizes: Mapping[str, int]) -> Array:
        dtype = DType.of(inputs[0].dtype)
        x = inputs[0].astype(np.float64) if dtype.is_float else inputs[0]
        ufunc: np.ufunc = getattr(np, self.function)
        return np.asarray(ufunc.reduce(x, self.axes, keepdims=True, initial=identity(self.function, dtype)))


@dataclass(frozen=True)
class Gather(Primitive):
    """`result[i] = x[i]`, except that the position along each of `axes` is read from a further input.

    All inputs have the result's rank, and broadcast. A position outside `x` counts as the nearest one inside.
    """

    axes: tuple[int, ...]

    def compute(self, inputs: Sequence[Array], shape: tuple[int, ...], sizes: Mapping[str, int]) -> Array:
        x, *picks = inputs
        return np.broadcast_to(x[_picked(shape, x.shape, self.axes, picks)], shape)


@dataclass(frozen=True)
class Scatter(Primitive):
    """The converse: the first input, with the elements of the second written where a `Gather` would read them.

    Of several that land on one place, any may remain.
    """

    axes: tuple[int, ...]

    def compute(self, inputs: Sequence[Array], shape: tuple[int, ...], sizes: Mapping[str, int]) -> Array:
        result, updates, *picks = inputs[0].copy(), *inputs[1:]
        result[tuple(np.broadcast_arrays(*_picked(updates.shape, shape, self.axes, picks)))] = updates
        return result


def _picked(
    shape: tuple[int, ...], within: tuple[int, ...], axes: Sequence[int], picks: Sequence[Array]
) -> tuple[Array, ...]:
    index = dict(enumerate(np.indices(shape, sparse=True))) | dict(zip(axes, picks, strict=True))
    return tuple(np.clip(index[axis].astype(np.int64), 0, size - 1) for axis, size in enumerate(within))


@dataclass(frozen=True)
class Reindex(Primitive):
    """`result[i] = x[source(i)] if valid(i) else fallback[i]`: every way to move elements without changing them.

    `source` and `valid` are written in the `positions` of the result. The second input, which broadcasts, is there
    only if `valid` can fail. `target`, written in the positions of `x`, is given when each element of the result
    comes from an element of its own: it says where that one goes, or points outside the result if it is dropped.
    """

    source: Shape
    valid: Int = 1
    target: Shape | None = None

    def compute(self, inputs: Sequence[Array], shape: tuple[int, ...], sizes: Mapping[str, int]) -> Array:
        values = {**sizes, **at(np.indices(shape, sparse=True))}
        valid = substitute(self.valid, values)
        index = [
            np.clip(substitute(i, values), 0, size - 1) for i, size in zip(self.source, inputs[0].shape, strict=True)
        ]
        result = inputs[0][tuple(index)] if inputs[0].size else inputs[-1]
        return np.broadcast_to(np.where(valid, result, inputs[1]) if len(inputs) > 1 else result, shape)


def positions(shape: Shape) -> Shape:
    """The symbols that stand for an element's place in a tensor of `shape`."""
    check_rank(shape)
    return tuple(position(f"i{axis}", size) for axis, size in enumerate(shape))


def at(index: Sequence[object]) -> dict[str, object]:
    """The substitution that puts `index` in the place of `positions`."""
    return {f"i{axis}": i for axis, i in enumerate(index)}


def move(expressions: Sequence[Int], index: Sequence[Int]) -> Shape:
    """The values of `expressions`, which are written in `positions`, at `index`."""
    values = at(index)
    return tuple(substitute(expression, values) for expression in expressions)


def broadcast_index(index: Sequence[Int], shape: Shape) -> Shape:
    """Where a tensor of `shape` is read when it is broadcast and the result is wanted at `index`."""
    return tuple(0 if size == 1 else i for i, size in zip(index[len(index) - len(shape) :], shape, strict=True))
