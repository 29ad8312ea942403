import pytest

from convolt.runtime import tuner

pytestmark = pytest.mark.usefixtures("small_network", "empty_cache")


def test_it_lists_each_layer_and_never_keeps_a_slower_kernel(convolt_command, matrix_gpu, monkeypatch):
    rivals = tuner.Tuner._rivals
    monkeypatch.setattr(tuner.Tuner, "_rivals", lambda self, sized: rivals(self, sized)[:1])
    _, first, *_, total = convolt_command("tune net.onnx --shape 1x3x8x8", device=matrix_gpu.info.id)
    assert first[:6] == ["conv", "3x3", "3>4", "1", "1", "0"]
    assert total[0] == "all" and 0 < float(total[2]) <= float(total[1])


def test_the_cpu_has_nothing_to_tune(convolt_command):
    assert "no layer" in " ".join(convolt_command("tune net.onnx --shape 1x3x8x8")[0])
