"""fp16 is safe: what would overflow it is computed in fp32."""

import json
import warnings

import numpy as np
import pytest
from onnx.helper import make_node

import convolt
from convolt.upscaling.upscaler import Upscaler
from tests.formats.onnx.models import normal, reference, rms_error, save, save_node
from tests.support import waifu2x_layers

pytestmark = pytest.mark.filterwarnings("error::convolt.PrecisionWarning")

SHAPE = (1, 16, 9, 10)
SMALL, LARGE = normal(*SHAPE), 1000 * normal(*SHAPE)
EYE = np.eye(16, dtype="f4").reshape(16, 16, 1, 1)
WEIGHTS = {"up": 20 * normal(16, 16, 3, 3), "down": normal(16, 16, 1, 1) / 500, "each": 50 * normal(16, 1, 3, 3)}
WEIGHTS |= {"rows": 100 * normal(10, 16), "columns": normal(16, 10) / 500}
#: Each passes 65,504 on `LARGE` between its two nodes, and comes back.
NETWORKS = {
    "conv": [make_node("Conv", ["x", "up"], ["t"]), make_node("Conv", ["t", "down"], ["y"])],
    "depthwise": [make_node("Conv", ["x", "each"], ["t"], group=16), make_node("Conv", ["t", "down"], ["y"])],
    "matmul": [make_node("MatMul", ["x", "rows"], ["t"]), make_node("MatMul", ["t", "columns"], ["y"])],
    "input": [make_node("Mul", ["x", "x"], ["t"]), make_node("Conv", ["t", "down"], ["y"])],
}


@pytest.fixture
def path(tmp_path):
    return save(tmp_path, NETWORKS["conv"], {"x": SHAPE}, {name: WEIGHTS[name] for name in ("up", "down")})


def error(result, path, x):
    return rms_error(np.asarray(result), reference(path, {"x": x})[0])


@pytest.mark.sample.with_args(lambda gpu, name: name == "conv" or gpu == "vulkan")
@pytest.mark.parametrize("name", NETWORKS)
def test_an_overflow_gives_the_right_answer_warns_once_and_stays_in_fp32(tmp_path, gpu, name):
    path = save(tmp_path, NETWORKS[name], {"x": SHAPE}, WEIGHTS)
    model = convolt.load(path, gpu.info.id, "fp16")
    assert error(model(SMALL), path, SMALL) < 1e-2 and model.precision == "fp16"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", convolt.PrecisionWarning)
        results = [(model(x), x) for x in (LARGE, LARGE, SMALL)]
    places = [each.filename for each in caught if each.category is convolt.PrecisionWarning]
    if places or name != "input":  # a device may multiply in fp32 what comes straight from an input
        assert places == [__file__] and model.precision == "fp32"
    assert all(error(result, path, x) < (1e-4 if places else 1e-2) for result, x in results)


def test_the_cpu_has_nothing_to_overflow(path):
    assert error(convolt.load(path, "cpu", "fp16")(LARGE), path, LARGE) < 1e-4


def test_weights_too_large_for_fp16_stay_in_fp32(tmp_path, gpu):
    path = save_node(tmp_path, "Conv", {"x": SHAPE}, [1e6 * EYE])
    assert error(convolt.load(path, gpu.info.id, "fp16")(SMALL), path, SMALL) < 1e-4


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_the_global_mean_of_a_large_picture_is_exact(tmp_path, device, dtype):
    x = np.full((1, 1, 256, 256), 2, dtype)
    nodes = [make_node("Conv", ["x", "w"], ["t"]), make_node("GlobalAveragePool", ["t"], ["y"])]
    model = convolt.load(save(tmp_path, nodes, {"x": x}, {"w": np.ones((4, 1, 1, 1), dtype)}), device.info.id, "fp16")
    np.testing.assert_array_equal(model(x), np.full((1, 4, 1, 1), 2, dtype), strict=True)
    assert model.precision == "fp16"


@pytest.mark.parametrize(("operator", "size"), [("LayerNormalization", 10), ("InstanceNormalization", 16)])
def test_a_variance_may_pass_the_range_of_fp16(tmp_path, device, operator, size):
    nodes = [make_node("Conv", ["x", "w"], ["t"]), make_node(operator, ["t", "scale", "bias"], ["y"])]
    path = save(tmp_path, nodes, {"x": SHAPE}, {"w": EYE, "scale": normal(size), "bias": normal(size, seed=1)})
    model, x = convolt.load(path, device.info.id, "fp16"), 5 * LARGE + 20000
    assert error(model(x), path, x) < 1e-2 and model.precision == "fp16"


def test_a_spoilt_result_on_the_device_refuses_to_be_downloaded(path, gpu):
    model, x = convolt.load(path, gpu.info.id, "fp16"), convolt.to_device(LARGE, gpu.info.id)
    spoilt = model(x)
    assert model.precision == "fp16"
    with pytest.warns(convolt.PrecisionWarning) as caught, pytest.raises(convolt.PrecisionError, match="call it again"):
        spoilt.numpy()
    assert caught[0].filename == __file__
    assert model.precision == "fp32" and error(model(x), path, LARGE) < 1e-4
    with pytest.raises(convolt.PrecisionError):
        spoilt.numpy()


def test_an_overflow_on_the_device_is_reported_at_the_next_call(path, gpu):
    model, x = convolt.load(path, gpu.info.id, "fp16"), convolt.to_device(LARGE, gpu.info.id)
    model(x)
    gpu.wait()
    with pytest.warns(convolt.PrecisionWarning, match="latest results on the device are wrong"):
        result = model(x)
    assert error(result, path, LARGE) < 1e-4


def test_an_overflow_is_reported_when_something_made_from_it_is_downloaded(path, gpu):
    model = convolt.load(path, gpu.info.id, "fp16")
    derived = convolt.ops.scale(model(convolt.to_device(LARGE, gpu.info.id)), np.ones(16, "f4"))
    with pytest.warns(convolt.PrecisionWarning):
        derived.numpy()
    assert model.precision == "fp32"


def test_the_upscaler_gives_no_black_picture(tmp_path, gpu):
    layers = waifu2x_layers()
    for layer, weight, bias in zip(layers, (1e3, 1e3, 1e-6), (1e3, 1e6, 1), strict=True):
        layer.update(weight=(weight * np.array(layer["weight"])).tolist(), bias=[bias * b for b in layer["bias"]])
    (path := tmp_path / "noise.json").write_text(json.dumps(layers))
    picture = np.random.default_rng(0).integers(0, 256, (12, 14, 3), "u1")
    upscaler, expected = Upscaler(path, device=gpu.info.id), Upscaler(path, device="cpu")(picture)
    with pytest.warns(convolt.PrecisionWarning):
        first = upscaler(picture)
    assert expected.mean() > 30 and np.abs(first.astype(int) - expected).max() <= 1
    np.testing.assert_array_equal(upscaler(picture), first)


def test_sums_in_fp16_are_guarded_too(tmp_path, gpu):
    nodes = [make_node("Conv", ["x", "w"], ["t"]), make_node("Mul", ["t", "w0"], ["y"])]
    path = save(tmp_path, nodes, {"x": SHAPE}, {"w": np.ones((16, 16, 3, 3), "f4"), "w0": np.float32(1e-3)})
    x = np.full(SHAPE, 1000, "f4")
    with warnings.catch_warnings(action="ignore"):  # matrix units sum in fp32 all the same
        assert error(convolt.load(path, gpu.info.id, "fp16", accumulate="fp16")(x), path, x) < 1e-2
