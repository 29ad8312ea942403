"""The ways in which a team of GPU threads multiplies pixels by weights. The schedule takes any of them.

One product covers `pixels` neighbours in a row, `depth` input channels, and `channels` output channels.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from convolt.lang import Buffer, FragmentLayout, Kernel, MatrixUnit, Role, Value, concatenate, fma, lanes
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int


class Multiplier(ABC):
    dtype: DType  # of both factors
    unit: MatrixUnit | None

    @property
    @abstractmethod
    def threads(self) -> int:
        """In a team."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int, int]:
        """(pixels, depth, channels)."""

    @property
    @abstractmethod
    def weights_shape(self) -> tuple[int, ...]:
        """Of the weights for one product, as they lie in memory."""

    @abstractmethod
    def weight_at(self, *index: Int) -> tuple[Int, Int]:
        """The output and the input channel at `index` of `weights_shape`."""

    @abstractmethod
    def load_weights(self, k: Kernel, weights: Buffer, start: Int) -> list[Value]: ...

    @abstractmethod
    def load_pixels(self, k: Kernel, staged: Buffer, start: Int, pitch: int) -> Value:
        """The pixels whose channels start `pitch` elements apart."""

    @abstractmethod
    def zeros(self, k: Kernel) -> list[Value]: ...

    @abstractmethod
    def multiply(self, k: Kernel, pixels: Value, weights: Sequence[Value], sums: Sequence[Value]) -> list[Value]: ...

    @abstractmethod
    def results(self, k: Kernel, sums: Sequence[Value]) -> Iterator[tuple[Int, Int, Value]]:
        """This thread's share of `sums` as (pixel, first channel, vector of channels)."""


@dataclass(frozen=True)
class FmaMultiplier(Multiplier):
    """Plain arithmetic. Each thread has one pixel, and the whole team reads the same weights, which is a broadcast."""

    dtype: DType  # of the sums too
    pixels: int
    depth: int
    width: int  # channels in a vector
    vectors: int

    unit = None

    @property
    def threads(self) -> int:
        return self.pixels

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.pixels, self.depth, self.vectors * self.width

    @property
    def weights_shape(self) -> tuple[int, ...]:
        return self.vectors, self.depth, self.width

    def weight_at(self, *index: Int) -> tuple[Int, Int]:
        vector, channel, lane = index
        return vector * self.width + lane, channel

    def load_weights(self, k: Kernel, weights: Buffer, start: Int) -> list[Value]:
        size = self.depth * self.width
        return [weights[start + vector * size + lanes(size)] for vector in range(self.vectors)]

    def load_pixels(self, k: Kernel, staged: Buffer, start: Int, pitch: int) -> Value:
        return staged[start + k.thread % self.threads * pitch + lanes(self.depth)]

    def zeros(self, k: Kernel) -> list[Value]:
        return [k.constant(0, self.dtype, self.width)] * self.vectors

    def multiply(self, k: Kernel, pixels: Value, weights: Sequence[Value], sums: Sequence[Value]) -> list[Value]:
        for channel in range(self.depth):
            row = slice(channel * self.width, (channel + 1) * self.width)
            sums = [fma(pixels[channel], w[row], total) for w, total in zip(weights, sums, strict=True)]
        return list(sums)

    def results(self, k: Kernel, sums: Sequence[Value]) -> Iterator[tuple[Int, Int, Value]]:
        return ((k.thread % self.threads, vector * self.width, total) for vector, total in enumerate(sums))


