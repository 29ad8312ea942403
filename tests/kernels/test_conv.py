"""Convolution against its definition. Inputs are small integers, so every direct algorithm must be exact."""

from dataclasses import replace

import numpy as np
import pytest

from convolt.backends.device import Processor
from convolt.compiler.cpu_conv_tilings import CpuConvTilings
from convolt.compiler.gpu_conv_tilings import ConvTilings
from convolt.graph.build import constant, elementwise, placeholder
from convolt.graph.convolution import conv, conv_transpose
from convolt.graph.core import Graph, open_size
from convolt.graph.movement import pad
from convolt.kernels.conv.cpu_winograd import CpuWinograd
from tests.support import Runner, check_graph, small_constant, small_integers

#: (input shape, output channels, taps, options)
PROBLEMS = {
    "1 to 32": ((1, 1, 13, 35), 32, (3, 3), {}),
    "3 to 32": ((1, 3, 13, 35), 32, (3, 3), {}),
    "128 to 1": ((1, 128, 9, 19), 1, (3, 3), {}),
    "128 to 3": ((1, 128, 9, 19), 3, (3, 3), {}),
    "64 to 64": ((1, 64, 14, 18), 64, (3, 3), {"padding": [(1, 1), (1, 1)]}),
    "32 to 128": ((2, 32, 9, 17), 128, (3, 3), {"padding": [(1, 1), (1, 1)]}),
    "odd channels": ((2, 13, 7, 9), 21, (3, 3), {"padding": [(2, 0), (-1, 3)]}),
    "pointwise": ((3, 40, 5, 7), 72, (1, 1), {}),
    "strided stem": ((1, 3, 23, 37), 24, (7, 7), {"stride": (2, 2), "padding": [(3, 3), (3, 3)]}),
    "patches": ((1, 3, 16, 24), 20, (4, 4), {"stride": (4, 4)}),
    "dilated": ((1, 8, 20, 30), 8, (3, 3), {"dilation": (2, 12), "padding": [(2, 2), (12, 12)]}),
    "uneven": ((1, 5, 12, 20), 7, (2, 5), {"stride": (3, 2), "dilation": (1, 2)}),
    "groups": ((2, 15, 6, 10), 9, (3, 3), {"groups": 3, "padding": [(1, 1), (1, 1)]}),
    "wide groups": ((1, 32, 6, 10), 32, (3, 3), {"groups": 2}),
    "1-d": ((2, 6, 70), 10, (5,), {"stride": (2,), "padding": [(2, 1)]}),
    "3-d": ((1, 4, 5, 6, 9), 6, (3, 2, 3), {"stride": (2, 1, 1), "padding": [(1, 1), (0, 1), (1, 1)]}),
}


def precisions(device):
    """Software drivers compile slowly, so they share the two between them."""
    if device.info.kind == "software":
        return ["fp32" if device.info.id.startswith("opencl") else "fp16"]
    return ["fp32"] if device.info.kind == "cpu" else ["fp16", "fp32"]


@pytest.fixture
def direct(monkeypatch):
    monkeypatch.setattr(CpuConvTilings, "_may_transform", False)
    monkeypatch.setattr(ConvTilings, "_may_transform", False)


