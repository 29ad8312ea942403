from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from tests.support import onnx_model

pytestmark = pytest.mark.usefixtures("small_network")


def test_it_counts_the_costs_and_shows_the_fused_kernels(convolt_command):
    lines = convolt_command("inspect net.onnx --shape 2x3x10x12 --outputs relu")
    assert lines[2] == ["output", "relu", "float32", "2x4x8x10", "2x4x8x10"]
    assert ["parameters", "112"] in lines and ["kernels", "1"] in lines
    assert ["work", "34.6", "kFLOP"] in lines  # 2 * 27 for each of 640 outputs
    assert next(line for line in lines if line[:1] == ["memory"])[-2:] == ["5.44", "kB"]  # 720 + 640 floats
    assert lines[-1][:4] == ["0", "conv", "3x3", "3>4"]


def test_open_sizes_are_shown_with_the_way_to_fix_them(convolt_command):
    lines = convolt_command("inspect net.onnx")
    assert lines[1][:4] == ["input", "x", "float32", "?x3x?x?"] and lines[2][1] == r"[red]y\x1b"
    assert lines[-1][-1] == "--shape"
    assert "fix it with --shape" in convolt_command("inspect net.onnx --dump code")


def test_input_files_decide_a_graph_that_depends_on_their_values(convolt_command):
    model = onnx_model([helper.make_node("Tile", ["x", "times"], ["y"])], {"x": ["n"]})
    model.graph.input.append(helper.make_tensor_value_info("times", onnx.TensorProto.INT64, [1]))
    onnx.save(model, "tile.onnx")
    np.savez("in.npz", x=np.ones(100), times=[3])
    lines = convolt_command("inspect tile.onnx in.npz")
    assert lines[3][-1] == "300" and ["parameters", "0"] in lines


def test_it_dumps_each_kernels_code(convolt_command, device):
    lines = convolt_command("inspect net.onnx --shape x=1,3,8,8 --dump deep/code", device=device.info.id)
    files = sorted(Path("deep/code").iterdir())
    assert ["kernels", str(len(files))] in lines and files[0].stem == "000-conv-3x3-3-4"
    signs = {".ll": b"define", ".cl": b"kernel", ".ptx": b".entry", ".spv": b"\x03\x02\x23\x07"}
    assert all(signs[path.suffix] in path.read_bytes() for path in files)
