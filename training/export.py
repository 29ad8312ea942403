"""Writes the trained weights as one ONNX file, whose input `noise` picks a set of them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from training.network import LAYERS, Weights

_DESCRIPTION = (
    "Convolt's 2x upscaler, under the MIT licence. `picture` is RGB from 0 to 1. "
    "`noise` is the strength of JPEG denoising from 0 to 3, or -1 for none."
)


def export(sets: Sequence[Weights], path: Path) -> None:
    """`sets` are for the levels 0 to 3 and then for none, which is how Gather counts."""
    nodes, constants, arrays = [], [], [_arrays(each) for each in sets]

    def node(kind: str, name: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def constant(name: str, values: object) -> str:
        constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def chosen(name: str) -> str:
        return node("Gather", name, constant(f"{name}s", [each[name] for each in arrays]), "noise")

    x = node("Pad", "padded", "picture", constant("pads", [0, 0, 1, 1] * 2), mode="edge")
    for n in range(LAYERS):
        kernel = node("Cast", f"{n}.wide", chosen(f"{n}.kernel"), to=TensorProto.FLOAT)
        if n == LAYERS - 1:
            x = node("Conv", f"{n}.sum", x, kernel, pads=[1] * 4)
        else:
            x = node("Conv", f"{n}.sum", x, kernel, chosen(f"{n}.threshold"), pads=[int(n > 0)] * 4)
            x = node("PRelu", f"{n}.active", x, chosen(f"{n}.slope"))
            x = node("Sub", f"{n}.features", x, chosen(f"{n}.shift"))
    detail = node("DepthToSpace", "detail", x, blocksize=2, mode="CRD")
    repeated = node("Resize", "repeated", "picture", "", constant("scales", np.float32([1, 1, 2, 2])), mode="nearest")
    node("Add", "result", detail, repeated)
    inputs = [
        helper.make_tensor_value_info("picture", TensorProto.FLOAT, ["batch", 3, "height", "width"]),
        helper.make_tensor_value_info("noise", TensorProto.INT64, []),
    ]
    result = helper.make_tensor_value_info("result", TensorProto.FLOAT, ["batch", 3, "new_height", "new_width"])
    graph = helper.make_graph(nodes, "convolt", inputs, [result], constants, _DESCRIPTION)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 13)])
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)


def _arrays(weights: Weights) -> dict[str, np.ndarray]:
    """The kernels are stored in fp16, so that five sets fit in a megabyte."""
    weights = Weights._make(each.cpu().double() for each in weights)
    first, *others = (each.numpy() for each in weights.layers(torch.float64))
    arrays = {f"{n}.kernel": each.astype(np.float16) for n, each in enumerate([_summing_to_zero(first), *others])}
    for n, pair in enumerate(zip(weights.thresholds, weights.slopes, strict=True)):
        threshold, slope = (each.numpy().astype(np.float32) for each in pair)
        shift = np.where(threshold > 0, threshold, threshold * slope)
        arrays |= {f"{n}.threshold": threshold, f"{n}.slope": slope[:, None, None], f"{n}.shift": shift[:, None, None]}
    return arrays


def _summing_to_zero(kernel: np.ndarray) -> np.ndarray:
    """The taps of each window go onto one grid that fp16 holds exactly, and the middle one takes up the rounding."""
    unit = np.spacing((1.01 * np.abs(kernel).max((2, 3), keepdims=True)).astype(np.float16)).astype(np.float64)
    kernel = np.rint(kernel / unit) * unit
    kernel[:, :, 1, 1] -= kernel.sum((2, 3))
    return kernel
