"""The engines that are timed, each behind the same small interface."""

import importlib.util
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import convolt

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[np.ndarray], np.ndarray]
    #: What `run` should give, from the network's true output.
    expects: Callable[[np.ndarray], np.ndarray] = lambda y: y
    #: The seconds on the device, where that and not the whole call is what counts.
    device_seconds: Callable[[np.ndarray], float] | None = None

    def seconds(self, x: np.ndarray) -> float:
        if self.device_seconds:
            return self.device_seconds(x)
        start = time.perf_counter()
        self.run(x)
        return time.perf_counter() - start


def own(model: convolt.Model) -> Iterator[Contender]:
    """The first is the one that the ratios are against."""
    if model.device != "cpu":
        yield Contender(
            "Convolt, on the device", model, device_seconds=lambda x: sum(k.seconds for k in model.profile(x))
        )
    yield Contender("Convolt, array to array", model)


def peers(stem: Path, device: convolt.DeviceInfo, precision: str) -> Iterator[Contender]:
    """Those that are installed. Each is loaded only when its turn comes, so that it has the device to itself."""
    if device.kind == "cpu":
        yield Contender("ONNX Runtime", onnxruntime(stem))
        if importlib.util.find_spec("openvino"):
            yield Contender("OpenVINO", _openvino(stem))
    if not importlib.util.find_spec("ncnn"):
        return
    half = dict.fromkeys(("use_fp16_arithmetic", "use_fp16_storage", "use_fp16_packed"), precision == "fp16")
    if device.kind == "cpu":
        yield Contender("ncnn", _ncnn(stem, "y", None, **half))
    elif (gpu := _ncnn_gpu(device)) is not None:
        yield Contender("ncnn, array to array", _ncnn(stem, "y", gpu, **half))
        for name, winograd in (("ncnn, no download", True), ("ncnn, no download or Winograd", False)):
            run = _ncnn(stem, "largest", gpu, use_winograd_convolution=winograd, **half)
            yield Contender(name, run, expects=lambda y: y.max(axis=(2, 3)))


def onnxruntime(stem: Path) -> Callable[[np.ndarray], np.ndarray]:
    import onnxruntime

    session = onnxruntime.InferenceSession(stem.with_suffix(".onnx"), providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def _openvino(stem: Path) -> Callable[[np.ndarray], np.ndarray]:
    import openvino

    requests = {}

    def run(x: np.ndarray) -> np.ndarray:
        if x.shape not in requests:  # it is fastest when it knows the shape
            model = openvino.Core().read_model(stem.with_suffix(".onnx"))
            model.reshape(list(x.shape))
            compiled = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
            requests[x.shape] = compiled.create_infer_request()
        return requests[x.shape].infer([x])[0]

    return run


def _ncnn_gpu(device: convolt.DeviceInfo) -> int | None:
    import ncnn

    return next((i for i in range(ncnn.get_gpu_count()) if ncnn.get_gpu_info(i).device_name() == device.name), None)


def _ncnn(stem: Path, output: str, gpu: int | None, **options: bool) -> Callable[[np.ndarray], np.ndarray]:
    import ncnn

    net = ncnn.Net()
    for name, value in {"use_vulkan_compute": gpu is not None, **options}.items():
        setattr(net.opt, name, value)
    if gpu is not None:
        net.set_vulkan_device(gpu)
    net.load_param(str(stem.with_suffix(".param")))
    net.load_model(str(stem.with_suffix(".bin")))

    def run(x: np.ndarray) -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("x", ncnn.Mat(x[0]))
            return np.asarray(extractor.extract(output)[1])[None]

    return run
