"""Layers that cut a blob, pad it, or overwrite a part of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import arranged, axis_of, extent, in_one_batch, per_channel, widened
from convolt.formats.ncnn.layers.expressions import Expression
from convolt.formats.ncnn.layers.table import AUTO, Forward, Ints, PerAxis, layer
from convolt.formats.ncnn.weights import Weights
from convolt.graph import movement
from convolt.graph.core import Tensor
from convolt.graph.primitives import Reindex, positions
from convolt.graph.sizes import require_constant
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, inside, minimum

_OFFSET = (0, 1, 13, 2)
_PAD_MODES: tuple[movement.PadMode, ...] = ("constant", "replicate", "reflect")


@dataclass(frozen=True, kw_only=True)
class _Box:
    """The older way to give a crop: where it starts, its greatest size, and what it leaves at the far end."""

    offset: PerAxis
    out_size: PerAxis
    offset2: PerAxis

    def cut(self, x: Tensor, reference: Tensor | None) -> Tensor:
        if self.offset[0] == AUTO:
            return _cut_as_told(x, reference)
        starts, limits, margins = (_each_axis(values, x) for values in (self.offset, self.out_size, self.offset2))
        if reference:
            sizes = list(arranged(extent(reference), x.rank - 1))
            if reference.rank != x.rank > 3:
                sizes[0] = x.shape[1]
        else:
            rests = [size - start - margin for size, start, margin in zip(x.shape[1:], starts, margins, strict=True)]
            sizes = [rest if limit == AUTO else minimum(limit, rest) for rest, limit in zip(rests, limits, strict=True)]
        if 0 in sizes:
            raise ModelError("it leaves nothing")
        return movement.crop(x, (0, *starts), (x.shape[0], *sizes))


@layer(
    "Crop",
    {
        "offset": _OFFSET,
        "out_size": (3, 4, 14, 5),
        "offset2": (6, 7, 15, 8),
        "starts": 9,
        "ends": 10,
        "axes": 11,
        "starts_expr": 19,
        "ends_expr": 20,
        "axes_expr": 21,
    },
    takes_integers=True,
)
def crop(
    *blobs: Tensor,
    box: _Box,
    starts: Ints = (),
    ends: Ints = (),
    axes: Ints = (),
    starts_expr: Expression | None = None,
    ends_expr: Expression | None = None,
    axes_expr: Expression | None = None,
) -> Tensor:
    """A second input gives the size by its shape, or with an offset of -233 the whole box, as int32."""
    if starts_expr and ends_expr:
        return _slices(blobs[0], starts_expr(blobs), ends_expr(blobs), axes_expr(blobs) if axes_expr else ())
    if starts and ends:
        return _slices(blobs[0], starts, ends, axes)
    return box.cut(blobs[0], blobs[1] if len(blobs) > 1 else None)


def _cut_as_told(x: Tensor, box: Tensor | None) -> Tensor:
    """`box` has the offsets and then the sizes, as (w, h, c) or (w, h, d, c). ncnn takes a stored one by its bits."""
    if not box or (box.value is None and box.dtype is not DType.I32):
        raise ModelError("its box must be a second input of int32, or be stored in the weights")
    rows, count = require_constant(box).view(np.int32).reshape(int(box.shape[0]), -1), max(x.rank - 1, 3)
    if rows.shape[1] < count + x.rank - 1:
        raise ModelError(f"its box has {rows.shape[1]} numbers, not {count} offsets and {x.rank - 1} sizes")
    if (rows != rows[0]).any():
        raise ModelError("its box must be the same for every item of the batch")
    starts, sizes = (rows[0, first : first + x.rank - 1][::-1].tolist() for first in (0, count))
    if min(sizes) < 1:
        raise ModelError("it leaves nothing")
    return movement.crop(x, (0, *starts), (x.shape[0], *sizes))


def _slices(x: Tensor, starts: Sequence[Int], ends: Sequence[Int], axes: Sequence[Int]) -> Tensor:
    """An end of 0 is the axis's own end."""
    for axis, start, end in zip(_chosen(axes, x), starts, ends, strict=False):
        x = movement.sliced(x, axis, 0 if start == AUTO else start, x.shape[axis] if end in (AUTO, 0) else end)
    return x


@layer("CopyTo", {"offset": _OFFSET, "starts": 9, "axes": 11})
def copy_to(x: Tensor, patch: Tensor, *, offset: PerAxis, starts: Ints = (), axes: Ints = ()) -> Tensor:
    x, patch = in_one_batch([x, widened(patch, x.rank - 1)])
    if patch.shape == x.shape:
        return patch
    corner: list[Int] = [0] * x.rank if starts else [0, *_each_axis(offset, x)]
    for axis, start in zip(_chosen(axes, x), starts, strict=False):
        corner[axis] = 0 if start == AUTO else _from_either_end(start, x.shape[axis])
    source = tuple(i - start for i, start in zip(positions(x.shape), corner, strict=True))
    return movement.reindex(patch, x.shape, Reindex(source, inside(source, patch.shape)), fallback=x)


@layer("Slice", {"slices": 0, "axis": 1, "indices": 2}, takes_integers=True)
def parts(x: Tensor, *, slices: Ints = (), axis: int = 0, indices: Ints = (), outputs: int) -> list[Tensor]:
    axis = axis_of(axis, x.rank - 1) if x.rank > 2 else 1
    size, results = x.shape[axis], []
    start: Int = 0
    for number in range(outputs):
        if indices:
            stop = size if number == outputs - 1 else _from_either_end(indices[number], size)
        else:
            stop = start + ((size - start) // (outputs - number) if slices[number] == AUTO else slices[number])
        results.append(movement.narrow(x, axis, start, stop - start))
        start = stop
    return results


@layer(
    "Padding",
    {"before": (2, 0, 7), "after": (3, 1, 8), "type": 4, "value": 5, "per_channel_pad_data_size": 6},
    takes_integers=True,
)
def padding(
    weights: Weights,
    *,
    before: PerAxis,
    after: PerAxis,
    type: Literal[0, 1, 2] = 0,
    value: float = 0,
    per_channel_pad_data_size: int = 0,
) -> Forward:
    amounts = [(first or 0, last or 0) for first, last in zip(before, after, strict=True)][::-1]
    if min(map(min, amounts)) < 0:
        raise ModelError("a negative amount is not supported")
    values = weights.floats(per_channel_pad_data_size) if per_channel_pad_data_size else None

    def forward(x: Tensor) -> Tensor:
        fill = per_channel(values, x) if values is not None and x.rank > 3 else value
        return movement.pad(x, [(0, 0), *[(0, 0), *amounts][1 - x.rank :]], _PAD_MODES[type], fill)

    return forward


def _each_axis(whdc: PerAxis, x: Tensor) -> list[int]:
    return [value or 0 for value in arranged(whdc, x.rank - 1)]


def _chosen(axes: Sequence[Int], x: Tensor) -> Sequence[int]:
    """With none given, all of them."""
    return [axis_of(axis, x.rank - 1) for axis in axes] or range(1, x.rank)


def _from_either_end(place: int, size: Int) -> Int:
    return size + place if place < 0 else place
