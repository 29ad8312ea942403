"""Each schedule for convolution on a GPU, in tiles that the rules would keep for other sizes or other GPUs."""

from dataclasses import replace

import numpy as np
import pytest

from convolt.compiler.gpu_conv_tilings import ConvTilings
from convolt.compiler.gpu_rules import GpuRules
from convolt.compiler.hopper_rules import HopperRules
from convolt.compiler.rules import Choice
from convolt.graph.build import constant, elementwise, placeholder
from convolt.graph.convolution import conv
from convolt.graph.core import Graph, open_size
from convolt.graph.matmul import matmul
from convolt.kernels.conv.gpu_gathered import GatheredConv, GatheredTiling
from convolt.kernels.conv.gpu_winograd import GpuWinograd, WinogradTiling
from convolt.kernels.conv.winograd import F2, F4, F6
from convolt.kernels.hopper.streamed_conv import StreamedConv
from tests.kernels.test_conv import PROBLEMS, precisions, sandwich
from tests.support import Runner, check_graph, small_constant, small_integers


@pytest.fixture
def force(monkeypatch):
    """Takes a function from the `ConvTilings` of a layer to its kernel."""

    def force(choose):
        for rules in (GpuRules, HopperRules):
            monkeypatch.setattr(rules, "conv", lambda self, *layer: [Choice(choose(ConvTilings(self.gpu, *layer)))])

    return force


@pytest.mark.sample.with_args(lambda name, gpu: gpu != "opencl" or name in ("odd channels", "groups", "3-d"))
@pytest.mark.parametrize("name", PROBLEMS)
def test_staged_convolution_is_exact(gpu, name, force):
    force(ConvTilings.staged)
    graph, arrays = sandwich(*PROBLEMS[name])
    check_graph(graph, gpu, arrays, "fp16")


@pytest.mark.parametrize(("inputs", "outputs"), [(64, 64), (41, 120)])
def test_staged_convolution_is_exact_in_one_chunk(cuda, inputs, outputs, force):
    force(ConvTilings.staged)
    graph, arrays = sandwich((2, inputs, 17, 33), outputs, (3, 3), {"padding": [(1, 1), (1, 1)]})
    assert check_graph(graph, cuda, arrays, "fp16")[1].chunks == 1


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_staged_teams_along_every_axis_with_an_unrolled_chunk(gpu, precision, force):
    def choose(tilings):
        kernel = tilings.staged()
        chunk = 2 * kernel.tiling.multiplier.shape[1]
        return replace(kernel, tiling=replace(kernel.tiling, rows=1, teams=(2, 2, 2), chunk=chunk, is_unrolled=True))

    force(choose)
    random, x = np.random.default_rng(0), placeholder((1, 40, 6, 70))
    graph = Graph({"x": x}, {"y": conv(x, small_constant(random, 72, 40, 2, 2))})
    check_graph(graph, gpu, {"x": small_integers(random, *x.shape)}, precision)


@pytest.mark.parametrize(
    ("name", "products", "teams", "ahead"),
    [
        ("odd channels", (2, 1), (2, 1, 2), 2),
        ("pointwise", (2, 2), (1, 2, 1), 1),
        ("strided stem", (1, 1), (1, 2, 4), 2),
        ("groups", (1, 2), (2, 1, 1), 3),
        ("128 to 1", (1, 1), (1, 1, 8), 1),
    ],
)
def test_gathered_convolution_is_exact_with_teams_along_every_axis(gpu, name, products, teams, ahead, force):
    force(lambda layer: GatheredConv(layer.problem, GatheredTiling(layer.multiplier(2), products, teams, ahead)))
    graph, arrays = sandwich(*PROBLEMS[name])
    for precision in precisions(gpu):
        check_graph(graph, gpu, arrays, precision)


@pytest.mark.parametrize(
    ("tiling", "inputs", "outputs", "groups"),
    [
        (WinogradTiling((F2, F2), (4, 4), (2, 4), 1), 19, 21, 1),
        (WinogradTiling((F6, F2), (8, 4), (1, 2), 2), 32, 24, 2),
        (WinogradTiling((F4, F2), (4, 8), (2, 2), 1), 64, 16, 1),
    ],
)
def test_winograd_is_within_1e_5(gpu, tiling, inputs, outputs, groups, force):
    force(lambda layer: GpuWinograd(layer.problem, tiling))
    random, x = np.random.default_rng(0), placeholder((2, inputs, open_size(0), open_size(1)))
    weights = constant(random.normal(size=(outputs, inputs // groups, 3, 3)).astype("f4"))
    graph = Graph({"x": x}, {"y": elementwise("relu", conv(x, weights, padding=[(1, 2), (0, 1)], groups=groups))})
    engine = Runner(graph, gpu)
    for size in [(1, 2), (4, 6), (5, 7), (6, 8), (23, 37)]:
        array = random.normal(size=(2, inputs, *size)).astype("f4")
        expected = graph.evaluate({"x": array})["y"]
        assert np.linalg.norm(engine.run([array])[0] - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("problem", "tile", "occupancy"),
    [
        (((3, 128, 9, 17), 256, (3, 3), {"padding": [(1, 1), (1, 1)]}), (128, 256), 1),
        (((2, 72, 31, 40), 120, (3, 2), {"padding": [(2, 0), (-1, 3)], "stride": (2, 1)}), (256, 128), 1),
        (((1, 24, 20, 30), 200, (2, 3), {"dilation": (2, 5), "stride": (1, 3)}), (128, 96), 2),
        (((5, 200, 60, 70), 72, (1, 1), {}), (128, 32), 2),
        (((4, 64, 15, 14), 192, (1, 1), {"stride": (2, 2)}), (128, 192), 1),
        (((2, 64, 5, 6), 64, (1, 1), {"padding": [(0, 1), (0, 2)]}), (128, 64), 2),
        (((7, 136, 70, 90), 12, (2, 5), {"padding": [(0, 1), (3, 1)]}), (256, 32), 1),
    ],
)
@pytest.mark.parametrize("shares_taps", [False, True])
def test_streamed_convolution_is_exact(cuda, problem, tile, occupancy, shares_taps, monkeypatch):
    def choose(rules, *layer):
        wanted = [each for each in rules.streamed(*layer, [occupancy]) if each.kernel.tiling.tile == tile]
        return wanted[:: -1 if shares_taps else 1] + GpuRules.conv(rules, *layer)

    monkeypatch.setattr(HopperRules, "conv", choose)
    graph, arrays = sandwich(*problem)
    kernels = check_graph(graph, cuda, arrays, "fp16")
    assert not cuda.machine.is_hopper or isinstance(kernels[2], StreamedConv)


def test_a_large_chain_of_matrix_products_is_exact(cuda):
    random, x = np.random.default_rng(0), placeholder((open_size(0), 50, 96))
    y = matmul(matmul(x, small_constant(random, 96, 384)), small_constant(random, 384, 96)) + x
    check_graph(Graph({"x": x}, {"y": y}), cuda, {"x": small_integers(random, 301, 50, 96)}, "fp16")
