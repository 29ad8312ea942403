"""The innermost product on a CPU: a few pixels times a few output channels, summed in vector registers."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from convolt.lang import Buffer, Kernel, Value, Variable, concatenate, dot_pairs, fma, lanes
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, ceil_div

LINE = 16  # 32-bit numbers in a cache line


@dataclass(frozen=True)
class RegisterTile(ABC):
    """`pixels` x `vectors` registers of sums, each `width` lanes wide."""

    dtype: DType  # of the factors
    pixels: int
    vectors: int
    width: int
    steps: int  # of the sum that are unrolled

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The input and the output channels that one call of `accumulate` covers."""

    @property
    def weights_shape(self) -> tuple[int, int, int]:
        return self.steps, self.vectors, self.width

    @abstractmethod
    def weight_at(self, step: Int, vector: Int, lane: Int) -> tuple[Int, Int]:
        """The output and the input channel at that index of `weights_shape`."""

    @abstractmethod
    def load_input(self, x: Buffer, start: Int, step: int) -> Value: ...

    @abstractmethod
    def results(self, sums: list[Variable]) -> list[tuple[int, Value]]:
        """One pixel's sums as (first channel, vector of channels)."""

    def multiply(self, x: Value, weights: Value, total: Value) -> Value:
        return fma(x, weights, total)

    def zeros(self, k: Kernel) -> list[list[Variable]]:
        zero = k.constant(0, self.dtype.widened, self.width)
        return [[k.variable(zero) for _ in range(self.vectors)] for _ in range(self.pixels)]

    def prefetch(self, weights: Buffer, first: Int, steps: int, runs: int, run: Int, step: Int) -> None:
        """One step's share, in one of several `runs`, of fetching the weights of `steps` calls from `first` on."""
        size, line_size = math.prod(self.weights_shape), LINE * 4 // self.dtype.size
        lines = ceil_div(size, line_size * runs)
        for line in range(lines):
            weights.prefetch(first * size + ((run * steps + step) * lines + line) * line_size)

    def accumulate(
        self, sums: list[list[Variable]], x: Buffer, start: Int, pitch: int, weights: Buffer, first: Int
    ) -> None:
        """Add the product of the pixels at `start`, `pitch` apart, and the weights at `first`."""
        width = self.weights_shape[-1]
        for step in range(self.steps):
            row = [weights[first + (step * self.vectors + v) * width + lanes(width)] for v in range(self.vectors)]
            for pixel, totals in enumerate(sums):
                value = self.load_input(x, start + pixel * pitch, step)
                for total, w in zip(totals, row, strict=True):
                    total.value = self.multiply(value, w, total.value)


@dataclass(frozen=True)
class OuterProduct(RegisterTile):
    """Lanes are output channels, and each input value is broadcast."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.steps, self.vectors * self.width

    def weight_at(self, step: Int, vector: Int, lane: Int) -> tuple[Int, Int]:
        return vector * self.width + lane, step

    def load_input(self, x: Buffer, start: Int, step: int) -> Value:
        return x[start + step]

    def results(self, sums: list[Variable]) -> list[tuple[int, Value]]:
        return [(vector * self.width, total.value) for vector, total in enumerate(sums)]


@dataclass(frozen=True)
class PairedProduct(OuterProduct):
    """For int16, of which one instruction takes two input channels."""

    @property
    def shape(self) -> tuple[int, int]:
        return 2 * self.steps, self.vectors * self.width

    @property
    def weights_shape(self) -> tuple[int, int, int]:
        return self.steps, self.vectors, 2 * self.width

    def weight_at(self, step: Int, vector: Int, lane: Int) -> tuple[Int, Int]:
        return vector * self.width + lane // 2, 2 * step + lane % 2

    def load_input(self, x: Buffer, start: Int, step: int) -> Value:
        return x[start + 2 * step + lanes(2)]

    def multiply(self, x: Value, weights: Value, total: Value) -> Value:
        return dot_pairs(x, weights, total)


@dataclass(frozen=True)
class InnerProduct(RegisterTile):
    """Lanes are input channels, and are added up at the end. For layers with too few outputs to fill a vector."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.steps * self.width, self.vectors

    def weight_at(self, step: Int, vector: Int, lane: Int) -> tuple[Int, Int]:
        return vector, step * self.width + lane

    def load_input(self, x: Buffer, start: Int, step: int) -> Value:
        return x[start + step * self.width + lanes(self.width)]

    def results(self, sums: list[Variable]) -> list[tuple[int, Value]]:
        return [(0, concatenate([total.value.reduce() for total in sums]))]
