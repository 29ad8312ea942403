"""A convolution as its schedules see it: always over depth, rows and columns."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from dataclasses import dataclass

from convolt.graph.primitives import Window
from convolt.kernels.access import Input, Output
from convolt.kernels.conv.winograd import Winograd
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import CHANNELS
from convolt.kernels.spec import KernelSpec
from convolt.lang import Kernel, Value, lanes
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, inside, minimum, product

#: The buffers that hold a convolution's packed weights, and those of a second one in the same kernel.
WEIGHTS_SLOT, FOLLOWER_SLOT = 0, 1


@dataclass(frozen=True)
class ConvProblem:
    x: Source
    out: Sink
    windows: tuple[Window, Window, Window]  # axes that the tensors lack have a window of 1
    groups: Int
    inputs: int  # channels in one group
    outputs: int  # likewise

    @property
    def batch(self) -> Int:
        return self.out.shape[0]

    @property
    def size(self) -> Shape:
        """Of the output: depth, rows, columns."""
        return (1, 1, *self.out.shape[2:])[-3:]

    @property
    def pixels(self) -> Int:
        """Of the output, in the whole batch."""
        return self.batch * product(self.size)

    @property
    def taps(self) -> tuple[int, ...]:
        return tuple(window.size for window in self.windows)

    @property
    def is_plain_3x3(self) -> bool:
        return len(self.out.shape) == 4 and all((w.size, w.stride, w.dilation) == (3, 1, 1) for w in self.windows[1:])

    @property
    def is_pointwise(self) -> bool:
        """Whether it is one matrix, times each pixel of the input."""
        axes = (axis for axis in range(len(self.x.shape)) if axis != self.channel_axis)
        is_unpadded = all(self.x.shape[axis] == self.out.shape[axis] for axis in axes)
        return self.groups == 1 and set(self.windows) == {Window()} and is_unpadded

    @property
    def channel_axis(self) -> int:
        return CHANNELS

    def index(self, item: Int, group: Int, channel: Int, per_group: int, pixel: Shape) -> tuple[Shape, Int]:
        """In the input or the output, with what the accessor cannot check: the group, and the axes that it lacks."""
        lacks = 5 - len(self.out.shape)
        is_own = inside(pixel[:lacks], [1] * lacks) & (channel < per_group if self.groups != 1 else 1)
        return (item, group * per_group + channel, *pixel[lacks:]), is_own


@dataclass(frozen=True)
class ConvSpec(KernelSpec):
    problem: ConvProblem

    @property
    @abstractmethod
    def packing(self) -> Packing: ...

    @property
    def problems(self) -> tuple[ConvProblem, ...]:
        """Of the layers that it computes, in order."""
        return (self.problem,)

    @property
    def packings(self) -> tuple[Packing, ...]:
        """Of the first buffers, each for one of the `problems`."""
        return (self.packing,)

    @property
    def weights_bytes(self) -> Int:
        return self.problem.groups * product(self.packing.shape) * self.packing.dtype.size


@dataclass(frozen=True)
class Packing:
    """The order in which a kernel wants the weights of one group, which are zero wherever a channel does not exist."""

    dtype: DType
    shape: Shape
    #: The weight at each of the `positions` of `shape`: (output, input, depth tap, row tap, column tap).
    source: Shape
    #: If the taps are first turned into Winograd's points: how, along the rows and the columns.
    transforms: tuple[Winograd, Winograd] | None = None


class Picture:
    """The input and the output of one group of one batch item, by (channel, depth, row, column)."""

    def __init__(self, k: Kernel, problem: ConvProblem, item: Int, group: Int) -> None:
        self.problem, self.item, self._group = problem, item, group
        self._x, self._out = Input(k, problem.x), Output(k, problem.out)

    def load(self, channel: Int, *pixel: Int, where: Int = 1) -> Value:
        """Zero outside the picture, past the group's channels, and where the condition fails."""
        index, is_own = self._index(channel, self.problem.inputs, pixel)
        return self._x.load(*index, where=where & is_own)

    def store(self, channel: Int, *pixel: Int, value: Value, where: Int = 1) -> None:
        index, is_own = self._index(channel, self.problem.outputs, pixel)
        self._out.store(index, value, where=where & is_own)

    def pass_on(self, channel: Int, *pixel: Int, value: Value, where: Int = 1) -> Value:
        index, is_own = self._index(channel, self.problem.outputs, pixel)
        return self._out.pass_on(index, value, where & is_own)

    def has_input(self, *pixel: Int) -> Int:
        return self._has(pixel, self._x.shape)

    def has_output(self, *pixel: Int) -> Int:
        return self._has(pixel, self._out.shape)

    def _has(self, pixel: Shape, shape: Shape) -> Int:
        index, is_own = self._index(0, 1, pixel)
        return is_own & inside(index, shape)

    def _index(self, channel: Int, per_group: int, pixel: Shape) -> tuple[Shape, Int]:
        return self.problem.index(self.item, self._group, channel, per_group, pixel)


