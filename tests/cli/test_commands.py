import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import convolt
from convolt.cli import app
from tests.support import psnr, write_waifu2x


def run(*arguments, cwd=None):
    return subprocess.run([sys.executable, "-m", "convolt", *arguments], capture_output=True, text=True, cwd=cwd)


@pytest.mark.parametrize(("precision", "decibels"), [("fp32", 70), ("fp16", 57)])
def test_it_gives_waifu2xs_published_picture(tmp_path, corpus, device, precision, decibels):
    demo, model = corpus / "images/waifu2x_demo", corpus / "models/waifu2x/legacy_2015_rgb/scale2.0x_model.json"
    options = ["-o", tmp_path / "out.png", "--model", model, "--device", device.info.id, "--precision", precision]
    outcome = CliRunner().invoke(
        app, list(map(str, ["upscale", demo / "miku_small.png", *options])), catch_exceptions=False
    )
    assert outcome.exit_code == 0
    result = np.asarray(Image.open(tmp_path / "out.png").convert("RGB")).astype(int)
    published = np.asarray(Image.open(demo / "miku_small_waifu2x_2015-11.png"))
    assert np.abs(result - published).max() <= 1 and psnr(result, published) >= decibels


@pytest.mark.parametrize(
    ("picture", "model", "output", "message"),
    [
        ("gone.png", "model.json", "out.png", "gone.png: it cannot be read (No such file"),
        ("cut.png", "model.json", "out.png", "cut.png: it is damaged or cut short"),
        ("model.json", "model.json", "out.png", "model.json: it is not a picture"),
        ("in.png", "gone.json", "out.png", "gone.json: there is no such file"),
        ("in.png", "cut.json", "out.png", "cut.json: it is not valid JSON"),
        ("in.png", "cut.onnx", "out.png", "cut.onnx: it is not an ONNX model"),
        ("in.png", "in.png", "out.png", "in.png: its name ends in neither"),
        ("in.png", ".", "out.png", ".: it is not a file"),
        ("in.png", "model.json", "out.xyz", "out.xyz: the output's name must end in"),
        ("in.png", "model.json", "gone/out.png", "there is no folder gone"),
        ("in.png", "model.json", "./in.png", "would replace the picture itself"),
        ("[red]\x1b[2J\n.png", "model.json", "out.png", r"[red]\x1b[2J\n.png: it cannot be read"),
    ],
)
def test_a_fault_is_one_line_and_changes_no_file(tmp_path, picture, model, output, message):
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)).save(tmp_path / "in.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "in.png").read_bytes()[:2000])
    for name in ("cut.json", "cut.onnx"):
        (tmp_path / name).write_bytes(write_waifu2x(tmp_path / "model.json").read_bytes()[:2000])
    (tmp_path / "out.png").write_bytes(b"an earlier result")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = run("upscale", picture, "-o", output, "--model", model, "--device", "cpu", cwd=tmp_path)
    assert outcome.returncode == 1 and outcome.stderr.count("\n") == 1 and message in outcome.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_devices_are_listed_one_to_a_line():
    lines = CliRunner().invoke(app, ["devices"]).stdout.splitlines()[1:]
    assert [line.split()[0] for line in lines] == [info.id for info in convolt.devices()]
    assert sum("(auto)" in line for line in lines) == 1


def test_help_imports_nothing_heavy():
    script = (
        "import sys, convolt.cli; print(sorted({'numpy', 'llvmlite', 'vulkan', 'onnx', 'pyvips'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
    assert "upscale" in run("--help").stdout
