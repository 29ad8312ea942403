"""ncnn's int8: a number is multiplied by a scale, and rounded half away from zero to at most 127."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from convolt.errors import ModelError
from convolt.formats.ncnn.layers.blobs import per_channel
from convolt.formats.ncnn.layers.elementwise import Activation
from convolt.formats.ncnn.layers.table import Forward, layer
from convolt.formats.ncnn.weights import Weights
from convolt.graph.build import cast, constant, elementwise, stored, where
from convolt.graph.core import Tensor
from convolt.graph.movement import along
from convolt.graph.reduction import reduce
from convolt.scalar.dtypes import Array, DType

_LARGEST = 127
_FLOATS = {1: DType.F32, 2: DType.F16, 4: DType.BF16}


def to_int8(x: Tensor, scale: Tensor) -> Tensor:
    """A blob that is of int8 already has been given this scale by the layer that made it."""
    if x.dtype is DType.I8:
        return x
    steps = x * scale
    whole = elementwise("trunc", steps + where(steps < 0, -0.5, 0.5))
    return cast(elementwise("saturate", whole, -_LARGEST, _LARGEST), DType.I8)


@dataclass(frozen=True)
class Factor:
    """An operand of a product: floats, or else int32 that have been multiplied by `scale`."""

    values: Tensor
    scale: Tensor | None = None

    @staticmethod
    def of(x: Tensor, scale: Tensor | None) -> "Factor":
        if scale is None and not x.dtype.is_float:
            raise ModelError("it has an operand of int8, but no scales")
        return Factor(x if scale is None else cast(to_int8(x, scale), DType.I32), scale)

    @staticmethod
    def measured(x: Tensor, axes: Collection[int]) -> "Factor":
        """Quantised so that the largest magnitude along `axes` takes up the whole range."""
        x = stored(x)
        peak = reduce("maximum", elementwise("absolute", x), axes)
        return Factor.of(x, stored(where(peak > 0, _LARGEST / peak, 1)))


def unscaled(sums: Tensor, scale: Tensor) -> Tensor:
    """The floats that `sums` of products stand for. Weights that are all zero have a scale of zero."""
    return cast(sums, DType.F32) * where(elementwise("equal", scale, 0), 0, 1 / scale)


@dataclass(frozen=True)
class Filters:
    """The weights of a convolution or an inner product, with one row for each output, and what goes with them."""

    weights: Factor
    bias: Tensor | None
    input_scale: Tensor | None = None

    @staticmethod
    def read(weights: Weights, shape: tuple[int, ...], has_bias: int, scales: int = 0) -> "Filters":
        """`scales` counts the runs of outputs that share one. With none, the layer is not quantised."""
        values, bias = constant(weights.tagged(*shape)), constant(weights.floats(shape[0])) if has_bias else None
        if not scales:
            return Filters(Factor.of(values, None), bias)
        scale = along(constant(weights.floats(scales).repeat(shape[0] // scales)), 0, len(shape))
        return Filters(Factor.of(values, scale), bias, constant(weights.floats(1)))

    def apply(self, x: Tensor, multiply: Callable[[Tensor, Tensor], Tensor], axis: int) -> Tensor:
        """`multiply` takes the input and the weights, and gives the outputs along `axis`."""
        y = multiply(Factor.of(x, self.input_scale).values, self.weights.values)
        if self.weights.scale and self.input_scale:
            y = unscaled(y, along(self.weights.scale * self.input_scale, axis % y.rank, y.rank))
        return y + along(self.bias, axis % y.rank, y.rank) if self.bias else y


@layer("Quantize", {"scale_data_size": 0})
def quantize(weights: Weights, *, scale_data_size: int = 1) -> Forward:
    scales = weights.floats(scale_data_size)
    return lambda x: to_int8(x, per_channel(scales, x))


@layer("Dequantize", {"scale_data_size": 0, "bias_data_size": 1}, takes_integers=True)
def dequantize(weights: Weights, *, scale_data_size: int = 1, bias_data_size: int = 0) -> Forward:
    """Its input is of int32."""
    scales, bias = weights.floats(scale_data_size), weights.floats(bias_data_size) if bias_data_size else None
    return lambda x: _from_int32(x, scales, bias)


@layer(
    "Requantize",
    {
        "scale_in_data_size": 0,
        "scale_out_data_size": 1,
        "bias_data_size": 2,
        "activation_type": 3,
        "activation_params": 4,
    },
    takes_integers=True,
)
def requantize(
    weights: Weights,
    *,
    scale_in_data_size: int = 1,
    scale_out_data_size: int = 1,
    bias_data_size: int = 0,
    activation: Activation,
) -> Forward:
    """Its input is of int32."""
    scales_in, scales_out = weights.floats(scale_in_data_size), weights.floats(scale_out_data_size)
    bias = weights.floats(bias_data_size) if bias_data_size else None
    return lambda x: to_int8(activation(_from_int32(x, scales_in, bias)), per_channel(scales_out, x))


@layer("Cast", {"type_from": 0, "type_to": 1}, takes_integers=True)
def convert(x: Tensor, *, type_from: Literal[0, 1, 2, 3, 4] = 0, type_to: Literal[0, 1, 2, 4] = 0) -> Tensor:
    """A cast to fp16 or bf16 rounds to nearest; what follows is computed as usual."""
    return x if type_from == type_to else cast(cast(x, _FLOATS[type_to]), DType.F32)


def _from_int32(x: Tensor, scales: Array, bias: Array | None) -> Tensor:
    if x.dtype is not DType.I32:
        raise ModelError(f"it takes a blob of int32, not of {x.dtype.value}")
    y = cast(x, DType.F32) * per_channel(scales, x)
    return y if bias is None else y + per_channel(bias, x)
