"""Convolution, and transposed convolution in terms of it. Arrays and weights are laid out as in PyTorch."""

import itertools
from collections.abc import Sequence
from typing import TypeVar

from convolt.errors import ModelError
from convolt.graph.build import elementwise, make
from convolt.graph.core import Tensor, describe
from convolt.graph.movement import crop, depth_to_space, pad, reindex, reshape
from convolt.graph.primitives import Conv, Depthwise, Reindex, Window, positions
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, alignment, bounds, equal, known, maximum, product, symbols, unravel

Size = TypeVar("Size", int, Int)

_MANY_CHANNELS = 8


def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] | None = None,
    padding: Sequence[tuple[Int, Int]] | None = None,
    dilation: Sequence[int] | None = None,
    groups: Int = 1,
    dtype: DType | None = None,
) -> Tensor:
    """`weights` is [out, in // groups, *taps]. `padding` is zeros, (before, after) for each axis.

    The result is of `dtype`, or else of the type of `x`. `groups` may be open only if each has one input channel.
    """
    if padding and symbols(*itertools.chain(*padding)):
        x, padding = pad(x, [(0, 0), (0, 0), *padding]), None
    windows = _windows(x, weights, stride, padding, dilation, groups)
    shape = (x.shape[0], weights.shape[0], *(w.outputs(size) for w, size in zip(windows, x.shape[2:], strict=True)))
    needs = [
        _takes(x, weights.shape[1] * groups),
        (product(size >= 1 for size in shape[2:]), "it is too small, so that a convolution has nothing left to give"),
    ]
    if weights.shape[1] == 1 and groups != 1:
        op: Conv = Depthwise(windows, multiplier=_share(weights.shape[0], groups))
    else:
        op = Conv(windows, known([groups, weights.shape[0]])[0])
    return _biased(make(op, [x, weights], shape, dtype or x.dtype, needs), bias)


def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] | None = None,
    padding: Sequence[tuple[int, int]] | None = None,
    output_padding: Sequence[int] | None = None,
    dilation: Sequence[int] | None = None,
    groups: Int = 1,
    dtype: DType | None = None,
) -> Tensor:
    """`weights` is [in, out // groups, *taps]. `padding` is what is cut from the full result.

    Input `i` adds `w[tap]` to position `i * stride + tap * dilation`. The positions with the same remainder by the
    stride, a phase, are an ordinary convolution of the input with the taps that fall on them. So all phases are
    computed as channels of one convolution, and then interleaved.
    """
    windows = _windows(x, weights, stride, padding, dilation, groups)
    extras = output_padding or [0] * len(windows)
    if len(extras) != len(windows) or min(extras) < 0:
        raise ModelError(f"the output padding {list(extras)} does not suit {len(windows)} spatial axes")
    plain = [_phase_window(window, extra) for window, extra in zip(windows, extras, strict=True)]
    # With many channels, those of one phase lie together, so that a vector of them lands in one pixel.
    by_phase = groups == 1 and bounds(weights.shape[1])[0] >= _MANY_CHANNELS
    phases = conv(
        x,
        _phase_weights(weights, windows, plain, groups, by_phase),
        padding=[(window.before, window.after) for window in plain],
        dilation=[window.dilation for window in plain],
        groups=groups,
        dtype=dtype,
    )
    full = depth_to_space(phases, [window.stride for window in windows], channels_first=not by_phase)
    sizes = [
        (size - 1) * window.stride + window.reach - window.before - window.after + extra
        for size, window, extra in zip(x.shape[2:], windows, extras, strict=True)
    ]
    starts = [window.before % window.stride for window in windows]
    return _biased(crop(full, (0, 0, *starts), (*full.shape[:2], *sizes)), bias)


def same_padding(size: Int, reach: int, stride: int) -> Int:
    """The padding, at both ends together, that leaves `ceil(size / stride)` outputs."""
    return maximum(reach - 1 - (size - 1) % stride, 0)


