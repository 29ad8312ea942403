"""Helpers that several test files share."""

import itertools
import json
from contextlib import contextmanager

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from convolt.backends.device import Dispatch, Span
from convolt.compiler.lowering import compile_graph
from convolt.graph.build import constant
from convolt.kernels.layout import ROW_MAJOR, is_image
from convolt.runtime.array import DeviceArray
from convolt.runtime.engine import Engine
from convolt.runtime.transfer import place

GUARD = 0xA5
GUARD_BYTES = 256


def small_integers(random, *shape):
    """Sparse and small, so that sums are exact even in fp16 and results can be compared with no tolerance."""
    return (random.integers(-2, 3, shape) * (random.random(shape) < 0.5)).astype(np.float32)


def small_constant(random, *shape):
    return constant(small_integers(random, *shape))


def launch(device, function, arrays, parameters=(), workgroups=1):
    """Run one kernel on copies of `arrays`, each followed by guard bytes, and give their contents afterwards."""
    guard = np.full(GUARD_BYTES, GUARD, np.uint8)
    memories = [device.upload(np.concatenate([array.reshape(-1).view(np.uint8), guard])) for array in arrays]
    spans = tuple(Span(slot, 0, memory.nbytes) for slot, memory in enumerate(memories))
    executable = device.load(device.compile(function))
    device.record([Dispatch(executable, spans, tuple(parameters), workgroups)]).launch(memories)
    after = [device.download(memory) for memory in memories]
    assert all((data[-GUARD_BYTES:] == GUARD).all() for data in after), "the kernel wrote past a buffer"
    return [
        data[:-GUARD_BYTES].view(array.dtype).reshape(array.shape) for data, array in zip(after, arrays, strict=True)
    ]


class Runner:
    """Runs a graph on memory that starts full of NaNs, so that an element which no kernel writes cannot pass unseen."""

    def __init__(self, graph, device, precision="fp32", machine=None, limits=None):
        self.program = compile_graph(graph, machine or device.machine, limits or device.limits, precision)
        self.engine = Engine(self.program, device)

    def run(self, arrays):
        device = self.engine.device
        with guarded_memory(device):
            return [y.numpy() for y in self.engine.launch([place(x, device, ROW_MAJOR) for x in arrays])]

    def kernels(self, arrays):
        """Those that run on `arrays`."""
        return [each.launch.kernel for each in self.engine.plan([x.shape for x in arrays.values()]).launches]


@contextmanager
def guarded_memory(device):
    """Inside this, new memory is full of NaNs, and at the end the bytes after each array must be untouched."""
    arrays, allocate, empty = [], device.allocate, DeviceArray.empty

    def poisoned(nbytes):
        with pytest.MonkeyPatch.context() as inner:
            inner.setattr(device, "allocate", allocate)
            return device.upload(np.full(nbytes, 0xFF, np.uint8))

    def guarded(home, form):
        if is_image(form.layout):
            return empty(home, form)
        arrays.append(DeviceArray(home, poisoned(form.nbytes + GUARD_BYTES), form))
        return arrays[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "allocate", poisoned)
        patch.setattr(DeviceArray, "empty", guarded)
        yield
    for array in arrays:
        assert (device.download(array.memory)[-GUARD_BYTES:] == 0xFF).all(), "a kernel wrote past a buffer"


def check_graph(graph, device, arrays, precision="fp32", machine=None, tolerance=0.0):
    """Hold the device to the NumPy definition. `tolerance` is a share of each output's largest value.

    Gives the kernels that ran.
    """
    engine = Runner(graph, device, precision, machine)
    for result, expected in zip(engine.run(list(arrays.values())), graph.evaluate(arrays).values(), strict=True):
        assert result.dtype == expected.dtype
        np.testing.assert_allclose(result, expected, rtol=0, atol=tolerance * np.abs(expected).max(), strict=True)
    return engine.kernels(arrays)


def psnr(a, b, white=255):
    error = np.mean((a.astype(np.float64) - b) ** 2)
    return 10 * np.log10(white**2 / error) if error else np.inf


def onnx_model(nodes, inputs, weights=None, outputs=("y",), opset=17, dtype=onnx.TensorProto.FLOAT):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(name, dtype, shape) for name, shape in inputs.items()],
        [helper.make_tensor_value_info(name, dtype, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in (weights or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)


def waifu2x_layers(channels=(3, 8, 8, 3), seed=0):
    """A small model in waifu2x's JSON form whose results stay inside 0..1."""
    random = np.random.default_rng(seed)
    return [
        {
            "nInputPlane": a,
            "nOutputPlane": b,
            "kW": 3,
            "kH": 3,
            "weight": (random.uniform(-0.7, 2.5, (b, a, 3, 3)) / (9 * a)).round(5).tolist(),
            "bias": random.uniform(0, 0.03, b).round(5).tolist(),
        }
        for a, b in itertools.pairwise(channels)
    ]


def write_waifu2x(path, channels=(3, 8, 8, 3), seed=0):
    path.write_text(json.dumps(waifu2x_layers(channels, seed)))
    return path


def plain_waifu2x(path, planes):
    """A waifu2x model on (channels, height, width) in 0..1, edge padding included, in nothing but NumPy."""
    layers = json.loads(path.read_bytes())
    is_upconv = layers[-1].get("class_name") == "nn.SpatialFullConvolution"
    if path.name.startswith("scale") and not is_upconv:
        planes = planes.repeat(2, 1).repeat(2, 2)
    x = np.pad(planes.astype(np.float64), [(0, 0), *[(len(layers),) * 2] * 2], "edge")
    for layer in layers:
        weights, (_, height, width) = np.array(layer["weight"]), x.shape
        if layer is layers[-1] and is_upconv:
            y = np.zeros((weights.shape[1], 2 * height + 2, 2 * width + 2))
            for i, j in np.ndindex(4, 4):
                y[:, i : i + 2 * height : 2, j : j + 2 * width : 2] += np.tensordot(weights[:, :, i, j].T, x, 1)
            y = y[:, 3:-3, 3:-3]
        else:
            shifted = ((weights[:, :, i, j], x[:, i : i + height - 2, j : j + width - 2]) for i, j in np.ndindex(3, 3))
            y = sum(np.tensordot(w, part, 1) for w, part in shifted)
        y = y + np.array(layer["bias"])[:, None, None]
        x = np.where(y < 0, 0.1 * y, y)
    return y.clip(0, 1)
