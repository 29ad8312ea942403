"""What the operators should give, in plain NumPy with float64 sums, and the means to call them under guard."""

import ml_dtypes
import numpy as np

import convolt
from tests.support import guarded_memory, small_integers

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("f4"), np.dtype("f2"), BFLOAT16]


def conv(x, w, stride, padding, dilation, groups=1, mode="zeros"):
    """`padding` has a pair for each axis."""
    x, w, axes = x.astype("f8"), w.astype("f8"), x.ndim - 2
    grown = [(0, 0), (0, 0), *((max(a, 0), max(b, 0)) for a, b in padding)]
    x = np.pad(x, grown, {"zeros": "constant", "replicate": "edge"}.get(mode, mode))
    x = x[:, :, *(slice(max(-a, 0), n - max(-b, 0)) for (a, b), n in zip(padding, x.shape[2:], strict=True))]
    reach = [(n - 1) * d + 1 for n, d in zip(w.shape[2:], dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, range(2, x.ndim))
    windows = windows[:, :, *(slice(None, None, step) for step in (*stride, *dilation))]
    windows, w = windows.reshape(len(x), groups, -1, *windows.shape[2:]), w.reshape(groups, -1, *w.shape[1:])
    space, taps = "xyz"[:axes], "uvw"[:axes]
    y = np.einsum(f"ngc{space}{taps},goc{taps}->ngo{space}", windows, w, optimize=w.shape[2] > 1)
    return y.reshape(len(x), -1, *y.shape[3:])


def conv_transpose(x, w, stride, padding, extra, dilation, groups):
    """As a convolution, with flipped weights, of the input spread out by the stride."""
    spread = np.zeros((*x.shape[:2], *((n - 1) * s + 1 for n, s in zip(x.shape[2:], stride, strict=True))))
    spread[:, :, *(slice(None, None, s) for s in stride)] = x
    flipped = np.flip(w, range(2, w.ndim)).reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2)
    edges = [(n - 1) * d for n, d in zip(w.shape[2:], dilation, strict=True)]
    pads = [(edge - a, edge - b + e) for edge, (a, b), e in zip(edges, padding, extra, strict=True)]
    return conv(spread, flipped.reshape(-1, *flipped.shape[2:]), [1] * len(stride), pads, dilation, groups)


def integers(random, dtype, *shape):
    return small_integers(random, *shape).astype(dtype)


def channels_last(x):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


def guarded(device, operator, *arrays, **options):
    """The result of `operator` on copies of `arrays` on the device, in poisoned memory with guard bytes after each."""
    with guarded_memory(device):
        on_device = [convolt.to_device(x, device.info.id) if isinstance(x, np.ndarray) else x for x in arrays]
        return operator(*on_device, device=device.info.id, **options).numpy()


def assert_exact(result, expected, dtype):
    assert result.dtype == dtype and result.shape == expected.shape
    np.testing.assert_array_equal(result.astype("f8"), expected.astype(dtype).astype("f8"))
