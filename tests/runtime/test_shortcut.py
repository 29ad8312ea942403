from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import convolt
from tests.support import onnx_model


@pytest.fixture
def model(tmp_path):
    nodes = [make_node("Sub", ["a", "b"], ["y"]), make_node("Neg", ["a"], ["z"])]
    onnx.save(onnx_model(nodes, {"a": ["n", 3], "b": ["n", 3]}, outputs=("y", "z")), tmp_path / "model.onnx")
    return convolt.load(tmp_path / "model.onnx", "cpu")


def test_repeated_calls_give_results_of_their_own_whatever_comes_between(model):
    a = np.arange(24, dtype="f4").reshape(8, 3)
    inputs = [a[:2], a[2:4], a[::4], a[:2].astype("f8"), a[:2].astype(">f4"), a[4:6], a, a[1:3], a[1:3].tolist()]
    results = [model(x, np.ones(np.shape(x), "f4")) for x in inputs]
    for x, (y, z) in zip(inputs, results, strict=True):
        assert y.dtype == np.float32 and np.array_equal(y, np.subtract(x, 1)) and np.array_equal(z, np.negative(x))


def test_a_repeated_call_is_still_checked(model):
    a = np.ones((2, 3), "f4")
    model(a, a)
    for inputs in [(a,), (a, a.astype("i4")), (a, a[:, :2])]:
        with pytest.raises(convolt.InputError):
            model(*inputs)
    assert isinstance(model(convolt.to_device(a, "cpu"), a)[0], convolt.DeviceArray)
    model.close()
    with pytest.raises(convolt.Error, match="closed"):
        model(a, a)


def test_threads_do_not_see_each_others_arrays(model):
    def is_right(number):
        a = np.full((999, 3), number, "f4")
        return all((model(3 * a, a)[0] == 2 * number).all() for _ in range(100))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(4)))
