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
from convolt.scalar.functions import FUNCTIONS, PREDICATES
from convolt.scalar.index import Index, Int, Shape, equal, product, symbols

#: A constant may grow to this many elements by folding; past it, only in proportion to what it is folded from.
_FOLDING_FLOOR = 1 << 20


def placeholder(shape: Sequence[Int], dtype: DType = DType.F32) -> Tensor:
    """An input of a graph."""
    return Tensor(tuple(shape), dtype)


def constant(value: ArrayLike, dtype: DType | None = None) -> Tensor:
    array = np.asarray(value, dtype.numpy if dtype else None)
    return Tensor(array.shape, DType.of(array.dtype), value=array)


def elementwise(function: str, *operands: Tensor | float) -> Tensor:
    """One of `convolt.scalar.functions.FUNCTIONS`. The operands broadcast as in NumPy, and share a type.

    Predicates give booleans, and the first operand of "where" is one.
    """
    assert function in FUNCTIONS, function
    conditions = function == "where"
    dtype = next((each.dtype for each in operands[conditions:] if isinstance(each, Tensor)), DType.F32)
    inputs = [each if isinstance(each, Tensor) else constant(each, dtype) for each in operands]
    if any(each.dtype is not dtype for each in inputs[conditions:]):
        raise ModelError(f"its operands have different types ({', '.join(each.dtype.value for each in inputs)})")
    shape, fits = broadcast_shape([each.shape for each in inputs])
    mismatch = f"the operands of {function} differ in shape ({' and '.join(describe(each.shape) for each in inputs)})"
    return make(
        Map(function), inputs, shape, DType.BOOL if FUNCTIONS[function] in PREDICATES else dtype, [(fits, mismatch)]
    )


def broadcast_shape(shapes: Sequence[Shape]) -> tuple[Shape, Int]:
    """The shape that they broadcast to, and the condition that they do. An open size is never stretched."""
    rank, result, fits = max(map(len, shapes)), list[Int](), product(())
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        stretched = sorted((size for size in sizes if size != 1), key=lambda size: isinstance(size, Index)) or [1]
        result.append(stretched[0])
        fits &= product(equal(size, stretched[0]) for size in stretched)
    return tuple(result), fits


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
