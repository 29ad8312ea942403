import numpy as np
import pytest

from convolt import InputError, ops, post

X = np.ones((2, 3, 5, 5), np.float32)
W = np.ones((2, 3, 1, 1), np.float32)
BYTES = np.ones((2, 2), np.int8)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("b.scale", lambda: ops.matmul(ops.Quantized(BYTES, 1.0), ops.Quantized(BYTES, np.ones((2, 1))))),
        ("bias", lambda: ops.matmul(BYTES, BYTES, ops.Quantized(BYTES[0], 100.0))),
        ("scale", lambda: ops.scale(X, None)),
        ("out", lambda: ops.scale(X, 2.0, out=np.lib.stride_tricks.as_strided(X.copy(), strides=(0, 100, 20, 4)))),
        ("out", lambda: ops.scale(X, 2.0, out=[1])),
        ("out_dtype", lambda: ops.scale(X, 2.0, out_dtype=np.floating)),
        ("out_dtype", lambda: ops.scale(X, 2.0, out_dtype=[1])),
        ("padding_mode", lambda: ops.conv(X, W, padding_mode=["zeros"])),
        ("groups", lambda: ops.conv(X, W, groups=[1])),
        ("stride", lambda: [ops.conv(X, W, stride=stride) for stride in (2, 2.0)]),
        ("transpose_a", lambda: ops.matmul(BYTES, BYTES, transpose_a="no")),
        (r"post\[0\]", lambda: ops.scale(X, 2.0, post=np.ones(3))),
        ("nonsense", lambda: post.leaky_relu(nonsense=0.5)),
    ],
)
def test_a_wrong_argument_is_named(name, call):
    with pytest.raises(InputError, match=f'"{name}"'):
        call()


def test_a_sum_of_nothing_keeps_its_scales():
    a, b = (ops.Quantized(np.zeros(shape, np.int8), 0.5) for shape in ((2, 0), (0, 2)))
    assert ops.matmul(a, b, np.int32([4, 8]), device="cpu").tolist() == [[1, 2], [1, 2]]


def test_a_layer_takes_an_empty_bias():
    layer = ops.MatMul(np.ones((3, 4), np.float32), np.ones((0, 4), np.float32), device="cpu")
    assert layer(np.ones((0, 3), np.float32)).shape == (0, 4)


def test_a_post_op_on_integer_sums_does_not_wrap_on_its_way_to_floats():
    a = np.full((1, 64), 127, np.int8)
    y = ops.matmul(a, a.T, post=[lambda v: v * v], out_dtype="float32", device="cpu")
    assert y[0, 0] == pytest.approx(float(64 * 127**2) ** 2)


@pytest.mark.parametrize(("a", "b"), [((16, 3), (3, 16)), ((5, 3), (3, 1)), ((5, 3), (3,))])
def test_images_hold_matrices_narrower_than_a_texel(image_gpu, a, b):
    a, b = (np.arange(np.prod(shape), dtype=np.float16).reshape(shape) % 7 for shape in (a, b))
    np.testing.assert_array_equal(ops.matmul(a, b, device=image_gpu.info.id, storage="image"), a @ b)


@pytest.mark.parametrize("out_dtype", [None, "float32"])
def test_nor_does_it_wrap_when_a_later_step_makes_the_floats(out_dtype):
    a = np.full((1, 64), 127, np.int8)
    y = ops.matmul(a, a.T, post=[lambda v: v * v * 0.5], out_dtype=out_dtype, device="cpu")
    assert y[0, 0] == pytest.approx(float(64 * 127**2) ** 2 / 2)