@dataclass(frozen=True)
class MatrixMultiplier(Multiplier):
    """A matrix unit, on `fragments` matrices of weights side by side.

    The unit scatters the sums over its threads, a few channels of a pixel to each. Which channel stands in which row of
    the weights is ours to choose, so they are packed in the order that leaves each thread with consecutive channels.
    It can then run the epilogue on whole vectors and store them, with no exchange between threads.
    """

    matrices: MatrixUnit
    fragments: int
    width: int  # channels in a vector, if a thread has that many

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.matrices.factors

    @property
    def unit(self) -> MatrixUnit:  # type: ignore[override]
        return self.matrices

    @property
    def threads(self) -> int:
        return self.unit.threads

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        pixels, depth = self.unit.shape(self._roles[0])
        return pixels, depth, self.fragments * self._channels

    @property
    def weights_shape(self) -> tuple[int, ...]:
        return self.fragments, self.threads, self.unit.layout(self._roles[1]).elements

    def weight_at(self, *index: Int) -> tuple[Int, Int]:
        fragment, thread, element = index
        row, column = self.unit.layout(self._roles[1]).place(thread, element)
        return self._channel(fragment, row), column

    def load_weights(self, k: Kernel, weights: Buffer, start: Int) -> list[Value]:
        fragments, threads, elements = self.weights_shape
        start += k.thread % threads * elements + lanes(elements)
        return [weights[start + fragment * threads * elements] for fragment in range(fragments)]

    def load_pixels(self, k: Kernel, staged: Buffer, start: Int, pitch: int) -> Value:
        return k.load_fragment(self._roles[0], staged, start, pitch)

    def zeros(self, k: Kernel) -> list[Value]:
        return [k.zero_sums()] * self.fragments

    def multiply(self, k: Kernel, pixels: Value, weights: Sequence[Value], sums: Sequence[Value]) -> list[Value]:
        factors = [{self._roles[0]: pixels, self._roles[1]: w.recast(self._roles[1])} for w in weights]
        return [k.multiply_fragments(f[Role.A], f[Role.B], total) for f, total in zip(factors, sums, strict=True)]

    def results(self, k: Kernel, sums: Sequence[Value]) -> Iterator[tuple[Int, Int, Value]]:
        by_pixel: dict[Int, list[int]] = {}
        for element in range(self._sums.elements):
            by_pixel.setdefault(self._sums.place(0, element)[0], []).append(element)
        first_pixel, first_row = self._sums.place(k.thread % self.threads, 0)
        for fragment in range(0, self.fragments, self._run):
            held = [total.recast(None) for total in sums[fragment : fragment + self._run]]
            for pixel, elements in by_pixel.items():
                vector = concatenate([total[element] for total in held for element in elements])
                yield first_pixel + pixel, self._channel(fragment, first_row), vector

    @cached_property
    def _roles(self) -> tuple[Role, Role]:
        """Of the pixels and of the weights: whichever way gives a thread more channels of one pixel."""
        down, right = (sum(step[axis] > 0 for step in self.unit.sums.element_steps) for axis in range(2))
        return (Role.A, Role.B) if right >= down else (Role.B, Role.A)

    @cached_property
    def _sums(self) -> FragmentLayout:
        """By (pixel, row of the weights)."""
        return self.unit.sums if self._roles[0] is Role.A else self.unit.sums.transposed

    @cached_property
    def _channels(self) -> int:
        """In one fragment."""
        return self.unit.shape(self._roles[1])[0]

    @cached_property
    def _held(self) -> int:
        """Channels of one pixel that a thread holds in one fragment."""
        return 1 << sum(right > 0 for _, right in self._sums.element_steps)

    @cached_property
    def _run(self) -> int:
        """How many fragments together fill a thread's vector."""
        return max(1, min(self.width // self._held, self.fragments & -self.fragments))

    def _channel(self, fragment: Int, row: Int) -> Int:
        """The output channel that stands in `row` of a fragment of weights."""

        def number(steps: Sequence[tuple[int, int]]) -> Int:
            bits = [row // right % 2 for _, right in steps if right]
            return sum(bit * (1 << place) for place, bit in enumerate(bits))

        lane = fragment % self._run * self._held + number(self._sums.element_steps)
        vector = number(self._sums.thread_steps)
        return fragment // self._run * self._run * self._channels + vector * self._run * self._held + lane
