"""Functions that make tensors: inputs, constants and elementwise arithmetic. See also `movement` and `convolution`.

Each checks its operands and raises a `ModelError` that gives the cause; the caller adds the name of the layer. What
depends on an open size becomes a requirement, which is checked when the model is called. Constants fold at once.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from convolt.errors import ModelError
from convolt.graph.core import Primitive, Requirement, Tensor, compute, describe
from convolt.graph.primitives import Cast, Map
from convolt.scalar.dtypes import DType
from convolt.scalar.functions import FUNCTIONS
from convolt.scalar.index import Index, Int, Shape, equal, product, symbols

#: A constant may grow to this many elements by folding; past it, only in proportion to what it is folded from.
_FOLDING_FLOOR = 1 << 20


def placeholder(shape: Sequence[Int], dtype: DType = DType.F32) -> Tensor:
    """An input of a graph."""
    return Tensor(tuple(shape), dtype)


def constant(value: ArrayLike, dtype: DType | None = None) -> Tensor:
    array = np.asarray(value, dtype.numpy if dtype else None)
    return Tensor(array.shape, DType.of(array.dtype), value=array)


def elementwise(function: str, x: Tensor, *others: Tensor | float) -> Tensor:
    """One of `convolt.scalar.functions.FUNCTIONS`. The operands share a type, and broadcast as in NumPy."""
    assert function in FUNCTIONS, function
    inputs = [x, *(each if isinstance(each, Tensor) else constant(each, x.dtype) for each in others)]
    if any(each.dtype is not x.dtype for each in inputs):
        raise ModelError(f"its operands have different types ({', '.join(each.dtype.value for each in inputs)})")
    rank = max(each.rank for each in inputs)
    axes = zip(*((1,) * (rank - each.rank) + each.shape for each in inputs), strict=True)
    shape, conditions = [], []
    for sizes in axes:
        stretched = sorted((size for size in sizes if size != 1), key=lambda size: isinstance(size, Index)) or [1]
        shape.append(stretched[0])
        conditions += [equal(size, stretched[0]) for size in stretched]
    mismatch = f"the operands of {function} differ in shape ({' and '.join(describe(each.shape) for each in inputs)})"
    return make(Map(function), inputs, tuple(shape), x.dtype, [(each, mismatch) for each in conditions])


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if dtype is x.dtype else make(Cast(), [x], x.shape, dtype)


def make(
    op: Primitive, inputs: Sequence[Tensor], shape: Shape, dtype: DType, needs: Iterable[tuple[Int, str]] = ()
) -> Tensor:
    """A tensor that exists if each condition in `needs` holds; each comes with the message for when it does not."""
    requirements = []
    for condition, message in needs:
        if isinstance(condition, Index):
            requirements.append(Requirement(condition, message))
        elif not condition:
            raise ModelError(message)
    tensor = Tensor(shape, dtype, op, tuple(inputs), requirements=tuple(requirements))
    values = [each.value for each in inputs if each.value is not None]
    if len(values) < len(inputs) or requirements or symbols(*shape):
        return tensor
    if product(shape) > _FOLDING_FLOOR + 64 * sum(value.size for value in values):
        return tensor
    return constant(compute(tensor, values, {}))
