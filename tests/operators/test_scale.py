import numpy as np
import pytest

import convolt
from convolt import ops
from tests.reference import FLOATS, assert_exact, guarded, integers


@pytest.mark.parametrize("seed", range(15))
def test_it_is_exact_along_any_axis(device, seed):
    random, dtype, rank = np.random.default_rng(seed), FLOATS[seed % 3], seed % 5 + 1
    shape = [*random.integers(1, 6, rank - 1), random.choice([1, 7, 8, 9, 255, 256, 257, 2048])]
    x, axis = integers(random, dtype, *shape).transpose(random.permutation(rank)), random.integers(-rank, rank)
    factor, bias = integers(random, dtype, 2, x.shape[axis])
    expected = np.moveaxis(np.moveaxis(x.astype("f8"), axis, -1) * factor.astype("f8") + bias.astype("f8"), -1, axis)
    assert_exact(guarded(device, ops.scale, x, factor, bias, axis=axis), expected, dtype)


def test_factors_can_be_numbers_lists_or_results(device):
    x, name = np.ones((2, 3, 2), "f4"), device.info.id
    computed = ops.scale(convolt.to_device(np.arange(3, dtype="f4"), name), 2)
    assert ops.scale(x, computed, [1, 0, 1]).numpy()[1, :, 1].tolist() == [1, 2, 5]
    assert ops.scale(x, np.arange(6.0).reshape(2, 3, 1), device=name)[..., 0].tolist() == [[0, 1, 2], [3, 4, 5]]


def test_in_place(device):
    host = np.arange(24, dtype="f4").reshape(2, 3, 4)
    expected, x = host * np.array([1, 2, 3])[:, None], convolt.to_device(host, device.info.id)
    assert ops.scale(x, [1, 2, 3], out=x) is x and np.array_equal(x.numpy(), expected)
    assert ops.scale(host, [1, 2, 3], out=host, device=device.info.id) is host and np.array_equal(host, expected)


@pytest.mark.parametrize(("shape", "axis"), [((7,), 0), ((3, 5, 9), 1), ((2, 3, 4, 70), -1), ((1, 1, 3, 3), 1)])
def test_arrays_stay_in_images_from_call_to_call(image_gpu, shape, axis):
    random = np.random.default_rng(0)
    host, factor = integers(random, "f2", *shape), integers(random, "f2", shape[axis])
    x = convolt.to_device(host, image_gpu.info.id, storage="image")
    y = ops.scale(ops.scale(x, factor, axis=axis, storage="image"), 3, axis=axis, storage="image", out=x)
    assert y is x and y.storage == "image"
    assert_exact(y.numpy(), np.moveaxis(np.moveaxis(host, axis, -1) * factor * 3, -1, axis), "f2")
    assert ops.scale(y, 1, axis=axis).storage == "buffer"


def test_an_image_rounds_as_a_buffer_does(image_gpu):
    x = np.random.default_rng(0).uniform(1, 9, (2, 5, 7)).astype("f2")
    assert_exact(guarded(image_gpu, ops.scale, x, 1.37, storage="image"), x.astype("f4") * np.float32(1.37), "f2")
