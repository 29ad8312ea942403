"""PyTorch's tensors and types, as the graph's."""

import torch

from convolt.errors import ModelError
from convolt.graph.build import cast, constant, placeholder
from convolt.graph.core import Tensor
from convolt.scalar.dtypes import DType


def element_type(dtype: torch.dtype) -> DType:
    """float64 is taken as fp32."""
    try:
        return DType.F32 if dtype is torch.float64 else DType(str(dtype).removeprefix("torch."))
    except ValueError:
        raise ModelError(f"elements of type {dtype} are not supported") from None


def declare(x: torch.Tensor) -> Tensor:
    """A placeholder with the shape and the type of `x`."""
    if not isinstance(x, torch.Tensor) or not all(isinstance(size, int) for size in x.shape):
        raise ModelError("a size or a number that depends on the data is not supported")
    return placeholder(tuple(x.shape), element_type(x.dtype))


def read_weight(x: torch.Tensor) -> Tensor:
    if x.is_meta or x.layout is not torch.strided:
        raise ModelError("a weight on the meta device, or a sparse one, is not supported")
    dtype, x = element_type(x.dtype), x.detach().cpu()
    return constant((x.float() if dtype.is_float else x).contiguous().numpy())


def widen(x: Tensor) -> Tensor:
    """In the graph, all floats are fp32."""
    return cast(x, DType.F32) if x.dtype.is_float else x
