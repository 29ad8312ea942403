"""Devices that fail, or are too small."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import convolt
from convolt import ops
from convolt.backends import discovery
from convolt.runtime.dlpack import borrow
from convolt.runtime.pool import pool_of
from tests.support import onnx_model

X = np.random.default_rng(0).random((1, 3, 20, 20), "f4")


def raising(error):
    def fail(*arguments):
        raise error

    return fail


@pytest.fixture
def only_gpu(gpu, monkeypatch, empty_cache):
    """`gpu` is the one that "auto" tries before the CPU, even if it is a software one."""
    backend, info = gpu.info.id.partition(":")[0], replace(gpu.info, kind="discrete")
    monkeypatch.setattr(discovery, "BACKENDS", (backend, "cpu"))
    monkeypatch.setattr(discovery._backend(backend), "list_devices", lambda: [info])
    monkeypatch.setattr(
        discovery, "_open", lambda each, _, open=discovery._open: gpu if each == info else open(each, _)
    )
    discovery._first_sound.cache_clear()
    yield gpu
    discovery._first_sound.cache_clear()


def test_auto_takes_a_gpu_that_passes_its_check_and_checks_a_driver_once(only_gpu, monkeypatch):
    assert discovery.open_device("auto") is only_gpu
    discovery._first_sound.cache_clear()
    monkeypatch.setattr(only_gpu, "compile", raising(AssertionError))
    assert discovery.open_device("auto") is only_gpu


@pytest.mark.parametrize(
    ("method", "fault", "cause"),
    [
        ("compile", raising(convolt.DeviceError("the compiler has failed")), "the compiler has failed"),
        ("record", lambda commands: SimpleNamespace(launch=lambda memories: None), "a test kernel wrongly"),
    ],
    ids=["fails", "runs nothing"],
)
def test_auto_passes_over_a_gpu_that_fails_its_check_and_says_so_once(
    only_gpu, path, monkeypatch, method, fault, cause
):
    monkeypatch.setattr(only_gpu, method, fault)
    with pytest.warns(RuntimeWarning, match=f'"auto" passes over {only_gpu.info.id} .*{cause}') as caught:
        assert [convolt.load(path).device, convolt.find_device("auto").id] == ["cpu", "cpu"]
    assert len(caught) == 1


@pytest.mark.parametrize("backend", ["cuda", "vulkan", "opencl"])
def test_a_broken_driver_is_named_and_hides_no_other_device(backend, monkeypatch):
    monkeypatch.setattr(discovery._backend(backend), "list_devices", raising(AttributeError("undefined symbol")))
    message = f"the {backend} driver cannot list its devices .*undefined symbol.*; reinstall it"
    with pytest.warns(RuntimeWarning, match=message):
        assert "cpu" in [info.id for info in convolt.devices()]
    with pytest.raises(convolt.DeviceError, match=message):
        convolt.find_device(backend)


def lose(gpu, patch):
    """Have the driver's own wait answer as it does once the device is gone."""
    if gpu.info.id.startswith("vulkan"):
        import vulkan

        functions = {name: getattr(vulkan.lib, name) for name in ("vkGetSemaphoreCounterValue", "vkQueueSubmit")}
        functions |= {name: getattr(vulkan.lib, name) for name in dir(vulkan.lib) if name.endswith("CommandBuffer")}
        lib = SimpleNamespace(**functions, vkWaitSemaphores=lambda *_: vulkan.VK_ERROR_DEVICE_LOST)
        patch.setattr("convolt.backends.vulkan.queue.vk", SimpleNamespace(**vars(vulkan) | {"lib": lib}))
    elif gpu.info.id.startswith("opencl"):
        import pyopencl

        record = pyopencl._cl._ErrorRecord(routine="clFinish", code=pyopencl.status_code.OUT_OF_RESOURCES, msg="")
        patch.setattr(gpu, "_queue", SimpleNamespace(finish=raising(pyopencl.RuntimeError(record))))
    else:
        from convolt.backends.cuda import driver

        patch.setattr(driver.cu, "StreamSynchronize", raising(driver._error("StreamSynchronize", 719)))


def test_a_lost_device_is_an_error_with_a_way_out(gpu, path):
    model = convolt.load(path, gpu.info.id)
    y, _ = model(X), model(X)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(convolt.DeviceError, match=r"failed .*; restart the"):
        lose(gpu, patch)
        model(X)
    assert np.array_equal(model(X), y)


