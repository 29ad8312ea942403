import numpy as np
import pytest

from convolt import ops, post
from tests import reference
from tests.reference import assert_exact, guarded


def bytes_of(random, dtype, *shape):
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def test_sums_of_bytes_are_exact_past_the_range_of_a_float(device):
    random = np.random.default_rng(0)
    a, b = random.integers(250, 256, (5, 3001), np.uint8), random.integers(-128, -120, (3001, 11), np.int8)
    bias = random.integers(-9, 9, 11, np.int32)
    assert_exact(guarded(device, ops.matmul, a, b, bias, post=[abs]), abs(a.astype("i8") @ b + bias), "i4")


@pytest.mark.parametrize("types", [("u1", "i1"), ("i1", "u1")], ids=str)
@pytest.mark.parametrize("operator", [ops.conv, ops.depthwise_conv, ops.conv_transpose])
def test_zero_points_and_scales_for_each_channel(device, operator, types):
    """The scales are powers of two, so that all rounding is the operator's own."""
    random, options = np.random.default_rng(0), {"stride": (1, 1), "padding": [(1, 1), (2, 0)], "dilation": (1, 1)}
    w_shape = {ops.conv: (10, 5, 3, 3), ops.depthwise_conv: (10, 1, 3, 3), ops.conv_transpose: (5, 10, 3, 3)}[operator]
    x, w, w_zero = (
        bytes_of(random, types[0], 2, 5, 6, 9),
        bytes_of(random, types[1], *w_shape),
        bytes_of(random, types[1], 10),
    )
    w_scale, bias, column = 2.0 ** random.integers(-9, -6, 10), random.integers(-9, 9, 10) / 4, (-1, 1, 1)
    if operator is ops.conv_transpose:
        sums = reference.conv_transpose(
            x - 7.0, w - w_zero.reshape(column).astype("f8"), **options, extra=(0, 0), groups=1
        )
    else:
        sums = reference.conv(x - 7.0, w - w_zero.reshape(*column, 1).astype("f8"), **options, groups=5 // w_shape[1])
    real = sums * 0.25 * w_scale.reshape(column) + bias.reshape(column)

    factors = ops.Quantized(x, 0.25, 7), ops.Quantized(w, w_scale, w_zero)
    assert_exact(operator(*factors, bias, **options, device=device.info.id), real, "f4")
    result = operator(*factors, bias, **options, post=[post.quantize(0.5, 3)], out_dtype="int8", device=device.info.id)
    assert_exact(result, (np.rint(real / 0.5) + 3).clip(-128, 127), "i1")


def test_a_matrix_product_has_scales_for_rows_and_columns(device):
    random = np.random.default_rng(0)
    a, b, rows, columns = bytes_of(random, "i1", 7, 20), bytes_of(random, "i1", 9, 20), np.arange(7.0), np.arange(9.0)
    factors, bias = (ops.Quantized(a, rows, np.arange(7)), ops.Quantized(b, columns, -3)), np.arange(9, dtype="i4")
    expected = ((a - rows[:, None]) @ (b.T + 3.0) + bias) * np.outer(rows, columns)
    assert_exact(ops.matmul(*factors, bias, transpose_b=True, device=device.info.id), expected, "f4")


def test_depthwise_and_scale_take_an_input_with_a_scale_for_each_channel(device):
    x, name = ops.Quantized(np.full((1, 2, 1), 10, "u1"), [1, 2], [4, 5]), device.info.id
    assert ops.depthwise_conv(x, np.arange(4, dtype="i1").reshape(4, 1, 1), device=name).ravel().tolist() == [
        0,
        6,
        20,
        30,
    ]
    assert ops.scale(x, [2, 3], 1, device=name).ravel().tolist() == [13, 31]
