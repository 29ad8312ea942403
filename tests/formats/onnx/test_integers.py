"""Integers never pass through floats, whatever the precision."""

import numpy as np
import pytest
from onnx import TensorProto

import convolt
from tests.formats.onnx.models import save_node

BIG = 2**53 + 1
X = np.array([[BIG, -BIG - 2, 2**62 + 3, 7], [BIG + 1, BIG, -(2**61) - 1, -(2**32) - 5], [2**32, 2**31, -1, BIG]])
PLACES = np.array([[2, 0, -1, 1]])
#: (constants, attributes, NumPy's answer)
CASES = {
    "Add": ([np.int64(BIG)], {}, X + BIG),
    "Mul": ([X[0]], {}, X * X[0]),
    "Div": ([np.int64(-(2**33) - 1)], {}, -np.sign(X) * (abs(X) // (2**33 + 1))),
    "Mod": ([np.int64(2**40 + 7)], {}, X % (2**40 + 7)),
    "Pow": ([np.int64(3)], {}, X**3),
    "Abs": ([], {}, abs(X)),
    "Equal": ([np.int64(BIG)], {}, X == BIG),
    "Greater": ([np.int64(BIG)], {}, X > BIG),
    "Clip": ([np.int64(-BIG), np.int64(BIG)], {}, X.clip(-BIG, BIG)),
    "Cast": ([], {"to": TensorProto.INT32}, X.astype("i4")),
    "Pad": ([np.array([0, 1, 0, 0]), np.int64(BIG)], {}, np.hstack([np.full((3, 1), BIG), X])),
    "GatherElements": ([PLACES], {}, np.take_along_axis(X, PLACES, 0)),
    "ReduceSum": ([np.array([1])], {"keepdims": 0}, X.sum(1)),
    "ReduceMax": ([np.array([0])], {"keepdims": 0}, X.max(0)),
    "ReduceMin": ([], {"keepdims": 0}, X.min()),
    "ArgMax": ([], {"keepdims": 0}, X.argmax(0)),
    "CumSum": ([np.int64(1)], {}, X.cumsum(1)),
    "MatMul": ([X.T % 5], {}, X @ (X.T % 5)),
    "TopK": ([np.array([2])], {"axis": 0, "outputs": ["y", "places"]}, np.sort(X, 0)[:0:-1]),
}


@pytest.mark.sample.with_args(lambda operator, device: device == "cpu" or operator == "Div")
@pytest.mark.parametrize("operator", CASES)
def test_int64_is_exact_past_the_digits_of_float64(tmp_path, device, operator):
    constants, attributes, expected = CASES[operator]
    model = convolt.load(save_node(tmp_path, operator, {"x": X}, constants, **attributes), device.info.id, "fp16")
    np.testing.assert_array_equal(model.run({"x": X})["y"], expected, strict=True)


@pytest.mark.parametrize("operator", CASES)
def test_constants_fold_as_exactly(tmp_path, operator):
    constants, attributes, expected = CASES[operator]
    model = convolt.load(save_node(tmp_path, operator, {}, [X, *constants], **attributes), "cpu")
    np.testing.assert_array_equal(model.run({})["y"], expected, strict=True)


def test_uint64_keeps_its_top_bit(tmp_path, device):
    x = np.array([2**64 - 1, 2**63 + 1, 5], "u8")
    model = convolt.load(save_node(tmp_path, "Max", {"x": x}, [np.uint64(2**63 + 3)]), device.info.id)
    assert model(x).tolist() == [2**64 - 1, 2**63 + 3, 2**63 + 3]


def test_an_input_is_narrowed_only_if_it_fits(tmp_path):
    model = convolt.load(save_node(tmp_path, "Neg", {"x": np.zeros(1, "i4")}), "cpu")
    assert model(np.array([2**31 - 1])).tolist() == [1 - 2**31]
    with pytest.raises(convolt.InputError, match="is of int64, but the model takes int32"):
        model(np.array([2**31]))
