"""Model files are untrusted."""

import json

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import convolt
from tests.formats.ncnn.harness import param_text, write_model
from tests.stress.hostile import FILES
from tests.support import onnx_model


def test_files_that_ask_for_too_much_are_refused_within_the_caps(run, tmp_path):
    lines = run("from tests.stress.hostile import main; main(path)", model=tmp_path)
    verdicts = {label: verdict for label, verdict, _seconds in map(json.loads, lines)}
    assert list(verdicts) == list(FILES)
    assert {label: text for label, text in verdicts.items() if "refused" not in text or "enough memory" in text} == {}


def with_names(folder, suffix, name):
    """A convolution and an activation, in which everything that can be named starts with `name`."""
    x, w, t, y = (name + letter for letter in "xwty")
    if suffix == ".param":
        layers = f"Input {x} 0 1 {x} 2=2", f"Convolution {w} 1 1 {x} {t} 0=2 1=1 6=4", f"ReLU {y} 1 1 {t} {y}"
        return write_model(folder / "model.param", param_text(*layers))
    nodes = [make_node("Conv", [x, w], [t], t, name), make_node("Relu", [t], [y], y)]
    onnx.save(onnx_model(nodes, {x: [1, 2, t, y]}, {w: np.ones((2, 2, 1, 1), "f4")}, [y]), folder / "model.onnx")
    return folder / "model.onnx"


@pytest.mark.parametrize("suffix", [".onnx", ".param"])
def test_names_make_no_difference_to_the_generated_code(device, tmp_path, suffix):
    def listings(name):
        engine = convolt.load(with_names(tmp_path, suffix, name), device.info.id).engine(np.ones((1, 2, 8, 8), "f4"))
        launches = [each.launch for each in engine.plan([(1, 2, 8, 8)]).launches]
        return [device.listing(each.kernel.trace(len(each.parameters), device.info.kind == "cpu")) for each in launches]

    assert listings('*/"};\\n#error%s{0}@') == listings("plain") != []
