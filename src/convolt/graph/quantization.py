"""Between floats and the small integers that stand for them. Scales and zero points broadcast."""

from convolt.graph.build import cast, elementwise
from convolt.graph.core import Tensor
from convolt.scalar.dtypes import DType


def centred(x: Tensor, zero_point: Tensor | None) -> Tensor:
    """As int32, in which zero stands for zero."""
    if zero_point is None or (zero_point.value is not None and not zero_point.value.any()):
        return cast(x, DType.I32)
    return cast(x, DType.I32) - cast(zero_point, DType.I32)


def dequantize(x: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    return cast(centred(x, zero_point), DType.F32) * scale


def quantize(steps: Tensor, zero_point: Tensor | None, dtype: DType) -> Tensor:
    """A number of `steps` of the scale, rounded to nearest even and saturated."""
    if zero_point is not None:
        steps = elementwise("rint", steps) + cast(zero_point, DType.F32)
    return cast(elementwise("saturate", steps, *dtype.limits), dtype)
