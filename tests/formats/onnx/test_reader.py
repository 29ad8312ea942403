import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.helper import make_node

import convolt
from benchmarks.networks import NETWORKS
from tests.support import onnx_model

RANDOM = np.random.default_rng(0)
SHAPE = (2, 12, 7, 6)
WEIGHTS = {
    "w": RANDOM.normal(size=(12, 6, 3, 2)).astype("f4"),
    "b": RANDOM.normal(size=12).astype("f4"),
    "slopes": RANDOM.normal(size=(12, 1, 1)).astype("f4"),
    "half": np.float32(0.5),
    "pads": np.array([0, 0, 2, -1, 0, 1, 1, 3]),
    "two_pads": np.array([1, 2]),
    "last": np.array([-1]),
    "scales": np.array([1, 1, 2, 3], "f4"),
    "sizes": np.array([2, 12, 21, 12]),
    "shape": np.array([0, 3, -1, 6]),
}
#: (operator, inputs after x, attributes, opset)
NODES = [
    ("Conv", ["w", "b"], {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2]}, 17),
    *(
        ("Conv", ["w"], {"group": 2, "auto_pad": mode, "strides": [2, 3]}, 11)
        for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")
    ),
    ("ConvTranspose", ["w", "b"], {"group": 2, "pads": [1, 0, 2, 1], "strides": [2, 3], "output_padding": [1, 0]}, 17),
    *(
        ("ConvTranspose", ["w"], {"auto_pad": mode, "strides": [2, 1]}, 17)
        for mode in ("VALID", "SAME_UPPER", "SAME_LOWER")
    ),
    *((name, ["slopes"], {}, 17) for name in ("Add", "Sub", "Mul", "Div", "PRelu")),
    ("Relu", [], {}, 17),
    ("Identity", [], {}, 17),
    ("Cast", [], {"to": onnx.TensorProto.FLOAT}, 19),
    ("LeakyRelu", [], {}, 17),
    ("LeakyRelu", [], {"alpha": 0.3}, 7),
    ("Clip", ["", "half"], {}, 17),
    ("Clip", [], {"min": 0.0, "max": 0.7}, 7),
    ("Pad", ["pads", "half"], {}, 17),
    *(("Pad", ["pads"], {"mode": mode}, 17) for mode in ("edge", "reflect")),
    ("Pad", ["two_pads", "", "last"], {}, 18),
    ("Pad", [], {"pads": [0, 0, 1, 1, 0, 0, 2, 2], "value": 2.0}, 7),
    ("Transpose", [], {}, 17),
    ("Transpose", [], {"perm": [0, 2, 3, 1]}, 17),
    ("Reshape", ["shape"], {}, 17),
    ("Unsqueeze", ["last"], {}, 17),
    ("Unsqueeze", [], {"axes": [0, 3]}, 11),
    ("Concat", ["x", "x"], {"axis": -3}, 17),
    *(("DepthToSpace", [], {"blocksize": 2, "mode": mode}, 17) for mode in ("DCR", "CRD")),
    ("Resize", ["", "scales"], {}, 17),
    ("Resize", ["", "scales"], {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}, 17),
    ("Resize", ["", "", "sizes"], {"nearest_mode": "round_prefer_ceil"}, 18),
    ("Resize", ["scales"], {}, 10),
    ("Upsample", ["scales"], {}, 9),
    ("Upsample", [], {"scales": [1.0, 1.0, 2.0, 2.0]}, 7),
]


def save(tmp_path, nodes, shape=SHAPE, weights=WEIGHTS, opset=17, **options):
    used = {name: weights[name] for node in nodes for name in node.input if name in weights}
    onnx.save(onnx_model(nodes, {"x": shape}, used, opset=opset), tmp_path / "model.onnx", **options)
    return tmp_path / "model.onnx"


def error(path, x, device="cpu", precision=None):
    expected = onnxruntime.InferenceSession(path).run(None, {"x": x})[0]
    result = convolt.load(path, device, precision)(x)
    assert result.shape == expected.shape and result.dtype == expected.dtype
    return np.linalg.norm(result.astype("f8") - expected) / np.linalg.norm(expected.astype("f8"))


@pytest.mark.parametrize(("operator", "inputs", "attributes", "opset"), NODES)
def test_an_operator_matches_onnx_runtime(tmp_path, operator, inputs, attributes, opset):
    path = save(tmp_path, [make_node(operator, ["x", *inputs], ["y"], **attributes)], opset=opset)
    assert error(path, np.random.default_rng(1).normal(size=SHAPE).astype("f4")) < 1e-6


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 3e-3)])
@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.sample.with_args(lambda name, device, **_: device == "cpu" or name == "upconv7")
def test_an_upscaler_matches_onnx_runtime(tmp_path, device, name, precision, tolerance):
    random = np.random.default_rng(0)
    NETWORKS[name](random).write(tmp_path / name)
    assert error(tmp_path / f"{name}.onnx", random.random((1, 3, 21, 35), "f4"), device.info.id, precision) < tolerance


