import json
from pathlib import Path

import pytest

from convolt.cli import timing
from convolt.runtime.model import KernelTime, Model

pytestmark = pytest.mark.usefixtures("small_network")


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """The types of the inputs so far. The clock advances by 1/256 s for each call, and for nothing else."""
    calls, call = [], Model.__call__
    monkeypatch.setattr(Model, "__call__", lambda model, x: calls.append(type(x).__name__) or call(model, x))
    monkeypatch.setattr(timing, "perf_counter", lambda: len(calls) / 256)
    return calls


def test_it_warms_up_and_times_both_kinds_of_call_and_each_kernel(convolt_command, device, calls):
    lines = convolt_command("bench net.onnx --shape 1x3x8x8 --seconds 0", device=device.info.id)
    assert calls == ["ndarray", *["DeviceArray"] * (128 + 3 * 2), *["ndarray"] * 3]
    assert lines[-2:] == [["on", "the", "device", "3.906", "ms"], ["array", "to", "array", "3.906", "ms"]]
    assert lines[1][:4] == ["0", "conv", "3x3", "3>4"]


def test_the_table_and_the_trace_follow_from_the_kernels_times(convolt_command, monkeypatch):
    kernels = [KernelTime("a", 3e-3, 6 * 10**9, 3 * 10**6), KernelTime("b", 0, 0, 0), KernelTime("c", 1e-3, 0, 10**6)]
    monkeypatch.setattr(Model, "profile", lambda *_: kernels)
    lines = convolt_command("bench net.onnx --shape 1x3x8x8 --seconds 0 --trace trace.json")
    assert lines[1] == ["0", "a", "3.000", "75.0%", "2.000", "1.0"]
    assert lines[4] == ["all", "4.000", "100.0%", "1.500", "1.0"]
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    slices = [(each["name"], each["ts"], each["dur"]) for each in events if each["ph"] == "X"]
    assert slices == [("a", 0, 3000), ("b", 3000, 0), ("c", 3000, 1000)]


def test_faults_are_named_before_any_timing(convolt_command, calls):
    assert "fix it with --shape" in convolt_command("bench net.onnx")
    assert "would replace an input" in convolt_command("bench net.onnx --shape 1x3x8x8 --trace net.onnx")
    assert not calls
