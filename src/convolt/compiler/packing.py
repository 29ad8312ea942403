"""Puts weights into the order that a kernel asks for.

Packing is a `Reindex` like any other: constant weights fold here, and computed ones get a kernel.
"""

from collections.abc import Callable

from convolt.graph.build import cast, constant
from convolt.graph.core import Tensor
from convolt.graph.movement import reindex
from convolt.graph.primitives import Reindex, move, positions
from convolt.kernels.conv.problem import ConvProblem, Packing
from convolt.kernels.conv.winograd import transform_weights
from convolt.scalar.index import Int, Shape


def pack_conv_weights(weights: Tensor, problem: ConvProblem, packing: Packing) -> Tensor:
    if transforms := packing.transforms:
        assert weights.value is not None
        weights = constant(transform_weights(weights.value, *transforms))

    def source(group: Shape, output: Int, channel: Int, *taps: Int) -> Shape:
        return (group[0] * problem.outputs + output, channel, *taps[5 - weights.rank :])

    return _pack(weights, packing, (weights.shape[0] // problem.outputs,), (problem.outputs, problem.inputs), source)


def pack_matrices(b: Tensor, packing: Packing) -> Tensor:
    *batch, depth, columns = b.shape
    return _pack(b, packing, tuple(batch), (columns, depth), lambda item, column, row, *taps: (*item, row, column))


def _pack(weights: Tensor, packing: Packing, groups: Shape, channels: Shape, source: Callable[..., Shape]) -> Tensor:
    shape = (*groups, *packing.shape)
    here = positions(shape)
    output, channel, *taps = move(packing.source, here[len(groups) :])
    op = Reindex(source(here[: len(groups)], output, channel, *taps), (output < channels[0]) & (channel < channels[1]))
    return reindex(cast(weights, packing.dtype), shape, op)
