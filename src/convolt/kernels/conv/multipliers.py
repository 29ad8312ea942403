"""The ways in which a team of GPU threads multiplies pixels by weights. The schedule takes any of them.

One product covers `pixels` neighbours in a row, `depth` input channels, and `channels` output channels. Its pixels
come from shared memory, or else each thread *gathers* its own share, for several products at once.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from convolt.kernels.conv.dealing import Dealing
from convolt.lang import Buffer, Kernel, MatrixUnit, Role, Value, fma, lanes
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int

#: The channels that a thread moves at once: 16 bytes of fp16, the widest access.
VECTOR = 8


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

    @property
    @abstractmethod
    def gather_shape(self) -> tuple[int, int]:
        """The products that one gather serves, and the channels in each of a thread's vectors."""

    @abstractmethod
    def gather_places(self, k: Kernel) -> list[tuple[Int, Int]]:
        """The pixel and the first channel of each vector that this thread gathers."""

    @abstractmethod
    def gathered_channel(self, product: Int, channel: Int) -> Int:
        """Which of a gather's channels is `channel` of one of its products."""

    @abstractmethod
    def gathered_pixels(self, vectors: Sequence[Value]) -> list[Value]:
        """For each product."""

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

    @property
    def gather_shape(self) -> tuple[int, int]:
        return VECTOR // self.depth, VECTOR

    def gather_places(self, k: Kernel) -> list[tuple[Int, Int]]:
        return [(k.thread % self.threads, 0)]

    def gathered_channel(self, product: Int, channel: Int) -> Int:
        return product * self.depth + channel

    def gathered_pixels(self, vectors: Sequence[Value]) -> list[Value]:
        return [vectors[0][first : first + self.depth] for first in range(0, VECTOR, self.depth)]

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
    """A matrix unit, on `fragments` matrices of weights side by side."""

    matrices: MatrixUnit
    fragments: int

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
        return pixels, depth, self.fragments * self.unit.shape(self._roles[1])[0]

    @property
    def weights_shape(self) -> tuple[int, ...]:
        return self.fragments, self.threads, self.unit.layout(self._roles[1]).elements

    def weight_at(self, *index: Int) -> tuple[Int, Int]:
        fragment, thread, element = index
        row, column = self.unit.layout(self._roles[1]).place(thread, element)
        return self._outputs.channel(fragment, row), column

    def load_weights(self, k: Kernel, weights: Buffer, start: Int) -> list[Value]:
        fragments, threads, elements = self.weights_shape
        start += k.thread % threads * elements + lanes(elements)
        return [weights[start + fragment * threads * elements] for fragment in range(fragments)]

    def load_pixels(self, k: Kernel, staged: Buffer, start: Int, pitch: int) -> Value:
        return k.load_fragment(self._roles[0], staged, start, pitch)

    @property
    def gather_shape(self) -> tuple[int, int]:
        return self._inputs.run, self._inputs.width

    def gather_places(self, k: Kernel) -> list[tuple[Int, Int]]:
        return self._inputs.places(k.thread % self.threads)

    def gathered_channel(self, product: Int, channel: Int) -> Int:
        return self._inputs.channel(product, channel)

    def gathered_pixels(self, vectors: Sequence[Value]) -> list[Value]:
        return [held.recast(self._roles[0]) for held in self._inputs.deal(vectors)]

    def zeros(self, k: Kernel) -> list[Value]:
        return [k.zero_sums()] * self.fragments

    def multiply(self, k: Kernel, pixels: Value, weights: Sequence[Value], sums: Sequence[Value]) -> list[Value]:
        factors = [{self._roles[0]: pixels, self._roles[1]: w.recast(self._roles[1])} for w in weights]
        return [k.multiply_fragments(f[Role.A], f[Role.B], total) for f, total in zip(factors, sums, strict=True)]

    def results(self, k: Kernel, sums: Sequence[Value]) -> Iterator[tuple[Int, Int, Value]]:
        return self._outputs.collect(k.thread % self.threads, [total.recast(None) for total in sums])

    @cached_property
    def _roles(self) -> tuple[Role, Role]:
        """Of the pixels and of the weights: whichever way gives a thread more channels of one pixel."""
        down, right = (sum(step[axis] > 0 for step in self.unit.sums.element_steps) for axis in range(2))
        return (Role.A, Role.B) if right >= down else (Role.B, Role.A)

    @cached_property
    def _inputs(self) -> Dealing:
        return Dealing.filling(self.unit.layout(self._roles[0]), VECTOR, VECTOR)

    @cached_property
    def _outputs(self) -> Dealing:
        layout = self.unit.sums if self._roles[0] is Role.A else self.unit.sums.transposed
        return Dealing.filling(layout, VECTOR, self.fragments & -self.fragments)
