"""waifu2x's JSON: a list of convolutions. A leaky ReLU, which is not stored, follows every one but the last."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convolt.errors import ModelError
from convolt.formats.network import Network, blaming
from convolt.graph.build import constant, elementwise, placeholder
from convolt.graph.convolution import conv, conv_transpose
from convolt.graph.core import Tensor, open_size

_SLOPE = 0.1
_TRANSPOSED = ("nn.SpatialFullConvolution", "cudnn.SpatialFullConvolution")
_PLAIN = ("nn.SpatialConvolutionMM", "nn.SpatialConvolution", "cudnn.SpatialConvolution")
_LARGEST = 1 << 16  # of any count or distance


@dataclass(frozen=True)
class _Layer:
    channels: int  # of the input
    weights: Tensor
    bias: Tensor
    stride: tuple[int, int]
    padding: tuple[int, int]
    is_transposed: bool


class _Waifu2x(Network):
    """Its tensors are "input", "layer1", "layer2" and so on, and "output"."""

    def __init__(self, layers: Sequence[_Layer], name: str) -> None:
        self._layers = layers
        self.inputs = {"input": placeholder((open_size(0), layers[0].channels, open_size(1), open_size(2)))}
        # A vgg_7 that scales is the same network as one that denoises. Only its name tells them apart.
        if not any(layer.is_transposed for layer in layers) and re.search(r"scale\d", name, re.IGNORECASE):
            self.enlargement = 2

    def apply(self, inputs: Mapping[str, Tensor], outputs: Sequence[str] | None = None) -> dict[str, Tensor]:
        x, tensors = inputs["input"], dict(inputs)
        for number, layer in enumerate(self._layers, start=1):
            with blaming(f"layer {number}"):
                operator = conv_transpose if layer.is_transposed else conv
                x = operator(x, layer.weights, layer.bias, layer.stride, [(n, n) for n in layer.padding])
            if number < len(self._layers):
                x = tensors[f"layer{number}"] = elementwise("leaky_relu", x, _SLOPE)
        tensors["output"] = x
        if unknown := [name for name in outputs or () if name not in tensors]:
            raise ModelError(f'it has no tensor "{unknown[0]}" (it has {", ".join(tensors)})')
        return {name: tensors[name] for name in outputs or ["output"]}


def read(path: Path, data: bytes) -> Network:
    try:
        entries = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"it is not valid JSON, and may be cut short ({error})") from None
    if not isinstance(entries, list) or not entries or not all(isinstance(entry, dict) for entry in entries):
        raise ModelError("it is not a waifu2x model, which is a JSON list with one object for each layer")
    layers = []
    for number, entry in enumerate(entries, start=1):
        with blaming(f"layer {number}"):
            layers.append(_read_layer(entry))
    return _Waifu2x(layers, path.name)


def _read_layer(entry: Mapping[str, Any]) -> _Layer:
    kind = entry.get("class_name", _PLAIN[0])
    if kind not in _PLAIN + _TRANSPOSED:
        raise ModelError(f"class {str(kind)[:80]!r} is not supported (convolutions and full convolutions are)")
    inputs, outputs, *window = (_integer(entry, key, 1) for key in ("nInputPlane", "nOutputPlane", "kH", "kW"))
    channels = (inputs, outputs) if kind in _TRANSPOSED else (outputs, inputs)
    return _Layer(
        inputs,
        _numbers(entry, "weight", (*channels, *window)),
        _numbers(entry, "bias", (outputs,)),
        stride=(_integer(entry, "dH", 1, default=1), _integer(entry, "dW", 1, default=1)),
        padding=(_integer(entry, "padH", 0, default=0), _integer(entry, "padW", 0, default=0)),
        is_transposed=kind in _TRANSPOSED,
    )


def _integer(entry: Mapping[str, Any], key: str, least: int, default: int | None = None) -> int:
    value = entry.get(key, default)
    if not isinstance(value, int | float) or not least <= value <= _LARGEST or value != int(value):
        raise ModelError(f'"{key}" must be a whole number from {least} to {_LARGEST}')
    return int(value)


def _numbers(entry: Mapping[str, Any], key: str, shape: tuple[int, ...]) -> Tensor:
    try:
        with np.errstate(over="ignore"):
            array = np.array(entry[key], np.float32)
    except (KeyError, TypeError, ValueError, OverflowError):
        raise ModelError(f'"{key}" must be an array of numbers of shape {shape}') from None
    if array.shape != shape:
        raise ModelError(f'"{key}" has shape {array.shape}, but the layer\'s sizes call for {shape}')
    if not np.isfinite(array).all():
        raise ModelError(f'"{key}" holds something that is not a finite number')
    return constant(array)
