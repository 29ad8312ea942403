"""A compiled network. It is free of any one input shape, and is plain data that can be cached on disk."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from convolt.compiler.rules import Arithmetic
from convolt.graph.core import Requirement
from convolt.kernels.layout import Layout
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
    """An input or an output."""

    name: str
    shape: Shape
    dtype: DType
    layout: Layout
    buffer: int


@dataclass(frozen=True)
class Launch:
    """One kernel's turn, if its condition holds: a layer has one of these for each of its tile classes.

    All but the kernel is written in the network's open sizes.
    """

    label: str
    kernel: KernelSpec
    condition: Int
    buffers: tuple[int, ...]
    results: tuple[int, ...]  # those of the buffers that it writes, but for the flag of overflow
    parameters: Shape
    flops: Int  # of the direct algorithm
    arithmetic: Arithmetic | None = None  # of a product with packed weights


@dataclass(frozen=True)
class Program:
    precision: Precision | None  # None for an operator, which follows the types of its tensors
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    requirements: tuple[Requirement, ...]
    buffers: tuple[Storage, ...]
    launches: tuple[Launch, ...]
    overflow: int | None  # the buffer whose word is set by a kernel that meets a value too large for fp16
    reaches: tuple[tuple[Int, int], ...]  # counts in tensors that may never be stored, each with its limit
