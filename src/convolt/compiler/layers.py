"""Describes a group's convolution or matrix product in the terms of the schedules."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from convolt.compiler.fusion import Group
from convolt.compiler.homes import Home, Homes
from convolt.compiler.operands import Operands
from convolt.compiler.packing import pack_conv_weights, pack_matrices
from convolt.compiler.program import Precision
from convolt.compiler.rules import Arithmetic
from convolt.compiler.traits import holds, value_range
from convolt.graph.core import Tensor
from convolt.graph.movement import broadcast
from convolt.graph.primitives import Conv, Depthwise, MatMul, Window
from convolt.kernels.conv.matmul_problem import MatMulProblem
from convolt.kernels.conv.problem import ConvProblem, Packing
from convolt.scalar.dtypes import LARGEST_HALF, DType
from convolt.scalar.index import Int, known, product

_SMALL_HALF = 2.0**-13  # twice the least fp16 that has all its digits


@dataclass(frozen=True)
class Layer:
    anchor: Tensor
    problem: ConvProblem
    arithmetic: Arithmetic
    pack: Callable[[Packing], Tensor]


@dataclass(frozen=True)
class Layers:
    homes: Homes
    precision: Precision | None
    sums: DType | None  # a narrower type that the user allows for sums

    def describe(self, group: Group, home: Home, operands: Operands) -> Layer:
        anchor, watch = group.members[0], self.homes.watch
        (x, weights), arithmetic = anchor.inputs, self.arithmetic(anchor)
        source = operands.source(x, flag=watch(x, arithmetic.factors))
        sink = operands.sink(group, home, watch(group.result, home.dtype), watch(anchor, arithmetic.sums))
        if isinstance(op := anchor.op, Conv):
            outputs, inputs = weights.shape[0], int(weights.shape[1])
            per_group = op.multiplier if isinstance(op, Depthwise) else int(outputs) // op.groups
            problem = ConvProblem(source, sink, _three_windows(op), op.groups, inputs, per_group)
            pack = partial(pack_conv_weights, weights, problem)
        else:
            (depth, columns), is_shared = known(weights.shape[-2:]), product(weights.shape[:-2]) == 1
            b = weights if is_shared else broadcast(weights, (*anchor.shape[:-2], depth, columns))
            groups = 1 if is_shared else product(sink.shape[:-2])
            problem = MatMulProblem(source, sink, (Window(), Window(), Window()), groups, depth, columns)
            pack = partial(pack_matrices, b)
        return Layer(anchor, problem, arithmetic, pack)

    def arithmetic(self, anchor: Tensor) -> Arithmetic:
        (x, weights), op = anchor.inputs, anchor.op
        if isinstance(op, Depthwise):
            return Arithmetic(x.dtype.widened, x.dtype.widened, may_transform=False)
        factors, byte_range = x.dtype, None
        if self.precision and x.dtype.is_float:
            factors = DType.F16 if self.precision == "fp16" and _suits_half(weights) else DType.F32
        elif x.dtype is DType.I32 and max(map(abs, (*value_range(x), *value_range(weights)))) < 1 << 15:
            factors, (low, *_, high) = DType.I16, sorted((0, *value_range(x)))  # padding is zeros
            byte_range = (low, high) if high - low < 256 and holds(DType.I8, *value_range(weights)) else None
        sums = (op.sums if isinstance(op, MatMul) else None) or (self.sums if factors is DType.F16 else None)
        may_transform = isinstance(op, Conv) and weights.value is not None and self.precision is not None
        return Arithmetic(factors, sums or x.dtype.widened, may_transform, byte_range)


def label_of(anchor: Tensor) -> str:
    shape = anchor.inputs[1].shape
    if not isinstance(anchor.op, Conv):
        return f"matmul {shape[-2]}>{shape[-1]}"
    window = "x".join(map(str, shape[2:]))
    if isinstance(anchor.op, Depthwise):
        return f"depthwise {window}"
    return f"conv {window} {shape[1] * anchor.op.groups}>{shape[0]}"


def flops_of(anchor: Tensor) -> Int:
    """Of the direct algorithm."""
    shape = anchor.inputs[1].shape
    return 2 * product(anchor.shape) * math.prod(known(shape[1:] if isinstance(anchor.op, Conv) else shape[-2:-1]))


def _suits_half(weights: Tensor) -> bool:
    """Whether the largest weight is within fp16's range, and not so small that the others would lose their digits."""
    if weights.value is None:
        return True
    largest = max(weights.value.max(), -weights.value.min())
    return bool(largest == 0 or _SMALL_HALF <= largest <= LARGEST_HALF)


def _three_windows(op: Conv) -> tuple[Window, Window, Window]:
    """The padding at the far end shows only in the output's size, so kernels need not differ by it."""
    deep, down, right = (replace(window, after=0) for window in (Window(), Window(), *op.windows)[-3:])
    return deep, down, right
