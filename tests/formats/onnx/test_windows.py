"""Operators with many attributes, drawn at random, on open sizes, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import convolt
from tests.formats.onnx.models import normal, reference, save_node

FEW = settings(max_examples=6)
SIZES = st.tuples(st.integers(7, 12), st.integers(7, 12))
AUTO_PADS = st.sampled_from(["VALID", "SAME_UPPER", "SAME_LOWER"])
FLAG = st.integers(0, 1)


def numbers(low, high, count=2):
    return st.lists(st.integers(low, high), min_size=count, max_size=count)


def check(folders, operator, size, constants=(), **attributes):
    path = save_node(folders.mktemp("node"), operator, {"x": ["n", 2, "h", "w"]}, constants, **attributes)
    x = normal(2, 2, *size)
    results = convolt.load(path, "cpu").run({"x": x}).values()
    for result, expected in zip(results, reference(path, {"x": x}), strict=True):
        np.testing.assert_allclose(result, expected, atol=2e-5, strict=True)


@FEW
@given(SIZES, numbers(2, 3), numbers(1, 3), numbers(1, 2), numbers(0, 1, 4), FLAG, FLAG)
def test_max_pool(tmp_path_factory, size, taps, strides, dilations, pads, ceil_mode, order):
    window = {"kernel_shape": taps, "strides": strides, "dilations": dilations, "pads": pads, "ceil_mode": ceil_mode}
    check(tmp_path_factory, "MaxPool", size, outputs=["y", "places"], storage_order=order, **window)


@FEW
@given(SIZES, numbers(2, 4), numbers(1, 3), numbers(0, 1, 4) | AUTO_PADS, FLAG, FLAG)
@example((8, 7), [3, 3], [2, 3], [1, 1, 1, 0], 1, 1)
def test_average_pool(tmp_path_factory, size, taps, strides, pads, ceil_mode, counts):
    padding = {"auto_pad": pads} if isinstance(pads, str) else {"pads": pads, "ceil_mode": ceil_mode}
    strides = np.minimum(strides, taps).tolist()
    check(
        tmp_path_factory, "AveragePool", size, kernel_shape=taps, strides=strides, count_include_pad=counts, **padding
    )


def test_a_dilated_average_counts_its_overhang_as_onnx_does(tmp_path):
    window = {"kernel_shape": [2], "strides": [2], "dilations": [2], "ceil_mode": 1, "count_include_pad": 1}
    x = np.ones((1, 1, 6), "f4")
    path = save_node(tmp_path, "AveragePool", {"x": x}, **window)
    assert convolt.load(path, "cpu")(x).tolist() == [[[1, 1, 0.5]]]


@FEW
@given(SIZES, numbers(3, 4), numbers(1, 3), numbers(0, 2, 4) | AUTO_PADS, st.sampled_from(["Conv", "ConvTranspose"]))
def test_convolutions(tmp_path_factory, size, taps, strides, pads, operator):
    padding = {"auto_pad" if isinstance(pads, str) else "pads": pads}
    check(tmp_path_factory, operator, size, [normal(2, 2, *taps)], strides=strides, **padding)


@settings(max_examples=2 * FEW.max_examples)
@given(
    SIZES,
    numbers(2, 24) | st.lists(st.sampled_from([0.5, 0.75, 1.25, 2.0, 3.0]), min_size=2, max_size=2),
    st.sampled_from(["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]),
    st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]).map(lambda x: {"nearest_mode": x})
    | st.sampled_from([{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1}]),
)
@example((11, 7), [26, 7], "asymmetric", {"nearest_mode": "round_prefer_floor"})
@example((20, 7), [6, 7], "half_pixel", {"nearest_mode": "round_prefer_ceil"})
def test_resize(tmp_path_factory, size, target, how, filter):
    is_scale = isinstance(target[0], float)
    constants = [None, np.array([1, 1, *target], "f4")] if is_scale else [None, None, np.array([2, 2, *target])]
    check(tmp_path_factory, "Resize", size, constants, coordinate_transformation_mode=how, **filter)


ENDS = st.lists(st.integers(-14, 14) | st.sampled_from([2**63 - 1, -(2**63) + 1]), min_size=2, max_size=2)


@FEW
@given(SIZES, ENDS, ENDS, st.lists(st.sampled_from([1, 2, -1, -3]), min_size=2, max_size=2))
def test_slice(tmp_path_factory, size, starts, ends, steps):
    # Going backward, ONNX Runtime takes the largest int64 for the beginning. ONNX clamps it to the end.
    ends = [-end if end == 2**63 - 1 and step < 0 else end for end, step in zip(ends, steps, strict=True)]
    check(tmp_path_factory, "Slice", size, list(np.array([starts, ends, [-1, 2], steps])))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@settings(max_examples=FEW.max_examples // 3)
@given(size=SIZES, pads=numbers(-1, 4, 4))
def test_pad(tmp_path_factory, mode, size, pads):
    check(tmp_path_factory, "Pad", size, [np.array(pads), None, np.array([2, 3])], mode=mode)
