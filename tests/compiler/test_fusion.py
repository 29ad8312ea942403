from dataclasses import replace

import numpy as np
import pytest

from convolt.graph import movement
from convolt.graph.build import cast, constant, elementwise, placeholder
from convolt.graph.convolution import conv
from convolt.graph.core import Graph, open_size
from convolt.scalar.dtypes import DType
from tests.support import Runner, check_graph, small_constant, small_integers


def layer(x, outputs=8, seed=0):
    random = np.random.default_rng(seed)
    return conv(
        x, small_constant(random, outputs, x.shape[1], 1, 3), small_constant(random, outputs), padding=[(0, 0), (1, 1)]
    )


def add(a, b):
    return elementwise("add", a, b)


def diamond(x):
    y = layer(x)
    return [elementwise("multiply", y, elementwise("clamp", y, -1, 1))]


def used_twice(x):
    y = layer(x)
    return [add(layer(elementwise("relu", y), seed=1), y)]


def pixels(x):
    y = movement.depth_to_space(layer(x, 12), (2, 2))
    y = cast(elementwise("clamp", add(y, movement.repeat(x, (1, 1, 2, 2))), 0, 255), DType.U8)
    return [movement.transpose(add(y, 250), (0, 2, 3, 1))]


def cropped(x):
    y = movement.crop(layer(x), (0, 1, 1, 2), (2, 3, x.shape[2] - 1, x.shape[3] - 3))
    return [add(y, movement.crop(x, (0, 0, 0, 0), y.shape))]


def inner_output(x):
    y = layer(x)
    return [y, elementwise("relu", y), y, x, constant(np.float32(3)), constant(np.ones((2, 2), np.int32))]


#: Each gives its outputs, and needs this many kernels.
NETWORKS = {
    "activation": (
        lambda x: [elementwise("leaky_relu", layer(x), small_constant(np.random.default_rng(0), 8, 1, 1))],
        1,
    ),
    "diamond": (diamond, 1),
    "two branches": (lambda x: [add(layer(x), layer(x, seed=1))], 2),
    "used twice": (used_twice, 2),
    "pixels": (pixels, 1),
    "cropped": (cropped, 1),
    "prologue": (lambda x: [layer(movement.pad(add(x, 1), [(0, 0), (1, 0), (2, 0), (0, 1)], value=2))], 1),
    "joined": (lambda x: [layer(movement.concatenate([layer(x, 5), x, layer(x, 4, seed=1)], 1))], 3),
    "widened": (lambda x: [add(layer(x, 1), x)], 2),
    "flattened": (lambda x: [movement.reshape(layer(x), (2, 8 * x.shape[2] * x.shape[3]))], 1),
    "no convolution": (lambda x: [movement.transpose(elementwise("absolute", x), (3, 1, 0, 2))], 1),
    "awkward outputs": (inner_output, 6),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_fused_kernels_give_the_graphs_result(device, name):
    build, kernels = NETWORKS[name]
    x = placeholder((2, 3, open_size(0), open_size(1)))
    graph = Graph({"x": x}, {f"y{i}": y for i, y in enumerate(build(x))})
    ran = check_graph(graph, device, {"x": small_integers(np.random.default_rng(0), 2, 3, 5, 11)}, "fp16")
    assert len(ran) == kernels


def test_no_kernel_takes_more_buffers_than_the_device_has(cpu):
    random, inputs = np.random.default_rng(0), {f"x{i}": placeholder((1, 8, 3, 9)) for i in range(7)}
    y = inputs["x0"]
    for x in [*inputs.values(), None, *inputs.values()]:
        y = layer(y) if x is None else add(y, x)
    graph, arrays = Graph(inputs, {"y": y}), {name: small_integers(random, 1, 8, 3, 9) for name in inputs}
    runner = Runner(graph, cpu, limits=replace(cpu.limits, buffers=4))
    assert max(len(launch.buffers) for launch in runner.program.launches) == 4
    assert np.array_equal(runner.run(list(arrays.values()))[0], graph.evaluate(arrays)["y"])


def test_a_deep_chain_that_reuses_its_values_stays_small(cpu):
    y = x = placeholder((1, 2, 3, 4))
    for _ in range(1000):
        y = elementwise("maximum", y, movement.transpose(movement.transpose(y, (0, 1, 3, 2)), (0, 1, 3, 2)))
    check_graph(Graph({"x": x}, {"y": y}), cpu, {"x": small_integers(np.random.default_rng(0), 1, 2, 3, 4)})


def test_layers_that_are_alike_share_a_kernel(device):
    y = x = placeholder((1, 8, open_size(0), open_size(1)))
    for seed in range(6):
        y = elementwise("relu", conv(y, small_constant(np.random.default_rng(seed), 8, 8, 3, 3)))
    kernels = Runner(Graph({"x": x}, {"y": y}), device).kernels({"x": np.zeros((1, 8, 1000, 1000))})
    assert len(kernels) == 6 and len(set(kernels[1:-1])) == 1


def test_chained_rearrangements_do_not_multiply_the_time_to_compile(cpu):
    y = x = placeholder((1, 6, 5, 5))
    for _ in range(12):
        y = movement.pad(y, [(0, 0), (0, 0), (1, 1), (1, 1)], "reflect")
        y = movement.reshape(movement.transpose(movement.reshape(y, (1, 2, 3, *y.shape[2:])), (0, 2, 1, 3, 4)), y.shape)
    kernels = check_graph(Graph({"x": x}, {"y": y}), cpu, {"x": small_integers(np.random.default_rng(0), *x.shape)})
    assert max(len(repr(kernel)) for kernel in kernels) < 10_000


def test_a_crop_to_one_element_can_be_followed_by_arithmetic(cpu):
    x = placeholder((1, 3, 2, 3))
    y = add(movement.crop(layer(x), (0, 0, 1, 1), (1, 8, 1, 1)), 1)
    check_graph(Graph({"x": x}, {"y": y}), cpu, {"x": small_integers(np.random.default_rng(0), *x.shape)})


def test_booleans_and_the_two_zeros_keep_their_values(device):
    x, flags = placeholder((3,)), placeholder((3,), DType.BOOL)
    signs = elementwise("less", elementwise("divide", x, -0.0), elementwise("divide", x, 0.0))
    graph = Graph({"x": x, "flags": flags}, {"a": cast(flags, DType.F32), "b": cast(x, DType.BOOL), "c": signs})
    results = Runner(graph, device).run([np.array([0, 0.5, -2], "f4"), np.array([False, True, True])])
    assert [each.tolist() for each in results] == [[0, 1, 1], [False, True, True], [False, True, False]]