def halves(total: Size, is_more_after: bool) -> tuple[Size, Size]:
    """A padding as (before, after)."""
    less = total // 2
    return (less, total - less) if is_more_after else (total - less, less)


def _phase_window(window: Window, extra: int) -> Window:
    """The window that computes every phase of a transposed `window`, from the first whole step that is not cut off."""
    dilation = window.dilation if window.stride == 1 else 1
    size = (window.reach - 1) // (window.stride * dilation) + 1
    before = (size - 1) * dilation - window.before // window.stride
    return Window(size, 1, dilation, before, after=(window.reach - 1 - window.after + extra) // window.stride)


def _phase_weights(
    weights: Tensor, windows: Sequence[Window], plain: Sequence[Window], groups: Int, by_phase: bool
) -> Tensor:
    per_group, outputs = _share(weights.shape[0], groups), weights.shape[1]
    phases = (groups, outputs, *(window.stride for window in windows))
    shape = (product(phases), per_group, *(window.size for window in plain))
    channel, source_channel, *taps = positions(shape)
    if by_phase:
        *phase, group, output = unravel(channel, (*phases[2:], *phases[:2]))
    else:
        group, output, *phase = unravel(channel, phases)
    source = [group * per_group + source_channel, output]
    valid: Int = 1
    for window, new, tap, remainder in zip(windows, plain, taps, phase, strict=True):
        distance = (new.size - 1 - tap) * new.dilation * window.stride + remainder
        source.append(distance // window.dilation)
        valid &= equal(distance % window.dilation, 0) & (distance < window.reach)
    return reindex(weights, shape, Reindex(tuple(source), valid))


def _windows(
    x: Tensor,
    weights: Tensor,
    stride: Sequence[int] | None,
    padding: Sequence[tuple[Int, Int]] | None,
    dilation: Sequence[int] | None,
    groups: Int,
) -> tuple[Window, ...]:
    taps = known(weights.shape[1:])[1:]
    if x.rank not in (3, 4, 5) or len(taps) != x.rank - 2 or 0 in weights.shape:
        raise ModelError(f"weights of shape {describe(weights.shape)} do not suit an input of {describe(x.shape)}")
    if weights.dtype is not x.dtype or x.dtype is DType.BOOL:
        raise ModelError(f"input of {x.dtype.value} and weights of {weights.dtype.value} are not numbers of one type")
    _share(weights.shape[0], groups)
    stride, dilation, padding = stride or [1] * len(taps), dilation or [1] * len(taps), padding or [(0, 0)] * len(taps)
    if {len(stride), len(dilation), len(padding)} != {len(taps)} or min(*stride, *dilation) < 1:
        given = f"stride {list(stride)}, dilation {list(dilation)} and padding {list(padding)}"
        raise ModelError(f"{given} do not suit {len(taps)} spatial axes")
    return tuple(Window(n, s, d, *known(pads)) for n, s, d, pads in zip(taps, stride, dilation, padding, strict=True))


def _share(channels: Int, groups: Int) -> int:
    """The channels in each group."""
    share = alignment(channels) // max(alignment(groups), 1)
    if share * groups != channels or bounds(groups)[0] < 1:
        raise ModelError(f"{describe((channels,))[1:-1]} channels cannot be split into {groups} groups")
    return share


def _takes(x: Tensor, channels: Int) -> tuple[Int, str]:
    given = f", not {x.shape[1]}" if isinstance(x.shape[1], int) else ""
    return equal(x.shape[1], channels), f"a convolution's weights are for {channels} input channels{given}"


def _biased(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    if bias.shape != (y.shape[1],) and known(bias.shape) != known(y.shape[1:2]):
        raise ModelError(f"a bias of shape {describe(bias.shape)} does not suit {y.shape[1]} output channels")
    return elementwise("add", y, reshape(bias, (y.shape[1], *[1] * (y.rank - 2))))
