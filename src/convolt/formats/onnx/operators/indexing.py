"""Gathering, scattering and choosing by position."""

from typing import Literal

from convolt.formats.onnx.operators.table import Sizes, axis_of, operator
from convolt.graph import indexing, movement
from convolt.graph.build import arange, cast, constant, elementwise, number, where
from convolt.graph.core import Tensor
from convolt.graph.indexing import from_either_end
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, Shape, product


@operator("Gather")
def gather(x: Tensor, places: Tensor, *, axis: int = 0) -> Tensor:
    """A computed index outside its axis reads the nearest end."""
    axis = axis_of(axis, x.rank)
    if places.value is not None and places.value.size == 1:  # which needs no lookup even in an open axis
        (i,) = map(int, places.value.flat)
        one = movement.narrow(x, axis, i + x.shape[axis] * (i < 0), 1)
        return movement.reshape(one, movement.replaced(x.shape, axis, *places.shape))
    return indexing.take(x, axis, from_either_end(places, x.shape[axis]))


@operator("GatherElements")
def gather_elements(x: Tensor, places: Tensor, *, axis: int = 0) -> Tensor:
    """A computed index outside its axis reads the nearest end."""
    axis = axis_of(axis, x.rank)
    x = movement.crop(x, [0] * x.rank, movement.replaced(places.shape, axis, x.shape[axis]))
    return indexing.gather(x, {axis: from_either_end(places, x.shape[axis])})


@operator("GatherND")
def gather_nd(x: Tensor, places: Tensor, *, batch_dims: int = 0) -> Tensor:
    """A computed index outside its axis reads the nearest end."""
    picks, rest = _picks(x, places, batch_dims)
    return movement.reshape(indexing.gather(x, picks), (*places.shape[:-1], *rest))


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, places: Tensor, updates: Tensor, *, axis: int = 0, reduction: Literal["none"] = "none"
) -> Tensor:
    axis = axis_of(axis, x.rank)
    return indexing.scatter(x, {axis: from_either_end(places, x.shape[axis])}, updates)


@operator("ScatterND")
def scatter_nd(x: Tensor, places: Tensor, updates: Tensor, *, reduction: Literal["none"] = "none") -> Tensor:
    if places.shape[-1] == 0:
        return movement.reshape(updates, x.shape)
    picks, rest = _picks(x, places, 0)
    return indexing.scatter(x, picks, movement.reshape(updates, (*picks[0].shape[: len(picks)], *rest)))


@operator("TopK")
def top_k(
    x: Tensor, count: Sizes | None = None, *, axis: int = -1, k: int = 0, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """At most 16,384. The results are always sorted."""
    values, places = indexing.top_k(x, axis_of(axis, x.rank), int(count[0]) if count else k, bool(largest))
    return values, cast(places, DType.I64)


@operator("OneHot")
def one_hot(places: Tensor, depth: Sizes, values: Tensor, *, axis: int = -1) -> Tensor:
    axis, places = axis_of(axis, places.rank + 1), cast(places, DType.I64)
    places = movement.unsqueeze(where(places < 0, places + number(depth[0], DType.I64), places), [axis])
    is_hot = elementwise("equal", places, cast(arange(depth[0], axis, places.rank), DType.I64))
    return where(is_hot, *(gather(values, constant(i, DType.I64)) for i in (1, 0)))


def _picks(x: Tensor, places: Tensor, batch: int) -> tuple[dict[int, Tensor], Shape]:
    """The tuples in `places` as one tensor for each axis, all listed along the first; and the shape that each picks."""
    length = int(places.shape[-1])
    shape: list[Int] = [*places.shape[:batch], product(places.shape[batch:-1]), *[1] * (x.rank - batch - 1)]
    columns = (movement.reshape(movement.narrow(places, places.rank - 1, i, 1), shape) for i in range(length))
    picks = {axis: from_either_end(column, x.shape[axis]) for axis, column in enumerate(columns, start=batch)}
    return picks, x.shape[batch + length :]
