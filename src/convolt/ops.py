"""Single operators. Arrays are batch-first and channels-first, and weights are laid out as in PyTorch.

Host arrays give a host array back. If any is on a device, so is the result, and the call does not wait for it.
Each function has a class of the same name that packs its weights once, for calls on many inputs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from convolt.operators import definitions
from convolt.operators.calling import Quantized, call, flatten, on_host
from convolt.operators.programs import Programs
from convolt.operators.tracing import Post
from convolt.runtime.array import DeviceArray
from convolt.runtime.placement import ArrayLike, Placement, Storage, named_device

__all__ = [
    "Conv",
    "ConvTranspose",
    "DepthwiseConv",
    "MatMul",
    "Quantized",
    "Scale",
    "conv",
    "conv_transpose",
    "depthwise_conv",
    "matmul",
    "scale",
]

PerAxis: TypeAlias = int | Sequence[int]
#: One number, or for each axis a number or a (before, after) pair. A negative amount drops input.
Padding: TypeAlias = int | Sequence[int | Sequence[int]]
PaddingMode: TypeAlias = Literal["zeros", "replicate", "reflect"]
Posts: TypeAlias = Post | Sequence[Post] | None

_programs = Programs()


def conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    *,
    device: str | None = None,
    post: Posts = None,
    out_dtype: Any = None,
    out: ArrayLike = None,
) -> Any:
    """Convolution over 1 to 3 axes. `w` is (outputs, channels // groups, *taps)."""
    attributes = _conv_attributes("conv", stride, padding, dilation, groups, padding_mode)
    return call(_programs, definitions.conv, attributes, {"x": x, "w": w, "bias": bias}, device, post, out_dtype, out)


def depthwise_conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    padding_mode: PaddingMode = "zeros",
    *,
    device: str | None = None,
    post: Posts = None,
    out_dtype: Any = None,
    out: ArrayLike = None,
    storage: Storage = "buffer",
) -> Any:
    """Convolution of each channel on its own. `w` is (channels * multiplier, 1, *taps)."""
    attributes, operands = (
        _conv_attributes("depthwise_conv", stride, padding, dilation, 1, padding_mode),
        {"x": x, "w": w, "bias": bias},
    )
    return call(_programs, definitions.conv, attributes, operands, device, post, out_dtype, out, storage)


def conv_transpose(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    device: str | None = None,
    post: Posts = None,
    out_dtype: Any = None,
    out: ArrayLike = None,
) -> Any:
    """Transposed convolution over 1 to 3 axes. `w` is (channels, outputs // groups, *taps)."""
    attributes = _conv_attributes("conv_transpose", stride, padding, dilation, groups, "zeros", output_padding)
    return call(_programs, definitions.conv, attributes, {"x": x, "w": w, "bias": bias}, device, post, out_dtype, out)


def matmul(
    a: ArrayLike,
    b: ArrayLike,
    bias: ArrayLike = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    *,
    accumulate: Literal["fp32", "fp16"] = "fp32",
    device: str | None = None,
    post: Posts = None,
    out_dtype: Any = None,
    out: ArrayLike = None,
    storage: Storage = "buffer",
) -> Any:
    """`a @ b + bias` as in NumPy. `accumulate="fp16"` allows fp16 sums on devices where they are faster."""
    attributes, operands = (transpose_a, transpose_b, accumulate), {"a": a, "b": b, "bias": bias}
    return call(_programs, definitions.matrix_product, attributes, operands, device, post, out_dtype, out, storage)


def scale(
    x: ArrayLike,
    scale: ArrayLike,
    bias: ArrayLike = None,
    axis: int = 1,
    *,
    device: str | None = None,
    post: Posts = None,
    out_dtype: Any = None,
    out: ArrayLike = None,
    storage: Storage = "buffer",
) -> Any:
    """`x * scale + bias`, with a factor and a bias for each index along `axis`. `out=x` works in place."""
    operands = {"x": x, "scale": scale, "bias": bias}
    return call(_programs, definitions.scale, (axis,), operands, device, post, out_dtype, out, storage)


