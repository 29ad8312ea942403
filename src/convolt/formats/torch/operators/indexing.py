"""Gathering and choosing by position."""

from collections.abc import Sequence
from typing import Literal

from convolt.errors import ModelError
from convolt.formats.torch.operators.table import axis_of, operator
from convolt.graph import indexing, movement
from convolt.graph.build import broadcast_shape, cast, where
from convolt.graph.core import Tensor
from convolt.scalar.dtypes import DType
from convolt.scalar.index import product


@operator("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """A computed index outside its axis reads the nearest end."""
    return indexing.take(x, axis_of(dim, x), movement.along(index, 0, 1))


@operator("embedding")
def embedding(weight: Tensor, indices: Tensor, padding_idx: int, scale_grad_by_freq: bool, sparse: bool) -> Tensor:
    """A computed index outside its axis reads the nearest end."""
    return indexing.take(weight, 0, indices)  # the other arguments concern only gradients


@operator("gather")
def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """A computed index outside its axis reads the nearest end."""
    axis = axis_of(dim, x)
    x = movement.crop(x, [0] * x.rank, movement.replaced(index.shape, axis, x.shape[axis]))
    return indexing.gather(x, {axis: index})


@operator("index", "_unsafe_index")
def subscript(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    """Not by masks. A computed index outside its axis reads the nearest end."""
    picks = {axis: places for axis, places in enumerate(indices) if places}
    if any(places.dtype in (DType.BOOL, DType.U8) for places in picks.values()):
        raise ModelError("indexing by a mask is not supported")
    shape, _ = broadcast_shape([places.shape for places in picks.values()])
    # As in NumPy, the indices' axes replace those that they index if these are adjacent, and otherwise come first.
    first = min(picks) if max(picks) - min(picks) < len(picks) else 0
    kept = [size for axis, size in enumerate(x.shape) if axis not in picks]
    order = [axis for axis in range(x.rank) if axis not in picks]
    order[first:first] = picks
    lines = {
        order.index(axis): movement.along(
            movement.broadcast(indexing.from_either_end(places, x.shape[axis]), shape), first, x.rank
        )
        for axis, places in picks.items()
    }
    return movement.reshape(
        indexing.gather(movement.transpose(x, order), lines), [*kept[:first], *shape, *kept[first:]]
    )


@operator("index_put")
def assign(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: Literal[False]) -> Tensor:
    """Only of one number, through one mask."""
    *skipped, mask = indices
    if any(skipped) or not mask or mask.dtype is not DType.BOOL or product(values.shape) != 1:
        raise ModelError("only one number can be assigned, through one mask")
    mask = movement.reshape(mask, (*mask.shape, *[1] * (x.rank - len(skipped) - mask.rank)))
    return where(mask, cast(movement.reshape(values, ()), x.dtype), x)


@operator("topk")
def top_k(x: Tensor, k: int, dim: int, largest: bool, sorted: bool) -> tuple[Tensor, Tensor]:
    """At most 16,384. The results are always sorted."""
    return indexing.top_k(x, axis_of(dim, x), k, largest)
