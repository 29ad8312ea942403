"""Every back end gives the kernel language the same meaning."""

import math

import numpy as np
import pytest

from convolt.lang import Kernel, Role, concatenate, fma, lanes, parameter
from convolt.scalar.dtypes import DType
from convolt.scalar.functions import FUNCTIONS
from convolt.scalar.index import maximum, minimum
from tests.support import launch, small_integers

STORED = [dtype for dtype in DType if dtype not in (DType.BOOL, DType.INDEX)]


def apply(device, function, out_dtype, *arrays):
    """`function` of vectors of 4, one workgroup for each."""
    k = Kernel(is_on_cpu=device.info.kind == "cpu")
    (i,) = k.workgroup([len(arrays[0]) // 4])
    values = [k.buffer(slot, DType.of(array.dtype))[4 * i + lanes(4)] for slot, array in enumerate(arrays)]
    k.buffer(len(arrays), out_dtype)[4 * i + lanes(4)] = function(*values)
    return launch(
        device, k.finish("test"), [*arrays, np.zeros(len(arrays[0]), out_dtype.numpy)], (), len(arrays[0]) // 4
    )[-1]


ON_INTEGERS = {
    "quotient": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0,
    "remainder": lambda a, b: a % b if b else 0,
    "fmod": lambda a, b: abs(a) % abs(b) * (-1 if a < 0 else 1) if b else 0,
    "whole_power": lambda a, b: pow(a, b, 2**64) if b >= 0 else int(a ** (b % 2)) * (abs(a) == 1),
    "left_shift": lambda a, b: a << b,
    "right_shift": lambda a, b: a >> b,
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "bitwise_xor": lambda a, b: a ^ b,
}


@pytest.mark.parametrize("dtype", [DType.I32, DType.U32, DType.I64, DType.U64])
@pytest.mark.parametrize("name", ON_INTEGERS)
def test_a_function_of_integers_gives_what_python_does(device, name, dtype):
    random, (low, high) = np.random.default_rng(0), dtype.limits
    a = np.concatenate([random.integers(low, high, 28, dtype.numpy), np.array([low, high, 0, 1], dtype.numpy)])
    b = random.integers(-9 * (dtype.is_signed and "shift" not in name), 30, 32).astype(dtype.numpy)
    b[::7] = 0
    expected = np.array([ON_INTEGERS[name](int(x), int(y)) % 2**64 for x, y in zip(a, b, strict=True)], np.uint64)
    assert np.array_equal(apply(device, FUNCTIONS[name], dtype, a, b), expected.astype(dtype.numpy))


@pytest.mark.parametrize(
    "name",
    [
        "sin",
        "cos",
        "tan",
        "arcsin",
        "arccos",
        "arctan",
        "sinh",
        "cosh",
        "arcsinh",
        "arccosh",
        "arctanh",
        "log1p",
        "erf",
    ],
)
def test_a_function_is_close_to_the_true_one(device, name):
    x = np.concatenate([np.geomspace(1e-9, 80, 200), -np.geomspace(1e-9, 80, 200)]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = (np.vectorize(math.erf) if name == "erf" else getattr(np, name))(x.astype(np.float64))
    tolerance = 3e-6 if name in ("sin", "cos", "tan") else 0  # near their zeros, by the argument's own rounding
    np.testing.assert_allclose(apply(device, FUNCTIONS[name], DType.F32, x), expected, rtol=1e-5, atol=tolerance)


@pytest.mark.parametrize("name", sorted(set(FUNCTIONS) - {"where", *ON_INTEGERS}))
def test_a_function_gives_what_it_gives_in_numpy(device, name):
    function = FUNCTIONS[name]
    count = function.nin if isinstance(function, np.ufunc) else function.__code__.co_argcount
    special = [0.5, 1.5, 2.5, -0.5, -2.5, 0, np.inf, np.nan]
    x = np.concatenate([np.random.default_rng(0).normal(0, 3, 56), special]).astype(np.float32)
    arrays = [np.roll(x, 11 * number) for number in range(count)]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(
            apply(device, function, DType.F32, *arrays),
            function(*arrays),
            rtol=1e-6,
            atol=2e-7 * (name in ("gelu", "hard_swish")),
        )


@pytest.mark.parametrize("function", [np.exp, np.expm1, np.log, np.tanh])
def test_a_transcendental_function_is_accurate_over_the_whole_range(device, function):
    sizes = np.concatenate(
        [np.geomspace(1e-37, 1e38, 500), np.linspace(0.01, 87, 1494), [0, 88.7, 88.8, 110, np.inf, 1]]
    )
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(apply(device, function, DType.F32, x), expected, rtol=2e-6, atol=2e-38)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integer_arithmetic_wraps_and_knows_its_sign(device, dtype):
    def function(a, b):
        return np.where(a < b, (a * b - 3) ^ (a >> 3), np.where((a >= b) & (a != b), -(b << 2) | 5, abs(a) & b))

    a, b = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 64)).astype(dtype)
    b[::5] = a[::5]
    assert np.array_equal(apply(device, function, DType.of(dtype), a, b), function(a, b))


@pytest.mark.parametrize("source", STORED)
def test_types_convert_as_in_numpy(device, source):
    x = (np.random.default_rng(0).random(8) * 127).astype(source.numpy)
    if source.numpy.kind == "i":
        x[::2] *= -1
    k = Kernel()
    for slot, target in enumerate(STORED, start=1):
        k.buffer(slot, target)[lanes(8)] = k.buffer(0, source)[lanes(8)]
    _, *results = launch(device, k.finish("test"), [x, *(np.zeros(8, target.numpy) for target in STORED)])
    for result in results:
        assert np.array_equal(result, x.astype(result.dtype))


@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16])
def test_narrow_floats_round_to_nearest_even(device, dtype):
    x = np.array([1 + 2**-11, 1 + 3 * 2**-11, -1 - 2**-11 - 2**-20, 0.1, 65504, 1e6, -np.inf, np.nan], np.float32)
    x = np.concatenate([x, np.array([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8 - 2**-20, 3.4e38], np.float32)])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(
            apply(device, lambda v: v, dtype, x).astype("f4"), x.astype(dtype.numpy).astype("f4")
        )


