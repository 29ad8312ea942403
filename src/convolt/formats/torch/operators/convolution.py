"""Convolutions, matrix products and attention."""

import math
from collections.abc import Sequence
from typing import Literal

from convolt.formats.torch.operators.table import Ints, affine, each_axis, operator
from convolt.graph import convolution, movement
from convolt.graph.build import arange, rescaled, where
from convolt.graph.convolution import halves
from convolt.graph.core import Tensor
from convolt.graph.matmul import dot, einsum
from convolt.graph.reduction import reduce, softmax
from convolt.scalar.dtypes import DType
from convolt.scalar.index import known


@operator("conv1d", "conv2d", "conv3d", "convolution")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
    transposed: bool = False,
    output_padding: Ints = (0,),
) -> Tensor:
    batch = [0] * (x.rank < weight.rank)  # which PyTorch lets a caller leave out
    x, taps = movement.unsqueeze(x, batch), known(weight.shape[2:])
    stride, dilation, extras = (each_axis(values, len(taps)) for values in (stride, dilation, output_padding))
    if isinstance(padding, str):
        totals = [(n - 1) * step * (padding == "same") for n, step in zip(taps, dilation, strict=True)]
        sides = [halves(total, is_more_after=True) for total in totals]
    else:
        sides = [(n, n) for n in each_axis(padding, len(taps))]
    if transposed:
        y = convolution.conv_transpose(x, weight, bias, stride, sides, extras, dilation, groups)
    else:
        y = convolution.conv(x, weight, bias, stride, sides, dilation, groups)
    return movement.squeeze(y, batch)


@operator("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Tensor:
    return conv(x, weight, bias, stride, padding, dilation, groups, True, output_padding)


@operator("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return affine(dot(x, movement.swapped(weight)), None, bias)


@operator("matmul")
def matmul(a: Tensor, other: Tensor) -> Tensor:
    return dot(a, other)


@operator("mm", "bmm")
def product(a: Tensor, mat2: Tensor) -> Tensor:
    return dot(a, mat2)


@operator("addmm")
def add_product(c: Tensor, mat1: Tensor, mat2: Tensor, beta: float, alpha: float) -> Tensor:
    y = rescaled(dot(mat1, mat2), alpha)
    return y + rescaled(c, beta) if beta else y


@operator("einsum")
def summation(equation: str, tensors: Sequence[Tensor], path: Ints | None) -> Tensor:
    # `path` only suggests an order for the products.
    return einsum(equation, tensors)


@operator("scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: Literal[0],
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    if enable_gqa:
        key, value = (_with_heads(each, int(query.shape[-3])) for each in (key, value))
    scores = dot(query * (int(query.shape[-1]) ** -0.5 if scale is None else scale), movement.swapped(key))
    if is_causal:
        scores = where(arange(scores.shape[-1], 1, 2) <= arange(scores.shape[-2], 0, 2), scores, -math.inf)
    if not attn_mask:
        return dot(softmax(scores, [scores.rank - 1]), value)
    scores = where(attn_mask, scores, -math.inf) if attn_mask.dtype is DType.BOOL else scores + attn_mask
    is_blind = reduce("maximum", scores, [scores.rank - 1]) <= -math.inf  # such a query gives zeros, and not NaN
    return dot(where(is_blind, 0, softmax(scores, [scores.rank - 1])), value)


def _with_heads(x: Tensor, heads: int) -> Tensor:
    return movement.repeat(x, [*[1] * (x.rank - 3), heads // int(x.shape[-3]), 1, 1])
