"""What a tensor inherits from its inputs that bears on how it is stored."""

from dataclasses import dataclass

from convolt.graph.core import Graph, Tensor
from convolt.graph.primitives import Cast, Conv, Map, MatMul, Reduce, Reindex, Store, positions
from convolt.kernels.layout import CHANNELS
from convolt.scalar.dtypes import DType
from convolt.scalar.index import symbols


@dataclass(frozen=True)
class Traits:
    #: Whether it carries on a product's result element by element. Only such tensors are ever narrowed to fp16: sums,
    #: coordinates and whatever comes straight from an input keep their precision.
    is_activation: bool = False
    #: Whether a convolution has made it or will read it, so that a pixel's channels should lie together.
    has_channels: bool = False


def find_traits(graph: Graph) -> dict[Tensor, Traits]:
    tensors, traits = graph.tensors, dict[Tensor, Traits]()
    convolved = {tensor.inputs[0] for tensor in tensors if isinstance(tensor.op, Conv)}
    for tensor in tensors:
        own = _derive(tensor, [traits[each] for each in tensor.inputs])
        traits[tensor] = Traits(own.is_activation, own.has_channels or (tensor in convolved and tensor.op is not None))
    return traits


def _derive(tensor: Tensor, inputs: list[Traits]) -> Traits:
    match tensor.op:
        case Conv() | MatMul():
            return Traits(True, isinstance(tensor.op, Conv))
        case Reindex(source=source):
            here, rank = positions(tensor.shape), min(tensor.rank, len(source))
            stays = rank > CHANNELS and bool(symbols(here[CHANNELS]) & symbols(source[CHANNELS]))
            stays |= rank >= 4 and source[-2:] == here[-2:]  # a shuffle, which has split the channels into two axes
            return Traits(any(each.is_activation for each in inputs), inputs[0].has_channels and stays)
        case Reduce(function="add" | "multiply") | Store():
            return Traits(False, inputs[0].has_channels)
    alike = [traits for x, traits in zip(tensor.inputs, inputs, strict=True) if x.rank == tensor.rank]
    return Traits(any(each.is_activation for each in inputs), any(each.has_channels for each in alike))


def value_range(x: Tensor, depth: int = 8) -> tuple[int, int]:
    """Bounds on an integer tensor's elements. It looks `depth` operations back."""
    limits = low, high = int(x.dtype.limits[0]), int(x.dtype.limits[1])
    if x.value is not None:
        return int(x.value.min()), int(x.value.max())
    if depth == 0 or any(each.dtype.is_float for each in x.inputs):
        return limits
    ranges = [value_range(each, depth - 1) for each in x.inputs if isinstance(x.op, Cast | Reindex | Map)]
    match x.op, ranges:
        case Cast() | Reindex(), _:
            low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
        case Map(function="add"), [(a, b), (c, d)]:
            low, high = a + c, b + d
        case Map(function="subtract"), [(a, b), (c, d)]:
            low, high = a - d, b - c
    return (low, high) if holds(x.dtype, low, high) else limits


def holds(dtype: DType, *numbers: int) -> bool:
    return dtype.limits[0] <= min(numbers) and max(numbers) <= dtype.limits[1]
