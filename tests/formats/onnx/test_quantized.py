"""Single quantised layers are within one step of ONNX Runtime's."""

import numpy as np
import pytest
from onnx.helper import make_node

import convolt
from tests.formats.onnx.models import reference, save, save_node

RANDOM = np.random.default_rng(0)
X, ROWS = (RANDOM.integers(0, 256, shape, "u1") for shape in [(2, 8, 9, 7), (5, 40)])
OTHER = RANDOM.integers(0, 256, (8, 1, 7), "u1")
BIAS = RANDOM.integers(-2000, 2000, 8, "i4")
IN, OUT, WIDE = ([np.float32(scale), np.uint8(zero)] for scale, zero in [(0.02, 119), (0.031, 140), (0.09, 126)])
UNIT = [np.float32(1 / 256), np.uint8(0)]


def weights(*shape):
    """With a scale and a zero point for each of 8 channels."""
    return [RANDOM.integers(-127, 128, shape, "i1"), RANDOM.uniform(0.002, 0.008, 8).astype("f4"), np.zeros(8, "i1")]


def microsoft(**attributes):
    return {"domain": "com.microsoft", **attributes}


#: (operator, input, constants, attributes)
LAYERS = {
    "conv": ("QLinearConv", X, [*IN, *weights(8, 8, 3, 3), *WIDE, BIAS], {"pads": [1, 2, 0, 1], "strides": [2, 1]}),
    "depthwise": ("QLinearConv", X, [*IN, *weights(8, 1, 3, 3), *OUT, BIAS], {"group": 8, "pads": [1] * 4}),
    "matmul": ("QLinearMatMul", ROWS, [*IN, *weights(40, 8), *WIDE], {}),
    "gemm": ("QGemm", ROWS, [*IN, *weights(8, 40), BIAS, *WIDE], microsoft(transB=1, alpha=0.5)),
    "add": ("QLinearAdd", X, [*IN, OTHER, *OUT, *WIDE], microsoft()),
    "mul": ("QLinearMul", X, [*IN, OTHER, *OUT, *WIDE], microsoft()),
    "sigmoid": ("QLinearSigmoid", X, [*IN, *UNIT], microsoft()),
    "leaky": ("QLinearLeakyRelu", X, [*IN, *OUT], microsoft(alpha=0.2)),
    "softmax": ("QLinearSoftmax", X, [*IN, *UNIT], microsoft(axis=1, opset=13)),
    "old softmax": ("QLinearSoftmax", X, [*IN, *UNIT], microsoft(axis=2, opset=11)),
    "pool": ("QLinearAveragePool", X, [*IN, *OUT], microsoft(kernel_shape=[3, 2], pads=[1, 1, 1, 0], strides=[2, 2])),
    "global pool": ("QLinearGlobalAveragePool", X, [*IN, np.float32(0.004), np.uint8(99)], microsoft(channels_last=0)),
}


def assert_within_a_step(path, x, device, precision="fp32"):
    result, (expected,) = convolt.load(path, device.info.id, precision)(x), reference(path, {"x": x})
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype) and len(np.unique(expected)) > 4
    assert np.abs(result.astype(int) - expected).max() <= 1


@pytest.mark.sample.with_args(lambda name, device: device == "cpu" or name == "conv")
@pytest.mark.parametrize("name", LAYERS)
def test_a_qlinear_layer(tmp_path, device, name):
    operator, x, constants, attributes = LAYERS[name]
    weights = {f"c{number}": each for number, each in enumerate(constants)}
    path = save(tmp_path, [make_node(operator, ["x", *weights], ["y"], **attributes)], {"x": x}, weights)
    assert_within_a_step(path, x, device)


@pytest.mark.sample.with_args(lambda device, precision: (device == "cpu") == (precision == "fp32"))
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_convolution_between_dequantize_and_quantize(tmp_path, device, precision):
    constants = dict(zip("abwstcd", LAYERS["conv"][2], strict=False))
    nodes = [
        make_node("DequantizeLinear", ["x", "a", "b"], ["floats"]),
        make_node("DequantizeLinear", ["w", "s", "t"], ["weights"], axis=0),
        make_node("Conv", ["floats", "weights"], ["sums"], pads=[1] * 4),
        make_node("QuantizeLinear", ["sums", "c", "d"], ["y"]),
    ]
    assert_within_a_step(save(tmp_path, nodes, {"x": X}, constants), X, device, precision)


def test_integer_sums_are_exact_past_the_digits_of_fp32(tmp_path, device):
    x, w = RANDOM.integers(200, 256, (1, 99, 4, 4), "u1"), RANDOM.integers(200, 256, (5, 99, 3, 3), "u1")
    path = save_node(tmp_path, "ConvInteger", {"x": x}, [w, np.uint8(3)], pads=[1] * 4)
    (expected,) = reference(path, {"x": x})
    assert expected.max() > 2**25
    np.testing.assert_array_equal(convolt.load(path, device.info.id)(x), expected, strict=True)
