"""The types of single numbers."""

from __future__ import annotations

import importlib
import math
from enum import Enum
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

LARGEST_HALF = 65504


class DType(Enum):
    """A type of number, named as in NumPy."""

    BOOL = "bool"
    I8 = "int8"
    U8 = "uint8"
    I16 = "int16"
    U16 = "uint16"
    I32 = "int32"
    U32 = "uint32"
    I64 = "int64"
    U64 = "uint64"
    F16 = "float16"
    BF16 = "bfloat16"
    F32 = "float32"
    #: Sizes and addresses inside a kernel: signed, 32 bits on a GPU and 64 on a CPU. Never stored in memory.
    INDEX = "intp"

    @staticmethod
    def of(dtype: np.dtype[Any]) -> DType:
        """The type that NumPy calls `dtype`; a ValueError if Convolt has none."""
        return _by_numpy_type(dtype)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.BF16:
            importlib.import_module("ml_dtypes")  # which teaches NumPy the name
        dtype: np.dtype[Any] = np.dtype(self.value)
        return dtype

    @cached_property
    def size(self) -> int:
        """Bytes in memory."""
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return "float" in self.value

    @property
    def is_signed(self) -> bool:
        """Whether this is a signed integer."""
        return self.numpy.kind == "i"

    @property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        if self.is_float:
            return -math.inf, math.inf
        return (0, 1) if self is DType.BOOL else (np.iinfo(self.numpy).min, np.iinfo(self.numpy).max)

    @property
    def widened(self) -> DType:
        """The type in which arithmetic on this one is done. Narrower types exist only to be stored."""
        if self is DType.BOOL or self.size >= 4:
            return self
        return DType.F32 if self.is_float else DType.I32

    __hash__ = object.__hash__  # Enum's own is written in Python, and types are keys on every call

    def __repr__(self) -> str:
        return self.name


@cache
def _by_numpy_type(dtype: Any) -> DType:
    return DType(np.dtype(dtype).name)  # a name takes NumPy microseconds to spell
