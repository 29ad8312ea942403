import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convolt.scalar.index import alignment, bounds, maximum, minimum, ravel, substitute, symbol, unravel

RANGES = {"a": (0, 7), "b": (-5, 40), "c": (1, 9), "d": (0, 3)}
GRID = dict(zip(RANGES, np.meshgrid(*(np.arange(lo, hi + 1) for lo, hi in RANGES.values()), sparse=True), strict=True))
BINARY = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2, (minimum, np.minimum), (maximum, np.maximum)]
BINARY += [(operator.lt,) * 2, (operator.le,) * 2, (operator.gt,) * 2, (operator.ge,) * 2]


def combine(functions, left, right):
    return functions[0](left[0], right[0]) + 0, functions[1](left[1], right[1]) + 0


def named(name):
    return symbol(name, *RANGES[name]), GRID[name]


def expressions(children):
    positive = st.sampled_from([(n, n) for n in (1, 2, 3, 4, 6, 8, 16, 24)])
    by_positive = st.sampled_from([(f, f) for f in (operator.floordiv, operator.mod, operator.mul)])
    return st.builds(combine, st.sampled_from(BINARY), children, children) | st.builds(
        combine, by_positive, children, positive | st.just(named("c"))
    )


#: Pairs of an index and its value at every point of the symbols' ranges, computed with no simplification.
PAIRS = st.recursive(
    st.sampled_from(list(RANGES)).map(named) | st.integers(-9, 17).map(lambda n: (n, n)), expressions, max_leaves=8
)


@settings(max_examples=1500)
@given(PAIRS)
def test_simplifying_keeps_the_value_the_bounds_and_the_alignment(pair):
    index, values = pair
    assert np.all(substitute(index, GRID) == values)
    assert bounds(index)[0] <= np.min(values) and np.max(values) <= bounds(index)[1]
    assert np.all(values % (alignment(index) or 2**40) == 0)


def test_a_lane_folds_out_of_its_block():
    block, lane = symbol("block"), symbol("lane", 0, 7)
    assert (8 * block + lane) // 8 == block
    assert (8 * block + lane) % 8 == lane
    assert (8 * block + lane) // 16 == block // 2
    assert (8 * block + lane < 64) == (block < 8)


def test_strided_sizes_do_not_nest():
    size = symbol("n", low=1)
    assert ((size + 1) // 2 + 1) // 2 == (size + 3) // 4


def test_unravel_undoes_ravel():
    index = symbol("i", 0, 4), symbol("j", 0, 2), symbol("k", 0, 5)
    assert unravel(ravel(index, (5, 3, 6)), (5, 3, 6)) == index


def test_python_cannot_branch_on_an_open_condition():
    with pytest.raises(TypeError, match="not known yet"):
        bool(symbol("n") < 3)
