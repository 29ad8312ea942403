"""What is timed: one network, in each form that some engine reads."""

import importlib.util
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.networks import NETWORKS

CLASSIFIERS = ["mobilenet_v2", "efficientnet_b0", "resnet50", "convnext_tiny"]


@dataclass(frozen=True)
class Subject:
    name: str
    onnx: Path | None = None
    ncnn: Path | None = None  # the .param
    module: Any = None
    is_upscaler: bool = False

    @property
    def path(self) -> Path:
        """What Convolt loads."""
        return self.onnx or self.ncnn or Path()


def file_subject(path: Path) -> Subject:
    return Subject(path.name, *((path, None) if path.suffix == ".onnx" else (None, path)))


def make_subject(name: str, shape: tuple[int, ...], folder: Path) -> Subject:
    """`name` is one of our upscalers, a model of torchvision, or an .onnx or .param file."""
    if (path := Path(name)).suffix in (".onnx", ".param"):
        return file_subject(path)
    stem = folder / name
    if name in NETWORKS:
        (network := NETWORKS[name](np.random.default_rng(0))).write(stem)
        module = network.module() if importlib.util.find_spec("torch") else None
        return Subject(name, stem.with_suffix(".onnx"), stem.with_suffix(".param"), module, is_upscaler=True)
    import torch

    module = _classifier(name)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.zeros(shape),), stem.with_suffix(".onnx"), dynamo=False, opset_version=20)
    return Subject(name, stem.with_suffix(".onnx"), module=module)


def _classifier(name: str) -> Any:
    """With random weights, and statistics that keep its activations near 1. Otherwise they would vanish in fp16."""
    import torch
    import torchvision

    torch.manual_seed(0)
    module = torchvision.models.get_model(name).requires_grad_(False)
    for key, parameter in module.named_parameters():
        if key.endswith("layer_scale"):
            parameter.fill_(0.5)
        elif parameter.dim() > 1:
            parameter.normal_(0, parameter[0].numel() ** -0.5)
        else:
            parameter.uniform_(0.3, 0.8)
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None  # the plain mean of what it sees
    pictures = [torch.nn.Upsample(224, mode="bilinear")(torch.rand(1, 3, 2**n, 2**n)) for n in range(1, 9)]
    module.train()(torch.cat(pictures))
    return module.eval()
