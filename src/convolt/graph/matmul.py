"""Matrix product."""

from convolt.errors import ModelError
from convolt.graph.build import broadcast_shape, make
from convolt.graph.core import Tensor, describe
from convolt.graph.movement import broadcast
from convolt.graph.primitives import MatMul
from convolt.scalar.dtypes import DType
from convolt.scalar.index import symbols


def matmul(a: Tensor, b: Tensor, dtype: DType | None = None, sums: DType | None = None) -> Tensor:
    """`a[..., M, K] @ b[..., K, N]` as a tensor of `dtype`. The batches broadcast, and K and N must be known.

    `sums` may allow a narrower type for the sums than the usual one.
    """
    shapes = f"matrices of shapes {describe(a.shape)} and {describe(b.shape)}"
    if min(a.rank, b.rank) < 2 or a.shape[-1] != b.shape[-2] or symbols(*b.shape[-2:]):
        raise ModelError(f"{shapes} cannot be multiplied")
    if a.dtype is not b.dtype:
        raise ModelError(f"matrices of {a.dtype.value} and {b.dtype.value} cannot be multiplied")
    batch, fits = broadcast_shape([a.shape[:-2], b.shape[:-2]])
    inputs = [broadcast(a, (*batch, *a.shape[-2:])), b]
    shape = (*batch, a.shape[-2], b.shape[-1])
    return make(MatMul(sums), inputs, shape, dtype or a.dtype, [(fits, f"the batches of {shapes} differ")])
