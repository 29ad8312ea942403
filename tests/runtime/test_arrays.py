import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import convolt
from convolt import ops, post
from tests.reference import BFLOAT16
from tests.support import write_waifu2x

BASE = np.arange(2 * 6 * 4 * 10, dtype="f4").reshape(2, 6, 4, 10)
VIEWS = {
    "sliced": BASE[:, 1:, ::2, 3:],
    "reversed": BASE[..., ::-1],
    "transposed": BASE.transpose(3, 1, 0, 2),
    "broadcast": np.broadcast_to(BASE[:1, :, :1], BASE.shape),
    "big-endian": BASE.astype(">f4"),
    "unaligned": np.frombuffer(b"\0" + BASE.tobytes(), "f4", offset=1).reshape(BASE.shape),
    "empty": BASE[:0],
}


class Foreign:
    """An array of another library: all that it offers is DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("name", VIEWS)
def test_any_host_array_goes_in(device, name):
    x = VIEWS[name]
    on_device = convolt.to_device(x, device.info.id)
    assert (on_device.shape, on_device.dtype, on_device.device) == (x.shape, np.float32, device.info.id)
    assert np.array_equal(on_device.numpy(), x)
    assert np.array_equal(ops.scale(x, 2, device=device.info.id), 2 * x)


def test_an_empty_batch_gives_an_empty_result(device):
    assert ops.conv(BASE[:0], np.ones((3, 6, 3, 3), "f4"), device=device.info.id).shape == (0, 3, 2, 8)
    assert ops.depthwise_conv(BASE[:, :0], np.ones((0, 1, 3, 3), "f4"), device=device.info.id).shape == (2, 0, 2, 8)


def test_a_device_array_shares_nothing_with_the_host(device):
    host = BASE.copy()
    x = convolt.to_device(host, device.info.id)
    host[...] = x.numpy()[...] = 0
    assert np.array_equal(x.numpy(), BASE) and convolt.to_device(x, device.info.id) is x
    assert np.array_equal(convolt.to_device(x, "cpu").numpy(), BASE)


def test_out_may_be_a_view_or_overlap_the_input(device):
    whole, name = np.zeros((2, 6, 4, 20), "f4"), device.info.id
    ops.scale(BASE, 2, out=whole[..., ::2], device=name)
    assert np.array_equal(whole[..., ::2], 2 * BASE) and not whole[..., 1::2].any()
    w, line = np.ones((6, 1, 3, 3), "f4"), np.arange(5000, dtype="f4")
    for x in (BASE.copy(), convolt.to_device(BASE, name)):
        ops.depthwise_conv(x, w, padding=1, out=x, device=name)
        assert np.array_equal(np.asarray(x), ops.depthwise_conv(BASE, w, padding=1, device="cpu"))
    ops.scale(line[:-1], 1, out=line[1:], device=name)
    assert np.array_equal(line[1:], np.arange(4999))


def test_results_are_never_overwritten_by_later_calls(device):
    def count(start):
        results = [convolt.to_device(np.full(300, start, "f4"), device.info.id)]
        for _ in range(100):
            results.append(ops.scale(ops.scale(results[-1], 1), 1, 1))
        return [np.unique(each.numpy()).tolist() for each in results]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(count, range(3))) == [[[start + n] for n in range(101)] for start in range(3)]


def test_a_model_takes_and_gives_device_arrays(device, tmp_path):
    model, x = (
        convolt.load(write_waifu2x(tmp_path / "model.json"), device.info.id),
        np.random.default_rng(0).random((1, 9, 8, 3), "f4"),
    )
    y = model(convolt.to_device(x.transpose(0, 3, 1, 2), device.info.id))
    assert isinstance(y, convolt.DeviceArray) and np.array_equal(y.numpy(), model(x.transpose(0, 3, 1, 2)))


def test_dlpack_out_shares_memory_and_keeps_it_alive():
    x = convolt.to_device(BASE.transpose(0, 3, 1, 2), "cpu")
    view, alive = np.from_dlpack(x), weakref.ref(x)
    ops.scale(x, 2, out=x)
    del x
    gc.collect()
    assert alive() and np.array_equal(view, 2 * BASE.transpose(0, 3, 1, 2))
    del view
    assert not alive()


def test_dlpack_in_is_read_and_written_where_it_is(device):
    out = np.zeros((2, 6, 4, 20), "f4")
    ops.scale(
        Foreign(BASE[..., ::-1]), 2, post=[post.add(Foreign(BASE))], out=Foreign(out[..., 1::2]), device=device.info.id
    )
    assert np.array_equal(out[..., 1::2], 2 * BASE[..., ::-1] + BASE) and not out[..., ::2].any()


def test_bfloat16_passes_through_dlpack():
    result = ops.scale(Foreign(convolt.to_device(BASE.astype(BFLOAT16), "cpu")), 2, device="cpu")
    assert result.dtype == BFLOAT16 and np.array_equal(result, 2 * BASE.astype(BFLOAT16))


def test_an_array_that_cannot_be_shared_says_so(image_gpu):
    with pytest.raises(BufferError, match=r"\.numpy\(\) copies it"):
        convolt.to_device(BASE, image_gpu.info.id).__dlpack__()


def test_an_array_that_is_collected_in_a_cycle_leaves_the_pool_sound(device):
    x = np.arange(9999, dtype="f4")
    cycle = [convolt.to_device(x, device.info.id)]
    cycle[0].numpy()
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert np.array_equal(convolt.to_device(x, device.info.id).numpy(), x)
