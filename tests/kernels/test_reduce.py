"""Reductions against their definitions, with rows below, at and above a vector, a team and a second step."""

import numpy as np
import pytest

from convolt.graph import pooling, reduction
from convolt.graph.build import placeholder
from convolt.graph.convolution import conv
from convolt.graph.core import Graph, open_size
from convolt.scalar.dtypes import DType
from tests.support import Runner, check_graph, small_constant, small_integers

#: (shape, axes)
ROWS = [
    *(((3, length), [1]) for length in (7, 8, 9, 255, 256, 257, 4097)),
    *(((length, 9), [0]) for length in (9, 10, 65)),
    *(((rows, 3), [1]) for rows in (255, 256, 257)),
    ((1, 8193), [1]),
    ((5, 3, 17), [0, 2]),
    ((3, 91, 93), [0, 1, 2]),
]
SAMPLE = [((3, 257), [1]), ((65, 9), [0]), ((257, 3), [1])]


def check(device, build, x, shape=None, **options):
    given = placeholder(shape or x.shape, DType.of(x.dtype))
    return check_graph(Graph({"x": given}, {"y": build(given)}), device, {"x": x}, **options)


@pytest.mark.sample.with_args(lambda shape, axes, device: device == "cpu" or (shape, axes) in SAMPLE)
@pytest.mark.parametrize(("shape", "axes"), ROWS, ids=str)
def test_a_sum_takes_each_element_once(device, shape, axes):
    x = np.random.default_rng(0).integers(1, 99, shape).astype("f4")
    check(device, lambda x: reduction.reduce("add", x, axes), x)


@pytest.mark.sample.with_args(lambda device, dtype, **_: device == "cpu" or dtype == "i8")
@pytest.mark.parametrize("dtype", ["f4", "f2", "i1", "u4", "i8"])
@pytest.mark.parametrize(("function", "low", "high"), [("maximum", -99, -1), ("minimum", 2, 99), ("multiply", 1, 2)])
def test_what_overhangs_a_row_does_not_count(device, function, low, high, dtype):
    x = np.random.default_rng(0).integers(low, high, (3, 67)).astype(dtype)
    x[:, -1] += 1
    check(device, lambda x: reduction.reduce(function, x, [1]), x)


def test_one_program_reduces_rows_of_any_length(device):
    x = placeholder((open_size(0), open_size(1)))
    runner = Runner(Graph({"x": x}, {"y": reduction.reduce("add", x, [1])}), device)
    for shape in [(1, 1), (2, 7), (3, 8), (5, 511), (2, 512), (1, 513), (700, 9)]:
        given = small_integers(np.random.default_rng(0), *shape)
        np.testing.assert_array_equal(runner.run([given])[0], given.sum(1, keepdims=True), strict=True)


@pytest.mark.parametrize("build", [reduction.softmax, lambda x, axes: reduction.normalize(x, axes, 1e-5)])
def test_reductions_of_one_row_share_a_kernel(device, build):
    x = np.random.default_rng(0).normal(size=(5, 131)).astype("f4")
    assert len(check(device, lambda x: build(x, [1]), x, tolerance=2e-6)) == 1


@pytest.mark.sample.with_args(lambda device, channels: device == "cpu" or channels == 9)
@pytest.mark.parametrize("channels", [7, 8, 9])
def test_the_padding_of_blocked_channels_does_not_count(device, channels):
    random = np.random.default_rng(0)
    weights = small_constant(random, channels, 2, 1, 1)
    x = small_integers(random, 1, 2, 5, 6)
    check(device, lambda x: reduction.reduce("maximum", conv(x, weights) - 99, [1]), x, precision="fp16")


def test_a_window_leaves_out_its_padding(device):
    x = -np.random.default_rng(0).random((1, 3, 9, 12), "f4")
    pools = [pooling.Pool(3, 2, 1, 1, 1), pooling.Pool(2, 3, 2, 1, 0, rounds_up=True)]
    check(device, lambda x: pooling.pool("maximum", x, pools), x)


def test_a_maximum_keeps_a_nan(device):
    x = np.ones((4, 70), "f4")
    x[[0, 1, 2], [0, 33, 69]] = np.nan
    given = placeholder(x.shape)
    (y,) = Runner(Graph({"x": given}, {"y": reduction.reduce("maximum", given, [1])}), device).run([x])
    np.testing.assert_array_equal(y, x.max(1, keepdims=True))
