"""A convolution as its schedules see it: always over depth, rows and columns."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from convolt.graph.primitives import Window
from convolt.kernels.access import Input, Output
from convolt.kernels.formula import Sink, Source
from convolt.kernels.spec import KernelSpec
from convolt.lang import Kernel, Value
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, inside

#: The buffer that holds a convolution's packed weights.
WEIGHTS_SLOT = 0


@dataclass(frozen=True)
class ConvProblem:
    x: Source
    out: Sink
    windows: tuple[Window, Window, Window]  # axes that the tensors lack have a window of 1
    groups: int
    inputs: int  # channels in one group
    outputs: int  # likewise

    @property
    def batch(self) -> Int:
        return self.out.shape[0]

    @property
    def size(self) -> Shape:
        """Of the output: depth, rows, columns."""
        return (1, 1, *self.out.shape[2:])[-3:]


@dataclass(frozen=True)
class ConvSpec(KernelSpec):
    problem: ConvProblem

    @property
    @abstractmethod
    def packing(self) -> Packing: ...


@dataclass(frozen=True)
class Packing:
    """The order in which a kernel wants its weights, which are zero wherever a channel does not exist."""

    dtype: DType
    shape: tuple[int, ...]
    #: The weight at each of the `positions` of `shape`: (group, output, input, depth tap, row tap, column tap).
    source: Shape


class Picture:
    """The input and the output of one group of one batch item, by (channel, depth, row, column)."""

    def __init__(self, k: Kernel, problem: ConvProblem, item: Int, group: Int) -> None:
        self._problem, self._item, self._group = problem, item, group
        self._x, self._out = Input(k, problem.x), Output(k, problem.out)
        self._lacks = 5 - len(problem.out.shape)

    def load(self, channel: Int, *pixel: Int, where: Int = 1) -> Value:
        """Zero outside the picture, past the group's channels, and where the condition fails."""
        return self._x.load(
            *self._index(channel, self._problem.inputs, pixel),
            where=where & self._is_own(channel, self._problem.inputs, pixel),
        )

    def store(self, channel: Int, *pixel: Int, value: Value) -> None:
        outputs = self._problem.outputs
        self._out.store(self._index(channel, outputs, pixel), value, self._is_own(channel, outputs, pixel))

    def has_input(self, *pixel: Int) -> Int:
        return inside(pixel, (1, 1, *self._x.shape[2:])[-3:])

    def has_output(self, *pixel: Int) -> Int:
        return inside(pixel, self._problem.size)

    def _index(self, channel: Int, per_group: int, pixel: Sequence[Int]) -> Shape:
        return (self._item, self._group * per_group + channel, *pixel[self._lacks :])

    def _is_own(self, channel: Int, per_group: int, pixel: Sequence[Int]) -> Int:
        """What the accessor cannot check: that the channel is not the next group's, and the axes that it lacks."""
        is_own = inside(pixel[: self._lacks], [1] * self._lacks)
        return is_own & (channel < per_group) if self._problem.groups > 1 else is_own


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

    def source(self, first_output: Int, pass_number: Int, staged: Int) -> Int:
        """The input position that is staged at `staged`."""
        return self.window.source(first_output, pass_number) + staged * (self.window.stride // self.step)
