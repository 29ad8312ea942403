"""Each layer against ncnn itself."""

import ncnn
import numpy as np
import pytest

import convolt
from convolt.formats.ncnn.layers import LAYERS
from tests.formats.ncnn import cases
from tests.formats.ncnn.harness import one_layer, open_ncnn, param_text, run_ncnn, write_model


def both_results(case, folder, device="cpu", batch=2, stores_int8=True):
    """Pairs of ours and ncnn's."""
    path = write_model(folder / "layer.param", one_layer(case.layer, len(case.shapes), case.outputs), stores_int8)
    model, random = convolt.load(path, device), np.random.default_rng(1)
    inputs = {
        info.name: random.uniform(*case.span, (batch, *shape)).astype(info.dtype)
        for info, shape in zip(model.inputs, case.shapes, strict=True)
    }
    results = model.run(inputs)
    assert len(results) == case.outputs
    return zip(results.values(), run_ncnn(path, inputs, results).values(), strict=True)


def assert_close(pairs):
    for result, expected in pairs:
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-5 * np.abs(expected).max(), strict=True)


def compare(folder, lines, x, device="cpu"):
    path = write_model(folder / "model.param", param_text("Input in 0 1 x", *lines))
    results = convolt.load(path, device).run({"x": x})
    return zip(results.values(), run_ncnn(path, {"x": x}, results, packs=False).values(), strict=True)


def noise(*shape):
    return np.random.default_rng(1).standard_normal(shape, "f4")


@pytest.mark.parametrize("case", cases.EXACT, ids=str)
def test_layer_matches_ncnn(case, tmp_path):
    assert_close(both_results(case, tmp_path))


@pytest.mark.parametrize("case", cases.EXACT[40::75], ids=str)
def test_layer_matches_ncnn_on_every_device(case, tmp_path, device):
    assert_close(both_results(case, tmp_path, device.info.id))


@pytest.mark.parametrize("case", cases.GIVEN_WEIGHTS, ids=str)
def test_weights_may_be_inputs(case, tmp_path):
    assert_close(both_results(case, tmp_path, batch=1))


@pytest.mark.parametrize("case", cases.QUANTISED[::3], ids=str)
def test_float_weights_with_scales_are_quantised_at_load(case, tmp_path):
    assert_close(both_results(case, tmp_path, stores_int8=False))


@pytest.mark.parametrize("case", cases.QUANTISING, ids=str)
def test_int8_results_are_within_one_step(case, tmp_path):
    ((result, expected),) = both_results(case, tmp_path)
    assert np.ptp(expected) > 20
    np.testing.assert_allclose(result, expected, rtol=0, atol=1, strict=True)


def test_int8_blobs_pass_from_layer_to_layer(tmp_path, device):
    lines = [
        "Convolution a 1 1 x a 0=8 1=3 5=1 6=216 8=102",
        "Split s 1 2 a s0 s1",
        "ReLU r 1 1 s0 r",
        "ConvolutionDepthWise b 1 1 r b 0=8 1=3 4=1 6=72 7=8 8=1",
        "InnerProduct c 1 1 s1 c 0=4 2=640 8=2",
    ]
    assert_close(compare(tmp_path, lines, noise(2, 3, 6, 7), device.info.id))


@pytest.mark.parametrize("case", cases.CACHING, ids=str)
def test_attention_carries_on_from_its_caches(case, tmp_path):
    path = write_model(tmp_path / "layer.param", one_layer(case.layer, len(case.shapes) + 2, 3))
    net, model, random = open_ncnn(path), convolt.load(path, "cpu"), np.random.default_rng(1)
    theirs, ours = [ncnn.Mat(), ncnn.Mat()], [np.zeros((1, 1, 0, 1), "f4")] * 2  # ncnn's layout is its own affair
    for _ in range(2):
        arrays, extractor = [random.standard_normal(shape, "f4") for shape in case.shapes], net.create_extractor()
        for number, blob in enumerate([ncnn.Mat(x).clone() for x in arrays] + theirs):
            extractor.input(f"x{number}", blob)
        expected, *theirs = (extractor.extract(f"y{number}", 1 if number else 0)[1] for number in range(3))
        result, *ours = model(*(x[None] for x in arrays), *ours)
        assert_close([(result[0], np.array(expected))])


