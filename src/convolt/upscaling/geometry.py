"""What a picture-to-picture network does to sizes, worked out from its graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from convolt.errors import ModelError
from convolt.formats.network import Network
from convolt.graph.build import placeholder
from convolt.graph.core import Tensor, describe, in_order, open_size, size_values
from convolt.graph.primitives import Conv, Gather, MatMul, Reduce, Reindex, Scatter, at, broadcast_index
from convolt.scalar.index import Int, bounds, split_constant, substitute, symbol, symbols

#: The lowest and the highest index along each axis.
Box: TypeAlias = list[tuple[int, int]]

_PROBE = 1 << 14  # the side of the imaginary picture in whose middle the reach is measured


@dataclass(frozen=True)
class Geometry:
    channels: int  # 1 for luma, or 3
    enlargement: int  # of the picture, before the network
    margin: int  # input pixels that the network loses at each edge
    scale: int  # of the whole, the enlargement included


def measure(network: Network) -> Geometry:
    """A declared height and width are set aside, since convolutions work at any size."""
    if len(network.inputs) != 1:
        raise ModelError(f"it has {len(network.inputs)} inputs, but an upscaling model has one, the picture")
    ((name, declared),) = network.inputs.items()
    channels = declared.shape[1] if declared.rank == 4 and isinstance(declared.shape[1], int) else 0
    if channels not in (1, 3) or not declared.dtype.is_float:
        given = f"{declared.dtype.value} of shape {describe(declared.shape)}"
        raise ModelError(f"its input is {given}, but an upscaling model takes floats of (1, 1 or 3, height, width)")
    sides = open_size(0), open_size(1)
    y, *others = network.apply({name: placeholder((1, channels, *sides), declared.dtype)}).values()
    if y.rank == 4 and not symbols(*y.shape[2:]):
        raise ModelError("its graph fixes the size of its result, so it cannot take pictures of other sizes")
    if others or y.rank != 4 or y.shape[:2] != (1, channels) or not y.dtype.is_float:
        raise ModelError(f"it does not give one picture of {channels} channels, so it is not an upscaling model")
    growth, loss = split_constant(y.shape[2])
    scale = max(substitute(growth, size_values([1, 1])), 1)
    margin = max(-loss // (2 * scale), 0)
    if y.shape[2:] != tuple(scale * (side - 2 * margin) for side in sides):
        raise ModelError("its output is not a whole multiple of its input, less an even margin, at every size")
    return Geometry(channels, network.enlargement, margin, scale * network.enlargement)


def reach(picture: Tensor, result: Tensor, scale: int) -> int:
    """How many pixels away, in `picture`, a pixel can affect `result`. Both are (height, width, channels)."""
    sizes, middle = size_values([_PROBE] * 2), _PROBE // 2
    block = (middle * scale, (middle + 1) * scale - 1)
    boxes = {result: [block, block, (0, bounds(result.shape[2])[1] - 1)]}
    for tensor in reversed(in_order([result])):
        index = [symbol(f"j{axis}", low, high) for axis, (low, high) in enumerate(boxes[tensor])]
        for number, source in enumerate(tensor.inputs):
            box = [bounds(substitute(i, sizes)) for i in _reads(tensor, number, index)]
            boxes[source] = [(min(a, c), max(b, d)) for (a, b), (c, d) in zip(box, boxes.get(source, box), strict=True)]
    return max(max(middle - low, high - middle) for low, high in boxes[picture][:2])


def _reads(tensor: Tensor, number: int, index: Sequence[Int]) -> Sequence[Int]:
    """The elements of its input `number` that `tensor` reads at `index`, as indices whose bounds cover them."""
    source = tensor.inputs[number]
    whole = [symbol(f"k{axis}", 0, bounds(size)[1] - 1) for axis, size in enumerate(source.shape)]
    match tensor.op, number:
        case Conv(windows=windows), 0:
            taps = [symbol(f"tap{axis}", 0, window.size - 1) for axis, window in enumerate(windows)]
            return [index[0], whole[1], *(w.source(i, tap) for w, i, tap in zip(windows, index[2:], taps, strict=True))]
        case Conv() | MatMul() | Reduce() | Gather() | Scatter(), _:
            return whole
        case Reindex(source=places), 0:
            return [substitute(place, at(index)) for place in places]
    return broadcast_index(index, source.shape)
