"""Loading does work in proportion to the graph. Work is counted in function calls, which no busy machine changes."""

import cProfile
import pstats

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import convolt
from tests.support import onnx_model

WEIGHTS = {
    "w": np.full((4, 4, 3, 3), 1 / 36, "f4"),
    "half": np.float32(0.5),
    "wide": np.array([1, 4, 4, 9]),
    "square": np.array([1, 4, 6, 6]),
}
SAME = {"pads": [1, 1, 1, 1]}
#: One link from "in" to "out", as (operator, inputs, output, attributes). "x" is the input of the whole chain.
CHAINS = {
    "convolutions": [("Conv", ["in", "w"], "out", SAME)],
    "elementwise": [("Mul", ["in", "half"], "a", {}), ("Tanh", ["a"], "out", {})],
    "reshapes": [
        ("Reshape", ["in", "wide"], "a", {}),
        ("Transpose", ["a"], "b", {"perm": [0, 1, 3, 2]}),
        ("Reshape", ["b", "square"], "out", {}),
    ],
    "shape arithmetic": [("Shape", ["in"], "a", {}), ("Relu", ["in"], "b", {}), ("Reshape", ["b", "a"], "out", {})],
    "short skips": [("Conv", ["in", "w"], "a", SAME), ("Relu", ["a"], "b", {}), ("Add", ["b", "in"], "out", {})],
    "long skips": [("Conv", ["in", "w"], "a", SAME), ("Add", ["a", "x"], "out", {})],
    "diamonds": [("Sigmoid", ["in"], "a", {}), ("Mul", ["a", "in"], "out", {})],
    "functions": [("Swish", ["in"], "out", {})],
}


def chain(kind, length):
    links, nodes = length // len(CHAINS[kind]), []
    for link in range(links):
        names = {"in": f"t{link}" if link else "x", "out": "y" if link == links - 1 else f"t{link + 1}"}
        names |= {name: f"{name}{link}" for name in "ab"}
        for operator, inputs, output, attributes in CHAINS[kind]:
            nodes.append(make_node(operator, [names.get(x, x) for x in inputs], [names[output]], **attributes))
    return onnx_model(nodes, {"x": ["n" if kind == "shape arithmetic" else 1, 4, 6, 6]}, WEIGHTS, opset=24)


def calls_to_load(path, kind, length):
    onnx.save(chain(kind, length), path)
    with cProfile.Profile() as profile:
        convolt.load(path, "cpu")
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("kind", CHAINS)
def test_each_further_node_takes_as_many_calls_as_the_first_ones(tmp_path, empty_cache, kind):
    _warm_up, short, long = (calls_to_load(tmp_path / "chain.onnx", kind, length) for length in (6, 60, 300))
    assert long <= 5.5 * short
