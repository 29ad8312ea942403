"""Convolutions and matrix products."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from convolt.errors import ModelError
from convolt.formats.onnx.operators.table import Ints, operator, pairs
from convolt.graph import convolution, movement
from convolt.graph.build import rescaled
from convolt.graph.convolution import halves
from convolt.graph.core import Tensor
from convolt.graph.deformable import deformable_conv
from convolt.graph.matmul import dot, einsum
from convolt.scalar.index import Int, Shape, equal, known

AutoPad: TypeAlias = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def padding(
    space: Shape, taps: Ints, auto_pad: AutoPad, pads: Ints, strides: Ints | None, dilations: Ints | None
) -> list[tuple[Int, Int]]:
    """The (before, after) of each spatial axis, for a convolution or a pooling."""
    amounts: list[tuple[Int, Int]] = [(0, 0)] * len(taps)
    if auto_pad == "NOTSET":
        return list(pairs(pads)) or amounts
    if auto_pad != "VALID":
        axes = zip(space, *_reaches(taps, strides, dilations), strict=True)
        amounts = [halves(convolution.same_padding(*axis), auto_pad == "SAME_UPPER") for axis in axes]
    _check_agreement(pads, amounts, auto_pad)
    return amounts


@operator("Conv")
def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    pads: Ints = (),
    strides: Ints | None = None,
) -> Tensor:
    """1 to 3 spatial axes."""
    amounts = padding(x.shape[2:], _taps(weights, kernel_shape), auto_pad, pads, strides, dilations)
    return convolution.conv(x, weights, bias, strides, amounts, dilations, group)


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    pads: Ints = (),
    strides: Ints | None = None,
) -> Tensor:
    """1 to 3 spatial axes."""
    taps = _taps(weights, kernel_shape)
    amounts, extras = pairs(pads) if auto_pad == "NOTSET" else [], output_padding or [0] * len(taps)
    reaches, steps = _reaches(taps, strides, dilations)
    if output_shape or auto_pad.startswith("SAME"):
        totals = [reach + extra - step for reach, step, extra in zip(reaches, steps, extras, strict=True)]
        if output_shape:
            axes = zip(totals, steps, known(x.shape[2:]), output_shape[-len(taps) :], strict=True)
            totals = [total + step * size - wanted for total, step, size, wanted in axes]
            extras = [extra + max(-total, 0) for extra, total in zip(extras, totals, strict=True)]
        amounts = [(int(a), int(b)) for a, b in (halves(max(total, 0), auto_pad == "SAME_UPPER") for total in totals)]
    if auto_pad != "NOTSET" and not output_shape:  # beside which ONNX defines `pads` to mean nothing
        _check_agreement(pads, amounts, auto_pad)
    return convolution.conv_transpose(x, weights, bias, strides, amounts, extras, dilations, group)


@operator("DeformConv")
def deform_conv(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Ints | None = None,
    group: int = 1,
    kernel_shape: Ints | None = None,
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints | None = None,
) -> Tensor:
    taps = _taps(weights, kernel_shape)
    ones, amounts = [1] * len(taps), pairs(pads) or [(0, 0)] * len(taps)
    axes = zip(x.shape[2:], amounts, *_reaches(taps, strides, dilations), offsets.shape[2:], strict=True)
    sizes = [((size + sum(pair) - reach) // step + 1, given) for size, pair, reach, step, given in axes]
    if any(equal(*pair) == 0 for pair in sizes):
        raise ModelError("its offsets are not of the size that its pads, strides and dilations give")
    starts = [before for before, _ in amounts]
    return deformable_conv(
        x, weights, bias, offsets, mask, strides or ones, starts, dilations or ones, group, offset_group
    )


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return dot(a, b)


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Tensor:
    if not a.dtype.is_float and not (float(alpha).is_integer() and float(beta).is_integer()):
        raise ModelError("integers cannot be scaled by a fraction")
    y = rescaled(dot(movement.swapped(a) if transA else a, movement.transpose(b, (1, 0) if transB else (0, 1))), alpha)
    return y + rescaled(c, beta) if c and beta else y


@operator("Einsum")
def summation(*operands: Tensor, equation: str) -> Tensor:
    return einsum(equation, operands)


def _check_agreement(pads: Ints, amounts: Sequence[tuple[Int, Int]], auto_pad: AutoPad) -> None:
    """ONNX allows only one of the two, but exporters write zeros or the same amounts beside `auto_pad`."""
    if any(pads) and pairs(pads) != [known(pair) for pair in amounts]:
        raise ModelError(f'pads {list(pads)} contradict auto_pad "{auto_pad}"')


def _taps(weights: Tensor, kernel_shape: Ints | None) -> Ints:
    if kernel_shape is not None and tuple(kernel_shape) != known(weights.shape[2:]):
        raise ModelError(f"kernel_shape {kernel_shape} differs from that of the weights")
    return known(weights.shape[2:])


def _reaches(taps: Ints, strides: Ints | None, dilations: Ints | None) -> tuple[Ints, Ints]:
    """Each axis's reach, and its stride."""
    ones = [1] * len(taps)
    if min(strides or [1]) < 1:
        raise ModelError(f"strides {strides} are not positive")
    return [(n - 1) * dilation + 1 for n, dilation in zip(taps, dilations or ones, strict=True)], strides or ones
