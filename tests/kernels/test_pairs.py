"""Kernels that compute two layers."""

from dataclasses import replace

import numpy as np
import pytest

from convolt.compiler import hopper_rules
from convolt.compiler.gpu_pair_tilings import PairTilings
from convolt.compiler.hopper_rules import HopperRules
from convolt.compiler.lowering import compile_graph
from convolt.compiler.tap_splitting import split_taps
from convolt.graph.build import cast, constant, elementwise, placeholder, stored
from convolt.graph.convolution import conv, conv_transpose
from convolt.graph.core import Graph, open_size
from convolt.graph.matmul import matmul
from convolt.graph.primitives import Store
from convolt.kernels.conv.gpu_bottleneck import Bottleneck
from convolt.kernels.conv.gpu_paired import ConvThenDepthwise
from convolt.kernels.hopper.chained_conv import ChainedConv
from convolt.scalar.dtypes import DType
from tests.support import Runner, check_graph, small_constant, small_integers


def layer(random, x, outputs, taps, **options):
    weights = small_constant(random, outputs, x.shape[1] // options.get("groups", 1), *taps)
    return elementwise("clamp", conv(x, weights, small_constant(random, outputs), **options), -3, 6)


def copied(x):
    """Stored in the machine's own layout, by a layer that pairs with no other."""
    return conv(x, constant(np.eye(x.shape[1], dtype="f4")[..., None, None]), padding=[(0, 1), (0, 1)])


def block(shape, middle, lead, follower, is_open):
    random = np.random.default_rng(0)
    x = placeholder((open_size(0), shape[1], open_size(1), open_size(2)) if is_open else shape)
    y = layer(random, layer(random, x, middle, **lead), middle, groups=middle, **follower)
    return Graph({"x": x}, {"y": copied(y)}), {"x": small_integers(random, *shape)}


POINTWISE, SAME = {"taps": (1, 1)}, {"taps": (3, 3), "padding": [(1, 1), (1, 1)]}
BLOCKS = {
    "one tile": ((1, 16, 7, 7), 32, POINTWISE, SAME, False),
    "odd channels": ((2, 11, 9, 17), 45, POINTWISE, SAME, True),
    "strided": ((1, 24, 15, 18), 72, POINTWISE, {"taps": (5, 5), "stride": (2, 2), "padding": [(1, 2), (2, 2)]}, False),
    "stem": ((1, 3, 31, 16), 12, {**SAME, "stride": (2, 2)}, {"taps": (2, 3), "padding": [(-1, 3), (0, 0)]}, True),
    "dilated": ((1, 8, 8, 9), 16, POINTWISE, {"taps": (3, 7), "dilation": (2, 1), "padding": [(2, 2), (3, 3)]}, False),
}


@pytest.fixture
def paired_in_batches(monkeypatch):
    def choices(self):
        return [replace(next(self.alternatives()), condition=self.follower.batch > 1)]

    monkeypatch.setattr(PairTilings, "choices", choices)


@pytest.mark.sample.with_args(lambda matrix_gpu, name, pick: matrix_gpu == "cuda" or (pick < 0) == (name == "one tile"))
@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.parametrize("pick", [0, -1])
def test_a_convolution_and_a_depthwise_one_are_exact_together(matrix_gpu, name, pick, monkeypatch):
    monkeypatch.setattr(PairTilings, "choices", lambda self: [list(self.alternatives())[pick]])
    graph, arrays = block(*BLOCKS[name])
    assert isinstance(check_graph(graph, matrix_gpu, arrays, "fp16")[0], ConvThenDepthwise)


def test_they_run_apart_at_sizes_that_no_pair_serves(matrix_gpu, paired_in_batches):
    graph, arrays = block((2, 8, 4, 4), 16, POINTWISE, SAME, is_open=True)
    assert [len(check_graph(graph, matrix_gpu, {"x": arrays["x"][:n]}, "fp16")) for n in (1, 2)] == [3, 2]


@pytest.mark.parametrize("use", ["output", "epilogue"])
def test_a_tensor_that_is_wanted_elsewhere_is_stored(matrix_gpu, use, paired_in_batches):
    random, x = np.random.default_rng(0), placeholder((2, 8, 6, 9))
    middle = layer(random, x, 16, (1, 1))
    y = layer(random, middle, 16, groups=16, **SAME)
    outputs = {"y": copied(y), "middle": middle} if use == "output" else {"y": copied(y + middle)}
    check_graph(Graph({"x": x}, outputs), matrix_gpu, {"x": small_integers(random, *x.shape)}, "fp16")


def test_an_overflow_between_the_layers_is_reported(matrix_gpu, paired_in_batches):
    x = placeholder((2, 8, 3, 3))
    middle = conv(x, constant(np.full((16, 8, 1, 1), 100, "f4")))
    y = elementwise("clamp", conv(middle, constant(np.ones((16, 1, 3, 3), "f4")), groups=16), 0, 6)
    runner, arrays = Runner(Graph({"x": x}, {"y": copied(y)}), matrix_gpu, "fp16"), np.ones(x.shape, "f4")
    assert isinstance(runner.kernels({"x": arrays})[0], ConvThenDepthwise)
    for scale, flag in ((1, 0), (100, 1)):
        runner.run([scale * arrays])
        assert runner.engine.overflow.host[0] == flag


@pytest.mark.parametrize("name", ["padded", "transposed", "3-d"])
def test_a_layer_that_is_split_by_taps_is_exact(device, name):
    random = np.random.default_rng(0)
    shape = (2, 9, 3, 5, 6) if name == "3-d" else (2, 9, 7, 13)
    x = placeholder((open_size(0), 9, *shape[2:-1], open_size(1)))
    if name == "transposed":
        y = conv_transpose(x, small_constant(random, 9, 3, 4, 4), stride=(2, 2), padding=[(3, 3), (1, 0)])
    elif name == "padded":
        y = layer(random, x, 3, (3, 2), padding=[(2, -1), (1, 3)], dilation=(1, 2))
    else:
        y = layer(random, x, 1, (2, 1, 3))
    graph, arrays = Graph({"x": x}, {"y": y}), {"x": small_integers(random, *shape)}
    split = split_taps(graph, lambda *layer: True)
    assert any(isinstance(each.op, Store) for each in split.tensors)
    assert set(split.requirements) >= set(graph.requirements)
    assert np.array_equal(split.evaluate(arrays)["y"], graph.evaluate(arrays)["y"])
    check_graph(split, device, arrays, "fp16")


@pytest.mark.parametrize(("batch", "wide", "narrow"), [(1, 96, 4), (19, 77, 13), (3, 16, 16)])
def test_a_bottleneck_is_exact(matrix_gpu, batch, wide, narrow):
    random, x = np.random.default_rng(0), placeholder((open_size(0), wide, 1, 1))
    graph = Graph({"x": x}, {"y": layer(random, layer(random, x, narrow, (1, 1)), wide, (1, 1))})
    machine = replace(matrix_gpu.machine, multiprocessors=64)
    (kernel,) = check_graph(graph, matrix_gpu, {"x": small_integers(random, batch, wide, 1, 1)}, "fp16", machine)
    assert isinstance(kernel, Bottleneck)


def test_an_overflow_of_a_wide_tensor_in_a_bottleneck_is_reported(matrix_gpu):
    x = placeholder((1, 16, 1, 1))
    middle = stored(conv(x, constant(np.full((8, 16, 1, 1), 100, "f4"))))
    y = elementwise("clamp", conv(middle, constant(np.full((16, 8, 1, 1), 1e-3, "f4"))), 0, 6000)
    runner = Runner(Graph({"x": x}, {"y": y}), matrix_gpu, "fp16", replace(matrix_gpu.machine, multiprocessors=64))
    runner.run([np.full(x.shape, 100, "f4")])
    assert runner.engine.overflow.host[0] == 1


def test_an_integer_depthwise_layer_stays_exact(device, paired_in_batches):
    random, x = np.random.default_rng(0), placeholder((2, 8, 4, 4))
    middle = cast(conv(x, small_constant(random, 16, 8, 1, 1)), DType.I32) * 1_000_003
    y = conv(middle, constant(random.integers(-9, 9, (16, 1, 3, 3)), DType.I32), groups=16)
    y = conv(y, constant(np.eye(16)[..., None, None], DType.I32))
    check_graph(Graph({"x": x}, {"y": y}), device, {"x": small_integers(random, *x.shape)}, "fp16")


def chain(shape, middle, outputs, lead, is_kept):
    random, x = np.random.default_rng(0), placeholder((open_size(0), shape[1], open_size(1), open_size(2)))
    between = layer(random, copied(x), middle, **lead)
    y = {"y": layer(random, between, outputs, (1, 1))}
    y |= {"between": conv(between, small_constant(random, 5, middle, 2, 2))} if is_kept else {}
    return Graph({"x": x}, y), {"x": small_integers(random, *shape)}


CHAINS = {
    "3x3": ((2, 128, 19, 50), 256, 48, SAME, False),
    "kept": ((70, 64, 27, 27), 256, 128, POINTWISE, True),
    "odd channels": ((3, 40, 33, 29), 203, 77, {"taps": (2, 2), "stride": (1, 2)}, True),
    "wide follower": ((9, 96, 60, 61), 384, 192, POINTWISE, False),
}


@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("pick", [0, 1, -1])
def test_chained_convolutions_are_exact(cuda, name, pick, monkeypatch):
    chained = HopperRules.chained
    monkeypatch.setattr(hopper_rules, "_ELEMENTS_TO_CHAIN", 0)
    monkeypatch.setattr(HopperRules, "chained", lambda *layers: chained(*layers)[pick:])
    graph, arrays = chain(*CHAINS[name])
    kernels = check_graph(graph, cuda, arrays, "fp16")
    assert not cuda.machine.is_hopper or isinstance(kernels[1], ChainedConv)


def test_chained_matrix_products_are_exact(cuda):
    random, x = np.random.default_rng(0), placeholder((open_size(0), 50, 96))
    first = matmul(x, constant(np.eye(96, dtype="f4")))
    y = matmul(elementwise("relu", matmul(first, small_constant(random, 96, 384))), small_constant(random, 384, 96))
    kernels = check_graph(Graph({"x": x}, {"y": y + first}), cuda, {"x": small_integers(random, 901, 50, 96)}, "fp16")
    assert not cuda.machine.is_hopper or isinstance(kernels[1], ChainedConv)


def test_a_layer_alone_and_in_a_pair_shares_its_weights(matrix_gpu, paired_in_batches):
    program = compile_graph(block(*BLOCKS["odd channels"])[0], matrix_gpu.machine, matrix_gpu.limits, "fp16")
    assert len({each.buffers[0] for each in program.launches if each.label.startswith("conv 1x1 11>45")}) == 1
