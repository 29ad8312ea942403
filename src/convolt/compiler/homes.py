"""The buffers of a program, and the type and layout in which each stored tensor lives in one."""

from dataclasses import dataclass

import numpy as np

from convolt.compiler.program import Precision, Storage
from convolt.compiler.rules import Rules
from convolt.compiler.traits import find_traits, holds, value_range
from convolt.graph.core import Graph, Tensor
from convolt.kernels.layout import CHANNELS, ROW_MAJOR, Layout
from convolt.scalar.dtypes import Array, DType


@dataclass(frozen=True)
class Home:
    buffer: int
    dtype: DType
    layout: Layout


class Homes:
    def __init__(self, graph: Graph, rules: Rules, precision: Precision | None) -> None:
        self._rules, self._precision, self._traits = rules, precision, find_traits(graph)
        self.settled: dict[Tensor, Home] = {}
        self.buffers: list[Storage] = []
        #: The buffer in which kernels report an overflow of fp16.
        self.flag: int | None = None
        if precision == "fp16" and rules.half_storage is DType.F16:
            self.flag, self.buffers = 0, [Storage(DType.U32, 1)]

    def find(self, tensor: Tensor) -> Home | None:
        """None for a tensor that is computed in place. A constant gets its buffer when it is first wanted."""
        if tensor.value is not None and tensor not in self.settled:
            self.settled[tensor] = self.allocate(tensor, tensor.dtype, ROW_MAJOR, np.ascontiguousarray(tensor.value))
        return self.settled.get(tensor)

    def allocate(self, tensor: Tensor, dtype: DType, layout: Layout, value: Array | None = None) -> Home:
        self.buffers.append(Storage(dtype, layout.elements(tensor.shape), value))
        return Home(len(self.buffers) - 1, dtype, layout)

    def temporary(self, tensor: Tensor) -> Home:
        traits, dtype = self._traits[tensor], tensor.dtype
        if self._precision and dtype.is_float:
            dtype = self._rules.half_storage if self._precision == "fp16" and traits.is_activation else DType.F32
        elif dtype is DType.I32 and self._rules.prefers_integers:
            dtype = next(each for each in (DType.U8, DType.I8, DType.I16, dtype) if holds(each, *value_range(tensor)))
        channels = tensor.shape[CHANNELS] if tensor.rank >= 3 and traits.has_channels else None
        return self.allocate(tensor, dtype, self._rules.layout(channels) if isinstance(channels, int) else ROW_MAJOR)

    def watch(self, tensor: Tensor, dtype: DType) -> int | None:
        """The flag, if it is our choice and not the model's that `tensor` becomes fp16."""
        return self.flag if dtype is DType.F16 and tensor.dtype is not dtype else None