class _Layer:
    """An operator with its own copy of its weights. A call may override its `post` and `out_dtype`."""

    def __init__(
        self,
        definition: Callable[..., definitions.Result],
        attributes: tuple[Any, ...],
        weights: Mapping[str, ArrayLike],
        *,
        device: str = "auto",
        post: Posts = None,
        out_dtype: Any = None,
        storage: Storage = "buffer",
    ) -> None:
        self._definition, self._attributes, self._device = definition, attributes, named_device(device or "auto")
        self._post, self._out_dtype, self._storage = post, out_dtype, storage
        self._programs = Programs({name: _own_copy(x, name) for name, x in flatten(weights).items()})
        self._input = "a" if definition is definitions.matrix_product else "x"
        self.device = self._device.info.id

    def __call__(self, x: ArrayLike, *, post: Posts = None, out_dtype: Any = None, out: ArrayLike = None) -> Any:
        post, out_dtype = self._post if post is None else post, self._out_dtype if out_dtype is None else out_dtype
        operands, device = {self._input: x}, self._device
        return call(
            self._programs, self._definition, self._attributes, operands, device, post, out_dtype, out, self._storage
        )


class Conv(_Layer):
    def __init__(
        self,
        w: ArrayLike,
        bias: ArrayLike = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        padding_mode: PaddingMode = "zeros",
        **options: Any,
    ) -> None:
        attributes = _conv_attributes("conv", stride, padding, dilation, groups, padding_mode)
        super().__init__(definitions.conv, attributes, {"w": w, "bias": bias}, storage="buffer", **options)


class DepthwiseConv(_Layer):
    def __init__(
        self,
        w: ArrayLike,
        bias: ArrayLike = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        padding_mode: PaddingMode = "zeros",
        **options: Any,
    ) -> None:
        attributes = _conv_attributes("depthwise_conv", stride, padding, dilation, 1, padding_mode)
        super().__init__(definitions.conv, attributes, {"w": w, "bias": bias}, **options)


class ConvTranspose(_Layer):
    def __init__(
        self,
        w: ArrayLike,
        bias: ArrayLike = None,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        **options: Any,
    ) -> None:
        attributes = _conv_attributes("conv_transpose", stride, padding, dilation, groups, "zeros", output_padding)
        super().__init__(definitions.conv, attributes, {"w": w, "bias": bias}, storage="buffer", **options)


class MatMul(_Layer):
    def __init__(
        self,
        b: ArrayLike,
        bias: ArrayLike = None,
        transpose_a: bool = False,
        transpose_b: bool = False,
        *,
        accumulate: Literal["fp32", "fp16"] = "fp32",
        **options: Any,
    ) -> None:
        super().__init__(
            definitions.matrix_product, (transpose_a, transpose_b, accumulate), {"b": b, "bias": bias}, **options
        )


class Scale(_Layer):
    def __init__(self, scale: ArrayLike, bias: ArrayLike = None, axis: int = 1, **options: Any) -> None:
        super().__init__(definitions.scale, (axis,), {"scale": scale, "bias": bias}, **options)


def _conv_attributes(
    kind: str, stride: PerAxis, padding: Padding, dilation: PerAxis, groups: int, mode: str, extra: PerAxis = 0
) -> tuple[Any, ...]:
    return kind, _frozen(stride), _frozen(padding), _frozen(dilation), groups, mode, _frozen(extra)


def _frozen(value: Any) -> Any:
    """Sequences as tuples, which can be keys."""
    if type(value) is int:
        return value
    if isinstance(value, list | tuple) or np.ndim(value):
        return tuple(map(_frozen, value))
    return int(value) if np.asarray(value).dtype.kind in "iu" else repr(value)  # as a key, 2.0 would pass for 2


def _own_copy(x: ArrayLike, name: str) -> Any:
    placement = Placement(None, "")
    array = placement.take(x, name)
    with placement:
        array = array.numpy() if isinstance(array, DeviceArray) else on_host(array, name)
    return np.array(array, array.dtype.newbyteorder("="), order="C")
