"""The NumPy definitions are the oracle for every kernel, so they are held here to slower and plainer ones."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from convolt import InputError, ModelError
from convolt.graph import movement
from convolt.graph.build import constant, elementwise, placeholder
from convolt.graph.convolution import conv, conv_transpose
from convolt.graph.core import Graph, open_size
from convolt.graph.primitives import at
from convolt.scalar.index import substitute
from tests.support import small_integers


def evaluate(build, array, open_axes=()):
    x = placeholder([open_size(axis) if axis in open_axes else n for axis, n in enumerate(array.shape)])
    return Graph({"x": x}, {"y": build(x)}).evaluate({"x": array})["y"]


@st.composite
def convolutions(draw):
    axes, groups = draw(st.integers(1, 3)), draw(st.integers(1, 2))

    def each(low, high):
        return draw(st.lists(st.integers(low, high), min_size=axes, max_size=axes))

    padding = list(zip(each(-1, 3), each(-1, 3), strict=True))
    return groups, each(3, 6), each(1, 4), each(1, 3), each(1, 2), padding, each(0, 1)


@settings(max_examples=60)
@given(convolutions())
def test_convolution_gathers_each_tap(case):
    groups, size, taps, stride, dilation, padding, _ = case
    random, before = np.random.default_rng(0), np.array(padding)[:, 0]
    shape = (np.add(size, np.sum(padding, 1)) - np.multiply(np.subtract(taps, 1), dilation) - 1) // stride + 1
    assume(shape.min() > 0)
    x, w = small_integers(random, 2, 2 * groups, *size), small_integers(random, 3 * groups, 2, *taps)
    expected = np.zeros((2, groups, 3, *shape), np.float32)
    for place in np.ndindex(*shape):
        for tap in np.ndindex(*taps):
            source = np.multiply(place, stride) + np.multiply(tap, dilation) - before
            if np.all((source >= 0) & (source < size)):
                pixel, weights = x[..., *source].reshape(2, groups, 2), w[..., *tap].reshape(groups, 3, 2)
                expected[..., *place] += np.einsum("ngi,goi->ngo", pixel, weights)
    result = evaluate(lambda x: conv(x, constant(w), None, stride, padding, dilation, groups), x, (0, 2))
    assert np.array_equal(result, expected.reshape(2, -1, *shape))


@settings(max_examples=100)
@given(convolutions())
def test_transposed_convolution_scatters_each_tap(case):
    groups, size, taps, stride, dilation, padding, extra = case
    random, before = np.random.default_rng(0), np.array(padding)[:, 0]
    shape = np.subtract(size, 1) * stride + np.subtract(taps, 1) * dilation + 1 - np.sum(padding, 1) + extra
    assume(shape.min() > 0)
    x, w = small_integers(random, 2, 2 * groups, *size), small_integers(random, 2 * groups, 3, *taps)
    expected = np.zeros((2, groups, 3, *shape), np.float32)
    for place in np.ndindex(*size):
        for tap in np.ndindex(*taps):
            target = np.multiply(place, stride) + np.multiply(tap, dilation) - before
            if np.all((target >= 0) & (target < shape)):
                pixel, weights = x[..., *place].reshape(2, groups, 2), w[..., *tap].reshape(groups, 2, 3)
                expected[..., *target] += np.einsum("ngi,gio->ngo", pixel, weights)
    result = evaluate(lambda x: conv_transpose(x, constant(w), None, stride, padding, extra, dilation, groups), x, (2,))
    assert np.array_equal(result, expected.reshape(2, -1, *shape))


AMOUNTS = [(0, 0), (1, 0), (3, 2), (0, 4)]
MOVES = {
    "transpose": (lambda x: movement.transpose(x, (2, 0, 3, 1)), lambda a: a.transpose(2, 0, 3, 1)),
    "split": (lambda x: movement.reshape(x, (2, 3, 4, *x.shape[2:])), lambda a: a.reshape(2, 3, 4, 4, 5)),
    "merge": (lambda x: movement.reshape(x, (24, 1, x.shape[2] * x.shape[3])), lambda a: a.reshape(24, 1, 20)),
    "regroup": (
        lambda x: movement.reshape(x, (1, 8, 3 * x.shape[2], x.shape[3], 1)),
        lambda a: a.reshape(1, 8, 12, 5, 1),
    ),
    "crop": (lambda x: movement.crop(x, (1, 2, 1, 0), (1, 7, 2, x.shape[3] - 1)), lambda a: a[1:, 2:9, 1:3, :4]),
    "zeros": (lambda x: movement.pad(x, AMOUNTS, value=7), lambda a: np.pad(a, AMOUNTS, constant_values=7)),
    "replicate": (lambda x: movement.pad(x, AMOUNTS, "replicate"), lambda a: np.pad(a, AMOUNTS, "edge")),
    "reflect": (lambda x: movement.pad(x, AMOUNTS, "reflect"), lambda a: np.pad(a, AMOUNTS, "reflect")),
    "repeat": (lambda x: movement.repeat(x, (1, 1, 2, 3)), lambda a: a.repeat(2, 2).repeat(3, 3)),
    "shuffle": (
        lambda x: movement.depth_to_space(x, (2, 3)),
        lambda a: a.reshape(2, 2, 2, 3, 4, 5).transpose(0, 1, 4, 2, 5, 3).reshape(2, 2, 8, 15),
    ),
    "channels-last shuffle": (
        lambda x: movement.depth_to_space(x, (2, 3), channels_first=False),
        lambda a: a.reshape(2, 2, 3, 2, 4, 5).transpose(0, 3, 4, 1, 5, 2).reshape(2, 2, 8, 15),
    ),
    "join": (
        lambda x: movement.concatenate([x, elementwise("negative", x), x], 2),
        lambda a: np.concatenate([a, -a, a], 2),
    ),
}


@pytest.mark.parametrize("open_axes", [(), (2, 3)])
@pytest.mark.parametrize("name", MOVES)
def test_a_rearrangement_matches_numpy(name, open_axes):
    array = np.arange(480, dtype=np.float32).reshape(2, 12, 4, 5)
    assert np.array_equal(evaluate(MOVES[name][0], array, open_axes), MOVES[name][1](array))


@pytest.mark.parametrize("name", ["transpose", "split", "merge", "regroup", "crop", "shuffle", "channels-last shuffle"])
def test_a_target_says_where_each_element_goes(name):
    array = np.arange(480).reshape(2, 12, 4, 5)
    expected, op = MOVES[name][1](array), MOVES[name][0](placeholder(array.shape)).op
    target = np.array([np.broadcast_to(substitute(i, at(np.indices(array.shape))), array.shape) for i in op.target])
    is_kept = ((target.T >= 0) & (np.array(expected.shape) > target.T)).all(-1).T
    assert is_kept.sum() == expected.size
    assert np.array_equal(expected[tuple(target[:, is_kept])], array[is_kept])


def test_constants_fold():
    folded = elementwise("add", movement.transpose(constant(np.eye(2, 3, dtype="f4")), (1, 0)), 1)
    assert folded.op is None and np.array_equal(folded.value, np.eye(3, 2) + 1)


def test_a_mismatch_is_found_at_once_if_the_sizes_are_known_and_otherwise_at_the_call():
    def build(x):
        return elementwise("add", x, constant(np.zeros(4, np.float32)))

    with pytest.raises(ModelError, match="differ in shape"):
        evaluate(build, np.zeros(5, np.float32))
    with pytest.raises(InputError, match=r'"x" of shape \(5\).*differ in shape'):
        evaluate(build, np.zeros(5, np.float32), open_axes=(0,))
