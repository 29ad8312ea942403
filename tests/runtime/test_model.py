from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import convolt
from convolt.runtime.copying import copy_array
from tests.support import onnx_model, write_waifu2x


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_waifu2x(tmp_path_factory.mktemp("model") / "noise.json")


@pytest.fixture
def pair(tmp_path):
    nodes = [make_node("Add", ["a", "b"], ["sum"]), make_node("Sub", ["a", "b"], ["difference"])]
    onnx.save(onnx_model(nodes, {"a": ["n", 2], "b": ["n", 2]}, outputs=["sum", "difference"]), tmp_path / "pair.onnx")
    return tmp_path / "pair.onnx"


def picture(height, width, seed=0):
    return np.random.default_rng(seed).random((1, 3, height, width), "f4")


def test_it_describes_itself(path):
    model = convolt.load(path, "cpu")
    assert model.inputs == (convolt.TensorInfo("input", (None, 3, None, None), np.dtype("f4")),)
    assert (model.outputs[0].name, model.device, model.precision) == ("output", "cpu", "fp32")


def test_inputs_go_in_order_or_by_name(pair, device):
    model, a, b = convolt.load(pair, device.info.id), np.full((3, 2), 5.0), np.full((3, 2), 2, "f2")
    assert [y.tolist() for y in model(a, b)] == [[[7, 7]] * 3, [[3, 3]] * 3]
    assert {name: y[0, 0] for name, y in model.run({"b": b, "a": a}).items()} == {"sum": 7, "difference": 3}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model(np.ones((3, 2))), r"takes the inputs \['a', 'b'\], but got 1"),
        (lambda model: model.run({"a": 1, "c": 2}), r"not \['a', 'c'\]"),
        (
            lambda model: model(np.ones((3, 2)), np.ones((4, 2))),
            r'"b" has shape \(4, 2\), but the model takes \(3, 2\)',
        ),
        (lambda model: model(np.ones(3), np.ones(3)), r"the model takes \(\?, 2\)"),
        (lambda model: model(np.ones((3, 2), "u1"), np.ones((3, 2))), '"a" is of uint8, but the model takes float32'),
        (lambda model: model([[1.0], [1.0, 2.0]], 1), '"a" is not an array'),
    ],
)
def test_a_wrong_input_is_named(pair, call, message):
    with pytest.raises(convolt.InputError, match=message):
        call(convolt.load(pair, "cpu"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "fp8"}, "precision 'fp8'"),
        ({"threads": 0}, "threads must be"),
        ({"input_shapes": {"x": (1, 3, 9, 9)}}, 'names "x"'),
        ({"input_shapes": {"input": (1, 3, 0, 9)}}, "a positive number or None"),
        ({"input_shapes": {"input": (1, 3, 4, 9)}}, "too small"),
        ({"outputs": ["layer9"]}, 'no tensor "layer9"'),
    ],
)
def test_a_wrong_option_is_named(path, options, message):
    with pytest.raises(convolt.Error, match=message):
        convolt.load(path, "cpu", **options)


def test_an_input_that_is_too_small_or_too_large_is_refused(path, cpu, monkeypatch):
    monkeypatch.setattr(cpu, "limits", replace(cpu.limits, span_bytes=1 << 20))
    model = convolt.load(path, "cpu")
    with pytest.raises(convolt.InputError, match="too small"):
        model(picture(6, 20))
    with pytest.raises(convolt.DeviceError, match="use a smaller input"):
        model(picture(400, 400))


def test_sizes_can_be_fixed_and_outputs_chosen(path):
    model = convolt.load(path, "cpu", input_shapes={"input": (1, 3, 12, None)}, outputs=["layer1", "output"])
    assert [each.shape for each in model.outputs] == [(1, 8, 10, None), (1, 3, 6, None)]
    np.testing.assert_allclose(model(picture(12, 9))[1], convolt.load(path, "cpu")(picture(12, 9)), atol=1e-6)


def test_strided_and_read_only_arrays_work(path, device):
    model, x = convolt.load(path, device.info.id), picture(20, 30)
    view = x[:, ::-1, ::2].transpose(0, 1, 3, 2)
    view.flags.writeable = False
    assert np.array_equal(model(view), model(view.copy()))


def test_threads_that_share_a_model_get_the_serial_results(path, device):
    model, pictures = convolt.load(path, device.info.id), [picture(10 + n % 20, 40 - n % 7, n) for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model, pictures))
    assert all(np.array_equal(result, model(x)) for result, x in zip(together, pictures, strict=True))


def test_a_profile_lists_each_kernel(path, device):
    kernels = convolt.load(path, device.info.id).profile(picture(12, 12))
    assert [each.label for each in kernels] == ["conv 3x3 3>8", "conv 3x3 8>8", "conv 3x3 8>3"]
    assert kernels[0].flops == 2 * 10 * 10 * 8 * 27 and sum(each.seconds for each in kernels) > 0


def test_a_closed_model_says_so(path):
    with convolt.load(path, "cpu") as model:
        assert model(picture(9, 9)).shape == (1, 3, 3, 3)
    with pytest.raises(convolt.Error, match="closed"):
        model(picture(9, 9))


def test_a_copy_that_threads_share_is_whole():
    source = np.random.default_rng(0).random((1, 3, 1100, 2000), "f4")[..., ::-1]
    copy_array(target := np.zeros(source.shape, "f4"), source)
    assert np.array_equal(target, source)
