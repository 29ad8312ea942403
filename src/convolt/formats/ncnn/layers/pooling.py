"""Pooling over 1 to 3 spatial axes."""

from collections.abc import Sequence
from typing import Literal

from convolt.formats.ncnn.layers.blobs import shaped, widened
from convolt.formats.ncnn.layers.sliding import SAME_LOWER, SAME_UPPER, SUFFIXES, Sliding, filled, for_axes
from convolt.formats.ncnn.layers.table import AUTO, Flag, Keys, PerAxis, layer
from convolt.graph.core import Tensor
from convolt.graph.movement import pad
from convolt.graph.pooling import Pool, adaptive_pool, average_pool, pool
from convolt.scalar.index import Int

_KEYS: Keys = {
    "pooling_type": 0,
    "kernel": (1, 11, 21),
    "stride": (2, 12, 22),
    "pad_before": (3, 13, 23),
    "pad_after": (14, 15, 16),
    "global_pooling": 4,
    "pad_mode": 5,
    "avgpool_count_include_pad": 6,
    "adaptive_pooling": 7,
    "out_size": (8, 18, 28),
}
_FULL, _SAME = 0, {2: SAME_UPPER, 3: SAME_LOWER}


def pooling(
    x: Tensor,
    *,
    pooling_type: Literal[0, 1] = 0,
    sliding: Sliding,
    global_pooling: Flag = 0,
    pad_mode: Literal[0, 1, 2, 3] = 0,
    avgpool_count_include_pad: Flag = 0,
    adaptive_pooling: Flag = 0,
    out_size: PerAxis,
) -> Tensor:
    x, function = widened(x, sliding.rank + 1), "mean" if pooling_type else "maximum"
    if global_pooling:
        return shaped(adaptive_pool(function, x, (1,) * sliding.rank), x.shape[1:2])
    if adaptive_pooling:
        sizes = zip(filled(out_size, 0), x.shape[2:], strict=True)
        return adaptive_pool(function, x, tuple(old if new == AUTO else new for new, old in sizes))
    space, taps = x.shape[2:], sliding.taps
    padding = sliding.same_padding(space, taps, _SAME[pad_mode]) if pad_mode in _SAME else sliding.padding(space, taps)
    if function == "maximum":
        return pool(function, x, _pools(sliding, padding, pad_mode))
    if (
        pad_mode in _SAME and not avgpool_count_include_pad
    ):  # it leaves out the padding that is written, not the real one
        counted = [(a - c, b - d) for (a, b), (c, d) in zip(padding, sliding.pads, strict=True)]
        x, padding = pad(x, [(0, 0), (0, 0), *counted]), sliding.pads
    return average_pool(x, _pools(sliding, padding, pad_mode), bool(avgpool_count_include_pad))


for _rank, _suffix in SUFFIXES.items():
    layer(f"Pooling{_suffix}", for_axes(_rank, _KEYS))(pooling)


def _pools(sliding: Sliding, padding: Sequence[tuple[Int, Int]], mode: int) -> list[Pool]:
    """To be full, ncnn pads until the last window is whole. A stride less one gives as many, whatever the size."""
    return [
        Pool(size, stride, before=before, after=after + (stride - 1) * (mode == _FULL))
        for size, stride, (before, after) in zip(sliding.taps, sliding.strides, padding, strict=True)
    ]
