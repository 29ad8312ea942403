"""Pooling over 1 to 3 spatial axes."""

from typing import Literal

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import shaped, widened
from convolt.formats.ncnn.layers.sliding import SAME_LOWER, SAME_UPPER, SUFFIXES, Sliding, filled, for_axes
from convolt.formats.ncnn.layers.table import AUTO, Flag, Keys, PerAxis, layer
from convolt.graph.core import Tensor
from convolt.graph.pooling import Pool, adaptive_pool, average_pool, pool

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
    """A mean with pad_mode 2 or 3 has no padding of its own, unless it counts it."""
    x, function = widened(x, sliding.rank + 1), "mean" if pooling_type else "maximum"
    if global_pooling:
        return shaped(adaptive_pool(function, x, (1,) * sliding.rank), x.shape[1:2])
    if adaptive_pooling:
        sizes = zip(filled(out_size, 0), x.shape[2:], strict=True)
        return adaptive_pool(function, x, tuple(old if new == AUTO else new for new, old in sizes))
    pools = _pools(x, sliding, pad_mode)
    if function == "maximum":
        return pool(function, x, pools)
    if pad_mode in _SAME and not avgpool_count_include_pad and any(map(any, sliding.pads)):
        raise ModelError(f"a mean with pad_mode {pad_mode} cannot have padding of its own")
    return average_pool(x, pools, counts_padding=bool(avgpool_count_include_pad) or pad_mode in _SAME)


for _rank, _suffix in SUFFIXES.items():
    layer(f"Pooling{_suffix}", for_axes(_rank, _KEYS))(pooling)


def _pools(x: Tensor, sliding: Sliding, mode: int) -> list[Pool]:
    space, taps = x.shape[2:], sliding.taps
    padding = sliding.same_padding(space, taps, _SAME[mode]) if mode in _SAME else sliding.padding(space, taps)
    # To be full, it pads until the last window is whole. A stride less one gives as many windows, whatever the size.
    return [
        Pool(size, stride, before=before, after=after + (stride - 1) * (mode == _FULL))
        for size, stride, (before, after) in zip(taps, sliding.strides, padding, strict=True)
    ]
