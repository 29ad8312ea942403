"""The innermost product on a CPU: a few pixels times a few output channels, summed in vector registers.

A vector of weights is [output channel][input channel], and meets a few consecutive inputs of a pixel, repeated. With
one input to a vector that is an outer product. With more, neighbouring lanes are added up at the end, which lets a
layer with few outputs, or with a vector and a half of them, fill all its lanes.
"""

import math
from dataclasses import dataclass

from convolt.lang import Buffer, Kernel, Value, Variable, dot, fma, lanes, shuffle
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int


@dataclass(frozen=True)
class RegisterTile:
    """`pixels` x `vectors` registers of sums, each `width` lanes wide."""

    dtype: DType  # of the inputs. Of int16, one instruction takes two to a lane, and of bytes four
    pixels: int
    vectors: int
    width: int
    steps: int  # of the sum that are unrolled
    span: int = 1  # lanes that share an output channel
    shift: int = 0  # what has been added to the inputs, to make them fit `dtype`

    @property
    def weights_dtype(self) -> DType:
        return DType.I8 if self.dtype is DType.U8 else self.dtype

    @property
    def shape(self) -> tuple[int, int]:
        """The input and the output channels that one call of `accumulate` covers."""
        return self.steps * self._inputs, self.vectors * self.width // self.span

    @property
    def weights_shape(self) -> tuple[int, int, int]:
        return self.steps, self.shape[1], self._inputs

    @property
    def weights_size(self) -> int:
        return math.prod(self.weights_shape)

    def weight_at(self, step: Int, output: Int, channel: Int) -> tuple[Int, Int]:
        """The output and the input channel at that index of `weights_shape`."""
        return output, step * self._inputs + channel

    def origin(self, k: Kernel, weights: Buffer, first: Int, calls: int) -> list[Value]:
        """What a pixel's sums start from, before so many `calls` of `accumulate`. It takes back the shift."""
        zero = k.constant(0, self.dtype.widened, self.width)
        if not self.shift:
            return [zero] * self.vectors
        totals, shifts = (
            [k.variable(zero) for _ in range(self.vectors)],
            k.constant(self.shift, self.dtype, self._length),
        )
        for step in k.loop(calls * self.steps):
            self._add(totals, shifts, self._row(weights, first, step))
        return [-total.value for total in totals]

    def sums(self, k: Kernel, origin: list[Value]) -> list[list[Variable]]:
        return [list(map(k.variable, origin)) for _ in range(self.pixels)]

    def accumulate(
        self, sums: list[list[Variable]], x: Buffer, start: Int, pitch: int, weights: Buffer, first: Int
    ) -> None:
        """Add the product of the pixels at `start`, `pitch` apart, and the weights at `first`."""
        for step in range(self.steps):
            row = self._row(weights, first, step)
            for pixel, totals in enumerate(sums):
                few = x[start + pixel * pitch + step * self._inputs + lanes(self._inputs)]
                self._add(totals, shuffle([(few, lane % len(few)) for lane in range(self._length)]), row)

    def results(self, sums: list[Variable]) -> list[tuple[int, Value]]:
        """One pixel's sums as (first channel, vector of channels)."""
        vectors = [total.value for total in sums]
        for _ in range(self.span.bit_length() - 1):
            pairs = [vectors[i : i + 2] for i in range(0, len(vectors), 2)]
            every = [[(vector, lane) for vector in pair for lane in range(len(vector))] for pair in pairs]
            vectors = [shuffle(each[0::2]) + shuffle(each[1::2]) for each in every]
        return [(number * self.width, vector) for number, vector in enumerate(vectors)]

    @property
    def _inputs(self) -> int:
        """In one vector."""
        return self.span * 4 // self.dtype.size

    @property
    def _length(self) -> int:
        """Of a vector of factors."""
        return self.width * 4 // self.dtype.size

    def _row(self, weights: Buffer, first: Int, step: Int) -> list[Value]:
        starts = (first + (step * self.vectors + vector) * self._length for vector in range(self.vectors))
        return [weights[start + lanes(self._length)] for start in starts]

    def _add(self, totals: list[Variable], x: Value, row: list[Value]) -> None:
        for total, weights in zip(totals, row, strict=True):
            total.value = (dot if self.dtype.size < 4 else fma)(x, weights, total.value)
