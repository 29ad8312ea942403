import numpy as np
import pytest

from convolt import ops
from tests.reference import FLOATS, assert_exact, guarded, integers

#: Below, at and above the sides of every tile.
SIDES = [1, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129]
BATCHES = [((), ()), ((), ()), ((3,), ()), ((), (2,)), ((2, 3), (2, 3)), ((2, 1), (3,)), ((1,), (2, 1))]


@pytest.mark.parametrize("seed", range(14))
def test_it_is_exact(device, seed):
    random, dtype, batches = np.random.default_rng(seed), FLOATS[seed % 3], BATCHES[seed % len(BATCHES)]
    (m, n, k), (flip_a, flip_b) = random.choice(SIDES, 3), random.random(2) < 0.5
    a, b, bias = (
        integers(random, dtype, *batches[0], m, k),
        integers(random, dtype, *batches[1], k, n),
        integers(random, dtype, n),
    )
    given = [np.ascontiguousarray(x.mT) if flip else x for x, flip in ((a, flip_a), (b, flip_b))]
    result = guarded(device, ops.matmul, *given, bias, transpose_a=flip_a, transpose_b=flip_b)
    assert_exact(result, a.astype("f8") @ b.astype("f8") + bias.astype("f8"), dtype)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((0, 4), (4, 3)),
        ((2, 4), (4, 0)),
        ((3, 0), (0, 2)),
        ((0, 2, 3), (1, 3, 4)),
    ],
    ids=str,
)
def test_vectors_and_empty_matrices_are_as_in_numpy(device, a, b):
    random = np.random.default_rng(0)
    a, b = integers(random, "f4", *a), integers(random, "f4", *b)
    bias = integers(random, "f4", *np.shape(a @ b)) + 1
    assert_exact(guarded(device, ops.matmul, a, b, np.asarray(bias)), np.asarray(a @ b + bias), "f4")


def test_sums_are_fp32_unless_fp16_is_allowed(device):
    a, b = np.ones((4, 4096), "f2"), np.ones((4096, 8), "f2")
    assert np.all(guarded(device, ops.matmul, a, b) == 4096)  # in fp16, 2048 + 1 is 2048
    random = np.random.default_rng(0)
    a, b = integers(random, "f2", 37, 65), integers(random, "f2", 65, 19)
    assert_exact(guarded(device, ops.matmul, a, b, accumulate="fp16"), a.astype("f8") @ b, "f2")


def test_fp32_is_not_rounded_to_fewer_bits(device):
    a, b = np.random.default_rng(0).normal(size=(2, 70, 70)).astype("f4")
    expected = a.astype("f8") @ b
    assert np.linalg.norm(guarded(device, ops.matmul, a, b) - expected) < 1e-6 * np.linalg.norm(expected)


@pytest.mark.parametrize(("m", "n", "k", "dtype"), [(33, 2, 9, "f4"), (20, 37, 18, "f2")])
def test_in_images(image_gpu, m, n, k, dtype):
    random = np.random.default_rng(0)
    a, b, bias = integers(random, dtype, 2, m, k), integers(random, dtype, k, n), integers(random, dtype, n)
    assert_exact(guarded(image_gpu, ops.matmul, a, b, bias, storage="image"), a.astype("f8") @ b + bias, dtype)


def test_an_infinite_weight_gives_infinity(device):
    b = np.ones((200, 3), "f2")
    b[-1, 0] = np.inf
    assert ops.matmul(np.ones((1, 200), "f2"), b, device=device.info.id).tolist() == [[np.inf, 200, 200]]
