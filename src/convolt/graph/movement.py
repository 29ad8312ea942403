"""Operations that move elements without changing them, each as one `Reindex`."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, TypeAlias

from convolt.errors import ModelError
from convolt.graph.build import constant, make, placeholder
from convolt.graph.core import Tensor, describe
from convolt.graph.primitives import Reindex, broadcast_index, positions
from convolt.scalar.index import (
    Index,
    Int,
    Shape,
    bounds,
    ceil_div,
    equal,
    inside,
    known,
    maximum,
    minimum,
    product,
    ravel,
    unravel,
)

PadMode: TypeAlias = Literal["constant", "replicate", "reflect", "wrap"]

_MOST_LAID_OVER = 8  # parts; more are joined as a tree, so that an element is copied only a few times


def reindex(
    x: Tensor, shape: Shape, op: Reindex, fallback: Tensor | None = None, needs: Iterable[tuple[Int, str]] = ()
) -> Tensor:
    """`x` rearranged by `op`. Where that is not valid, the result is `fallback`, or zero if there is none."""
    needs = [*needs, (product(map(_is_size, shape)), "a tensor would have no elements left")]
    if shape == x.shape and op.source == positions(shape) and op.valid == 1 and all(met == 1 for met, _ in needs):
        return x
    if 0 in x.shape and 0 not in shape and fallback:
        return broadcast(fallback, shape)
    inputs = [x] if op.valid == 1 else [x, fallback or constant(0, x.dtype)]
    return make(op, inputs, shape, x.dtype, needs)


def _is_size(size: Int) -> Int:
    """An open size is never zero."""
    return size >= isinstance(size, Index)


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    if sorted(axes) != list(range(x.rank)):
        raise ModelError(f"{list(axes)} is not an order for the axes of a tensor of shape {describe(x.shape)}")
    shape = tuple(x.shape[axis] for axis in axes)
    here, there = positions(shape), positions(x.shape)
    source = tuple(here[axes.index(axis)] for axis in range(x.rank))
    return reindex(x, shape, Reindex(source, target=tuple(there[axis] for axis in axes)))


def swapped(x: Tensor) -> Tensor:
    """With its last two axes exchanged, if it has so many. Weights are not copied."""
    if x.rank < 2:
        return x
    if x.value is not None:
        return constant(x.value.swapaxes(-1, -2))
    return transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def reshape(x: Tensor, shape: Sequence[Int]) -> Tensor:
    shape = tuple(shape)
    fits = equal(product(x.shape), product(shape)) & product(map(_is_size, shape))
    mismatch = f"a tensor of shape {describe(x.shape)} cannot be reshaped to {describe(shape)}"
    if fits == 0:
        raise ModelError(mismatch)
    if 0 in shape:
        return placeholder(shape, x.dtype)
    op = Reindex(_renumber(shape, x.shape), target=_renumber(x.shape, shape))
    return reindex(x, shape, op, needs=[(fits, mismatch)])


def infer_shape(x: Tensor, sizes: Sequence[Int]) -> list[Int]:
    """`sizes`, with a -1 among them replaced by what it takes to hold all of `x`."""
    rest, others = list(x.shape), [size for size in sizes if size != -1]
    if len(others) + 1 != len(sizes) or bounds(product(others))[1] < 1:
        return list(sizes)
    for size in others.copy():
        if isinstance(size, Index) and size in rest:  # open sizes cancel
            rest.remove(size)
            others.remove(size)
    return [product(rest) // product(others) if size == -1 else size for size in sizes]


def squeeze(x: Tensor, axes: Collection[int]) -> Tensor:
    return reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def unsqueeze(x: Tensor, axes: Collection[int]) -> Tensor:
    """`axes` are those of the result."""
    sizes = iter(x.shape)
    return reshape(x, [1 if axis in axes else next(sizes) for axis in range(x.rank + len(set(axes)))])


def along(x: Tensor, axis: int, rank: int) -> Tensor:
    """All of `x` along one axis of `rank`, ready to broadcast."""
    return reshape(x, [product(x.shape) if other == axis else 1 for other in range(rank)])


def _renumber(shape: Shape, other: Shape) -> Shape:
    """The place in `other` of each element of `shape`. Runs of axes that hold equally many are mapped on their own."""
    here, index = positions(shape), list[Int]()
    start = 0
    for stop in range(1, len(shape) + 1):
        ends = range(len(index) + 1, len(other) + 1)
        end = next((end for end in ends if product(other[len(index) : end]) == product(shape[start:stop])), None)
        if end is not None:
            index += unravel(ravel(here[start:stop], shape[start:stop]), other[len(index) : end])
            start = stop
    return (*index, *unravel(ravel(here[start:], shape[start:]), other[len(index) :]))


def crop(x: Tensor, starts: Sequence[Int], shape: Sequence[Int]) -> Tensor:
    """The box of `shape` whose first corner is at `starts`."""
    shape = tuple(shape)
    source = tuple(i + start for i, start in zip(positions(shape), starts, strict=True))
    target = tuple(i - start for i, start in zip(positions(x.shape), starts, strict=True))
    last = [start + size - 1 for start, size in zip(starts, shape, strict=True)]
    fits = 1 if 0 in shape else inside(starts, x.shape) & inside(last, x.shape)
    return reindex(x, shape, Reindex(source, target=target), needs=[(fits, "a crop reaches outside its tensor")])


def narrow(x: Tensor, axis: int, start: Int, length: Int, step: int = 1) -> Tensor:
    """`length` elements along one axis, `step` apart, from `start` on. A negative step goes backward."""
    shape = replaced(x.shape, axis, length)
    if step == 1:
        return crop(x, replaced([0] * x.rank, axis, start), shape)
    here = positions(shape)
    fits = 1 if length == 0 else inside([start, start + (length - 1) * step], [x.shape[axis]] * 2)
    op = Reindex(replaced(here, axis, start + here[axis] * step))
    return reindex(x, shape, op, needs=[(fits, "a slice reaches outside its tensor")])


def flip(x: Tensor, axes: Iterable[int]) -> Tensor:
    for axis in axes:
        x = narrow(x, axis, x.shape[axis] - 1, x.shape[axis], step=-1)
    return x


def sliced(x: Tensor, axis: int, start: Int, stop: Int, step: int = 1) -> Tensor:
    """As Python's `[start:stop:step]` along one axis."""
    size = x.shape[axis]
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def place(i: Int) -> Int:
        if isinstance(i, int) and abs(i) >= 2**31 - 1:  # a way to say "the end"
            return high if i > 0 else low
        return maximum(i + size, low) if i < 0 else minimum(i, high)

    if step == 0:
        raise ModelError("a slice has a step of zero")
    distance = (place(stop) - place(start)) * (1 if step > 0 else -1)
    length = ceil_div(distance, abs(step))
    return narrow(x, axis, place(start), length if bounds(length)[1] > 0 else 0, step)