def test_halves_are_rounded_away_from_zero(tmp_path):
    path = tmp_path / "model.param"
    path.write_text(one_layer("Quantize"))
    np.ones(1, "f4").tofile(path.with_suffix(".bin"))
    x = np.array([[0.5, -0.5, 2.5, -2.5, 200, -200]], "f4")
    assert convolt.load(path, "cpu")(x).tolist() == [[1, -1, 3, -3, 127, -127]]


@pytest.mark.parametrize("kind", [2, 4])
def test_a_cast_rounds(kind, tmp_path):
    path = write_model(tmp_path / "model.param", one_layer(f"Cast 0=1 1={kind}"))
    assert convolt.load(path, "cpu")(np.array([[1 + 2**-13, 3]], "f4")).tolist() == [[1, 3]]


@pytest.mark.parametrize(
    ("size", "shape"),
    [("0=6", (6,)), ("0=5 1=6 21=0", (6, 5)), ("0=7 1=5 2=6", (6, 5, 7)), ("0=4 1=5 11=3 2=6", (6, 3, 5, 4))],
)
def test_constants_serve_every_item_of_a_batch(size, shape, tmp_path):
    lines = [f"MemoryData m 0 1 m {size}", "Split s 1 2 m m0 m1", "Concat c 2 1 m0 x y"]
    assert_close(compare(tmp_path, lines, noise(3, *shape)))


def test_a_reshape_may_fold_an_axis_into_the_batch_and_back(tmp_path):
    lines = [
        "Reshape a 1 1 x a 0=7 1=5 11=2 2=3 12=0 13=0",
        "Convolution b 1 1 a b 0=4 1=3 6=72",
        "Reshape c 1 1 b y 0=15 1=-1 2=4 12=1",
    ]
    assert_close(compare(tmp_path, lines, noise(1, 6, 5, 7)))


@pytest.mark.parametrize("shape", cases.BLOBS, ids=str)
def test_a_crop_takes_its_box_from_an_input(shape, tmp_path):
    path = write_model(tmp_path / "model.param", one_layer("Crop 0=-233", inputs=2))
    model, count = convolt.load(path, "cpu"), max(len(shape), 3)
    for offsets in [1, 2, 0, 3], [0, 1, 1, 2]:
        box = np.array([offsets[:count] + [3, 2, 1, 2][:count]] * 2, "i4")
        inputs = {"x0": noise(2, *shape), "x1": box}
        assert_close([(model.run(inputs)["y0"], run_ncnn(path, inputs, ["y0"])["y0"])])
    for wrong, cause in (box * [[1], [0]], "the same for every item"), (box + 9, "outside"), (box[:, :3], "3 numbers"):
        with pytest.raises(convolt.InputError, match=cause):
            model(inputs["x0"], wrong)


def test_a_crop_takes_its_box_from_the_weights(tmp_path):
    path, x = tmp_path / "model.param", noise(2, *cases.PICTURE)
    path.write_text(param_text("Input in 0 1 x", "MemoryData m 0 1 box 0=6", "Crop c 2 1 x box y 0=-233"))
    np.array([1, 2, 3, 4, 3, 2], "i4").tofile(path.with_suffix(".bin"))
    assert_close([(convolt.load(path, "cpu")(x), run_ncnn(path, {"x": x}, ["y"])["y"])])


def test_an_angle_is_right_beside_a_negative_zero(tmp_path):
    path = write_model(tmp_path / "model.param", one_layer("BinaryOp 0=10", inputs=2))
    y, x = np.array([[1, -1]], "f4"), np.array([[-0.0, -0.0]], "f4")
    assert_close([(convolt.load(path, "cpu")(y, x), np.arctan2(y, x))])


@pytest.mark.parametrize("rank", [0, 1, 6])
def test_an_input_that_is_no_batch_of_blobs_is_refused(rank, tmp_path):
    model = convolt.load(write_model(tmp_path / "model.param", one_layer("Flatten")), "cpu")
    with pytest.raises(convolt.InputError, match="must have a batch axis"):
        model(np.ones((2,) * rank, "f4"))


def test_every_layer_has_a_case():
    tested = {case.layer.split()[0] for case in cases.EXACT + cases.QUANTISING}
    assert set(LAYERS) - tested == {"Input", "MemoryData"}
