"""Seeded random problems. Inputs are small integers, so every result must be exact."""

import numpy as np
import pytest

from convolt import ops
from convolt.compiler.cpu_rules import CpuRules
from convolt.compiler.gpu_rules import GpuRules
from convolt.compiler.rules import Choice
from convolt.kernels.depthwise import SlidingDepthwiseConv
from convolt.kernels.traversal import Traversal
from tests import reference
from tests.reference import FLOATS, assert_exact, channels_last, guarded, integers


def geometry(random, most_taps, least_padding=-1):
    """Spatial sizes, taps, and the options stride, padding and dilation, such that the result is not empty."""
    axes = random.integers(1, 4)
    taps = random.integers(1, [3, most_taps, most_taps][-axes:], endpoint=True)
    stride, dilation = random.choice([1, 1, 2, 3], axes), random.choice([1, 1, 1, 2, 5], axes)
    padding = random.integers(least_padding, 4, (axes, 2))
    size = (taps - 1) * dilation + 4 + random.integers(0, [3, 20, 40][-axes:])
    return size, taps, {"stride": stride.tolist(), "padding": padding.tolist(), "dilation": dilation.tolist()}


def in_some_layout(random, x):
    return channels_last(x) if random.random() < 0.5 else x


def along_channels(values, y):
    return values.astype("f8").reshape(-1, *[1] * (y.ndim - 2))


@pytest.mark.parametrize("seed", range(15))
def test_depthwise_conv(device, seed):
    random, dtype = np.random.default_rng(seed), FLOATS[seed % 3]
    mode = ["zeros", "zeros", "zeros", "replicate", "reflect"][seed % 5]
    size, taps, options = geometry(random, 9, least_padding=-1 if mode == "zeros" else 0)
    channels, multiplier = random.choice([1, 3, 8, 20, 64]), random.choice([1, 1, 2, 3])
    x = in_some_layout(random, integers(random, dtype, random.integers(1, 5), channels, *size))
    w, bias = integers(random, dtype, channels * multiplier, 1, *taps), integers(random, dtype, channels * multiplier)
    expected = reference.conv(x, w, **options, groups=channels, mode=mode)
    result = guarded(device, ops.depthwise_conv, x, w, bias, **options, padding_mode=mode)
    assert_exact(result, expected + along_channels(bias, expected), dtype)


