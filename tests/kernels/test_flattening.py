"""A pointwise layer's rows are laid end to end, unless something fused into it tells them apart."""

import numpy as np
import pytest

from convolt.graph.build import arange, cast, placeholder
from convolt.graph.convolution import conv
from convolt.graph.core import Graph, open_size
from convolt.graph.matmul import matmul
from convolt.graph.movement import depth_to_space, pad, transpose
from convolt.scalar.dtypes import DType
from tests.support import check_graph, small_constant, small_integers

RANDOM = np.random.default_rng(0)
X = placeholder((2, 12, open_size(0), 7))


def layer(x=X, **options):
    return conv(x, small_constant(RANDOM, 12, 12, 1, 1), small_constant(RANDOM, 12), **options)


def across_channels():
    return transpose(matmul(transpose(X, (0, 2, 3, 1)), small_constant(RANDOM, 12, 12)), (0, 3, 1, 2))


#: Each with whether it can be flattened.
CASES = {
    "plain": (layer, True),
    "residual": (lambda: layer() + X, True),
    "matrix product": (lambda: across_channels() + X, True),
    "a number for each column": (lambda: layer() + small_constant(RANDOM, 7), False),
    "a count of rows": (lambda: layer() + cast(arange(X.shape[2], 2, 4), DType.F32), False),
    "padded input": (lambda: layer(pad(X, [(0, 0), (0, 0), (0, 0), (1, 1)])), False),
    "padded at the end": (lambda: layer(padding=[(0, 0), (0, 2)]), False),
    "turned input": (lambda: layer(transpose(X, (0, 1, 3, 2))), False),
    "turned output": (lambda: transpose(layer(), (0, 1, 3, 2)), False),
    "depth to space": (lambda: depth_to_space(layer(), [2, 2]), False),
}


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_exact(cpu, name):
    build, is_flat = CASES[name]
    (kernel,) = check_graph(Graph({"x": X}, {"y": build()}), cpu, {"x": small_integers(RANDOM, 2, 12, 5, 7)})
    assert (1 in kernel.problem.out.shape) == is_flat
