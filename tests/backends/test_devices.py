import os
import subprocess
import sys

import numpy as np
import pytest

import convolt
from convolt.backends.device import Copy, Dispatch, Span
from convolt.lang import Kernel
from convolt.scalar.dtypes import DType


def reversing(device, count):
    """Adds one to each element and reverses their order, so that a launch depends on all of the one before."""
    k = Kernel()
    (i,) = k.workgroup([count])
    k.buffer(1, DType.I32)[i] = k.buffer(0, DType.I32)[count - 1 - i] + 1
    executable, (a, b) = device.load(device.compile(k.finish("test"))), (Span(slot, 0, 4 * count) for slot in range(2))
    return device.record([Dispatch(executable, (a, b), (), count), Dispatch(executable, (b, a), (), count)] * 5)


def test_a_recording_runs_in_order_on_whichever_memories_it_is_given(device):
    recording, starts = reversing(device, 1000), [np.arange(1000, dtype=np.int32) * n for n in range(12)]
    memories = [[device.upload(start), device.allocate(4000)] for start in starts]
    for pair in memories * 8:
        recording.launch(pair)
    for start, (memory, _) in zip(starts, memories, strict=True):
        assert np.array_equal(device.download(memory).view(np.int32), start + 80)


def test_a_profile_has_a_time_for_each_command(device):
    times = reversing(device, 1000).profile([device.allocate(4000), device.allocate(4000)])
    assert len(times) == 10 and min(times) >= 0 and sum(times) > 0


def test_a_copy_moves_just_its_span(device):
    data = np.random.default_rng(0).integers(0, 256, 200_000, np.uint8)
    source, target = device.upload(data), device.upload(np.zeros_like(data))
    device.record([Copy(Span(0, 7, 150_001), Span(1, 300, 150_001))]).launch([source, target])
    assert np.array_equal(device.download(target), np.pad(data[7:150_008], (300, 49_699)))


def test_auto_never_takes_a_software_driver():
    assert convolt.find_device("auto").kind != "software"


@pytest.mark.parametrize("name", ["vulkan:99", "cpu:1", "tpu", "", "auto:0"])
def test_a_missing_device_is_an_error_that_lists_the_others(name):
    with pytest.raises(convolt.DeviceError, match=r"was not found \(this machine has .*cpu"):
        convolt.find_device(name)


def test_without_a_vulkan_driver_there_is_still_the_cpu(tmp_path):
    environment = os.environ | dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(tmp_path / "none.json"))
    script = "import convolt; print(*(info.id for info in convolt.devices()))"
    listed = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True).stdout
    assert "cpu" in listed and "vulkan" not in listed
