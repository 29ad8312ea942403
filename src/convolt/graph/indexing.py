"""Moving elements to or from places that other tensors give. A place outside an axis counts as the nearest end."""

from collections.abc import Mapping

import numpy as np

from convolt.errors import ModelError
from convolt.graph.build import arange, broadcast_shape, cast, constant, elementwise, make, number, stored, where
from convolt.graph.core import Tensor, describe
from convolt.graph.movement import along, broadcast, narrow, pad, repeat, replaced, reshape, transpose, unsqueeze
from convolt.graph.primitives import Gather, Scatter
from convolt.graph.reduction import reduce
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, ceil_div, product

#: Ranking compares all pairs among a few times `k` candidates, which takes a second or so at this size.
_LARGEST_K = 1 << 14


def gather(x: Tensor, picks: Mapping[int, Tensor]) -> Tensor:
    """`x` with its position along each axis in `picks` read from that tensor. All have one rank, and broadcast."""
    kept = tuple(1 if axis in picks else size for axis, size in enumerate(x.shape))
    shape, fits = broadcast_shape([kept, *(each.shape for each in picks.values())])
    suits = all(each.rank == x.rank and not each.dtype.is_float for each in picks.values())
    needs = [
        (fits * (suits and (0 in shape or 0 not in x.shape)), f"its indices do not suit a shape of {describe(x.shape)}")
    ]
    return make(Gather(tuple(picks)), [x, *picks.values()], shape, x.dtype, needs)


def scatter(base: Tensor, picks: Mapping[int, Tensor], updates: Tensor) -> Tensor:
    """`base`, with `updates` written where `gather` would read them."""
    mismatch = f"updates of shape {describe(updates.shape)} do not suit a tensor of {describe(base.shape)}"
    if updates.rank != base.rank or updates.dtype is not base.dtype:
        raise ModelError(mismatch)
    if 0 in updates.shape:
        return base
    fits = product(updates.shape[axis] <= size for axis, size in enumerate(base.shape) if axis not in picks)
    inputs = [base, updates, *(broadcast(each, updates.shape) for each in picks.values())]
    return make(Scatter(tuple(picks)), inputs, base.shape, base.dtype, [(fits, mismatch)])


def take(x: Tensor, axis: int, places: Tensor) -> Tensor:
    """As `np.take`. Constant places in a regular pattern need no lookup."""
    shape, size = replaced(x.shape, axis, *places.shape), x.shape[axis]
    if places.value is not None and places.value.size and isinstance(size, int) and size:
        line = np.clip(places.value.reshape(-1).astype(np.int64), 0, size - 1)
        steps, times = np.unique(np.diff(line)).tolist() or [1], len(line) // size
        if len(steps) == 1:
            return reshape(narrow(x, axis, int(line[0]), len(line), steps[0]), shape)
        if times and np.array_equal(line, np.arange(size).repeat(times)):
            return reshape(repeat(x, [times if other == axis else 1 for other in range(x.rank)]), shape)
        places = constant(line, DType.I32)
    return reshape(gather(x, {axis: along(places, axis, x.rank)}), shape)


def from_either_end(places: Tensor, size: Int) -> Tensor:
    """`places`, of which the negative ones count from the end of an axis of `size`."""
    if places.value is not None and isinstance(size, int) and np.any((places.value < -size) | (places.value >= size)):
        raise ModelError(f"an index lies outside an axis of {size} elements")
    if places.value is not None and np.all(places.value >= 0):
        return places
    return where(places < 0, places + number(size, places.dtype), places)


def top_k(x: Tensor, axis: int, k: int, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The best `k` along `axis` in order, and their int32 positions. The earlier of equals wins; NaN is the largest.

    It is a tournament: the candidates are cut into heats, and the best `k` of each go on to the next round.
    """
    size, heat = int(x.shape[axis]), max(4 * k, 128)
    if not 0 <= k <= min(size, _LARGEST_K):
        raise ModelError(f"the best {k} cannot be taken from {size} elements (at most {_LARGEST_K} can)")
    if k == 0 or 0 in x.shape:
        return narrow(x, axis, 0, k), cast(narrow(x, axis, 0, k), DType.I32)
    order = [*(other for other in range(x.rank) if other != axis), axis]
    values = stored(transpose(x, order))
    (*rows, _), last = values.shape, x.rank - 1
    places = broadcast(arange(size), values.shape)
    while True:
        entrants = int(places.shape[-1])
        heats = ceil_div(entrants, heat)
        length = max(ceil_div(entrants, heats), k)
        amounts = [(0, 0)] * last + [(0, heats * length - entrants)]
        places = reshape(pad(places, amounts, value=size), (*rows, heats, length))
        scores = stored(gather(unsqueeze(values, [last]), {last + 1: places}))
        places = reshape(_winners(scores, stored(places), size, k, largest), (*rows, heats * k))
        if heats == 1:
            back = np.argsort(order).tolist()
            return transpose(gather(values, {last: places}), back), transpose(places, back)


def _winners(scores: Tensor, places: Tensor, size: int, k: int, largest: bool) -> Tensor:
    """The first `k` of `places` along the last axis, by rank. Those at `size` are padding, and come last."""
    last = scores.rank - 1
    (a, b), (i, j) = ((unsqueeze(x, [last]), unsqueeze(x, [last + 1])) for x in (scores, places))

    def exceeds(p: Tensor, q: Tensor) -> Tensor:
        return (p > q) | (elementwise("not_equal", p, p) & elementwise("equal", q, q))

    wins, loses = (exceeds(a, b), exceeds(b, a)) if largest else (exceeds(b, a), exceeds(a, b))
    is_ahead = (i < size) & (wins | ((loses ^ True) & (i < j)))
    ranks = reshape(reduce("add", cast(is_ahead, DType.I32), [last + 1]), scores.shape)
    blank = broadcast(constant(size, DType.I32), (*scores.shape[:-1], k + 1))  # the extra place takes the losers
    return narrow(scatter(blank, {last: where(places < size, ranks, k)}, places), last, 0, k)