@pytest.mark.parametrize("layout", [np.ascontiguousarray, channels_last])
@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (5, 2), (7, 1), (31, 1)])
def test_depthwise_sizes_around_the_tile(device, layout, taps, stride):
    """With so many channels that the device gets its largest tiles."""
    random, channels = np.random.default_rng(0), 16 * max(getattr(device.machine, "multiprocessors", 1), 16)
    w, options = (
        integers(random, "f2", channels, 1, taps, taps),
        {"stride": [stride] * 2, "padding": [[taps // 2] * 2] * 2},
    )
    for size in [(7, 15), (8, 16), (9, 17)][: 1 if taps > 7 else 3]:
        x = layout(integers(random, "f2", 2, channels, *np.multiply(size, stride)))
        expected = reference.conv(x, w, **options, dilation=(1, 1), groups=channels)
        assert_exact(guarded(device, ops.depthwise_conv, x, w, **options), expected, "f2")


@pytest.mark.parametrize(
    ("taps", "stride", "padding"), [((7, 7), 1, (3, 3)), ((6, 5), 2, (9, 0)), ((7, 4), 3, (-1, 2))]
)
def test_depthwise_strips_that_slide(device, monkeypatch, taps, stride, padding):
    """The kernel of large GPUs, in strips short enough for there to be several."""

    def choose(rules, problem, weights, sums):
        return [Choice(SlidingDepthwiseConv(problem, weights, sums, Traversal((1, 1, 5, 4), 1, 1), (True, True)))]

    for rules in (CpuRules, GpuRules):
        monkeypatch.setattr(rules, "depthwise", choose)
    random, options = np.random.default_rng(0), {"stride": [stride] * 2, "padding": [padding] * 2, "dilation": (1, 1)}
    x, w = integers(random, "f2", 2, 3, 37, 21), integers(random, "f2", 6, 1, *taps)
    result = ops.DepthwiseConv(w, **options, device=device.info.id)(x)
    assert_exact(result, reference.conv(x, w, **options, groups=3), "f2")


@pytest.mark.parametrize("seed", range(12))
def test_conv(device, seed):
    random, dtype = np.random.default_rng(100 + seed), FLOATS[seed % 3]
    mode = ["zeros", "zeros", "replicate", "reflect"][seed % 4]
    size, taps, options = geometry(random, 4, least_padding=-1 if mode == "zeros" else 0)
    groups, (inputs, outputs) = random.choice([1, 1, 2, 3]), random.choice([1, 3, 15, 16, 17, 32, 33], 2)
    x = in_some_layout(random, integers(random, dtype, random.integers(1, 3), groups * inputs, *size))
    w, bias = integers(random, dtype, groups * outputs, inputs, *taps), integers(random, dtype, groups * outputs)
    expected = reference.conv(x, w, **options, groups=groups, mode=mode)
    result = guarded(device, ops.conv, x, w, bias, **options, groups=groups, padding_mode=mode)
    assert_exact(result, expected + along_channels(bias, expected), dtype)


@pytest.mark.parametrize("seed", range(8))
def test_conv_transpose(device, seed):
    random, dtype = np.random.default_rng(200 + seed), FLOATS[seed % 3]
    size, taps, options = geometry(random, 4, least_padding=0)
    groups, inputs, outputs = random.choice([1, 2, 5]), random.choice([1, 3, 16]), random.choice([1, 3, 9])
    extra = [random.integers(stride) for stride in options["stride"]]
    x = in_some_layout(random, integers(random, dtype, 2, groups * inputs, *np.minimum(size + 3, 12)))
    w, bias = integers(random, dtype, groups * inputs, outputs, *taps), integers(random, dtype, groups * outputs)
    expected = reference.conv_transpose(x, w, **options, extra=extra, groups=groups)
    result = guarded(device, ops.conv_transpose, x, w, bias, **options, output_padding=extra, groups=groups)
    assert_exact(result, expected + along_channels(bias, expected), dtype)


def test_the_worked_examples(device):
    x = np.arange(16, dtype="f4").reshape(1, 1, 4, 4)
    for operator in (ops.conv, ops.depthwise_conv):
        y = guarded(device, operator, x, np.ones((1, 1, 3, 3), "f4"), stride=2, padding=((0, 1), (0, 1)))
        assert y.tolist() == [[[[45, 39], [66, 50]]]]
    x, w = np.arange(1, 4, dtype="f4").reshape(1, 3, 1, 1), np.arange(1, 7, dtype="f4").reshape(6, 1, 1, 1)
    assert guarded(device, ops.depthwise_conv, x, w).ravel().tolist() == [1, 2, 6, 8, 15, 18]
    y = guarded(
        device,
        ops.conv_transpose,
        np.ones((1, 3, 2, 2), "f4"),
        np.ones((3, 1, 4, 4), "f4"),
        stride=2,
        padding=1,
        groups=3,
    )
    assert np.array_equal(y, np.broadcast_to(np.outer([1, 2, 2, 1], [1, 2, 2, 1]), (1, 3, 4, 4)))


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize(("shape", "multiplier"), [((2, 6, 9, 11), 1), ((1, 3, 20), 3), ((4, 32, 40, 37), 1)])
def test_depthwise_conv_in_images(image_gpu, shape, multiplier, dtype):
    random, axes = np.random.default_rng(0), len(shape) - 2
    x, w = integers(random, dtype, *shape), integers(random, dtype, shape[1] * multiplier, 1, *[3] * axes)
    expected = reference.conv(x, w, [1] * axes, [(1, 1)] * axes, [1] * axes, shape[1])
    assert_exact(guarded(image_gpu, ops.depthwise_conv, x, w, padding=1, storage="image"), expected, dtype)


@pytest.mark.parametrize(
    ("layer", "function", "w_shape", "options"),
    [
        (ops.Conv, ops.conv, (10, 6, 3, 3), {"stride": 2}),
        (ops.DepthwiseConv, ops.depthwise_conv, (12, 1, 3, 3), {"padding": 1}),
        (ops.ConvTranspose, ops.conv_transpose, (6, 4, 3, 3), {"stride": 2}),
        (ops.MatMul, ops.matmul, (9, 5), {}),
        (ops.Scale, ops.scale, (6,), {}),
    ],
)
def test_a_layer_keeps_its_own_weights_and_gives_what_its_function_gives(device, layer, function, w_shape, options):
    random = np.random.default_rng(0)
    w = integers(random, "f2", *w_shape)
    packed = layer(changed := w.copy(), 1.0, **options, device=device.info.id, post=[abs])
    changed[...] = 0
    for x in (integers(random, "f2", 2, 6, 8, 9), channels_last(integers(random, "f2", 1, 6, 5, 9))):
        assert_exact(packed(x), function(x, w, 1.0, **options, device="cpu", post=[abs]), "f2")