def split(x: Tensor, axis: int, sizes: Sequence[Int]) -> list[Tensor]:
    if equal(sum(sizes), x.shape[axis]) != 1 and sum(known(sizes)) != int(x.shape[axis]):
        raise ModelError(f"parts of {describe(tuple(sizes))} do not add up to axis {axis} of {describe(x.shape)}")
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def pad(x: Tensor, amounts: Sequence[tuple[Int, Int]], mode: PadMode = "constant", value: Tensor | float = 0) -> Tensor:
    """Add (before, after) elements along each axis; a negative amount drops them. Reflection skips the edge itself."""
    shape = tuple(size + before + after for size, (before, after) in zip(x.shape, amounts, strict=True))
    source: list[Int] = []
    valid: Int = 1
    needs = []
    for i, size, (before, after) in zip(positions(shape), x.shape, amounts, strict=True):
        i, grows_before, grows_after = i - before, bounds(before)[1] > 0, bounds(after)[1] > 0
        is_short = size > maximum(before, after)
        if mode == "constant":
            valid &= (i >= 0 if grows_before else 1) & (i < size if grows_after else 1)
        elif size == 0 and (grows_before or grows_after):
            raise ModelError("an axis with no elements has none to copy")
        elif mode == "replicate" or size == 1:
            i = maximum(i, 0) if grows_before else i
            i = minimum(i, size - 1) if grows_after else i
        elif mode == "wrap":
            i = i % size if grows_before or grows_after else i
        elif is_short == 0:
            i = minimum(i % (2 * size - 2), -i % (2 * size - 2))
        else:
            i = maximum(i, -i) if grows_before else i
            i = minimum(i, 2 * (size - 1) - i) if grows_after else i
            needs.append((is_short, f"reflecting {maximum(before, after)} elements needs an axis that is longer"))
        source.append(i)
    fill = value if isinstance(value, Tensor) else constant(value, x.dtype)
    return reindex(x, shape, Reindex(tuple(source), valid), fill, needs)


def broadcast(x: Tensor, shape: Sequence[Int]) -> Tensor:
    shape = tuple(shape)
    fits = product(equal(size, new) for size, new in zip(x.shape[::-1], shape[::-1], strict=False) if size != 1)
    mismatch = f"a tensor of shape {describe(x.shape)} does not broadcast to {describe(shape)}"
    if x.rank > len(shape):
        raise ModelError(mismatch)
    return reindex(x, shape, Reindex(broadcast_index(positions(shape), x.shape)), needs=[(fits, mismatch)])


