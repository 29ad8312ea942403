"""Moves constant factors, such as a batch norm's, from behind a product into its weights and its bias."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from convolt.graph.build import constant
from convolt.graph.core import Graph, Tensor
from convolt.graph.primitives import Conv, Map, MatMul
from convolt.kernels.layout import CHANNELS
from convolt.scalar.dtypes import Array, DType


@dataclass(frozen=True)
class _Affine:
    """`product * scale + shift`, with a number of each for every output channel."""

    product: Tensor
    scale: Array
    shift: Array

    def then(self, function: str, numbers: Array, is_first: bool) -> "_Affine | None":
        """After a map with `numbers`, of which this is the first or else the second operand."""
        match function:
            case "add":
                return replace(self, shift=self.shift + numbers)
            case "subtract" if is_first:
                return replace(self, shift=self.shift - numbers)
            case "multiply":
                return replace(self, scale=self.scale * numbers, shift=self.shift * numbers)
            case "divide" if is_first and numbers.all():
                return replace(self, scale=self.scale / numbers, shift=self.shift / numbers)
        return None

    def build(self) -> Tensor:
        y, (x, weights) = self.product, self.product.inputs
        if (self.scale != 1).any():
            assert weights.value is not None
            shape = (-1, *[1] * (weights.rank - 1)) if isinstance(y.op, Conv) else (-1,)
            y = replace(y, inputs=(x, constant(weights.value * self.scale.astype(np.float32).reshape(shape))))
        if not self.shift.any():
            return y
        return y + constant(self.shift.reshape(-1, *[1] * (y.rank - 1 - _channel_axis(y))), DType.F32)


def fold_factors(graph: Graph) -> Graph:
    tensors, outputs = graph.tensors, set(graph.outputs.values())
    uses = Counter(each for tensor in tensors for each in tensor.inputs)
    chains: dict[Tensor, _Affine] = {}
    new: dict[Tensor, Tensor] = {}

    def finished(tensor: Tensor) -> Tensor:
        if tensor in chains:
            new[tensor] = chains.pop(tensor).build()
        return new[tensor]

    for tensor in tensors:
        lone = [each for each in tensor.inputs if each in chains and uses[each] == 1 and each not in outputs]
        if lone and (longer := _extend(chains[lone[0]], lone[0], tensor)):
            chains[tensor] = longer
            continue
        inputs = tuple(map(finished, tensor.inputs))
        new[tensor] = tensor if inputs == tensor.inputs else replace(tensor, inputs=inputs)
        if isinstance(tensor.op, Conv | MatMul) and tensor.dtype is DType.F32 and inputs[1].value is not None:
            chains[tensor] = _Affine(new[tensor], np.ones(1), np.zeros(1))
    return Graph(graph.inputs, {name: finished(tensor) for name, tensor in graph.outputs.items()})


def _extend(chain: _Affine, last: Tensor, user: Tensor) -> _Affine | None:
    if not isinstance(user.op, Map) or len(user.inputs) != 2 or user.shape != last.shape or user.requirements:
        return None
    is_first = user.inputs[0] is last
    if (numbers := user.inputs[is_first].value) is None or not np.isfinite(numbers).all():
        return None
    channels = ((1,) * last.rank + numbers.shape)[-last.rank :][_channel_axis(chain.product)]
    return chain.then(user.op.function, numbers.reshape(-1), is_first) if numbers.size == channels else None


def _channel_axis(product: Tensor) -> int:
    return CHANNELS if isinstance(product.op, Conv) else product.rank - 1
