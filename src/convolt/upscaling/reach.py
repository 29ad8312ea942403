"""How far a pixel's influence goes, found by following one block of a result back through its graph."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TypeAlias

from convolt.graph.core import Tensor, compute, in_order, size_values
from convolt.graph.primitives import Conv, Gather, MatMul, Reduce, Reindex, Scatter, at, broadcast_index
from convolt.scalar.dtypes import Array
from convolt.scalar.index import Int, bounds, substitute, symbol
from convolt.upscaling.geometry import Geometry

#: The lowest and the highest index along each axis.
Box: TypeAlias = list[tuple[int, int]]

_PROBE = 3 << 10  # the side of the imaginary picture in whose middle the reach is measured
_LARGEST_TABLE = 1 << 22  # of places, that is worth computing


def reach(picture: Tensor, result: Tensor, geometry: Geometry, apart: Collection[Tensor]) -> int | None:
    """How many pixels away, in `picture`, a pixel can affect `result` but for the tensors `apart`; None if any can.

    Both are (height, width, bands).
    """
    side, multiple = geometry.longest or _PROBE, geometry.multiple
    sizes, start = size_values([side, side]), side // 2 // multiple * multiple
    block = (start * geometry.scale, (start + multiple) * geometry.scale - 1)
    boxes = {result: [block, block, (0, int(result.shape[2]) - 1)]}
    for tensor in reversed(in_order([result])):
        if tensor not in boxes or tensor in apart:
            continue
        index = [symbol(f"j{axis}", low, high) for axis, (low, high) in enumerate(boxes[tensor])]
        for number, source in enumerate(tensor.inputs):
            places = zip(_reads(tensor, number, index, sizes), _shape(source, sizes), strict=True)
            box = [(max(low, 0), min(high, n - 1)) for i, n in places for low, high in [bounds(substitute(i, sizes))]]
            if all(low <= high for low, high in box):
                boxes[source] = _hull(box, boxes.get(source, box))
    seen = boxes.get(picture, [(start, start)])[:2]
    if any(low == 0 or high == side - 1 for low, high in seen):
        return None
    # A tile that is flipped may begin anywhere within a multiple.
    return max(max(start - low, high - (start + multiple - 1), 0) for low, high in seen) + multiple - 1


def _reads(tensor: Tensor, number: int, index: Sequence[Int], sizes: Mapping[str, int]) -> Sequence[Int]:
    """The elements of its input `number` that `tensor` reads at `index`, as indices whose bounds cover them."""
    source = tensor.inputs[number]
    whole = [symbol(f"k{axis}", 0, size - 1) for axis, size in enumerate(_shape(source, sizes))]
    match tensor.op, number:
        case Conv(windows=windows), 0:
            taps = [symbol(f"tap{axis}", 0, window.size - 1) for axis, window in enumerate(windows)]
            return [index[0], whole[1], *(w.source(i, tap) for w, i, tap in zip(windows, index[2:], taps, strict=True))]
        case Conv() | Scatter(), _:
            return whole
        case MatMul(), _:
            matrix = (whole[-2], index[-1]) if number else (index[-2], whole[-1])
            return broadcast_index([*index[:-2], *matrix], source.shape)
        case Reduce(axes=axes), _:
            return [whole[axis] if axis in axes else i for axis, i in enumerate(index)]
        case Gather(axes=axes), 0:
            picked = {a: _picked(a, picks, index, sizes) for a, picks in zip(axes, tensor.inputs[1:], strict=True)}
            kept = broadcast_index(index, source.shape)
            return [whole[axis] if (i := picked.get(axis, own)) is None else i for axis, own in enumerate(kept)]
        case Reindex(source=places), 0:
            return [substitute(place, {**sizes, **at(index)}) for place in places]
    return broadcast_index(index, source.shape)


def _picked(axis: int, picks: Tensor, index: Sequence[Int], sizes: Mapping[str, int]) -> Int | None:
    """What `picks` holds at `index`, if that follows from the sizes alone, as it does in a resize."""
    values: dict[Tensor, Array] = {}
    for tensor in in_order([picks]):
        if tensor.value is not None:
            values[tensor] = tensor.value
        elif tensor.op and math.prod(_shape(tensor, sizes)) <= _LARGEST_TABLE:
            values[tensor] = compute(tensor, [values[each] for each in tensor.inputs], sizes)
        else:
            return None
    box = map(bounds, broadcast_index(index, picks.shape))
    places = values[picks][tuple(slice(low, high + 1) for low, high in box)]
    return symbol(f"pick{axis}", int(places.min()), int(places.max()))


def _shape(tensor: Tensor, sizes: Mapping[str, int]) -> list[int]:
    return [substitute(size, sizes) for size in tensor.shape]


def _hull(one: Box, other: Box) -> Box:
    return [(min(a, c), max(b, d)) for (a, b), (c, d) in zip(one, other, strict=True)]
