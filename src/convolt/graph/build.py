"""Functions that make tensors: inputs, constants and elementwise arithmetic. The modules beside it have the rest.

Each checks its operands and raises a `ModelError` that gives the cause; the caller adds the name of the layer. What
depends on an open size becomes a requirement, which is checked when the model is called. Constants fold at once,
and a tensor with no elements is a constant. Where a size must be known but is open, an `OpenSizeError` is raised.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from convolt.errors import ModelError
from convolt.graph.core import Primitive, Requirement, Tensor, compute, describe, open_sizes
from convolt.graph.primitives import Cast, Count, Map, Reindex, Store, positions
from convolt.scalar.dtypes import DType
from convolt.scalar.functions import FUNCTIONS, PREDICATES
from convolt.scalar.index import Index, Int, Shape, equal, known, product, symbols

#: A constant may grow to this many elements by folding; past it, only in proportion to what it is folded from.
_FOLDING_FLOOR = 1 << 20
#: Past this, only in proportion to a stored constant, so that folds cannot multiply each other.
_FOLDING_CEILING = 1 << 24
_MOST_EFFORT = 1 << 27


def placeholder(shape: Sequence[Int], dtype: DType = DType.F32) -> Tensor:
    """An input of a graph."""
    return Tensor(tuple(shape), dtype, value=np.empty(known(shape), dtype.numpy) if 0 in shape else None)


def constant(value: ArrayLike, dtype: DType | None = None) -> Tensor:
    array = np.asarray(value, dtype.numpy if dtype else None)
    return Tensor(array.shape, DType.of(array.dtype), value=array)


def count(shape: Sequence[Int], index: Int) -> Tensor:
    """`index`, which is written in the `positions` of `shape` and in open sizes, as int32."""
    op = Count(index)
    return Tensor(tuple(shape), DType.I32, op) if open_sizes(index) else make(op, [], tuple(shape), DType.I32)


def arange(size: Int, axis: int = 0, rank: int = 1) -> Tensor:
    """0, 1, 2 and so on as int32, along one axis of `rank`."""
    shape = tuple(size if other == axis else 1 for other in range(rank))
    return count(shape, positions(shape)[axis])


def number(size: Int, dtype: DType = DType.F32) -> Tensor:
    """A size, open or not, as a tensor of no axes."""
    return cast(count((), size), dtype) if isinstance(size, Index) else constant(size, dtype)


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


def where(condition: Tensor, then: Tensor | float, otherwise: Tensor | float) -> Tensor:
    return elementwise("where", condition, then, otherwise)


def rescaled(x: Tensor, factor: float, shift: float = 0) -> Tensor:
    """`x * factor + shift`, without the steps that change nothing."""
    x = x if factor == 1 else x * factor
    return x + shift if shift else x


def power(x: Tensor, exponent: Tensor | float) -> Tensor:
    """Of floats. The usual exponents need no logarithm."""
    if isinstance(exponent, Tensor) and exponent.value is not None and exponent.shape in ((), (1,) * x.rank, (1,)):
        exponent = exponent.value.item() if exponent.rank <= x.rank else exponent
    if isinstance(exponent, Tensor) or abs(exponent) not in (0.5, 1, 2, 3, 4):
        return elementwise("power", x, exponent)
    if exponent < 0:
        return 1 / power(x, -exponent)
    return elementwise("sqrt", x) if exponent == 0.5 else functools.reduce(operator.mul, [x] * int(exponent))


def arctan2(y: Tensor, x: Tensor) -> Tensor:
    """The angle of the point (x, y). A zero counts as positive, whatever its sign."""
    angle = where(elementwise("equal", y, 0), 0, elementwise("arctan", y / elementwise("absolute", x)))
    return where(x < 0, where(y < 0, -math.pi, math.pi) - angle, angle)


def stored(x: Tensor) -> Tensor:
    """For numbers that are compared with each other, or that fp16 is too coarse for, such as coordinates."""
    return x if x.op is None or isinstance(x.op, Store) else make(Store(), [x], x.shape, x.dtype)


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
    if 0 in shape:
        return placeholder(shape, dtype)
    tensor = Tensor(shape, dtype, op, tuple(inputs), requirements=tuple(requirements))
    values = [each.value for each in inputs if each.value is not None]
    if len(values) < len(inputs) or requirements or symbols(*shape):
        return tensor
    if isinstance(op, Reindex) and open_sizes(*op.source, op.valid):
        return tensor
    if product(shape) > _FOLDING_FLOOR + 64 * sum(value.size for value in values):
        return tensor
    origin_size = max((each.origin_size or math.prod(known(each.shape)) for each in inputs), default=1)
    if product(shape) > max(_FOLDING_CEILING, 64 * origin_size) or op.effort([x.shape for x in values]) > _MOST_EFFORT:
        return tensor
    return replace(constant(compute(tensor, values, {})), origin_size=origin_size)
