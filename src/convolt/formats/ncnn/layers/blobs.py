"""ncnn's view of a tensor. After the batch come (w), (h, w), (c, h, w) or (c, d, h, w), and an absent axis is 1."""

from collections.abc import Sequence
from typing import TypeVar

from convolt.errors import ModelError
from convolt.graph.build import constant
from convolt.graph.core import Tensor, describe
from convolt.graph.movement import along, broadcast, reshape
from convolt.scalar.dtypes import Array
from convolt.scalar.index import Int

Item = TypeVar("Item")

#: For each number of dimensions, the places of a blob's axes in (w, h, d, c).
_AXES = {1: (0,), 2: (1, 0), 3: (3, 1, 0), 4: (3, 2, 1, 0)}


def arranged(whdc: Sequence[Item], dimensions: int) -> tuple[Item, ...]:
    """Those of four items that concern such a blob, in the order of its axes."""
    return tuple(whdc[place] for place in _AXES[dimensions])


def extent(x: Tensor) -> list[Int]:
    """Its (w, h, d, c)."""
    sizes = dict(zip(_AXES[x.rank - 1], x.shape[1:], strict=True))
    return [sizes.get(place, 1) for place in range(4)]


def declared_shape(whdc: Sequence[int | None]) -> tuple[int, ...]:
    """The shape with the fewest dimensions that has all the sizes given, and 0 for the others."""
    given = {place for place, size in enumerate(whdc) if size}
    dimensions = next(number for number, places in _AXES.items() if given <= set(places))
    return arranged([max(size or 0, 0) for size in whdc], dimensions) if given else ()


def shaped(x: Tensor, shape: Sequence[Int]) -> Tensor:
    """Each batch item of `x` as a blob of `shape`. A single number is a blob of one dimension."""
    if len(shape) not in (0, *_AXES):
        raise ModelError(f"a blob cannot have the {len(shape)} dimensions {describe(tuple(shape))}")
    return reshape(x, (x.shape[0], *(shape or [1])))


def widened(x: Tensor, dimensions: int) -> Tensor:
    """`x` with the axes that it lacks."""
    if x.rank - 1 > dimensions:
        raise ModelError(f"it takes blobs of at most {dimensions} dimensions, not of shape {describe(x.shape[1:])}")
    return shaped(x, arranged(extent(x), dimensions))


def with_channels(x: Tensor) -> Tensor:
    """For layers to which a blob of 1 or 2 dimensions is a single channel."""
    return widened(x, max(x.rank - 1, 3))


def axis_of(axis: Int, dimensions: int) -> int:
    """The axis of the tensor for that of a blob."""
    if not -dimensions <= int(axis) < dimensions:
        raise ModelError(f"a blob of {dimensions} dimensions has no axis {axis}")
    return 1 + int(axis) % dimensions


def per_channel(values: Array, x: Tensor) -> Tensor:
    """`values` along the outermost axis of the blob `x`."""
    return along(constant(values), 1, x.rank)


def in_one_batch(blobs: Sequence[Tensor]) -> list[Tensor]:
    """A blob that comes from the weights has a batch of 1, and is repeated for each item of the others."""
    batch = next((x.shape[0] for x in blobs if x.shape[0] != 1), 1)
    return [broadcast(x, (batch, *x.shape[1:])) if x.shape[0] == 1 else x for x in blobs]
