"""Constant factors behind a product move into its weights."""

import numpy as np
import pytest

from convolt.compiler.folding import fold_factors
from convolt.graph.build import constant, elementwise, placeholder
from convolt.graph.convolution import conv
from convolt.graph.core import Graph
from convolt.graph.matmul import matmul
from convolt.graph.primitives import Map

RANDOM = np.random.default_rng(0)
X = placeholder((2, 4, 6, 6))


def numbers(*shape):
    return constant(RANDOM.uniform(0.5, 2, shape).astype("f4"))


def layer():
    return conv(X, numbers(6, 2, 1, 1), numbers(6), groups=2)


def shared():
    y = layer()
    return y * numbers(6, 1, 1) + y


#: Each with the maps that must remain.
CASES = {
    "batch norm": (lambda: (layer() - numbers(6, 1, 1)) / numbers(1, 6, 1, 1) * 3 + numbers(6, 1, 1), ["add"]),
    "matrix product": (lambda: numbers(5) * (matmul(X, numbers(6, 5)) + numbers(5)), ["add"]),
    "no bias": (lambda: conv(X, numbers(6, 4, 3, 3)) * 2, []),
    "along a row": (lambda: layer() * numbers(6), ["add", "multiply"]),
    "as divisor": (lambda: numbers(6, 1, 1) / layer(), ["add", "divide"]),
    "behind an activation": (lambda: elementwise("relu", layer()) * 2, ["add", "relu", "multiply"]),
    "two users": (shared, ["add", "multiply", "add"]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_result_stays_the_same(name):
    build, remaining = CASES[name]
    graph, arrays = Graph({"x": X}, {"y": build()}), {"x": RANDOM.uniform(1, 2, X.shape).astype("f4")}
    folded = fold_factors(graph)
    assert [tensor.op.function for tensor in folded.tensors if isinstance(tensor.op, Map)] == remaining
    np.testing.assert_allclose(folded.evaluate(arrays)["y"], graph.evaluate(arrays)["y"], rtol=1e-5)


def test_an_output_on_the_way_keeps_its_value():
    y = layer()
    graph, arrays = Graph({"x": X}, {"y": y, "z": y * 5}), {"x": RANDOM.uniform(1, 2, X.shape).astype("f4")}
    for got, expected in zip(
        fold_factors(graph).evaluate(arrays).values(), graph.evaluate(arrays).values(), strict=True
    ):
        np.testing.assert_allclose(got, expected, rtol=1e-5)