def tile(x: Tensor, counts: Sequence[Int]) -> Tensor:
    """All of `x`, `counts[axis]` times along each axis."""
    shape = tuple(size * count for size, count in zip(x.shape, counts, strict=True))
    axes = zip(positions(shape), x.shape, counts, strict=True)
    return reindex(x, shape, Reindex(tuple(i if count == 1 else i % size for i, size, count in axes)))


def repeat(x: Tensor, counts: Sequence[int]) -> Tensor:
    """Each element `counts[axis]` times along each axis: nearest-neighbour enlargement."""
    shape = tuple(size * count for size, count in zip(x.shape, counts, strict=True))
    return reindex(x, shape, Reindex(tuple(i // count for i, count in zip(positions(shape), counts, strict=True))))


def depth_to_space(x: Tensor, blocks: Sequence[int], channels_first: bool = True) -> Tensor:
    """Spread channels over blocks of pixels.

    The old channel counts (channel, *place in block), as in PyTorch's pixel shuffle, or else (*place, channel).
    """
    batch, depth, *space = x.shape
    mismatch = f"a tensor of shape {describe(x.shape)} cannot be spread over blocks of {tuple(blocks)}"
    fits = min(blocks) > 0 and x.rank == len(blocks) + 2 and equal(depth % product(blocks), 0)
    if fits == 0:
        raise ModelError(mismatch)
    channels = depth // product(blocks)
    shape = (batch, channels, *(size * block for size, block in zip(space, blocks, strict=True)))
    parts = (channels, *blocks) if channels_first else (*blocks, channels)

    n, channel, *pixel = positions(shape)
    place = [i % block for i, block in zip(pixel, blocks, strict=True)]
    old_channel = ravel((channel, *place) if channels_first else (*place, channel), parts)
    source = (n, old_channel, *(i // block for i, block in zip(pixel, blocks, strict=True)))

    n, old_channel, *pixel = positions(x.shape)
    digits = unravel(old_channel, parts)
    channel, *place = digits if channels_first else (digits[-1], *digits[:-1])
    target = (n, channel, *(i * block + j for i, block, j in zip(pixel, blocks, place, strict=True)))
    return reindex(x, shape, Reindex(source, target=target), needs=[(fits, mismatch)])


def space_to_depth(x: Tensor, blocks: Sequence[int], channels_first: bool = True) -> Tensor:
    """The converse of `depth_to_space`."""
    batch, channels, *space = x.shape
    if min(blocks) < 1 or len(blocks) != len(space):
        raise ModelError(f"a tensor of shape {describe(x.shape)} cannot be cut into blocks of {tuple(blocks)}")
    shape = (batch, channels * product(blocks), *(size // block for size, block in zip(space, blocks, strict=True)))
    back = depth_to_space(placeholder(shape, x.dtype), blocks, channels_first)
    if not isinstance(back.op, Reindex):
        return reshape(x, shape)
    assert back.op.target
    fits = product(equal(size % block, 0) for size, block in zip(space, blocks, strict=True))
    needs = [(fits, f"the sides of a tensor of shape {describe(x.shape)} are not multiples of {tuple(blocks)}")]
    return reindex(x, shape, Reindex(back.op.target, target=back.op.source), needs=needs)


def replaced(items: Sequence[Int], axis: int, *new: Int) -> Shape:
    return (*items[:axis], *new, *items[axis + 1 :])


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [x for x in parts if x.shape[axis : axis + 1] != (0,)] or parts
    if len(parts) > _MOST_LAID_OVER:
        return concatenate(
            [concatenate(parts[: len(parts) // 2], axis), concatenate(parts[len(parts) // 2 :], axis)], axis
        )
    first = parts[0]
    mismatch = f"tensors of shapes {', '.join(describe(x.shape) for x in parts)} cannot be joined along axis {axis}"
    if any(x.rank != first.rank or x.dtype is not first.dtype for x in parts):
        raise ModelError(mismatch)
    shape = (*first.shape[:axis], sum(x.shape[axis] for x in parts), *first.shape[axis + 1 :])
    here, start, result = positions(shape), shape[axis], None
    for x in reversed(parts):  # each part is laid over those that follow it
        stop, start = start, start - x.shape[axis]
        source = (*here[:axis], here[axis] - start, *here[axis + 1 :])
        valid = (here[axis] >= start) & (here[axis] < stop)
        fits = product(equal(x.shape[other], shape[other]) for other in range(x.rank) if other != axis)
        result = reindex(x, shape, Reindex(source, valid), result, [(fits, mismatch)])
    assert result
    return result
