"""Tuning, with a clock that the tests set."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import convolt
from convolt.compiler.gpu_rules import GpuRules
from convolt.compiler.hopper_rules import HopperRules
from convolt.compiler.rules import Choice
from convolt.runtime import tuner
from convolt.runtime.tuner import Tuner
from tests.support import onnx_model, small_integers

SHAPE = (1, 8, 6, 10)


@pytest.fixture
def path(tmp_path, empty_cache):
    random = np.random.default_rng(0)
    weights = {"w": small_integers(random, 16, 8, 1, 1), "d": small_integers(random, 8, 1, 3, 3)}
    nodes = [
        make_node("Conv", ["x", "d"], ["a"], group=8),
        make_node("Conv", ["a", "w"], ["b"]),
        make_node("GlobalMaxPool", ["b"], ["y"]),
    ]
    onnx.save(onnx_model(nodes, {"x": [1, 8, "h", "w"]}, weights), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


@pytest.fixture(autouse=True)
def last_of_two_rivals_wins(monkeypatch):
    rivals = Tuner._rivals
    monkeypatch.setattr(Tuner, "_rivals", lambda self, sized: rivals(self, sized)[:2])
    monkeypatch.setattr(tuner._Bench, "seconds", lambda self, kernels: [1 / (1 + i) for i in range(len(kernels))])


def kernels(model, shape):
    return [each.launch.kernel for each in model.engine(np.zeros(shape, "f4")).plan([shape]).launches]


def test_winners_serve_later_loads_at_that_size_only(path, matrix_gpu):
    x, other = small_integers(np.random.default_rng(1), *SHAPE), (1, 8, 7, 11)
    before = convolt.load(path, matrix_gpu.info.id, "fp16")
    findings = list(Tuner(before.engine(x), [SHAPE]))
    assert [(each.candidates, each.wrong, each.seconds_after) for each in findings] == [(2, 0, 1 / 3)] * len(findings)
    after = convolt.load(path, matrix_gpu.info.id, "fp16")
    assert sum(a != b for a, b in zip(kernels(before, SHAPE), kernels(after, SHAPE), strict=True)) == len(findings) >= 3
    assert kernels(before, other) == kernels(after, other)
    assert np.array_equal(after(x), before(x))


def test_a_candidate_with_another_result_is_dropped(path, matrix_gpu, monkeypatch):
    def spoilt(self, kernel, arithmetic, sizes):
        if arithmetic:
            out = replace(kernel.problem.out, where=0)
            yield Choice(replace(kernel, problem=replace(kernel.problem, out=out)))

    for rules in (GpuRules, HopperRules):
        monkeypatch.setattr(rules, "alternatives", spoilt)
    model = convolt.load(path, matrix_gpu.info.id, "fp16")
    (finding,) = Tuner(model.engine(np.zeros(SHAPE, "f4")), [SHAPE])
    assert (finding.candidates, finding.wrong) == (1, 1)
    assert kernels(convolt.load(path, matrix_gpu.info.id, "fp16"), SHAPE) == kernels(model, SHAPE)
