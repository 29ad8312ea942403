"""Reshaping, slicing, joining and padding."""

from collections.abc import Callable, Sequence
from typing import Literal

from convolt.formats.torch.operators.table import Ints, axis_of, operator
from convolt.graph import movement
from convolt.graph.build import cast
from convolt.graph.core import Tensor
from convolt.graph.primitives import Reindex, positions
from convolt.scalar.index import ceil_div, equal

_RESHAPES = ("view", "_unsafe_view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")


@operator(*_RESHAPES, shaping=["size", "sizes", "shape", "other", "dim", "start_dim", "end_dim"])
def reshape(x: Tensor, result: Tensor) -> Tensor:
    return movement.reshape(x, result.shape)


@operator("expand", "expand_as", "broadcast_to", shaping=["size", "other"])
def expand(x: Tensor, result: Tensor) -> Tensor:
    return movement.broadcast(x, result.shape)


@operator("repeat")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    return movement.tile(movement.unsqueeze(x, range(len(repeats) - x.rank)), repeats)


@operator("permute")
def permute(x: Tensor, dims: Ints) -> Tensor:
    return movement.transpose(x, [axis_of(dim, x) for dim in dims])


@operator("transpose", "t")
def swap(x: Tensor, dim0: int = 0, dim1: int = -1) -> Tensor:
    swapped = {axis_of(dim0, x): dim1, axis_of(dim1, x): dim0}
    return permute(x, [swapped.get(axis, axis) for axis in range(x.rank)])


@operator("slice")
def take_slice(x: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    places = range(x.shape[dim])[start:end:step]
    return movement.narrow(x, axis_of(dim, x), places.start, len(places), step)


@operator("narrow")
def narrow(x: Tensor, dim: int, start: int, length: int) -> Tensor:
    return movement.narrow(x, axis_of(dim, x), start + x.shape[dim] * (start < 0), length)


@operator("select")
def select(x: Tensor, dim: int, index: int) -> Tensor:
    return movement.squeeze(narrow(x, dim, index, 1), [axis_of(dim, x)])


@operator("slice_scatter")
def replace_slice(x: Tensor, src: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    axis, here = axis_of(dim, x), positions(x.shape)
    i = here[axis] - range(x.shape[dim])[start:end:step].start
    is_new = (i >= 0) & (i // step < src.shape[axis]) & equal(i % step, 0)
    return movement.reindex(cast(src, x.dtype), x.shape, Reindex(movement.replaced(here, axis, i // step), is_new), x)


@operator("select_scatter")
def replace_one(x: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return replace_slice(x, movement.unsqueeze(src, [axis_of(dim, x)]), dim, index, None, 1)


@operator("split_with_sizes")
def split_into(x: Tensor, split_sizes: Ints, dim: int) -> list[Tensor]:
    return movement.split(x, axis_of(dim, x), split_sizes)


@operator("split")
def split(x: Tensor, split_size: int | Ints, dim: int) -> list[Tensor]:
    if isinstance(split_size, int):
        size = int(x.shape[dim])
        split_size = [min(split_size, size - start) for start in range(0, size, split_size)]
    return split_into(x, split_size, dim)


@operator("chunk")
def chunk(x: Tensor, chunks: int, dim: int) -> list[Tensor]:
    return split(x, ceil_div(int(x.shape[dim]), chunks), dim)


@operator("unbind")
def unbind(x: Tensor, dim: int) -> list[Tensor]:
    return [select(x, dim, index) for index in range(x.shape[dim])]


@operator("cat", "concat", "concatenate")
def concatenate(parts: Sequence[Tensor], dim: int, result: Tensor) -> Tensor:
    alike = [cast(x, result.dtype) for x in parts if x.rank == result.rank]  # an empty vector joins with anything
    return movement.concatenate(alike, axis_of(dim, result))


@operator("stack")
def stack(parts: Sequence[Tensor], dim: int, result: Tensor) -> Tensor:
    return concatenate([movement.unsqueeze(x, [axis_of(dim, result)]) for x in parts], dim, result)


@operator("flip")
def flip(x: Tensor, dims: Ints) -> Tensor:
    return movement.flip(x, [axis_of(dim, x) for dim in dims])


@operator("roll")
def roll(x: Tensor, shifts: Ints, dims: Ints) -> Tensor:
    if not dims:
        return movement.reshape(roll(movement.along(x, 0, 1), shifts, [0]), x.shape)
    source = list(positions(x.shape))
    for dim, shift in zip(dims, shifts, strict=True):
        source[dim] = (source[dim] - shift) % x.shape[dim]
    return movement.reindex(x, x.shape, Reindex(tuple(source)))


@operator("pad", "constant_pad_nd")
def pad(
    x: Tensor,
    pad: Ints,
    value: float | None,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
) -> Tensor:
    sides = [*zip(pad[::2], pad[1::2], strict=True), *[(0, 0)] * x.rank][: x.rank][::-1]  # given from the last axis on
    if mode != "circular":
        return movement.pad(x, sides, mode, value or 0)
    x = movement.pad(x, [(min(before, 0), min(after, 0)) for before, after in sides])  # only what is left wraps around
    return movement.pad(x, [(max(before, 0), max(after, 0)) for before, after in sides], "wrap")


def _padding(mode: Literal["reflect", "replicate"]) -> Callable[..., Tensor]:
    def apply(x: Tensor, padding: Ints) -> Tensor:
        return pad(x, padding, None, mode)

    return apply


operator("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")(_padding("reflect"))
operator("replication_pad1d", "replication_pad2d", "replication_pad3d")(_padding("replicate"))


@operator("pixel_shuffle")
def pixel_shuffle(x: Tensor, upscale_factor: int, result: Tensor) -> Tensor:
    return movement.reshape(movement.depth_to_space(_pictures(x), [upscale_factor] * 2), result.shape)


@operator("pixel_unshuffle")
def pixel_unshuffle(x: Tensor, downscale_factor: int, result: Tensor) -> Tensor:
    return movement.reshape(movement.space_to_depth(_pictures(x), [downscale_factor] * 2), result.shape)


def _pictures(x: Tensor) -> Tensor:
    """With exactly one batch axis."""
    return movement.reshape(x, movement.infer_shape(x, [-1, *x.shape[-3:]]))
