"""What only a CPU's kernels do: even shares, thin and integer register tiles, pairs of layers, inner paths."""

from dataclasses import replace

import numpy as np
import pytest

from convolt.backends.cpu import host
from convolt.backends.device import Processor
from convolt.compiler import cpu_conv_tilings
from convolt.compiler.quantized import multiply_integers
from convolt.graph.build import cast, constant, placeholder
from convolt.graph.convolution import conv
from convolt.graph.core import Graph, open_size
from convolt.graph.matmul import matmul
from convolt.graph.pooling import Pool, pool
from convolt.graph.quantization import dequantize
from convolt.kernels.conv.cpu_paired import CpuPair
from convolt.scalar.dtypes import DType
from tests.kernels.test_pairs import BLOCKS, POINTWISE, SAME, block, copied, layer
from tests.support import Runner, check_graph, small_constant, small_integers

NEON, AVX2, AVX512 = Processor(4, 32, 3, DType.I8), Processor(8, 16, 3), Processor(16, 32, 3, DType.U8)
every_width = pytest.mark.parametrize("processor", [NEON, AVX2, AVX512], ids=lambda each: f"{each.lanes} lanes")


def picture(channels, dtype=DType.F32):
    return placeholder((open_size(0), channels, open_size(1), open_size(2)), dtype)


def around(*sizes):
    return sorted({n for size in sizes for n in (size - 1, size, size + 1) if n > 0})


