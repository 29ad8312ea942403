"""Operators that make tensors from attributes and sizes, or change their type."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from convolt.formats.onnx.operators.table import Ints, Sizes, TypeCode, operator
from convolt.formats.onnx.tensors import element_type
from convolt.graph import build, movement
from convolt.graph.build import arange, elementwise, number
from convolt.graph.core import Tensor
from convolt.graph.sizes import as_sizes, require_constant
from convolt.scalar.dtypes import Array, DType
from convolt.scalar.index import Int, bounds, ceil_div, product


@operator("Constant", sets_type=True)
def constant(
    *,
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Tensor:
    forms = [(value_float, DType.F32), (value_floats, DType.F32), (value_int, DType.I64), (value_ints, DType.I64)]
    (tensor,) = [value] if value else (build.constant(given, dtype) for given, dtype in forms if given is not None)
    return tensor


@operator("ConstantOfShape", sets_type=True)
def constant_of_shape(shape: Sizes, *, value: Tensor | None = None) -> Tensor:
    return movement.broadcast(movement.reshape(value or build.constant(0, DType.F32), ()), shape)


@operator("EyeLike", sets_type=True)
def eye_like(x: Tensor, *, dtype: TypeCode = 0, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return build.cast(
        elementwise("equal", arange(rows, 0, 2) + k, arange(columns, 1, 2)), element_type(dtype) if dtype else x.dtype
    )


@operator("Range")
def steps(start: Tensor, limit: Tensor, delta: Array, *, stash_type: Literal[1] = 1) -> Tensor:
    length: Int
    if start.dtype.is_float:
        first, stop = (require_constant(each).item() for each in (start, limit))
        length = max(math.ceil((stop - first) / delta.item()), 0)
    else:
        length = ceil_div((as_sizes(limit)[0] - as_sizes(start)[0]) * int(np.sign(delta.item())), abs(delta.item()))
    line = build.cast(arange(length if bounds(length)[1] > 0 else 0), start.dtype)
    return line * build.constant(delta.reshape(())) + movement.reshape(start, ())


@operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    sizes = [movement.reshape(number(size, DType.I64), (1,)) for size in x.shape[start:end]]
    return movement.concatenate(sizes, 0) if sizes else build.constant([], DType.I64)


@operator("Size")
def size_of(x: Tensor) -> Tensor:
    return number(product(x.shape), DType.I64)


@operator("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@operator("Cast", sets_type=True)
def cast(x: Tensor, *, to: TypeCode, saturate: int = 1, round_mode: str = "up") -> Tensor:
    # `saturate` and `round_mode` concern only 8-bit floats, which are refused.
    return build.cast(x, element_type(to))
