"""The benchmark networks, with seeded random weights, as ONNX, ncnn and PyTorch that compute the same."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Layer:
    """One layer in the words of both formats."""

    onnx_type: str
    attributes: dict[str, object]
    ncnn_type: str  # empty if the layer before has done its work
    ncnn_parameters: str
    weights: tuple[np.ndarray, ...] = ()
    ncnn_weights: bytes = b""


@dataclass(frozen=True)
class Network:
    layers: list[Layer]
    adds_input: bool = False  # enlarged 2x by repeating its pixels

    def write(self, stem: Path) -> None:
        onnx.save(self._onnx(), stem.with_suffix(".onnx"))
        stem.with_suffix(".param").write_text(self._ncnn())
        stem.with_suffix(".bin").write_bytes(b"".join(layer.ncnn_weights for layer in self.layers))

    def module(self) -> Any:
        import torch
        from torch import nn

        def build(layer: Layer) -> nn.Module:
            options, shape = layer.attributes, layer.weights[0].shape if layer.weights else ()
            module = {
                "Conv": lambda: nn.Conv2d(shape[1], shape[0], shape[2], padding=options["pads"][0]),
                "ConvTranspose": lambda: nn.ConvTranspose2d(*shape[:3], options["strides"], options["pads"][0]),
                "LeakyRelu": lambda: nn.LeakyReLU(options["alpha"], inplace=True),
                "PRelu": lambda: nn.PReLU(shape[0]),
                "DepthToSpace": lambda: nn.PixelShuffle(options["blocksize"]),
            }[layer.onnx_type]()
            for parameter, value in zip(module.parameters(), layer.weights, strict=True):
                parameter.data = torch.tensor(value).reshape(parameter.shape)
            return module

        class AddingInput(nn.Sequential):
            def forward(self, x: Any) -> Any:
                return super().forward(x) + nn.functional.interpolate(x, scale_factor=2.0)

        return (
            (AddingInput if self.adds_input else nn.Sequential)(*map(build, self.layers)).requires_grad_(False).eval()
        )

    def _onnx(self) -> onnx.ModelProto:
        nodes, weights, last = [], {}, "x"
        for i, layer in enumerate(self.layers):
            own = {f"w{i}.{j}": array for j, array in enumerate(layer.weights)}
            nodes.append(helper.make_node(layer.onnx_type, [last, *own], [last := f"t{i}"], **layer.attributes))
            weights |= own
        if self.adds_input:
            weights["scales"] = np.array([1, 1, 2, 2], np.float32)
            nodes.append(helper.make_node("Resize", ["x", "", "scales"], ["large"]))
            nodes.append(helper.make_node("Add", [last, "large"], ["sum"]))
        nodes[-1].output[0] = "y"
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 3, "height", "width"])
        y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
        initializers = [numpy_helper.from_array(array, name) for name, array in weights.items()]
        graph = helper.make_graph(nodes, "network", [x], [y], initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def _ncnn(self) -> str:
        rows, last = [("Input", [], ["x"], "")], "x"
        if self.adds_input:
            rows.append(("Split", ["x"], [last := "main", "skip"], ""))
        for i, layer in enumerate(layer for layer in self.layers if layer.ncnn_type):
            rows.append((layer.ncnn_type, [last], [last := f"t{i}"], layer.ncnn_parameters))
        if self.adds_input:
            rows += [("Interp", ["skip"], ["large"], "0=1 1=2.0 2=2.0"), ("BinaryOp", [last, "large"], ["sum"], "0=0")]
        rows[-1][2][0] = "y"
        rows.append(("Pooling", ["y"], ["largest"], "0=0 4=1"))  # an output that leaves next to nothing to download
        lines = [
            " ".join([kind, f"layer{i}", str(len(inputs)), str(len(outputs)), *inputs, *outputs, parameters])
            for i, (kind, inputs, outputs, parameters) in enumerate(rows)
        ]
        return "\n".join(["7767517", f"{len(rows)} {sum(len(row[2]) for row in rows)}", *lines, ""])


def vgg7(random: np.random.Generator) -> Network:
    """waifu2x's first network."""
    return Network([*_leaky_stack(random, [3, 32, 32, 64, 64, 128, 128]), _conv(random, 128, 3)])


def upconv7(random: np.random.Generator) -> Network:
    """waifu2x's 2x network, which ends in a transposed convolution."""
    weights, bias = _weights(random, 3, 256, 4)
    attributes: dict[str, object] = {"strides": [2, 2], "pads": [3] * 4}
    parameters = f"0=3 1=4 3=2 4=3 5=1 6={weights.size}"
    stored = (weights.transpose(1, 0, 2, 3), bias)
    last = Layer("ConvTranspose", attributes, "Deconvolution", parameters, stored, _ncnn_weights(weights, bias))
    return Network([*_leaky_stack(random, [3, 16, 32, 64, 128, 128, 256]), last])


def compact(random: np.random.Generator) -> Network:
    """Real-ESRGAN's video network at 2x, with 16 inner layers."""
    layers = []
    for inputs in [3] + [64] * 16:
        slopes = random.uniform(0.1, 0.3, (64, 1, 1)).astype(np.float32)
        layers += [
            _conv(random, inputs, 64, padding=1),
            Layer("PRelu", {}, "PReLU", "0=64", (slopes,), slopes.tobytes()),
        ]
    shuffle = Layer("DepthToSpace", {"blocksize": 2, "mode": "CRD"}, "PixelShuffle", "0=2")
    return Network([*layers, _conv(random, 64, 12, padding=1), shuffle], adds_input=True)


NETWORKS = {build.__name__: build for build in (vgg7, upconv7, compact)}


def _leaky_stack(random: np.random.Generator, channels: list[int]) -> Iterator[Layer]:
    """ncnn gets each activation as part of its convolution, as its own converter would leave it."""
    for inputs, outputs in itertools.pairwise(channels):
        yield _conv(random, inputs, outputs, ncnn_activation="9=2 -23310=1,0.1")
        yield Layer("LeakyRelu", {"alpha": 0.1}, "", "")


def _conv(random: np.random.Generator, inputs: int, outputs: int, padding: int = 0, ncnn_activation: str = "") -> Layer:
    weights, bias = _weights(random, outputs, inputs, 3)
    parameters = f"0={outputs} 1=3 4={padding} 5=1 6={weights.size} {ncnn_activation}"
    return Layer(
        "Conv", {"pads": [padding] * 4}, "Convolution", parameters, (weights, bias), _ncnn_weights(weights, bias)
    )


def _weights(random: np.random.Generator, outputs: int, inputs: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Scaled so that activations stay near 1."""
    weights = random.normal(0, (1.9 / inputs) ** 0.5 / size, (outputs, inputs, size, size))
    return weights.astype(np.float32), random.normal(0, 0.05, outputs).astype(np.float32)


def _ncnn_weights(weights: np.ndarray, bias: np.ndarray) -> bytes:
    return bytes(4) + weights.tobytes() + bias.tobytes()  # the zero tag means fp32
