"""Layers that rearrange, join or repeat blobs."""

import itertools
from collections.abc import Sequence
from typing import Literal

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import arranged, axis_of, extent, in_one_batch, shaped, widened, with_channels
from convolt.formats.ncnn.layers.expressions import Expression
from convolt.formats.ncnn.layers.sources import SIZE
from convolt.formats.ncnn.layers.table import AUTO, Flag, Ints, PerAxis, layer
from convolt.graph import movement
from convolt.graph.core import Tensor
from convolt.scalar.index import Int, equal, product

_NO_BATCH_AXIS = 233


@layer(
    "Reshape",
    {**SIZE, "permute": 3, "shape_expr": 6, "input_batch_axis": 12, "output_batch_axis": 13},
    takes_integers=True,
)
def reshape(
    *blobs: Tensor,
    size: PerAxis,
    permute: Literal[0] = 0,
    shape_expr: Expression | None = None,
    input_batch_axis: int = _NO_BATCH_AXIS,
    output_batch_axis: int = _NO_BATCH_AXIS,
) -> Tensor:
    """With a batch axis among its parameters, it acts on the whole batch and not on each item."""
    x, shape = blobs[0], shape_expr(blobs)[::-1] if shape_expr else _given_shape(size)
    if not input_batch_axis == output_batch_axis == _NO_BATCH_AXIS:
        return _reshape_batch(x, shape, input_batch_axis, output_batch_axis)
    shape = [old if new == 0 else new for new, old in zip(shape, arranged(extent(x), len(shape)), strict=True)]
    return shaped(x, movement.infer_shape(x, [x.shape[0], *shape])[1:])


def _given_shape(whdc: PerAxis) -> list[Int]:
    w, h, d, c = (AUTO if size is None else size for size in whdc)
    dimensions = [w, h, c, d, AUTO].index(AUTO)
    if not dimensions:
        raise ModelError("it has no shape")
    return list(arranged((w, h, d, c), dimensions))


def _reshape_batch(x: Tensor, shape: Sequence[Int], old_axis: int, new_axis: int) -> Tensor:
    """The batch is put among a blob's axes, and a new one is taken from among those of the result."""
    x = movement.squeeze(x, [0]) if old_axis == _NO_BATCH_AXIS else _moved(x, 0, old_axis % x.rank)
    shape = [x.shape[axis] if size == 0 else size for axis, size in enumerate(shape)]
    y = movement.reshape(x, movement.infer_shape(x, shape))
    return movement.unsqueeze(y, [0]) if new_axis == _NO_BATCH_AXIS else _moved(y, new_axis % y.rank, 0)


def _moved(x: Tensor, axis: int, place: int) -> Tensor:
    others = [other for other in range(x.rank) if other != axis]
    return movement.transpose(x, [*others[:place], axis, *others[place:]])


@layer("Flatten", takes_integers=True)
def flatten(x: Tensor) -> Tensor:
    return shaped(x, [product(x.shape[1:])])


@layer("Squeeze", {"squeezed": SIZE["size"], "axes": 3}, takes_integers=True)
def squeeze(x: Tensor, *, squeezed: PerAxis, axes: Ints = ()) -> Tensor:
    flagged = {axis for axis, flag in enumerate(arranged(squeezed, x.rank - 1), 1) if flag}
    chosen = {axis_of(axis, x.rank - 1) for axis in axes} or flagged
    return shaped(x, [size for axis, size in enumerate(x.shape[1:], 1) if not (axis in chosen and equal(size, 1))])


@layer("ExpandDims", {"axes": 3}, takes_integers=True)
def expand_dims(x: Tensor, *, axes: Ints = ()) -> Tensor:
    y = movement.unsqueeze(x, {axis_of(axis, x.rank - 1 + len(axes)) for axis in axes})
    return shaped(y, y.shape[1:])


@layer("Permute", {"order_type": 0})
def permute(x: Tensor, *, order_type: int = 0) -> Tensor:
    orders = list(itertools.permutations(range(1, x.rank)))
    if x.rank > 2 and not 0 <= order_type < len(orders):
        raise ModelError(f"a blob of {x.rank - 1} dimensions has no order_type {order_type}")
    return movement.transpose(x, (0, *orders[order_type])) if x.rank > 2 else x


@layer("Flip", {"axes": 0})
def flip(x: Tensor, *, axes: Ints = ()) -> Tensor:
    return movement.flip(x, sorted({axis_of(axis, x.rank - 1) for axis in axes}))


@layer("Tile", {"axis": 0, "tiles": 1, "repeats": 2})
def tile(x: Tensor, *, axis: int = 0, tiles: int = 1, repeats: Ints = ()) -> Tensor:
    if not repeats:
        return movement.tile(x, movement.replaced([1] * x.rank, axis_of(axis, x.rank - 1), tiles))
    x = widened(x, max(x.rank - 1, len(repeats)))
    return movement.tile(x, [*[1] * (x.rank - len(repeats)), *repeats])


@layer("Concat", {"axis": 0}, takes_integers=True)
def concat(*blobs: Tensor, axis: int = 0) -> Tensor:
    dimensions = blobs[0].rank - 1
    parts = in_one_batch([widened(x, dimensions) for x in blobs])
    return movement.concatenate(parts, axis_of(axis, dimensions) if dimensions > 1 else 1)


@layer("ShuffleChannel", {"group": 0, "reverse": 1})
def shuffle_channels(x: Tensor, *, group: int = 1, reverse: Flag = 0) -> Tensor:
    planes = with_channels(x)
    share = int(planes.shape[1]) // group
    grouped = movement.reshape(
        planes, movement.replaced(planes.shape, 1, *((share, group) if reverse else (group, share)))
    )
    return movement.reshape(_moved(grouped, 1, 2), x.shape)


@layer("PixelShuffle", {"upscale_factor": 0, "mode": 1})
def pixel_shuffle(x: Tensor, *, upscale_factor: int = 1, mode: Flag = 0) -> Tensor:
    return movement.depth_to_space(widened(x, 3), [upscale_factor] * 2, channels_first=not mode)


@layer("Reorg", {"stride": 0, "mode": 1})
def reorg(x: Tensor, *, stride: int = 1, mode: Flag = 0) -> Tensor:
    x = widened(x, 3)
    whole = movement.crop(x, [0] * 4, (*x.shape[:2], *(size // stride * stride for size in x.shape[2:])))
    return movement.space_to_depth(whole, [stride] * 2, channels_first=not mode)