@pytest.mark.parametrize("dtype", [DType.U8, DType.F16, DType.F32])
@pytest.mark.parametrize("start", [0, 1, 2, 4])
def test_unaligned_and_masked_accesses_touch_only_their_own_elements(device, dtype, start):
    k = Kernel(parameters=1)
    i = start + lanes(16)
    loaded = k.buffer(0, dtype).load(i, i < parameter(0))
    k.buffer(1, dtype).store(i + 8, concatenate([loaded[::-1][:3], loaded[3:]]), i < parameter(0) + 2)
    x = np.arange(1, 33).astype(dtype.numpy)
    expected, loaded = np.full(32, 99, dtype.numpy), np.where(np.arange(32) < 13, x, 0)[start : start + 16]
    expected[start + 8 : 23] = np.concatenate([loaded[::-1][:3], loaded[3:]])[: 15 - start]
    assert np.array_equal(launch(device, k.finish("test"), [x, np.full(32, 99, dtype.numpy)], [13])[1], expected)


def test_indices_divide_as_in_python(device):
    k = Kernel(parameters=1)

    def formulas(i, n):
        return [i // 4, i % 4, i // 3, i % 3, i // n, i % n, minimum(i, n), maximum(i, -n), 5 * (i < n)]

    (number,) = k.workgroup([40])
    k.buffer(0, DType.I32)[9 * number + lanes(9)] = concatenate(
        [k.value(x) for x in formulas(number - 20, parameter(0))]
    )
    (result,) = launch(device, k.finish("test"), [np.zeros((40, 9), np.int32)], [7], 40)
    assert result.tolist() == [formulas(i, 7) for i in range(-20, 20)]


def test_loops_and_branches_carry_variables(device):
    k = Kernel(parameters=1)
    (count,) = k.workgroup([6])
    x, total = k.buffer(0, DType.F32), k.variable(k.constant(0, lanes=2))
    for i, j in k.loops(count - 1, parameter(0)):
        for is_even in k.cases(j % 2 < 1):
            total.value = fma(x[i], 2, total.value) if is_even else total.value - x[j + lanes(2)]
        with k.when(x[j] > 2):
            total.value += 100
    k.buffer(1, DType.F32)[count] = total.value.reduce()
    values = np.arange(1, 9, dtype=np.float32)
    expected = [sum(8 * values[i] - values[1] - values[2] + 200 for i in range(count - 1)) for count in range(6)]
    assert launch(device, k.finish("test"), [values, np.zeros(6, np.float32)], [3], 6)[1].tolist() == expected


def test_more_workgroups_than_one_axis_holds(device):
    k, count = Kernel(), 2 * 65535 + 1
    (i,) = k.workgroup([count])
    k.buffer(0, DType.I32)[i] = k.value(i)
    assert np.array_equal(launch(device, k.finish("test"), [np.zeros(count, np.int32)], (), count)[0], np.arange(count))


def test_threads_exchange_through_shared_memory(gpu):
    k = Kernel(threads=64)
    x, shared = k.buffer(0, DType.F16), k.shared(DType.F16, 512)
    shared[8 * k.thread + lanes(8)] = x[8 * k.thread + lanes(8)]
    k.barrier()
    k.buffer(1, DType.F16)[2 * k.thread + lanes(2)] = shared[510 - 8 * k.thread + lanes(2)]
    values = np.arange(512, dtype=np.float16)
    result = launch(gpu, k.finish("test"), [values, np.zeros((64, 2), np.float16)])[1]
    assert np.array_equal(result, values.reshape(64, 8)[::-1, 6:])


def test_the_matrix_unit_multiplies_fragments_laid_out_as_it_says(matrix_gpu):
    unit = matrix_gpu.machine.matrix_unit(DType.F16)
    k = Kernel(unit.threads, matrix_unit=unit)

    def places(role):
        layout = unit.layout(role)
        return [r * unit.shape(role)[1] + c for r, c in (layout.place(k.thread, e) for e in range(layout.elements))]

    a, b, sums = (
        concatenate([k.buffer(slot, unit.dtype(role))[place] for place in places(role)]).recast(role)
        for slot, role in enumerate(Role)
    )
    total = k.multiply_fragments(a, b, sums).recast(None)
    for element, place in enumerate(places(Role.SUMS)):
        k.buffer(2, DType.F32)[place] = total[element]
    random = np.random.default_rng(0)
    a, b, sums = (small_integers(random, *unit.shape(role)).astype(unit.dtype(role).numpy) for role in Role)
    assert np.array_equal(launch(matrix_gpu, k.finish("test"), [a, b, sums])[2], sums + a @ b.T)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.float16])
