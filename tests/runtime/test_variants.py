"""One program serves all sizes where it can, and is specialised where it must."""

import numpy as np
import pytest
from onnx.helper import make_node

import convolt
from tests.formats.onnx.models import normal, reference, save, save_node

PICTURE = {"x": ["n", 2, "h", "w"]}


def test_shape_arithmetic_on_open_sizes_needs_one_program(tmp_path):
    nodes = [
        make_node("Shape", ["x"], ["batch"], end=1),
        make_node("Concat", ["batch", "rest"], ["shape"], axis=0),
        make_node("Reshape", ["x", "shape"], ["y"]),
    ]
    model = convolt.load(save(tmp_path, nodes, PICTURE, {"rest": np.array([-1, 2])}), "cpu")
    xs = [normal(1, 2, 3, 4), normal(3, 2, 5, 1)]
    assert model.outputs[0].shape == (None, None, 2) and model.engine(xs[0]) is model.engine(xs[1])
    for x in xs:
        np.testing.assert_array_equal(model(x), x.reshape(len(x), -1, 2))


def test_a_graph_that_needs_its_sizes_gets_a_program_for_each(tmp_path, device):
    path = save_node(tmp_path, "Resize", PICTURE, [None, np.array([1, 1, 1.7, 0.6], "f4")])
    model, xs = convolt.load(path, device.info.id), [normal(1, 2, 5, 7), normal(2, 2, 9, 4)]
    for x in xs * 2:
        np.testing.assert_array_equal(model(x), reference(path, {"x": x})[0])
    assert model.engine(xs[0]) is model.engine(xs[0] + 1) is not model.engine(xs[1])


@pytest.mark.sample.with_args(lambda device, operator, **_: device == "cpu" or operator == "Reshape")
@pytest.mark.parametrize(
    ("operator", "names", "settings"),
    [
        ("Reshape", ["x", "s"], [[1, 4, 3, 2], [2, 1, -1, 1]]),
        ("ReduceSum", ["x", "s"], [[1], [-1]]),
        ("Resize", ["x", "", "s"], np.array([[1, 1, 2, 2], [1, 1, 1, 0.5]], "f4")),
    ],
)
def test_an_input_that_gives_shapes_axes_or_scales_is_read_at_each_call(tmp_path, device, operator, names, settings):
    x, settings = np.arange(24, dtype="f4").reshape(1, 2, 3, 4), np.array(settings)
    path = save(tmp_path, [make_node(operator, names, ["y"])], {"x": x, "s": settings[0]})
    model = convolt.load(path, device.info.id)
    assert model.outputs[0].shape is None
    for s in [*settings, settings[0]]:
        (expected,) = reference(path, {"x": x, "s": s})
        np.testing.assert_array_equal(model(x, s), expected, strict=True)
        np.testing.assert_array_equal(model(x, convolt.to_device(s, device.info.id)).numpy(), expected, strict=True)
    assert model.engine(x, settings[0]) is model.engine(x + 1, settings[0].copy())


def test_a_setting_may_come_to_light_only_behind_another(tmp_path):
    nodes = [make_node("Reshape", ["x", "shape"], ["t"]), make_node("ReduceMax", ["t", "axes"], ["y"])]
    model = convolt.load(save(tmp_path, nodes, {"x": [6], "shape": np.zeros(2, int), "axes": np.zeros(1, int)}), "cpu")
    x = normal(6)
    for shape, axis in [((2, 3), 0), ((2, 3), 1), ((3, 2), 1)]:
        result = model(x, np.array(shape), np.array([axis]))
        np.testing.assert_array_equal(result, x.reshape(shape).max(axis, keepdims=True), strict=True)


def test_a_bad_setting_is_an_input_error_and_the_model_lives_on(tmp_path):
    model = convolt.load(save_node(tmp_path, "Reshape", {"x": [6], "shape": np.zeros(2, int)}), "cpu")
    with pytest.raises(convolt.InputError, match=r"cannot be reshaped to \(4, 2\)"):
        model(normal(6), np.array([4, 2]))
    assert model(normal(6), np.array([3, 2])).shape == (3, 2)


def test_more_settings_than_are_kept_stay_right(tmp_path):
    model = convolt.load(save_node(tmp_path, "Tile", {"x": [2], "counts": np.zeros(1, int)}), "cpu")
    for count in [*range(12), 1, 0]:
        np.testing.assert_array_equal(model(normal(2), np.array([count])), np.tile(normal(2), count))


def test_an_open_size_that_turns_out_to_be_one_broadcasts(tmp_path):
    model = convolt.load(save_node(tmp_path, "Sub", {"a": ["n"], "b": ["m"]}), "cpu")
    for a, b in [(normal(3), normal(3, seed=1)), (normal(1), normal(4)), (normal(5), normal(1))]:
        np.testing.assert_array_equal(model(a, b), a - b)
    with pytest.raises(convolt.InputError, match="differ in shape"):
        model(normal(2), normal(3))


def test_a_tensor_that_is_only_measured_has_its_true_shape(tmp_path):
    nodes = [make_node("Add", ["a", "b"], ["t"]), make_node("Shape", ["t"], ["y"])]
    model = convolt.load(save(tmp_path, nodes, {"a": ["n"], "b": ["m"]}), "cpu")
    assert [model(normal(n), normal(m)).item() for n, m in [(3, 3), (1, 4), (5, 1)]] == [3, 4, 5]


def test_an_empty_batch_gives_an_empty_result(tmp_path):
    model = convolt.load(save_node(tmp_path, "Conv", PICTURE, [normal(3, 2, 3, 3)]), "cpu")
    assert model(normal(0, 2, 5, 5)).shape == (0, 3, 3, 3)
