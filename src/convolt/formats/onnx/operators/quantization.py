"""Quantised operators: ONNX's own, and those that ONNX Runtime's quantiser writes in its own domain."""

from collections.abc import Callable
from typing import Any, Literal

from convolt.formats.onnx.operators import convolution
from convolt.formats.onnx.operators.reduction import softmax
from convolt.formats.onnx.operators.table import MICROSOFT, OPERATORS, TypeCode, axis_of, operator
from convolt.formats.onnx.tensors import element_type
from convolt.graph import movement
from convolt.graph.build import cast, elementwise, where
from convolt.graph.core import Tensor
from convolt.graph.matmul import dot
from convolt.graph.quantization import centred, dequantize, quantize
from convolt.graph.reduction import reduce
from convolt.scalar.dtypes import DType
from convolt.scalar.index import product

Zero = Tensor | None


@operator("QuantizeLinear", domain=MICROSOFT)
@operator("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Zero = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: TypeCode = 0,
    precision: Literal[0, 1] = 0,
    saturate: int = 1,
) -> Tensor:
    """To integers of 8 or 16 bits."""
    dtype = zero.dtype if zero else element_type(output_dtype) if output_dtype else DType.U8
    steps = cast(x, DType.F32) / _spread(cast(scale, DType.F32), x, axis, block_size)
    return quantize(steps, zero and _spread(zero, x, axis, block_size), dtype)


@operator("DequantizeLinear", domain=MICROSOFT)
@operator("DequantizeLinear")
def dequantize_linear(
    x: Tensor, scale: Tensor, zero: Zero = None, *, axis: int = 1, block_size: int = 0, output_dtype: TypeCode = 0
) -> Tensor:
    """From integers of 8, 16 or 32 bits."""
    y = dequantize(x, _spread(scale, x, axis, block_size), zero and _spread(zero, x, axis, block_size))
    return cast(y, element_type(output_dtype)) if output_dtype else y


@operator("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = (elementwise(f, movement.reshape(reduce(f, x, range(x.rank)), ()), 0) for f in ("minimum", "maximum"))
    scale = where(high > low, (high - low) / 255, 1)
    zero = quantize(0 - low / scale, None, DType.U8)
    return quantize(x / scale, zero, DType.U8), scale, zero


@operator("ConvInteger", takes=convolution.conv)
def conv_integer(x: Tensor, weights: Tensor, x_zero: Zero = None, w_zero: Zero = None, **attributes: Any) -> Tensor:
    return convolution.conv(centred(x, x_zero), centred(weights, w_zero and _spread(w_zero, weights, 0)), **attributes)


@operator("QLinearConv", takes=convolution.conv)
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **attributes: Any,
) -> Tensor:
    y = conv_integer(x, weights, x_zero, w_zero, **attributes)
    y = y + _spread(bias, y, 1) if bias else y
    return quantize(cast(y, DType.F32) * (x_scale * _spread(w_scale, y, 1) / scale), zero, zero.dtype)


@operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Zero = None, b_zero: Zero = None) -> Tensor:
    return dot(centred(a, a_zero and _per_row(a_zero)), centred(b, b_zero))


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    y = cast(matmul_integer(a, b, a_zero, b_zero), DType.F32)
    return quantize(y * (_per_row(a_scale) * b_scale / _per_row(scale)), _per_row(zero), zero.dtype)


@operator("QGemm", domain=MICROSOFT)
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Zero = None,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = centred(a, a_zero), centred(b, _spread(b_zero, b, 0 if transB else 1))
    y = cast(convolution.gemm(a, b, c, transA=transA, transB=transB), DType.F32) * (alpha * a_scale * b_scale)
    return _requantize(y, scale, zero, DType.U8) if scale else y


@operator("QLinearConcat", domain=MICROSOFT)
def quantized_concat(scale: Tensor, zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    floats = [dequantize(*parts[i : i + 3]) for i in range(0, len(parts), 3)]
    return _requantize(movement.concatenate(floats, axis_of(axis, floats[0].rank)), scale, zero, zero.dtype)


def _binary(function: str) -> Callable[..., Tensor]:
    def apply(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Zero,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Zero,
        scale: Tensor,
        zero: Zero = None,
    ) -> Tensor:
        y = elementwise(function, dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
        return _requantize(y, scale, zero, a.dtype)

    return apply


def _unary(name: str) -> None:
    plain = OPERATORS["", name]

    @operator(f"QLinear{name}", domain=MICROSOFT, takes=plain.function)
    def apply(
        x: Tensor,
        x_scale: Tensor,
        x_zero: Zero,
        scale: Tensor,
        zero: Zero = None,
        *,
        channels_last: Literal[0] = 0,
        **attributes: Any,
    ) -> Tensor:
        return _requantize(plain([dequantize(x, x_scale, x_zero)], attributes)[0], scale, zero, x.dtype)


@operator("QLinearSoftmax", domain=MICROSOFT)
def quantized_softmax(
    x: Tensor, x_scale: Tensor, x_zero: Zero, scale: Tensor, zero: Zero = None, *, opset: int, axis: int = -1
) -> Tensor:
    return _requantize(softmax(dequantize(x, x_scale, x_zero), opset=opset, axis=axis), scale, zero, x.dtype)


def _requantize(y: Tensor, scale: Tensor, zero: Zero, dtype: DType) -> Tensor:
    return quantize(y / scale, zero, zero.dtype if zero else dtype)


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """Scales or zero points, ready to broadcast: one for all of `x`, or one for each place or block along `axis`."""
    if product(values.shape) == 1:
        return movement.reshape(values, ())
    axis = axis_of(axis, x.rank)
    if not block_size:
        return movement.along(values, axis, x.rank)
    repeated = movement.repeat(values, [block_size if other == axis else 1 for other in range(x.rank)])
    return movement.narrow(repeated, axis, 0, x.shape[axis])


def _per_row(values: Tensor) -> Tensor:
    return movement.unsqueeze(values, [1]) if values.rank == 1 and values.shape != (1,) else values


operator("QLinearAdd", domain=MICROSOFT)(_binary("add"))
operator("QLinearMul", domain=MICROSOFT)(_binary("multiply"))
for _name in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool"):
    _unary(_name)
