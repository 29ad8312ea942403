"""What the compiler asks of a kind of machine. Answers follow from the problem and the device, never from a network."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from convolt.kernels.conv.problem import ConvProblem
from convolt.kernels.formula import Sink, Source
from convolt.kernels.layout import Layout
from convolt.kernels.reduce import ReduceProblem
from convolt.kernels.spec import KernelSpec
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int


@dataclass(frozen=True)
class Choice:
    """A tile class. Of a list of these, the first whose `condition` on the launch parameters holds is taken."""

    kernel: KernelSpec
    condition: Int = 1


@dataclass(frozen=True)
class Arithmetic:
    """The least that a product may use."""

    factors: DType
    sums: DType
    may_transform: bool  # whether Winograd's algorithm is allowed
    byte_range: tuple[int, int] | None = None  # of the inputs, if it has at most 256 values and the weights fit int8

    @property
    def types(self) -> tuple[DType, DType]:
        return self.factors, self.sums


class Rules(ABC):
    #: The type in which floats are kept between kernels, in fp16 precision.
    half_storage: DType
    #: Whether small integers are faster than floats, so that quantised layers should be computed and stored as such.
    prefers_integers = False

    @abstractmethod
    def layout(self, channels: int) -> Layout:
        """Of a tensor between kernels."""

    @abstractmethod
    def map(self, out: Sink) -> list[Choice]: ...

    @abstractmethod
    def reduce(self, problem: ReduceProblem) -> list[Choice]: ...

    @abstractmethod
    def conv(self, problem: ConvProblem, arithmetic: Arithmetic) -> list[Choice]: ...

    @abstractmethod
    def depthwise(self, problem: ConvProblem, weights: Source, sums: DType) -> list[Choice]: ...

    def conv_then_depthwise(
        self, lead: ConvProblem, follower: ConvProblem, weights: Source, arithmetic: Arithmetic
    ) -> list[Choice]:
        """For both layers in one kernel, the second summed in fp32. Where no choice holds, they run apart."""
        return []

    def conv_then_conv(self, lead: ConvProblem, follower: ConvProblem, arithmetic: Arithmetic) -> list[Choice]:
        """Likewise. The lead's result must also be stored, unless it is `ON_CHIP`."""
        return []

    def splits_taps(self, inputs: int, columns: int, pixels: Int, is_half: bool) -> bool:
        """Whether a layer with few outputs is faster as a pointwise one with that many `columns`, and a sum."""
        return False

    def unpacked_matmul(self, a: Source, b: Source, out: Sink, arithmetic: Arithmetic) -> list[Choice]:
        """For `a @ b.T` with `b` as it is. With no choices, it is packed and the product runs as a convolution."""
        return []

    def alternatives(
        self, kernel: KernelSpec, arithmetic: Arithmetic | None, sizes: Mapping[str, Int]
    ) -> Iterator[Choice]:
        """Others for tuning to try at these launch parameters. They take the same buffers, but pack their own way."""
        return iter(())
