"""A compiled network. It is free of any one input shape, and is plain data that can be cached on disk."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from convolt.graph.core import Requirement
from convolt.kernels.spec import KernelSpec
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int, Shape

Precision: TypeAlias = Literal["fp32", "fp16"]


@dataclass(frozen=True, eq=False)
class Storage:
    """A buffer of the program: a constant if it has a `value`."""

    dtype: DType
    elements: Int
    value: Array | None = None


@dataclass(frozen=True)
class Port:
    """An input or an output. Its buffer is C-contiguous."""

    name: str
    shape: Shape
    dtype: DType
    buffer: int


@dataclass(frozen=True)
class Choice:
    """A tile class: the kernel to launch if `condition`, on the launch parameters, holds."""

    kernel: KernelSpec
    condition: Int = 1


@dataclass(frozen=True)
class Launch:
    """One kernel's turn. The first choice that applies is taken, and the last always does."""

    label: str
    choices: tuple[Choice, ...]
    buffers: tuple[int, ...]
    parameters: Shape  # written in the network's open sizes
    flops: Int  # of the direct algorithm


@dataclass(frozen=True)
class Program:
    precision: Precision
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    requirements: tuple[Requirement, ...]
    buffers: tuple[Storage, ...]
    launches: tuple[Launch, ...]
