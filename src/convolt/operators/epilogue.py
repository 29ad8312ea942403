"""An operator's graph from its sums on: the recorded post-ops, and the conversion to the result's type."""

from collections.abc import Sequence

import numpy as np

from convolt.errors import InputError
from convolt.graph.build import cast, constant, elementwise
from convolt.graph.core import Tensor
from convolt.operators.arguments import Arguments
from convolt.operators.definitions import Result
from convolt.operators.tracing import Step
from convolt.scalar.dtypes import DType
from convolt.scalar.functions import FUNCTIONS, PREDICATES

#: The functions that keep integers exact. Any other takes them as fp32.
_ON_INTEGERS = {"add", "subtract", "multiply", "minimum", "maximum", "negative", "absolute", "relu", "where"}
_ON_INTEGERS |= {predicate.__name__ for predicate in PREDICATES}
_LOGICAL = ("bitwise_and", "bitwise_or")


def replay(steps: Sequence[Step], result: Result, arguments: Arguments, keeps_integers: bool) -> Tensor:
    """Products of integers can overflow, so they are taken in fp32 unless the result `keeps_integers`."""
    exact = _ON_INTEGERS if keeps_integers else _ON_INTEGERS - {"multiply"}
    shape, values = result.tensor.shape, list[Tensor]()
    per_channel = {step[1] for step in steps if step[0] == "per_channel"}
    for number, (kind, *operands) in enumerate(steps):
        if kind == "value":
            value = result.tensor
        elif kind == "literal":
            literal = int(operands[0]) if operands[0].lstrip("-").isdigit() else float(operands[0])
            value = constant(literal, DType.I32 if isinstance(literal, int) and abs(literal) < 2**31 else DType.F32)
        elif kind == "array" and number in per_channel:
            value = arguments.along(f"post array {operands[0]}", shape, result.channel_axis)
        elif kind == "array":
            value = arguments.broadcast(f"post array {operands[0]}", shape)
        elif kind == "per_channel":
            value = values[operands[0]]
        elif kind == "out" and "out" in arguments:
            value = arguments.tensor("out", shape, ", that of the result")
        elif kind == "out":
            raise InputError('post.sum adds to what "out" holds, so "out" must be given')
        else:
            value = _apply(kind, [values[operand] for operand in operands], kind in exact)
        values.append(value)
    return values[-1]


def convert(y: Tensor, dtype: DType) -> Tensor:
    """To integers by rounding to nearest even and saturating."""
    if dtype.is_float or y.dtype in (dtype, DType.BOOL):
        return cast(y, dtype)
    limits = np.iinfo(dtype.numpy)
    if y.dtype.is_float:  # the bound must itself be a float that fits
        return cast(elementwise("saturate", y, float(limits.min), float(min(limits.max, 2**31 - 128))), dtype)
    return cast(elementwise("clamp", y, limits.min, limits.max), dtype)


def _apply(function: str, operands: list[Tensor], can_be_exact: bool) -> Tensor:
    assert function in FUNCTIONS
    if function in _LOGICAL:
        if any(each.dtype is not DType.BOOL for each in operands):
            raise InputError('in "post", & and | join comparisons')
        return elementwise(function, *operands)
    conditions, numbers = (operands[:1], operands[1:]) if function == "where" else ([], operands)
    is_exact = can_be_exact and not any(each.dtype.is_float for each in numbers)
    converted = [cast(each, DType.I32 if is_exact else DType.F32) for each in numbers]
    return elementwise(function, *(cast(each, DType.BOOL) for each in conditions), *converted)
