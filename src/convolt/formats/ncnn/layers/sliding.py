"""The parameters that say how a window slides, which convolutions and poolings share."""

from collections.abc import Sequence
from dataclasses import dataclass

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.table import AUTO, Keys, PerAxis
from convolt.graph.convolution import halves, same_padding
from convolt.scalar.index import Int

#: Paddings that keep `ceil(size / stride)` outputs. An odd element goes after the input, or before it.
SAME_UPPER, SAME_LOWER = AUTO, -234

#: The end of a layer's name, by its number of spatial axes.
SUFFIXES = {1: "1D", 2: "", 3: "3D"}


def for_axes(count: int, keys: Keys) -> Keys:
    return {name: key[:count] if isinstance(key, tuple) else key for name, key in keys.items()}


def filled(values: PerAxis, default: int) -> list[int]:
    """In the order of a tensor's axes. What is not given is the same as for the width."""
    width = default if values[0] is None else values[0]
    return [width if value is None else value for value in reversed(values)]


@dataclass(frozen=True, kw_only=True)
class Sliding:
    kernel: PerAxis
    stride: PerAxis
    pad_before: PerAxis
    pad_after: PerAxis
    dilation: PerAxis = ()

    def __post_init__(self) -> None:
        if min(*self.strides, *self.dilations) < 1:
            raise ModelError("its stride and its dilation must be positive")
        amounts = {amount for pair in self.pads for amount in pair}
        if min(amounts) < 0 and amounts - {0} not in ({SAME_UPPER}, {SAME_LOWER}):
            raise ModelError(f"the padding {self.pads} is not supported")

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def taps(self) -> list[int]:
        return filled(self.kernel, 0)

    @property
    def strides(self) -> list[int]:
        return filled(self.stride, 1)

    @property
    def dilations(self) -> list[int]:
        return filled(self.dilation or [None] * self.rank, 1)

    @property
    def pads(self) -> list[tuple[int, int]]:
        """As they are written. What is not given after an axis is the same as before it."""
        axes = zip(filled(self.pad_before, 0), reversed(self.pad_after), strict=True)
        return [(before, before if after is None else after) for before, after in axes]

    def reaches(self, taps: Sequence[int]) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(taps, self.dilations, strict=True)]

    def padding(self, space: Sequence[Int], taps: Sequence[int]) -> Sequence[tuple[Int, Int]]:
        """For an input whose spatial axes are `space`. It follows from those only if it does so on every side."""
        amounts = {amount for pair in self.pads for amount in pair}
        if amounts in ({SAME_UPPER}, {SAME_LOWER}):
            return self.same_padding(space, taps, *amounts)
        return [(max(before, 0), max(after, 0)) for before, after in self.pads]

    def same_padding(self, space: Sequence[Int], taps: Sequence[int], mode: int) -> list[tuple[Int, Int]]:
        axes = zip(space, self.reaches(taps), self.strides, strict=True)
        return [halves(same_padding(*axis), mode == SAME_UPPER) for axis in axes]