def test_a_model_lives_on_after_memory_has_run_out(device, path):
    model, allocate = convolt.load(path, device.info.id), device.allocate
    y, full = model(X), raising(convolt.DeviceError("it ran out of memory"))
    pool_of(device).clear()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(convolt.DeviceError, match="out of memory"):
        patch.setattr(device, "allocate", lambda nbytes: allocate(nbytes) if nbytes < 1 << 20 else full())
        model(np.ones((1, 3, 250, 250), "f4"))
    assert np.array_equal(model(X), y)


def test_more_memory_than_there_is_is_refused(device):
    with pytest.raises(convolt.DeviceError, match="too large for one allocation"):
        convolt.to_device(np.broadcast_to(np.uint8(0), device.limits.allocation_bytes + 1), device.info.id)
    if not device.info.id.startswith("vulkan"):  # where it is invalid even to ask
        with pytest.raises(convolt.DeviceError):
            device.allocate(1 << 50)


def test_the_cpu_refuses_a_call_whose_tensors_fit_only_one_by_one(cpu, path, monkeypatch):
    model = convolt.load(path, "cpu")
    monkeypatch.setattr(cpu, "info", replace(cpu.info, memory=3 << 20))
    with pytest.raises(convolt.DeviceError, match=r"needs \d+ MiB of memory, and there are 3; use a smaller input"):
        model(np.ones((1, 3, 250, 250), "f4"))


def outer_sum(folder, *nodes, **weights):
    """A model that goes on from `a[:, None] + b`."""
    model = onnx_model([make_node("Add", ["a", "b"], ["sum"]), *nodes], {"a": ["m", 1], "b": ["n"]}, weights)
    onnx.save(model, folder / "outer.onnx")
    return folder / "outer.onnx"


def test_a_stored_tensor_of_2_to_the_40_elements_is_refused(device, tmp_path):
    model = convolt.load(outer_sum(tmp_path, make_node("Relu", ["sum"], ["y"])), device.info.id)
    with pytest.raises(convolt.DeviceError, match="too large for the device"):
        model(np.ones((1 << 20, 1), "f4"), np.ones(1 << 20, "f4"))


@pytest.mark.parametrize("is_open", [True, False], ids=["open sizes", "fixed sizes"])
def test_places_past_2_to_the_31_in_a_tensor_that_is_never_stored_are_right_or_refused(device, tmp_path, is_open):
    rows, columns, step = 70_001, 65_537, 9_999_991
    nodes = make_node("Reshape", ["sum", "flat"], ["line"]), make_node("Slice", ["line", "z", "end", "z", "s"], ["y"])
    file = outer_sum(tmp_path, *nodes, flat=[-1], z=[0], end=[2**63 - 1], s=[step])
    a, b = np.arange(rows, dtype="f4")[:, None], np.arange(columns, dtype="f4") * 3
    try:
        y = convolt.load(file, device.info.id, input_shapes=None if is_open else {"a": a.shape, "b": b.shape})(a, b)
    except convolt.DeviceError as error:
        assert device.info.kind != "cpu" and "too large for the device" in str(error)
    else:
        row, column = np.divmod(np.arange(0, rows * columns, step), columns)
        assert np.array_equal(y, row + 3 * column)


def test_an_array_past_2_to_the_31_elements_is_right_on_the_cpu(request):
    """Without `--soak` a view takes only its first and last rows, so the pages between them never exist."""
    x = np.zeros((2**16 + 8, 2**15), np.int8)
    x[-1, -4:] = 1, 2, 3, 4
    view = x if request.config.getoption("--soak") else x[:: len(x) - 1]
    lent = SimpleNamespace(__dlpack__=view.__dlpack__, __dlpack_device__=view.__dlpack_device__)
    y = ops.scale(borrow(lent, "x")[0], np.full(2**15, 2, np.int8), out_dtype="int8").numpy()
    assert y[-1, -4:].tolist() == [2, 4, 6, 8] and np.count_nonzero(y) == 4


def test_a_mean_is_refused_if_its_count_would_wrap(device, tmp_path):
    model = convolt.load(outer_sum(tmp_path, make_node("ReduceMean", ["sum"], ["y"])), device.info.id)
    with pytest.raises(convolt.DeviceError, match="too large for the device"):
        model(np.ones((50_000, 1), "f4"), np.ones(50_000, "f4"))