def check_sizes(runner, graph, shapes, tolerance=0):
    random = np.random.default_rng(0)
    for shape in shapes:
        x = small_integers(random, *shape)
        expected = graph.evaluate({"x": x})["y"]
        np.testing.assert_allclose(runner.run([x])[0], expected, 0, tolerance * abs(expected).max(), err_msg=str(shape))


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("taps", [1, 2, 3])
def test_shares_that_are_worked_out_at_launch_cover_every_size(cpu, threads, taps):
    x = picture(40)
    y = layer(np.random.default_rng(0), copied(x), 150, (taps, taps), padding=[(taps // 2,) * 2] * 2)
    graph = Graph({"x": x}, {"y": copied(y)})
    runner = Runner(graph, cpu, machine=replace(cpu.machine, threads=threads))
    sizes = [(1, 1, 1), (1, 2, 5), (3, 6, 6), (1, 13, 15), (1, 1, 400), (1, 97, 3), (1, 41, 47), (2, 50, 101)]
    check_sizes(runner, graph, [(batch, 40, *size) for batch, *size in sizes], tolerance=1e-4 * (taps == 3))


@every_width
@pytest.mark.parametrize("outputs", [1, 2, 3, 6, 10, 24])
def test_thin_outputs_fill_the_lanes_with_inputs(cpu, processor, outputs):
    x = picture(67)
    graph = Graph({"x": x}, {"y": layer(np.random.default_rng(0), copied(x), outputs, (2, 2))})
    runner = Runner(graph, cpu, machine=processor)
    registers = runner.program.launches[-1].kernel.registers
    assert registers.span > 1 or outputs % processor.lanes == 0
    check_sizes(runner, graph, [(1, 67, 2, width) for width in around(registers.pixels)])


@every_width
@pytest.mark.parametrize(("planes", "stride"), [(1, 1), (3, 2), (4, 3)])
def test_planes_are_staged_by_vectors(cpu, processor, planes, stride):
    x = picture(planes)
    y = layer(np.random.default_rng(0), x, 16, (3, 3), stride=(stride, stride), padding=[(1, 1), (2, 1)])
    graph = Graph({"x": x}, {"y": y})
    runner = Runner(graph, cpu, machine=processor)
    widths = around(2, processor.lanes, stride * runner.program.launches[0].kernel.tile[1])
    check_sizes(runner, graph, [(1, planes, 4, width) for width in widths])


@pytest.fixture
def always_paired(monkeypatch):
    monkeypatch.setattr(cpu_conv_tilings, "_UNCACHED_BYTES", 0)
    monkeypatch.setattr(cpu_conv_tilings, "_CYCLES_PER_SPILL", 1 << 20)


@every_width
@pytest.mark.parametrize("name", BLOCKS)
def test_a_convolution_and_a_depthwise_one_are_exact_together(cpu, processor, name, always_paired):
    graph, arrays = block(*BLOCKS[name])
    assert isinstance(check_graph(graph, cpu, arrays, machine=processor)[0], CpuPair)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_pair_at_sizes_around_its_tile_and_its_band(cpu, stride, always_paired, monkeypatch):
    monkeypatch.setattr(cpu_conv_tilings, "_CACHED_BYTES", 4096)
    graph, _ = block((1, 5, 1, 1), 24, POINTWISE, {**SAME, "stride": (stride, stride)}, is_open=True)
    runner = Runner(graph, cpu)
    pair = runner.program.launches[0].kernel
    heights, widths = (
        around(stride * n, stride * n * count) for n, count in zip(pair.follower.tile, pair.band, strict=False)
    )
    check_sizes(runner, graph, [(1, 5, height, width) for height in heights for width in widths])


def test_only_large_tensors_are_worth_a_pair(cpu):
    graph, _ = block((1, 8, 1, 1), 64, POINTWISE, SAME, is_open=True)
    runner = Runner(graph, cpu, machine=replace(cpu.machine, threads=2))
    assert [len(runner.kernels({"x": np.empty((1, 8, side, side))})) for side in (14, 200)] == [3, 2]


@every_width
@pytest.mark.parametrize("has_instruction", [True, False])
@pytest.mark.parametrize(
    ("dtype", "zero", "largest", "is_bytes"),
    [(DType.U8, 0, 127, True), (DType.U8, 3, 127, True), (DType.I8, 0, 127, True), (DType.U8, 3, 255, False)],
)
def test_integers_take_the_narrowest_product_that_is_exact(
    cpu, processor, has_instruction, dtype, zero, largest, is_bytes, monkeypatch
):
    if not has_instruction:
        monkeypatch.setattr(host, "_DOTS", {})
    random, x = np.random.default_rng(0), placeholder((1, 19, 3, 12 + has_instruction), dtype)
    weights = constant(random.integers(-largest - 1, largest, (40, 19, 2, 2), "i4", endpoint=True))
    y = conv(cast(x, DType.I32) - zero, weights, padding=[(1, 0), (0, 1)])
    arrays = {"x": random.integers(*dtype.limits, x.shape, dtype.numpy, endpoint=True)}
    (kernel,) = check_graph(Graph({"x": x}, {"y": y}), cpu, arrays, machine=processor)
    assert kernel.registers.dtype is ((is_bytes and processor.byte_inputs) or DType.I16)


def test_wider_integers_are_multiplied_as_they_are(cpu):
    random, x = np.random.default_rng(0), placeholder((1, 19, 5, 8), DType.U16)
    y = conv(cast(x, DType.I32) - 3, constant(random.integers(-127, 128, (40, 19, 2, 2), "i4")))
    (kernel,) = check_graph(Graph({"x": x}, {"y": y}), cpu, {"x": random.integers(0, 1 << 16, x.shape, "u2")})
    assert kernel.registers.dtype is DType.I32


def dequantized(shape, largest=127):
    """An input and weights, each as ONNX's QDQ form gives it. One output has only zeros, and one a single weight."""
    random, x = np.random.default_rng(0), placeholder(shape, DType.U8)
    whole = random.integers(-largest, largest + 1, (32, 12, 1, 1)) * (np.arange(32) > 1)[:, None, None, None]
    whole[1, 11] = 5
    weights = whole.astype("f4") * random.uniform(0.001, 0.1, (32, 1, 1, 1)).astype("f4")
    floats = dequantize(x, constant(np.float32(0.03)), constant(np.uint8(119)))
    return x, floats, weights, {"x": random.integers(0, 256, shape, "u1")}


@pytest.mark.parametrize("largest", [7, 127, 255])
def test_a_product_of_dequantized_integers_is_one_of_integers(cpu, largest, always_paired):
    x, floats, weights, arrays = dequantized((2, 12, 5, 9), largest)
    y = conv(conv(floats, constant(weights)), small_constant(np.random.default_rng(0), 32, 1, 3, 3), groups=32)
    pair, _ = check_graph(Graph({"x": x}, {"y": copied(y)}), cpu, arrays, tolerance=1e-6)
    assert pair.registers.dtype.size < 4
    x, floats, weights, arrays = dequantized((2, 7, 12), largest)
    y = matmul(floats, constant(weights.reshape(32, 12).T))
    (kernel,) = check_graph(Graph({"x": x}, {"y": y}), cpu, arrays, tolerance=1e-6)
    assert kernel.registers.dtype.size < 4


@pytest.mark.parametrize("flaw", [1.0001, np.inf, np.nan])
def test_weights_that_lie_on_no_grid_stay_floats(flaw):
    x, floats, weights, _ = dequantized((1, 12, 2, 2))
    weights[20, 10] *= flaw
    y = conv(floats, constant(weights))
    assert multiply_integers(Graph({"x": x}, {"y": y})).outputs["y"] is y


@pytest.mark.parametrize("function", ["maximum", "add"])
@pytest.mark.parametrize("channels", [3, 24])
def test_pooling_is_exact_inside_and_at_the_edges(cpu, function, channels):
    x = picture(channels)
    y = pool(function, copied(x) - 5, [Pool(3, stride=2, before=1, after=1), Pool(3, before=2, after=1)])
    graph = Graph({"x": x}, {"y": y})
    check_sizes(
        Runner(graph, cpu), graph, [(2, channels, height, width) for height in (1, 2, 5) for width in around(2, 16, 33)]
    )


@pytest.mark.parametrize("outputs", [24, 32])
def test_a_large_result_is_streamed_past_the_caches(cpu, outputs, monkeypatch):
    monkeypatch.setattr(cpu_conv_tilings, "_STREAMED_BYTES", 0)
    x = picture(16)
    graph = Graph({"x": x}, {"y": copied(layer(np.random.default_rng(0), x, outputs, **SAME))})
    runner = Runner(graph, cpu, machine=AVX512)
    assert runner.program.launches[0].kernel.streams
    check_sizes(runner, graph, [(2, 16, side, side + 30) for side in around(6)], tolerance=1e-4)
