"""Gathers and scatters against their definitions, with rows below, at and above a vector and a workgroup."""

import numpy as np
import pytest

from convolt.graph import indexing
from convolt.graph.build import placeholder
from convolt.graph.convolution import conv
from convolt.graph.core import Graph
from convolt.scalar.dtypes import DType
from tests.support import Runner, check_graph, small_constant, small_integers

#: (shape, axis, type of the elements, type of the places)
CASES = [
    *(((3, length), 1, "f4", "i4") for length in (7, 8, 9, 1023, 1024, 1025)),
    *(((5, length), 0, "f2", "i8") for length in (7, 8, 9)),
    ((2, 5, 33), 1, "u1", "i4"),
    ((2, 5, 33), 2, "i8", "i8"),
]
cases = pytest.mark.parametrize("case", CASES, ids=str)
sample = pytest.mark.sample.with_args(lambda case, device: device == "cpu" or case in (CASES[5], CASES[8]))


def graph_of(build, arrays):
    inputs = {name: placeholder(x.shape, DType.of(x.dtype)) for name, x in arrays.items()}
    return Graph(inputs, {"y": build(**inputs)})


def check(device, build, **arrays):
    check_graph(graph_of(build, arrays), device, arrays)


@sample
@cases
def test_a_gather_reads_the_nearest_place_inside(device, case):
    (shape, axis, dtype, places), random = case, np.random.default_rng(0)
    x, i = random.integers(0, 250, shape).astype(dtype), random.integers(-2, shape[axis] + 2, shape, places)
    i.flat[:3] = np.iinfo(places).min, np.iinfo(places).max, np.iinfo(places).max // 2 + 2
    check(device, lambda x, i: indexing.gather(x, {axis: i}), x=x, i=i)


@sample
@cases
def test_a_scatter_changes_only_its_places(device, case):
    (shape, axis, dtype, places), random = case, np.random.default_rng(0)
    i = random.random(shape).argsort(axis).take(range(shape[axis] - 2), axis).astype(places)
    i[i == 0], i[i == shape[axis] - 1] = -5, np.iinfo(places).max
    x, updates = (random.integers(0, 250, each).astype(dtype) for each in (shape, i.shape))
    check(device, lambda x, i, updates: indexing.scatter(x, {axis: i}, updates), x=x, i=i, updates=updates)


def test_a_gather_picks_among_blocked_channels_and_columns_at_once(device):
    random = np.random.default_rng(0)
    weights, x = small_constant(random, 11, 2, 1, 1), small_integers(random, 1, 2, 5, 6)
    i, j = random.integers(0, 11, (1, 9, 1, 1), "i4"), random.integers(0, 6, (1, 1, 5, 7), "i4")
    check(device, lambda x, i, j: indexing.gather(conv(x, weights), {1: i, 3: j}), x=x, i=i, j=j)


@pytest.mark.sample.with_args(lambda device, length, k: device == "cpu" or (device != "opencl" and length == 129))
@pytest.mark.parametrize(("length", "k"), [(127, 127), (128, 1), (129, 5), (3000, 40)])
def test_top_k_is_a_stable_sort_over_any_number_of_heats(device, length, k):
    x = np.random.default_rng(0).integers(-30, 0, (2, length)).astype("f4")
    (places,) = Runner(graph_of(lambda x: indexing.top_k(x, 1, k)[1], {"x": x}), device).run([x])
    np.testing.assert_array_equal(places, np.argsort(-x, 1, kind="stable")[:, :k])
