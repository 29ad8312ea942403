"""Convolutions of 1 to 3 spatial axes: plain, grouped, transposed and deformable."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import shaped, widened
from convolt.formats.ncnn.layers.elementwise import ACTIVATION, Activation
from convolt.formats.ncnn.layers.quantization import Factor, Filters, to_int8
from convolt.formats.ncnn.layers.sliding import SAME_UPPER, SUFFIXES, Sliding, filled, for_axes
from convolt.formats.ncnn.layers.table import Flag, Forward, Keys, PerAxis, Taking, layer
from convolt.formats.ncnn.weights import Weights
from convolt.graph.build import constant
from convolt.graph.convolution import conv, conv_transpose, halves
from convolt.graph.core import Tensor, describe
from convolt.graph.deformable import deformable_conv
from convolt.graph.movement import pad, reshape, transpose
from convolt.graph.pooling import Pool, windows
from convolt.scalar.index import Int, known, product

_SLIDING: Keys = {
    "kernel": (1, 11, 21),
    "dilation": (2, 12, 22),
    "stride": (3, 13, 23),
    "pad_before": (4, 14, 24),
    "pad_after": (15, 16, 17),
}
_COMMON: Keys = {"num_output": 0, **_SLIDING, "bias_term": 5, "weight_data_size": 6, **ACTIVATION}
_CONVOLUTION: dict[int, Keys] = {
    1: {"pad_value": 18, "dynamic_weight": 19},
    2: {"pad_value": 18, "dynamic_weight": 19, "int8_scale_term": 8},
    3: {"pad_value": 18},
}
_DECONVOLUTION: dict[int, Keys] = {
    1: {"output_pad": (18,), "output_size": (20,), "dynamic_weight": 28},
    2: {"output_pad": (18, 19), "output_size": (20, 21), "dynamic_weight": 28},
    3: {"output_pad": (18, 19, 20), "output_size": (25, 26, 27)},
}

#: Added to `int8_scale_term`, it says that the result is quantised for the next layer.
_REQUANTISES = 100


def _convolution(is_grouped: bool) -> Callable[..., Forward]:
    def convolution(
        weights: Weights,
        *,
        num_output: int = 0,
        sliding: Sliding,
        pad_value: float = 0,
        bias_term: Flag = 0,
        weight_data_size: int = 0,
        group: int = 1,
        int8_scale_term: Literal[0, 1, 2, 101, 102] = 0,
        activation: Activation,
        dynamic_weight: Flag = 0,
    ) -> Forward:
        """Weights that are an input need a batch of 1, unless they are constant."""

        def multiply(x: Tensor, kernels: Tensor) -> Tensor:
            if x.rank == 2 and sliding.rank == 2 and kernels.shape[1:] == (int(x.shape[1]), 1, 1) and not is_grouped:
                return shaped(conv(shaped(x, kernels.shape[1:]), kernels), kernels.shape[:1])
            x = _with_known_channels(x, sliding)
            padding = sliding.padding(x.shape[2:], known(kernels.shape[2:]))
            if pad_value:
                x, padding = pad(x, [(0, 0), (0, 0), *padding], value=pad_value), []
            return conv(x, kernels, None, sliding.strides, padding, sliding.dilations, group)

        if dynamic_weight:
            return lambda x, *given: activation(_given_filters(given, sliding, bias_term).apply(x, multiply, 1))
        shape = _shape(weight_data_size, num_output, group, sliding)
        scales = num_output if not is_grouped else group if int8_scale_term % _REQUANTISES == 1 else 1
        filters = Filters.read(weights, shape, bias_term, scales if int8_scale_term else 0)
        output_scale = constant(weights.floats(1)) if int8_scale_term > _REQUANTISES else None

        def forward(x: Tensor) -> Tensor:
            y = activation(filters.apply(x, multiply, 1))
            return to_int8(y, output_scale) if output_scale else y

        return Taking((shape[1] * group, *[0] * sliding.rank), forward)

    return convolution


def deconvolution(
    weights: Weights,
    *,
    num_output: int = 0,
    sliding: Sliding,
    output_pad: PerAxis,
    output_size: PerAxis,
    bias_term: Flag = 0,
    weight_data_size: int = 0,
    group: int = 1,
    activation: Activation,
    dynamic_weight: Flag = 0,
) -> Forward:
    """Weights that are an input need a batch of 1, unless they are constant."""
    extras, wanted = filled(output_pad, 0), filled(output_size, 0)

    def multiply(x: Tensor, kernels: Tensor) -> Tensor:
        x = _with_known_channels(x, sliding)
        cuts = _cuts(x.shape[2:], known(kernels.shape[2:]), sliding, extras, wanted)
        return conv_transpose(x, kernels, None, sliding.strides, cuts, extras, sliding.dilations, group)

    if dynamic_weight:
        return lambda x, *given: activation(_given_filters(given, sliding, bias_term).apply(x, multiply, 1))
    _, inputs, *taps = shape = _shape(weight_data_size, num_output, group, sliding)
    # The file counts (group, output, input), but weights that are an input count (group, input, output).
    stored = weights.tagged(*shape).reshape(group, -1, inputs, *taps)
    kernels = Factor.of(constant(stored.swapaxes(1, 2).reshape(group * inputs, -1, *taps)), None)
    filters = Filters(kernels, constant(weights.floats(num_output)) if bias_term else None)
    return Taking((group * inputs, *[0] * sliding.rank), lambda x: activation(filters.apply(x, multiply, 1)))


for _rank, _suffix in SUFFIXES.items():
    for _variety, _group in (("", {}), ("DepthWise", {"group": 7})):
        _keys = {**for_axes(_rank, _COMMON), **_group}
        layer(f"Convolution{_variety}{_suffix}", {**_keys, **_CONVOLUTION[_rank]}, True)(_convolution(bool(_group)))
        layer(f"Deconvolution{_variety}{_suffix}", {**_keys, **_DECONVOLUTION[_rank]})(deconvolution)


@layer("DeformableConv2D", for_axes(2, _COMMON))
def deformable(
    weights: Weights,
    *,
    num_output: int = 0,
    sliding: Sliding,
    bias_term: Flag = 0,
    weight_data_size: int = 0,
    activation: Activation,
) -> Forward:
    filters = Filters.read(weights, _shape(weight_data_size, num_output, 1, sliding), bias_term)
    steps = sliding.strides, [before for before, _ in sliding.pads], sliding.dilations

    def forward(x: Tensor, offsets: Tensor, mask: Tensor | None = None) -> Tensor:
        x = _with_known_channels(x, sliding)
        return activation(deformable_conv(x, filters.weights.values, filters.bias, offsets, mask, *steps, 1, 1))

    return forward


@layer("Unfold", {**for_axes(2, _SLIDING), "pad_value": 18})
def unfold(x: Tensor, *, sliding: Sliding, pad_value: float = 0) -> Tensor:
    x, taps = widened(x, 3), sliding.taps
    axes = zip(taps, sliding.strides, sliding.dilations, sliding.padding(x.shape[2:], taps), strict=True)
    patches = windows(x, [Pool(size, stride, dilation, *pads) for size, stride, dilation, pads in axes], pad_value)
    return shaped(transpose(patches, (0, 1, 4, 5, 2, 3)), (x.shape[1] * product(taps), product(patches.shape[2:4])))


def _shape(count: int, outputs: int, groups: int, sliding: Sliding) -> tuple[int, ...]:
    """Of `count` weights. The file does not give the number of input channels, which follows."""
    if (
        min(count, outputs, groups, *sliding.taps) < 1
        or outputs % groups
        or count % (outputs * math.prod(sliding.taps))
    ):
        raise ModelError(f"{count} weights do not suit {outputs} outputs, {groups} groups and kernel {sliding.taps}")
    return outputs, count // (outputs * math.prod(sliding.taps)), *sliding.taps


def _with_known_channels(x: Tensor, sliding: Sliding) -> Tensor:
    x = widened(x, sliding.rank + 1)
    return shaped(x, (int(x.shape[1]), *x.shape[2:]))


def _given_filters(blobs: Sequence[Tensor], sliding: Sliding, has_bias: int) -> Filters:
    kernels = widened(blobs[0], sliding.rank + 2)
    if int(kernels.shape[0]) != 1:
        raise ModelError(f"weights that are an input need a batch of 1, but have the shape {describe(kernels.shape)}")
    return Filters(Factor(reshape(kernels, known(kernels.shape[1:]))), blobs[1] if has_bias else None)


def _cuts(
    space: Sequence[Int], taps: Sequence[int], sliding: Sliding, extras: Sequence[int], wanted: Sequence[int]
) -> list[tuple[int, int]]:
    """What a deconvolution drops of its full result: its padding, or with none, the excess over a `wanted` size."""
    amounts = {amount for pair in sliding.pads for amount in pair}
    if max(amounts) > 0:
        return sliding.pads
    if min(wanted) < 1:
        return [(0, 0)] * sliding.rank
    if min(amounts) == 0:
        raise ModelError("an output_size needs a padding of -233 or -234, to say where to cut")
    axes = zip(known(space), sliding.strides, sliding.reaches(taps), extras, wanted, strict=True)
    excess = [(size - 1) * stride + reach + extra - new for size, stride, reach, extra, new in axes]
    if min(excess) < 0:
        raise ModelError(f"its result is smaller than its output_size {list(wanted)}")
    sides = (halves(total, min(amounts) == SAME_UPPER) for total in excess)
    return [(int(before), int(after)) for before, after in sides]
