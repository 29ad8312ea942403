"""Models in other processes."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import convolt
from convolt.runtime import model as models
from tests.support import onnx_model

X = np.float32([[1, -2, 3]])


def save(path, gain=2, **options):
    nodes = [make_node("Mul", ["x", "gain"], ["scaled"]), make_node("Relu", ["scaled"], ["y"])]
    onnx.save(onnx_model(nodes, {"x": ["n", 3]}, {"gain": np.full(3, gain, "f4")}), path, **options)
    return path


def copy_of(model):
    return pickle.loads(pickle.dumps(model))


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(int).result()  # it starts in this folder, which the tests then leave
        yield pool


def test_a_model_from_a_relative_path_runs_in_a_spawned_process(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = convolt.load(save("net.onnx"), "cpu")
    assert [y.tolist() for y in pool.map(model, [X, -X])] == [[[2, 0, 6]], [[0, 4, 0]]]


def test_a_module_runs_in_a_spawned_process_as_it_was_when_compiled(pool):
    torch = pytest.importorskip("torch")
    module = torch.nn.Linear(3, 1, bias=False).requires_grad_(False)
    module.weight.fill_(2)
    model = convolt.from_torch(module, torch.zeros(1, 3), device="cpu")
    module.weight.fill_(5)
    assert pool.submit(model, X.repeat(2, 0)).result().tolist() == [[4], [4]]


def test_the_options_travel_and_the_weights_do_not(tmp_path, device):
    options = {"input_shapes": {"x": (1, 3)}, "outputs": ["scaled"]}
    model = convolt.load(save(tmp_path / "net.onnx", gain=123), device.info.id, "fp16", **options)
    copy = copy_of(copy_of(model))
    assert (copy.device, copy.precision, copy.inputs) == (device.info.id, "fp16", model.inputs)
    assert copy.run({"x": X})["scaled"].tolist() == [[123, -246, 369]]
    assert np.float32(123).tobytes() not in pickle.dumps(model)


def test_copies_load_once_between_them_and_only_when_used(tmp_path, monkeypatch):
    model, loads, variants = convolt.load(save(tmp_path / "net.onnx"), "cpu"), [], models.Variants
    monkeypatch.setattr(models, "Variants", lambda *given: loads.append(1) or variants(*given))
    first, second = copy_of(model), copy_of(model)
    assert not loads
    assert first(X).tolist() == second(X).tolist() == copy_of(model)(X).tolist() and len(loads) == 1
    first.close()
    assert second(X).tolist() == [[2, 0, 6]]
    for closed in (first, copy_of(first)):
        with pytest.raises(convolt.Error, match="closed"):
            closed(X)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_file_that_has_changed_is_an_error_of_the_call_and_the_pool_lives_on(pool, tmp_path, is_external):
    options = {"save_as_external_data": is_external, "location": "weights", "size_threshold": 0}
    model = convolt.load(save(tmp_path / "net.onnx", **options), "cpu")
    (tmp_path / "weights").unlink(missing_ok=True)
    save(tmp_path / "net.onnx", gain=3, **options)
    with pytest.raises(convolt.ModelError, match=r"net\.onnx: it differs from the file that the pickled model"):
        pool.submit(model, X).result()
    assert pool.submit(abs, -1).result() == 1
