import os
from dataclasses import replace

import numpy as np
import pytest

from convolt import DeviceError
from convolt.lang import Kernel, lanes
from convolt.scalar.dtypes import DType
from tests.support import launch


def test_the_validation_layer_is_listening(vulkan, validation_log):
    if "validation" not in os.environ.get("VK_INSTANCE_LAYERS", ""):
        pytest.skip("VK_INSTANCE_LAYERS does not name the validation layer")
    import vulkan as vk

    buffer = vk.vkCreateBuffer(vulkan.handle, vk.VkBufferCreateInfo(size=16, usage=0), None)
    vk.vkDestroyBuffer(vulkan.handle, buffer, None)
    assert "VUID-VkBufferCreateInfo" in validation_log.read()


@pytest.mark.filterwarnings("ignore:overflow")
def test_fp16_is_rounded_to_nearest_without_the_fp16_type(vulkan, monkeypatch):
    monkeypatch.setattr(vulkan, "dialect", replace(vulkan.dialect, float16=False))
    k = Kernel()
    k.buffer(1, DType.F16)[lanes(64)] = k.buffer(0, DType.F32)[lanes(64)]
    x = np.random.default_rng(0).normal(0, 100, 64).astype(np.float32)
    x[:8] = 65519, 65520, -1e9, 1 + 2**-11, 1 + 3 * 2**-11, np.inf, np.nan, -0.0
    np.testing.assert_array_equal(launch(vulkan, k.finish("test"), [x, np.zeros(64, "f2")])[1], x.astype("f2"))


def test_a_matrix_unit_that_multiplies_wrongly_is_not_used(vulkan, monkeypatch):
    from convolt.backends.vulkan.matrices import discover_matrix_unit

    shape, threads = vulkan.adapter.matrix_shape, vulkan.machine.subgroup_size
    assert bool(vulkan.machine.matrix_units) == bool(shape)
    if shape:
        monkeypatch.setattr(Kernel, "multiply_fragments", lambda k, a, b, sums: sums)
        assert discover_matrix_unit(vulkan, shape, threads) is None


def test_running_out_of_memory_is_a_device_error(vulkan, monkeypatch):
    import vulkan as vk

    def exhausted(*arguments):
        raise vk.VkErrorOutOfDeviceMemory

    monkeypatch.setattr(vk, "vkAllocateMemory", exhausted)
    with pytest.raises(DeviceError, match="ran out of memory allocating 3 MiB"):
        vulkan.allocate(3 << 20)
