"""Runs a sample of every kernel on buffers of exact size, for a memory and race checker to watch.

python -m tests.sample DEVICE [large | faulty]
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import convolt
from convolt import ops, post
from convolt.backends.device import Dispatch, Span
from convolt.backends.discovery import open_device
from convolt.compiler.lowering import compile_graph
from convolt.graph import indexing, pooling, reduction
from convolt.graph.build import cast, constant, elementwise, placeholder
from convolt.graph.convolution import conv
from convolt.graph.core import Graph
from convolt.kernels.layout import ROW_MAJOR
from convolt.lang import Kernel
from convolt.runtime import array, kernel_store
from convolt.runtime.engine import Engine
from convolt.runtime.transfer import place
from convolt.scalar.dtypes import DType
from tests.reference import BFLOAT16, channels_last, integers

#: (operator, shapes, type, options)
SMALL = [
    (ops.conv, [(2, 5, 7, 9), (11, 5, 3, 3), (11,)], "f2", {"padding": 1, "post": [post.relu]}),
    (
        ops.conv,
        [(1, 20, 6, 35), (6, 10, 2, 3)],
        "f4",
        {"groups": 2, "stride": (1, 2), "padding": 2, "padding_mode": "reflect"},
    ),
    (ops.conv_transpose, [(1, 9, 4, 5), (9, 3, 4, 4)], BFLOAT16, {"stride": 2, "padding": 1}),
    (ops.depthwise_conv, [(2, 40, 17, 30), (40, 1, 3, 3)], "f2", {"padding": 1}),
    (
        ops.depthwise_conv,
        [(1, 3, 4, 6, 7), (6, 1, 2, 3, 5)],
        "i1",
        {"padding": [(1, 0), (-1, 2), (3, 3)], "out_dtype": "uint8"},
    ),
    (ops.matmul, [(2, 33, 19), (2, 19, 9), (9,)], "f2", {}),
    (ops.scale, [(3, 5, 7), (5,), (5,)], "f4", {}),
]
LARGE = [
    (ops.conv, [(1, 64, 540, 248), (64, 64, 3, 3), (64,)], "f2", {"padding": 1}),
    (ops.conv, [(1, 128, 99, 500), (128, 128, 3, 3)], "f2", {}),
    (ops.depthwise_conv, [(32, 160, 30, 56), (160, 1, 7, 7)], "f2", {"padding": 3}),
    (ops.matmul, [(1800, 328), (328, 2040), (2040,)], "f2", {}),
]


def model_kernels():
    """A graph with the kernels that only models have, and its inputs. Some of the places lie outside their axis."""
    random = np.random.default_rng(0)
    arrays = {
        "x": integers(random, "f4", 1, 3, 7, 67),
        "w": integers(random, "f4", 9, 3, 1, 1),
        "places": np.array([-(2**40), 5, 3, 2**40]).reshape(1, 1, 1, 4),
    }
    x, w, places = inputs = [placeholder(each.shape, DType.of(each.dtype)) for each in arrays.values()]
    picked = indexing.gather(x, {3: places})
    outputs = {
        "guarded": pooling.pool("maximum", conv(x, w), [pooling.Pool(3, 2, 1, 1, 1)] * 2),
        "across": reduction.reduce("add", x, [1, 2]),
        "along": reduction.reduce("minimum", cast(x, DType.I64), [3]),
        "stages": reduction.softmax(x, [2, 3]),
        "gather": picked,
        "scatter": indexing.scatter(x, {3: places}, picked + 1),
    }
    return Graph(dict(zip(arrays, inputs, strict=True)), outputs), arrays


def run_model_kernels(name):
    device, (graph, arrays) = open_device(name), model_kernels()
    engine = Engine(compile_graph(graph, device.machine, device.limits, "fp16"), device)
    results = engine.launch([place(x, device, ROW_MAJOR) for x in arrays.values()])
    for result, (output, expected) in zip(results, graph.evaluate(arrays).items(), strict=True):
        np.testing.assert_allclose(result.numpy(), expected, rtol=1e-5, err_msg=output)


def run_winograd(name, side):
    device, random, x = open_device(name), np.random.default_rng(0), placeholder((1, 17, side, side + 2))
    graph = Graph({"x": x}, {"y": conv(x, constant(integers(random, "f4", 13, 17, 3, 3)), padding=[(1, 1)] * 2)})
    arrays = {"x": integers(random, "f4", *x.shape)}
    engine = Engine(compile_graph(graph, device.machine, device.limits, "fp32"), device)
    assert [launch.kernel.name for launch in engine.program.launches] == ["gpu_winograd"]
    (result,), expected = engine.launch([place(arrays["x"], device, ROW_MAJOR)]), graph.evaluate(arrays)["y"]
    assert np.linalg.norm(result.numpy() - expected) < 1e-5 * np.linalg.norm(expected)


def pairs(batch):
    """A graph that has each kind of kernel of two layers on a GPU that is large enough, if the `batch` is."""
    random, x = np.random.default_rng(0), placeholder((batch, 5, 23, 29))

    def layer(x, outputs, taps=1, **options):
        weights = integers(random, "f4", outputs, x.shape[1] // options.get("groups", 1), taps, taps)
        return elementwise("clamp", conv(x, constant(weights), **options), -2, 2)

    y = layer(layer(x, 44), 44, 3, groups=44, padding=[(1, 1)] * 2)
    y = layer(layer(y, 200), 21)
    y = layer(layer(reduction.reduce("maximum", y, [2, 3]), 6), 21) * y
    return Graph({"x": x}, {"y": y}), {"x": integers(random, "f4", *x.shape)}


def run_pairs(name):
    for batch in (1, 64):
        device, (graph, arrays) = open_device(name), pairs(batch)
        engine = Engine(compile_graph(graph, device.machine, device.limits, "fp16"), device)
        (result,) = engine.launch([place(arrays["x"], device, ROW_MAJOR)])
        assert np.array_equal(result.numpy(), graph.evaluate(arrays)["y"])


def write_past_a_buffer(name):
    device, k = open_device(name), Kernel()
    k.buffer(0, DType.F32)[4] = k.constant(1)
    dispatch = Dispatch(device.load(device.compile(k.finish("faulty"))), (Span(0, 0, 16),), (), 1)
    device.record([dispatch]).launch([memory := device.allocate(16)])
    device.download(memory)


def main(device, *flags):
    kernel_store.ThreadPoolExecutor = partial(ThreadPoolExecutor, 1)  # Oclgrind crashes if threads compile at once
    array.size_class = lambda nbytes, most: nbytes
    if "faulty" in flags:
        return write_past_a_buffer(device)
    random = np.random.default_rng(0)
    for operator, shapes, dtype, options in SMALL + LARGE * ("large" in flags):
        x, *others = (integers(random, dtype, *shape) for shape in shapes)
        expected = operator(x, *others, **options, device="cpu")
        variants = [(x, {}), (channels_last(x), {})]
        if operator in (ops.scale, ops.matmul) and not device.startswith("cuda"):
            variants.append((x, {"storage": "image"}))
        for given, storage in variants:
            result = operator(convolt.to_device(given, device), *others, **options, **storage)
            assert np.array_equal(result.numpy(), expected), (operator, shapes)
    run_model_kernels(device)
    if "large" in flags:
        run_pairs(device)
    run_winograd(device, 199 if "large" in flags else 19)
    return print("the sample is right")


if __name__ == "__main__":
    main(*sys.argv[1:])
