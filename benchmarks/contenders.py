"""The engines that are timed, each behind the same small interface."""

import copy
import importlib.util
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import convolt
from benchmarks.subjects import Subject
from convolt.cores import usable_cores

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_POOLED = "largest"  # an output of our ncnn files that leaves next to nothing to download


@dataclass(frozen=True)
class Contender:
    """One engine with its input in hand."""

    name: str
    #: Starts one inference, and gives its outputs in whatever form.
    start: Callable[[], Sequence[object]]
    #: Returns once all that were started are done.
    wait: Callable[[], object] = lambda: None
    to_numpy: Callable[[object], np.ndarray] = np.asarray
    #: What an output should be, from the network's true one.
    expects: Callable[[np.ndarray], np.ndarray] = lambda y: y

    def results(self) -> list[np.ndarray]:
        return [self.to_numpy(y) for y in self.start()]


def home(subject: Subject, x: np.ndarray, outputs: Sequence[str], threads: int | None = None) -> Contender:
    """The file's own runtime, on the CPU in fp32, whose answer counts as the true one."""
    if subject.onnx:
        return _onnxruntime(subject.onnx, x, threads)
    return _ncnn("ncnn", subject.path, x, outputs, None, "fp32", num_threads=threads or usable_cores())


def own(model: convolt.Model, x: np.ndarray) -> Iterator[Contender]:
    """The first is the one that the ratios are against."""
    name = model.inputs[0].name
    if model.device != "cpu":
        there = convolt.to_device(x, model.device)
        yield Contender("Convolt, on the device", lambda: [*model.run({name: there}).values()], there.home.wait)
    yield Contender("Convolt, array to array", lambda: [*model.run({name: x}).values()])


def peers(subject: Subject, model: convolt.Model, x: np.ndarray, compiles: bool) -> Iterator[Contender]:
    """Those that are installed, read the subject, and run on the model's device through the same API."""
    device, precision, outputs = convolt.find_device(model.device), model.precision, [y.name for y in model.outputs]
    if device.id.startswith("cuda"):
        if subject.module is not None:
            yield from (_torch(subject.module, x, device, precision, way) for way in (False, True)[: 1 + compiles])
        return
    if device.kind == "cpu" and subject.onnx:
        yield _onnxruntime(subject.onnx, x)
        if importlib.util.find_spec("openvino"):
            yield _openvino(subject.onnx, x)
    if not (subject.ncnn and importlib.util.find_spec("ncnn")):
        return
    if device.kind == "cpu":
        yield _ncnn("ncnn", subject.ncnn, x, outputs, None, "fp32")
    elif (gpu := _ncnn_gpu(device)) is not None:
        for way, options in {"": {}, ", no Winograd": {"use_winograd_convolution": False}}.items():
            if not (way and subject.is_upscaler):
                yield _ncnn(f"ncnn, array to array{way}", subject.ncnn, x, outputs, gpu, precision, **options)
            if subject.is_upscaler:
                yield _ncnn(f"ncnn, no download{way}", subject.ncnn, x, [_POOLED], gpu, precision, **options)


def _onnxruntime(path: Path, x: np.ndarray, threads: int | None = None) -> Contender:
    import onnxruntime

    onnxruntime.set_default_logger_severity(3)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    inputs = {session.get_inputs()[0].name: x}
    return Contender("ONNX Runtime", lambda: session.run(None, inputs))


def _openvino(path: Path, x: np.ndarray) -> Contender:
    import openvino

    model = openvino.Core().read_model(path)
    model.reshape(list(x.shape))  # it is fastest when it knows the shape
    request = openvino.Core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return Contender("OpenVINO", lambda: request.infer([x]).to_tuple())


def _torch(module: object, x: np.ndarray, device: convolt.DeviceInfo, precision: str, compiles: bool) -> Contender:
    """Replayed as a CUDA graph, in the layout that cuDNN does best in, and without TF32."""
    import torch

    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    dtype, layout = (torch.half, torch.channels_last) if precision == "fp16" else (torch.float, torch.contiguous_format)
    run, there = (each.to(device.id, dtype, memory_format=layout) for each in (copy.deepcopy(module), torch.tensor(x)))
    run, graph = (
        torch.compile(run, dynamic=False, options={"freezing": True}) if compiles else run,
        torch.cuda.CUDAGraph(),
    )
    with torch.no_grad():
        for _ in range(3):
            run(there)
        with torch.cuda.graph(graph):
            y = run(there)

    def start(kept: object = (run, there)) -> list[object]:  # the graph holds only their addresses
        graph.replay()
        return [y]

    name = "torch.compile" if compiles else "PyTorch"
    return Contender(f"{name}, on the device", start, torch.cuda.synchronize, lambda y: y.float().cpu().numpy())


def _ncnn_gpu(device: convolt.DeviceInfo) -> int | None:
    import ncnn

    return next((i for i in range(ncnn.get_gpu_count()) if ncnn.get_gpu_info(i).device_name() == device.name), None)


def _ncnn(
    name: str, path: Path, x: np.ndarray, outputs: Sequence[str], gpu: int | None, precision: str, **options: int
) -> Contender:
    """It has no batches, so it takes the pictures in turn."""
    import ncnn

    net, half = ncnn.Net(), ("use_fp16_arithmetic", "use_fp16_storage", "use_fp16_packed")
    options |= {"use_vulkan_compute": gpu is not None, **dict.fromkeys(half, precision == "fp16")}
    for option, value in options.items():
        setattr(net.opt, option, value)
    if gpu is not None:
        net.set_vulkan_device(gpu)
    is_binary = path.suffix == ".bin"  # and then its blobs have numbers in the place of names
    (net.load_param_bin if is_binary else net.load_param)(str(path))
    net.load_model(str(path).rpartition(".param")[0] + ".bin")
    source, *results = (net.input_indexes()[0], *map(int, outputs)) if is_binary else (net.input_names()[0], *outputs)

    def run(picture: np.ndarray) -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            extractor.input(source, ncnn.Mat(picture))
            return [np.asarray(extractor.extract(result)[1]) for result in results]

    expects = (lambda y: y.max(axis=(2, 3))) if outputs == [_POOLED] else lambda y: y
    return Contender(name, lambda: [*zip(*map(run, x), strict=True)], expects=expects)
