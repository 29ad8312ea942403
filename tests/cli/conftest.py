import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from convolt.cli import main
from tests.support import onnx_model
from tests.upscaling import networks


@pytest.fixture
def convolt_command(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of its own. Gives the lines it prints as words, or else its one-line error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # which Typer replaces

    def run(line, *more, device="cpu"):
        monkeypatch.setattr(sys, "argv", ["convolt", *line.split(), *more, "--device", device])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code or [line.split() for line in capsys.readouterr().out.splitlines()]

    return run


@pytest.fixture
def small_network(tmp_path):
    """Writes net.onnx: a 3x3 convolution from 3 channels to 4, of any size, then "relu" and its mean."""
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["conv"]),
        helper.make_node("Relu", ["conv"], ["relu"]),
        helper.make_node("GlobalAveragePool", ["relu"], ["[red]y\x1b"]),
    ]
    weights = {"w": np.ones((4, 3, 3, 3), "f4"), "b": np.ones(4, "f4")}
    onnx.save(onnx_model(nodes, {"x": ["n", 3, "h", "w"]}, weights, ["[red]y\x1b"]), tmp_path / "net.onnx")


@pytest.fixture(scope="session")
def nearest(tmp_path_factory):
    """A model that repeats pixels."""
    return networks.nearest(tmp_path_factory.mktemp("models") / "nearest.onnx")


@pytest.fixture
def upscale(convolt_command, nearest):
    """Gives the error that ends the command, if there is one."""
    return lambda line, *more: convolt_command(f"upscale --model {nearest} {line}", *more) or None
