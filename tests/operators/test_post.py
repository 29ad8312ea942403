import math

import numpy as np
import pytest

import convolt
from convolt import ops, post
from tests import reference
from tests.reference import guarded, integers

SHAPE = (2, 6, 5, 9)
RANDOM = np.random.default_rng(0)
FULL, ROW, SLOPES = (RANDOM.normal(size=shape).astype("f4") for shape in (SHAPE, SHAPE[-1:], SHAPE[1]))


def own_function(v):
    return np.where((v > 1) | (v < -2), np.tanh(v) ** 3, np.sqrt(abs(v) + 1) - np.clip(v, -1, 0.5) / 2) + np.log(
        2 + v**2
    )


#: Each step, and what it means.
STEPS = [
    (post.relu, lambda v: np.maximum(v, 0)),
    (post.leaky_relu(0.2), lambda v: np.where(v < 0, 0.2 * v, v)),
    (post.prelu(SLOPES), lambda v: np.where(v < 0, SLOPES[:, None, None] * v, v)),
    (post.clamp(-1, 2.5), lambda v: v.clip(-1, 2.5)),
    (post.sigmoid(), lambda v: 1 / (1 + np.exp(-v))),
    (post.tanh, np.tanh),
    (post.swish, lambda v: v / (1 + np.exp(-v))),
    (post.hard_swish, lambda v: v * (v + 3).clip(0, 6) / 6),
    (post.gelu, lambda v: v * (1 + np.vectorize(math.erf)(v / 2**0.5)) / 2),
    (post.elu(alpha=0.7), lambda v: np.where(v < 0, 0.7 * np.expm1(v), v)),
    (post.add(FULL), lambda v: v + FULL),
    (post.subtract(ROW), lambda v: v - ROW),
    (post.multiply(FULL[:, :1]), lambda v: v * FULL[:, :1]),
    (post.minimum(FULL[0, :, :1, :1]), lambda v: np.minimum(v, FULL[0, :, :1, :1])),
    (post.maximum(-0.25), lambda v: np.maximum(v, -0.25)),
    (own_function, own_function),
    (lambda v: ROW * v - 1 / (1 + v * v), lambda v: ROW * v - 1 / (1 + v * v)),
]
#: Each operator with inputs that give a result of `SHAPE`.
CALLS = [
    (ops.scale, [SHAPE, (6,)], {}),
    (ops.conv, [(2, 4, 5, 9), (6, 4, 3, 3)], {"padding": 1}),
    (ops.depthwise_conv, [(2, 3, 7, 11), (6, 1, 3, 3)], {}),
    (ops.conv_transpose, [(2, 3, 3, 5), (3, 6, 3, 3)], {"stride": 2, "padding": 1}),
    (ops.matmul, [(2, 6, 5, 4), (4, 9)], {}),
]


@pytest.mark.parametrize("seed", range(10))
def test_a_chain_runs_in_order(device, seed):
    random, (operator, shapes, options) = np.random.default_rng(seed), CALLS[seed % len(CALLS)]
    arrays = [integers(random, "f4", *shape) / 4 for shape in shapes]
    chain = [STEPS[i] for i in (2 * seed % len(STEPS), (2 * seed + 1) % len(STEPS), *random.choice(len(STEPS), 2))]
    if operator is ops.matmul:  # whose channels are the last axis
        chain = [step for step in chain if step is not STEPS[2]]
    expected = operator(*arrays, **options, device="cpu").astype("f8")
    for _, meaning in chain:
        expected = meaning(expected)
    result = guarded(device, operator, *arrays, **options, post=[step for step, _ in chain])
    np.testing.assert_allclose(result, expected, rtol=1e-5, atol=2e-6)


def test_a_chain_adds_no_kernel(cpu, monkeypatch):
    recorded, record = [], cpu.record
    monkeypatch.setattr(cpu, "record", lambda commands: recorded.append(commands) or record(commands))
    layer = ops.Conv(np.ones((6, 6, 1, 1), "f4"), device="cpu", post=[step for step, _ in STEPS])
    assert layer(FULL).shape == SHAPE and [len(commands) for commands in recorded] == [1]


def test_a_function_is_traced_anew_at_each_call():
    x = np.ones(3, "f4")
    assert [ops.scale(x, 1, post=lambda v, n=n: v * n + n * x, device="cpu")[0] for n in (1, 2, 1)] == [2, 4, 2]


def test_a_sum_into_out(device):
    x, before = np.ones((1, 2, 3, 3), "f4"), np.arange(18, dtype="f4").reshape(1, 2, 3, 3)
    for out in (convolt.to_device(before, device.info.id), before.copy()):
        ops.conv(
            x, np.ones((2, 2, 1, 1), "f4"), post=[post.sum(0.5), post.clamp(high=9)], out=out, device=device.info.id
        )
        assert np.array_equal(np.asarray(out), np.minimum(2 + 0.5 * before, 9))


@pytest.mark.parametrize("source", reference.FLOATS)
@pytest.mark.parametrize(
    ("dtype", "expected"), [("int8", [0, 2, 2, 0, -2, 127, -128, 127, 0]), ("uint8", [0, 2, 2, 0, 0, 200, 0, 255, 0])]
)
def test_integers_are_rounded_to_even_and_saturated(device, source, dtype, expected):
    x = np.array([0.5, 1.5, 2.5, -0.5, -1.5, 200, -300, np.inf, np.nan], "f4").astype(source)
    result = guarded(device, ops.scale, x, 1, out_dtype=dtype)
    assert result.dtype == dtype and result.tolist() == expected


def test_a_wider_result_is_not_rounded_to_the_inputs_type(device):
    a, b = np.array([[2048, 1]], "f2"), np.array([[64], [1]], "f2")
    assert guarded(device, ops.matmul, a, b, out_dtype=np.float32).tolist() == [[131073]]