def sandwich(shape, outputs, taps, options, operator=conv):
    """A convolution whose input and output are stored in the machine's own layout, and its input."""
    random, groups = np.random.default_rng(0), options.get("groups", 1)
    x = placeholder((open_size(0), shape[1], *(open_size(axis) for axis in range(1, len(shape) - 1))))

    def identity(y):
        return conv(y, constant(np.eye(y.shape[1], dtype="f4").reshape(y.shape[1], -1, *[1] * len(taps))))

    channels = (outputs, shape[1] // groups) if operator is conv else (shape[1], outputs // groups)
    y = operator(identity(x), small_constant(random, *channels, *taps), small_constant(random, outputs), **options)
    return Graph({"x": x}, {"y": identity(y)}), {"x": small_integers(random, *shape)}


@pytest.mark.parametrize("name", PROBLEMS)
def test_it_is_exact(device, name, direct):
    graph, arrays = sandwich(*PROBLEMS[name])
    for precision in precisions(device):
        check_graph(graph, device, arrays, precision)


@pytest.mark.parametrize(
    "problem",
    [
        ((1, 32, 7, 19), 3, (4, 4), {"stride": (2, 2), "padding": [(3, 3), (3, 3)]}),
        ((1, 8, 5, 6), 20, (3, 2), {"stride": (2, 2), "padding": [(1, 0), (0, 0)]}),
        ((2, 6, 5, 4), 10, (3, 2), {"stride": (2, 3), "output_padding": (1, 0), "dilation": (2, 1), "groups": 2}),
    ],
)
def test_transposed_convolution_is_exact(device, problem, direct):
    graph, arrays = sandwich(*problem, operator=conv_transpose)
    kernels = check_graph(graph, device, arrays, precisions(device)[0])
    assert len(kernels) == 3


@pytest.mark.parametrize("mode", ["constant", "replicate", "reflect"])
def test_padding_happens_in_the_load(device, mode):
    random, x = np.random.default_rng(0), placeholder((1, 3, open_size(0), open_size(1)))
    y = conv(pad(x, [(0, 0), (0, 0), (3, 1), (2, 4)], mode), small_constant(random, 8, 3, 3, 3), padding=[(1, 1)] * 2)
    kernels = check_graph(
        Graph({"x": x}, {"y": y}), device, {"x": small_integers(random, 1, 3, 6, 21)}, precisions(device)[0]
    )
    assert len(kernels) == 1


def test_weights_can_be_an_input(device):
    random, x, w = np.random.default_rng(0), placeholder((1, 16, 7, 9)), placeholder((20, 16, 3, 3))
    arrays = {"x": small_integers(random, *x.shape), "w": small_integers(random, *w.shape)}
    check_graph(Graph({"x": x, "w": w}, {"y": conv(x, w)}), device, arrays, precisions(device)[0])


def test_sizes_around_the_tile(device, direct):
    random, x = np.random.default_rng(0), placeholder((1, 8, open_size(0), open_size(1)))
    graph = Graph({"x": x}, {"y": conv(x, small_constant(random, 24, 8, 3, 3), padding=[(1, 1)] * 2)})
    for precision in precisions(device):
        engine = Runner(graph, device, precision)
        kernel = engine.program.launches[0].kernel
        rows, columns, *_ = getattr(kernel, "tiling", kernel).tile
        for height in (1, rows - 1 or 1, rows, rows + 1, 3 * rows):
            for width in (1, columns - 1, columns, columns + 1, 2 * columns):
                array = small_integers(random, 1, 8, height, width)
                assert np.array_equal(engine.run([array])[0], graph.evaluate({"x": array})["y"])


@pytest.mark.parametrize(
    "processor", [Processor(4, 16), Processor(4, 32), Processor(8, 16), Processor(16, 32)], ids=str
)
@pytest.mark.parametrize(
    ("inputs", "outputs", "groups"), [(64, 64, 1), (19, 13, 1), (8, 24, 1), (32, 8, 1), (32, 80, 2)]
)
def test_winograd_is_within_1e_5_at_every_vector_width(cpu, processor, inputs, outputs, groups):
    random, x = np.random.default_rng(0), placeholder((2, inputs, open_size(0), open_size(1)))
    weights = constant(random.normal(size=(outputs, inputs // groups, 3, 3)).astype("f4"))
    y = elementwise("relu", conv(x, weights, padding=[(1, 2), (0, 1)], groups=groups))
    graph = Graph({"x": x}, {"y": y})
    engine = Runner(graph, cpu, machine=processor)
    assert isinstance(engine.program.launches[0].kernel, CpuWinograd)
    for size in [(1, 2), (4, 6), (5, 7), (6, 8), (23, 37)]:
        array = random.normal(size=(2, inputs, *size)).astype("f4")
        expected = graph.evaluate({"x": array})["y"]
        assert np.linalg.norm(engine.run([array])[0] - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("processor", [Processor(4, 32), Processor(16, 32)], ids=str)
@pytest.mark.parametrize("name", ["128 to 3", "odd channels", "pointwise"])
def test_direct_convolution_is_exact_at_every_vector_width(cpu, processor, name, direct):
    graph, arrays = sandwich(*PROBLEMS[name])
    check_graph(graph, cpu, arrays, machine=processor)


def test_a_nan_spoils_only_the_outputs_that_read_it(device, direct):
    graph, arrays = sandwich((1, 5, 9, 9), 6, (3, 3), {})
    arrays["x"][0, 2, 0, 8] = np.nan
    check = Runner(graph, device, precisions(device)[0]).run([arrays["x"]])[0]
    np.testing.assert_array_equal(check, graph.evaluate(arrays)["y"])


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize(("side", "taps"), [(4, 3), (7, 3), (14, 3), (7, 1)])
def test_a_small_picture_is_shared_out_between_any_number_of_threads(cpu, threads, side, taps):
    random, x = np.random.default_rng(0), placeholder((1, 200, side, side))
    y = conv(
        x, small_constant(random, 200, 200, taps, taps), small_constant(random, 200), padding=[(taps // 2,) * 2] * 2
    )
    machine, arrays = replace(cpu.machine, threads=threads), {"x": small_integers(random, *x.shape)}
    (kernel,) = check_graph(Graph({"x": x}, {"y": y}), cpu, arrays, machine=machine, tolerance=1e-5 * (taps > 1))
    assert (np.prod(kernel.grid) > 1) == (threads > 1)