def test_the_converted_upconv_7_equals_the_original(corpus):
    x = np.random.default_rng(0).random((1, 3, 40, 31), "f4")
    path = corpus / "models/onnx/upconv_7_art_scale2.0x.onnx"
    (declared,) = convolt.load(path, "cpu").inputs
    converted = convolt.load(path, "cpu", input_shapes={declared.name: (1, 3, None, None)})
    original = convolt.load(corpus / "models/waifu2x/upconv_7_art/scale2.0x_model.json", "cpu")
    assert declared.shape == (None, 3, 156, 156)
    np.testing.assert_allclose(converted(x), original(x), atol=1e-5)


def test_an_fp16_file_runs_in_fp16(tmp_path, device):
    model = onnx_model(
        [make_node("Conv", ["x", "w"], ["y"], group=2)], {"x": SHAPE}, {"w": WEIGHTS["w"].astype("f2")}, dtype=10
    )
    onnx.save(model, tmp_path / "model.onnx")
    assert convolt.load(tmp_path / "model.onnx", device.info.id).precision == "fp16"
    assert (
        error(tmp_path / "model.onnx", np.random.default_rng(1).normal(size=SHAPE).astype("f2"), device.info.id) < 1e-3
    )


def test_weights_beside_the_model_are_read_and_a_change_to_them_is_seen(tmp_path):
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    path, x = save(tmp_path, [make_node("Mul", ["x", "slopes"], ["y"])], **options), np.ones(SHAPE, "f4")
    assert error(path, x) == 0
    (tmp_path / "weights").write_bytes(np.full(12, 3, "f4").tobytes())
    assert np.all(convolt.load(path, "cpu")(x) == 3)
    (tmp_path / "weights").write_bytes(bytes(10))
    with pytest.raises(convolt.ModelError, match="cut short"):
        convolt.load(path, "cpu")
    (tmp_path / "weights").unlink()
    with pytest.raises(convolt.ModelError, match=r"cannot be read from .*weights"):
        convolt.load(path, "cpu")


def test_weights_outside_the_models_folder_are_refused(tmp_path):
    model = onnx_model([make_node("Mul", ["x", "half"], ["y"])], {"x": SHAPE}, {"half": WEIGHTS["half"]})
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "../weights")
    (tmp_path / "weights").write_bytes(bytes(4))
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(convolt.ModelError, match="outside the model's folder"):
        convolt.load(tmp_path / "inner/model.onnx", "cpu")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            [make_node("Det", ["x"], ["t"], "a"), make_node("Relu", ["t"], ["y"], "b", slope=1)],
            'Det "a": the operator is not supported; Relu "b": attribute "slope" is not',
        ),
        (
            [make_node("Resize", ["x", "", "scales"], ["y"], "up", mode="area")],
            'Resize "up": mode "area" is not supported',
        ),
        ([make_node("Resize", ["x", "", "x"], ["y"])], "would depend on the data"),
        ([make_node("Conv", ["x", "w"], ["y"])], "weights are for 6 input channels, not 12"),
        ([make_node("Conv", ["x", "w"], ["y"], group=2, strides=[0, 1])], "do not suit 2 spatial axes"),
        ([make_node("Conv", ["x"], ["y"])], "it is malformed"),
        ([make_node("Conv", ["x", "w"], ["y"], group=2, strides=[1.5, 1.0])], "Conv"),
        ([make_node("DepthToSpace", ["x"], ["y"], blocksize=0)], "DepthToSpace"),
        ([make_node("Add", ["x", "missing"], ["y"])], 'no tensor "missing"'),
        ([make_node("Add", ["x", "b"], ["y"])], "differ in shape"),
    ],
)
def test_what_cannot_run_is_named_at_load(tmp_path, nodes, message):
    with pytest.raises(convolt.ModelError, match=message):
        convolt.load(save(tmp_path, nodes), "cpu")


def test_a_file_cut_anywhere_is_refused(tmp_path):
    path = save(tmp_path, [make_node("Conv", ["x", "w", "b"], ["y"], group=2)])
    data = path.read_bytes()
    for length in [*range(0, len(data), 13), *range(len(data) - 8, len(data))]:
        path.write_bytes(data[:length])
        with pytest.raises(convolt.ModelError):
            convolt.load(path, "cpu")
