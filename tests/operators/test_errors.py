import numpy as np
import pytest

import convolt
from convolt import ops, post

X, W, M = np.ones((1, 4, 5, 5), "f4"), np.ones((6, 4, 3, 3), "f4"), np.ones((3, 4), "f4")
BYTES = ops.Quantized(W.astype("i1"), 1.0)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("x", lambda: ops.conv(M, W)),
        ("x", lambda: ops.conv(X.astype("f8"), W)),
        ("x", lambda: ops.conv(X.astype("i4"), W.astype("i4"))),
        ("x", lambda: ops.conv(X[..., :2], W)),
        ("x", lambda: ops.conv(X[..., :0], W, padding=2)),
        ("x", lambda: ops.conv(X, W, padding=5, padding_mode="reflect")),
        ("x", lambda: ops.conv(None, W)),
        ("x", lambda: ops.conv(ops.Quantized(X, 1.0), BYTES)),
        ("x.scale", lambda: ops.conv(ops.Quantized(X.astype("u1"), np.ones(4)), BYTES)),
        ("x.zero_point", lambda: ops.conv(ops.Quantized(X.astype("u1"), 1.0, 0.5), BYTES)),
        ("w", lambda: ops.conv(X, W[0])),
        ("w", lambda: ops.conv(X, W[:, :3])),
        ("w", lambda: ops.conv(X, W.astype("f2"))),
        ("w", lambda: ops.conv(X, BYTES)),
        ("w", lambda: ops.conv_transpose(X, W)),
        ("w", lambda: ops.depthwise_conv(X, W[:, :1])),
        ("w", lambda: ops.depthwise_conv(X, W[:4])),
        ("w.scale", lambda: ops.conv(X.astype("i1"), ops.Quantized(BYTES.values, np.ones(4)))),
        ("bias", lambda: ops.conv(X, W, np.ones(5))),
        ("bias", lambda: ops.matmul(M, M.T, np.ones(4))),
        ("groups", lambda: ops.conv(X, W, groups=3)),
        ("stride", lambda: ops.conv(X, W, stride=0)),
        ("stride", lambda: ops.conv(X, W, stride=(1, 1, 1))),
        ("dilation", lambda: ops.conv(X, W, dilation=1.5)),
        ("padding", lambda: ops.conv(X, W, padding="same")),
        ("padding", lambda: ops.conv(X, W, padding=[(1, 1, 1), 1])),
        ("padding_mode", lambda: ops.conv(X, W, padding_mode="wrap")),
        ("output_padding", lambda: ops.conv_transpose(X, W[:4], output_padding=-1)),
        ("b", lambda: ops.matmul(M, M)),
        ("b", lambda: ops.matmul(np.ones((2, 3, 4), "f4"), np.ones((5, 4, 3), "f4"))),
        ("b", lambda: ops.matmul(M, M.T.astype("f2"))),
        ("accumulate", lambda: ops.matmul(M, M.T, accumulate="fp16")),
        ("scale", lambda: ops.scale(X, np.ones(5))),
        ("axis", lambda: ops.scale(X, 1, axis=4)),
        ("out", lambda: ops.scale(X, 1, out=M.copy())),
        ("out", lambda: ops.scale(X, 1, out=X.copy(), out_dtype="int8")),
        ("out", lambda: ops.scale(X, 1, out=np.broadcast_to(X, X.shape))),
        ("out", lambda: ops.scale(X, 1, out=X.tolist())),
        ("out", lambda: ops.scale(X, 1, post=[post.sum()])),
        ("out_dtype", lambda: ops.scale(X, 1, out_dtype="float64")),
        ("post array 0", lambda: ops.scale(X, 1, post=[post.add(M)])),
        ("post[1]", lambda: ops.scale(X, 1, post=[abs, lambda v: max(v, 0)])),
        ("post[0]", lambda: ops.scale(X, 1, post=[np.spacing])),
        ("post[0]", lambda: ops.scale(X, 1, post=["relu"])),
        ("post[0]", lambda: ops.scale(X, 1, post=[lambda v: 3])),
    ],
)
def test_a_mismatch_names_its_argument(name, call):
    with pytest.raises(convolt.InputError) as error:
        call()
    assert f'"{name}"' in str(error.value)


def test_arrays_on_two_devices_are_refused(gpu):
    here, there = convolt.to_device(X, "cpu"), convolt.to_device(W, gpu.info.id)
    with pytest.raises(convolt.InputError, match=f'"w" is on {gpu.info.id}, but "x" is on cpu'):
        ops.conv(here, there)
    with pytest.raises(convolt.InputError, match=f'"w" is on {gpu.info.id}, but "device" is cpu'):
        ops.conv(X, there, device="cpu")
    with pytest.raises(convolt.InputError, match='"x" is on cpu, but the layer is on'):
        ops.Conv(W, device=gpu.info.id)(here)


def test_images_need_floats_and_a_device_that_has_them(image_gpu):
    with pytest.raises(convolt.DeviceError, match="cpu has no images"):
        ops.scale(X, 1, storage="image", device="cpu")
    with pytest.raises(convolt.InputError, match='"x" cannot be kept in an image'):
        ops.scale(X.astype("i1"), 1, storage="image", device=image_gpu.info.id)
