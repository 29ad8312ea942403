import numpy as np
import pytest

from convolt.lang import FragmentLayout, Kernel, MatrixUnit, ir, lanes, parameter
from convolt.scalar.dtypes import DType


def ops(k, kind):
    return [op for op in ir.walk(k.finish("test").body) if isinstance(op, kind)]


@pytest.mark.parametrize(
    ("index", "widths"),
    [
        (lambda i: 8 * i + lanes(8), [8]),
        (lambda i: i + 2 * lanes(4), [1, 1, 1, 1]),
        (lambda i: i + lanes(8) // 2 * 100 + lanes(8) % 2, [2, 2, 2, 2]),
        (lambda i: i + lanes(7), [4, 2, 1]),
    ],
)
def test_an_access_is_as_wide_as_its_runs(index, widths):
    k = Kernel(parameters=1)
    k.buffer(0, DType.F32)[index(parameter(0))] = k.constant(1)
    assert [store.value.type.lanes for store in ops(k, ir.Store)] == widths


def test_a_branch_drops_the_checks_that_it_implies():
    k = Kernel(parameters=2)
    first, size = parameter(0), parameter(1)
    for _ in k.cases(first + 7 < size):
        k.buffer(0, DType.F32).store(first + lanes(8), k.constant(1), first + lanes(8) < size)
    (branch,) = ops(k, ir.Branch)
    assert [(op.value.type.lanes, op.mask) for op in branch.then if isinstance(op, ir.Store)] == [(8, None)]
    assert sum(isinstance(op, ir.Store) and op.mask is not None for op in branch.otherwise) == 8


def test_index_arithmetic_leaves_the_loops_that_it_does_not_depend_on():
    k = Kernel(parameters=2)
    for i in k.loop(parameter(0)):
        k.buffer(0, DType.F32)[parameter(0) * parameter(1) + parameter(1) // 3 + i] = k.constant(1)
    (loop,) = ops(k, ir.Loop)
    assert [op.primitive for op in loop.body if isinstance(op, ir.Compute)] == [ir.Primitive.ADD]


def test_unused_loads_are_dropped_and_constant_ones_are_shared():
    k = Kernel()
    x, out = k.buffer(0, DType.F32, is_constant=True), k.buffer(1, DType.F32)
    x.load(5)
    out[0] = x[3] + x[3]
    assert len(ops(k, ir.Load)) == 1


def test_a_value_cannot_leave_its_loop():
    k = Kernel(parameters=1)
    for i in k.loop(parameter(0)):
        value = k.buffer(0, DType.F32)[i]
    with pytest.raises(ValueError, match="keep it in a variable"):
        k.buffer(0, DType.F32)[0] = value


def test_a_layout_is_fitted_only_if_it_is_made_of_steps():
    layout = FragmentLayout(((0, 2), (1, 0)), ((0, 1), (2, 0)))
    places = np.array([[layout.place(thread, element) for element in range(4)] for thread in range(4)])
    assert FragmentLayout.fit(places) == layout
    places[3, [2, 3]] = places[3, [3, 2]]
    assert FragmentLayout.fit(places) is None
    with pytest.raises(ValueError, match="does not cover"):
        MatrixUnit(8, 4, 4, layout, layout, layout)
