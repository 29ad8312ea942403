from dataclasses import replace

import numpy as np

from convolt.compiler.lowering import compile_graph
from convolt.graph.build import placeholder
from convolt.graph.convolution import conv
from convolt.graph.core import Graph, open_size
from convolt.runtime.plan import make_plan
from tests.support import check_graph, small_constant, small_integers


def three_heads():
    random, x = np.random.default_rng(0), placeholder((1, 4, open_size(0), 8))

    def layer(x):
        return conv(x, small_constant(random, 4, 4, 1, 1))

    trunk = layer(x)
    return Graph({"x": x}, {name: layer(layer(trunk)) for name in "abc"})


def test_small_branches_run_side_by_side_and_large_ones_in_turn(cpu):
    limits = replace(cpu.limits, overlaps=True)
    program = compile_graph(three_heads(), cpu.machine, limits, "fp32")
    small, large = (make_plan(program, {"x": (1, 4, rows, 8)}, limits) for rows in (5, 1 << 16))
    assert [each.waits for each in small.launches] == [True, True, False, False, True, False, False]
    assert len({span.offset for span in small.arena.spans.values()}) == 4
    assert all(each.waits for each in large.launches)
    assert len({span.offset for span in large.arena.spans.values()}) == 2


def test_branches_that_run_side_by_side_are_exact(vulkan):
    check_graph(three_heads(), vulkan, {"x": small_integers(np.random.default_rng(1), 1, 4, 9, 8)}, "fp16")
