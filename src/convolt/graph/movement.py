"""Operations that move elements without changing them, each as one `Reindex`."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypeAlias

from convolt.errors import ModelError
from convolt.graph.build import constant, make
from convolt.graph.core import Tensor, describe
from convolt.graph.primitives import Reindex, broadcast_index, positions
from convolt.scalar.index import Int, Shape, equal, inside, maximum, minimum, product, ravel, unravel

PadMode: TypeAlias = Literal["constant", "replicate", "reflect"]


def reindex(
    x: Tensor, shape: Shape, op: Reindex, fallback: Tensor | None = None, needs: Iterable[tuple[Int, str]] = ()
) -> Tensor:
    """`x` rearranged by `op`. Where that is not valid, the result is `fallback`, or zero if there is none."""
    needs = [*needs, (product(size >= 1 for size in shape), "a tensor would have no elements left")]
    if shape == x.shape and op.source == positions(shape) and op.valid == 1 and all(met == 1 for met, _ in needs):
        return x
    inputs = [x] if op.valid == 1 else [x, fallback or constant(0, x.dtype)]
    return make(op, inputs, shape, x.dtype, needs)


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    if sorted(axes) != list(range(x.rank)):
        raise ModelError(f"{list(axes)} is not an order for the axes of a tensor of shape {describe(x.shape)}")
    shape = tuple(x.shape[axis] for axis in axes)
    here, there = positions(shape), positions(x.shape)
    source = tuple(here[axes.index(axis)] for axis in range(x.rank))
    return reindex(x, shape, Reindex(source, target=tuple(there[axis] for axis in axes)))


def reshape(x: Tensor, shape: Sequence[Int]) -> Tensor:
    shape = tuple(shape)
    fits = equal(product(x.shape), product(shape)) & product(size >= 1 for size in shape)
    mismatch = f"a tensor of shape {describe(x.shape)} cannot be reshaped to {describe(shape)}"
    if fits == 0:
        raise ModelError(mismatch)
    op = Reindex(_renumber(shape, x.shape), target=_renumber(x.shape, shape))
    return reindex(x, shape, op, needs=[(fits, mismatch)])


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
    fits = inside(starts, x.shape) & inside(last, x.shape)
    return reindex(x, shape, Reindex(source, target=target), needs=[(fits, "a crop reaches outside its tensor")])


def pad(x: Tensor, amounts: Sequence[tuple[int, int]], mode: PadMode = "constant", value: float = 0) -> Tensor:
    """Add (before, after) elements along each axis; a negative amount drops them. Reflection skips the edge itself."""
    shape = tuple(size + before + after for size, (before, after) in zip(x.shape, amounts, strict=True))
    source: list[Int] = []
    valid: Int = 1
    needs = []
    for i, size, (before, after) in zip(positions(shape), x.shape, amounts, strict=True):
        i -= before
        if mode == "constant":
            valid &= (i >= 0 if before > 0 else 1) & (i < size if after > 0 else 1)
        elif mode == "replicate":
            i = maximum(i, 0) if before > 0 else i
            i = minimum(i, size - 1) if after > 0 else i
        else:
            i = maximum(i, -i) if before > 0 else i
            i = minimum(i, 2 * (size - 1) - i) if after > 0 else i
            widest = max(before, after)
            needs.append((size > widest, f"reflecting {widest} elements needs an axis that is longer than that"))
        source.append(i)
    return reindex(x, shape, Reindex(tuple(source), valid), constant(value, x.dtype), needs)


def broadcast(x: Tensor, shape: Shape) -> Tensor:
    return x if shape == x.shape else reindex(x, shape, Reindex(broadcast_index(positions(shape), x.shape)))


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


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [x for x in parts if x.shape[axis : axis + 1] != (0,)] or parts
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