@pytest.mark.parametrize(
    "place",
    [
        lambda i: i,
        lambda i: 2 * i + 1,
        lambda i: i // 2,
        lambda i: 15 - i,
        lambda i: i % 4 * 4 + i // 4,
        lambda i: 9 * i,
    ],
    ids=["run", "strided", "repeated", "reversed", "transposed", "scattered"],
)
def test_a_condition_holds_lane_by_lane(device, dtype, place):
    """The vector runs over both ends of its buffer, where nothing may be touched."""
    k, x = Kernel(parameters=2, is_on_cpu=device.info.kind == "cpu"), np.arange(1, 12).astype(dtype)
    source, target = (k.buffer(slot, DType.of(x.dtype)) for slot in range(2))
    i, j = place(lanes(16)) - parameter(0), lanes(16) - parameter(0)
    value = source.load(i, (i >= 0) & (i < parameter(1)) & (lanes(16) % 8 < 7))
    target.store(j, value, (j >= 0) & (j < parameter(1)))
    _, result = launch(device, k.finish("test"), [x, np.full_like(x, 99)], (3, len(x)))
    wanted = [(place(lane) - 3, lane % 8 < 7) for lane in range(3, 3 + len(x))]
    assert result.tolist() == [x[i] if is_kept and 0 <= i < len(x) else 0 for i, is_kept in wanted]
