"""Puts weights into the order that a kernel asks for."""

from convolt.graph.build import cast, constant
from convolt.graph.core import Tensor
from convolt.graph.movement import reindex
from convolt.graph.primitives import Reindex
from convolt.kernels.conv.cpu_winograd import CpuWinograd
from convolt.kernels.conv.problem import ConvSpec


def pack_weights(weights: Tensor, kernel: ConvSpec) -> Tensor:
    """Packing is a `Reindex` like any other: constant weights fold here, and computed ones get a kernel."""
    problem, packing = kernel.problem, kernel.packing
    if isinstance(kernel, CpuWinograd):
        assert weights.value is not None
        weights = constant(kernel.transform.transform_weights(weights.value))
    group, output, channel, *taps = packing.source
    source = (group * problem.outputs + output, channel, *taps[5 - weights.rank :])
    exists = (output < problem.outputs) & (channel < problem.inputs)
    return reindex(cast(weights, packing.dtype), packing.shape, Reindex(source, exists))
