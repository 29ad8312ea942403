import threading
import time

import numpy as np
import pytest

from convolt import Upscaler
from convolt.upscaling.devices import Devices
from convolt.upscaling.raster import Raster
from tests.upscaling import networks


def test_the_oldest_picture_gets_the_next_turn():
    devices, order = Devices("cpu"), []

    def wait_for_turn(rank):
        with devices._turn(rank):
            order.append(rank)

    threads = [threading.Thread(target=wait_for_turn, args=[rank]) for rank in (3, 1, 2)]
    with devices._turn(0):
        for thread in threads:
            thread.start()
        while len(devices._waiting) < len(threads):
            time.sleep(0.001)
    for thread in threads:
        thread.join()
    assert order == [1, 2, 3]


def test_work_can_be_given_up_between_two_tiles_and_the_device_is_free_again(tmp_path):
    upscaler, picture = Upscaler(networks.nearest(tmp_path / "m.onnx"), device="cpu", tile=2), networks.noise(2, 40, 3)
    calls = []

    def checkpoint():
        calls.append(None)
        if len(calls) > 3:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        upscaler.enlarge(Raster.of(picture), (4, 80), checkpoint).pixels()
    assert len(calls) <= 5 and np.array_equal(upscaler(picture), networks.doubled(picture))