@dataclass(frozen=True)
class Pixel:
    """One output pixel of a picture. If it does not exist, it stores nothing."""

    picture: Picture
    place: Shape
    exists: Int = 1

    @staticmethod
    def numbered(k: Kernel, problem: ConvProblem, group: Int, number: Int, spare: int = 0) -> Pixel:
        """Through the whole batch, as if each row had `spare` more. Past the last, it loads as the last."""
        shape = (problem.batch, *problem.size[:2], problem.size[2] + spare)
        item, *place = k.unravel(minimum(number, product(shape) - 1), shape)
        return Pixel(Picture(k, problem, item, group), tuple(place), number < product(shape))

    def load(self, channel: Int, taps: Shape, where: Int) -> Value:
        source = map(Window.source, self.picture.problem.windows, self.place, taps)
        return self.picture.load(channel, *source, where=where)

    def store(self, channel: Int, value: Value) -> None:
        """From `channel` on."""
        self.picture.store(channel + lanes(len(value)), *self.place, value=value, where=self.exists)

    def pass_on(self, channel: Int, value: Value) -> Value:
        return self.picture.pass_on(channel + lanes(len(value)), *self.place, value=value, where=self.exists)


@dataclass(frozen=True)
class Walk:
    """How a tile of `outputs` goes through its window's taps along one axis.

    With a halo, all the input that the tile touches is staged at once and shared between the taps. Without, there is
    one pass for each tap, which stages just that tap's input: the way for windows that overlap little or reach far.
    """

    window: Window
    outputs: int
    has_halo: bool

    @property
    def passes(self) -> int:
        return 1 if self.has_halo else self.window.size

    @property
    def taps(self) -> int:
        """In one pass."""
        return self.window.size // self.passes

    @property
    def length(self) -> int:
        """Of what is staged."""
        return (self.outputs - 1) * self.step + (self.window.reach if self.has_halo else 1)

    @property
    def step(self) -> int:
        """The distance between neighbouring outputs in what is staged."""
        return self.window.stride if self.has_halo else 1

    def staged(self, output: Int, tap: Int) -> Int:
        """Where the input for one tap of one of the tile's outputs is staged."""
        return output * self.step + tap * self.window.dilation

    def uses(self, outputs: int) -> dict[Int, list[tuple[int, int]]]:
        """Each staged position that the first `outputs` read, with the (output, tap) pairs that read it."""
        uses: dict[Int, list[tuple[int, int]]] = {}
        for output, tap in itertools.product(range(outputs), range(self.taps)):
            uses.setdefault(self.staged(output, tap), []).append((output, tap))
        return uses

    def source(self, first_output: Int, pass_number: Int, staged: Int) -> Int:
        """The input position that is staged at `staged`."""
        return self.window.source(first_output, pass_number) + staged * (self.window.stride // self.step)
