"""Runs the examples of the manual, on small stand-ins for the files and the names that they take for granted."""

import multiprocessing
import re
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from distributed import Client
from onnx.helper import make_node
from PIL import Image

import convolt
from convolt.backends import discovery
from convolt.cli import main
from convolt.lang import Kernel, lanes
from convolt.runtime import placement
from convolt.scalar.dtypes import DType
from convolt.scalar.index import Int, ceil_div
from convolt.upscaling import official
from tests.cli.compat.files import json_model, ncnn_model
from tests.clips import PATTERN, ffmpeg
from tests.formats.ncnn.harness import param_text, write_model
from tests.support import launch, onnx_model
from tests.upscaling import networks

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
X, IMAGE = np.ones((1, 3, 8, 8), "f4"), networks.noise(8, 250, 3)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.MULTILINE | re.DOTALL)


def run_page(page, **given):
    names = {"convolt": convolt, "__name__": __name__, **given}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), names)
    return SimpleNamespace(**names)


#: Those that need a cluster, a pipe or the user's own folders have tests in tests/cli.
COMMANDS = [
    line[line.rindex("convolt ") :]
    for page in PAGES
    for block in blocks(page, "sh")
    for line in block.splitlines()
    if re.search(r"(^|/)convolt ", line) and not re.search(r"--cluster|--install|\|", line)
]


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    for name in ("cat.jpg", "photo.jpg", "scan.png", "in.jpg", "in.png", "album/a.png", "frames/a.png"):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(IMAGE).save(name)
    Path("classes.txt").write_text("red\ngreen\nblue\n")
    classifier = onnx_model([make_node("GlobalAveragePool", ["input"], ["y"])], {"input": ["n", 3, "h", "w"]})
    for name in ("net", "resnet", "detector", "mobilenet"):
        onnx.save(classifier, f"{name}.onnx")
    onnx.save(onnx_model([make_node("Mul", ["ids", "mask"], ["y"])], {"ids": [4], "mask": [4]}), "encoder.onnx")
    for name in ("ids", "mask"):
        np.save(name, np.ones(4, "f4"))
    for name in ("squeezenet", "squeezenet_v1.1"):
        write_model(Path(f"{name}.param"), param_text("Input in 0 1 x 0=8 1=8 2=3", "Pooling mean 1 1 x y 0=1 4=1"))
    doubler = networks.nearest(tmp_path / "nearest.onnx")
    monkeypatch.setattr(official, "obtain", lambda family, stem: doubler)


def use_as_auto(device, monkeypatch):
    monkeypatch.setattr(discovery, "_first_sound", lambda process: device.info)
    monkeypatch.setattr(placement, "_named_device", discovery.open_device)


def test_every_page_with_python_in_it_is_run_here():
    tested = {name.removeprefix("test_the_page_").lower() for name in globals() if name.startswith("test_the_page_")}
    assert {Path(page).stem.lower() for page in PAGES if blocks(page, "python")} == tested


def test_the_page_readme():
    page = run_page("README.md")
    assert page.z.shape == page.y.shape and page.large.shape == (144, 192, 3)


def test_the_page_architecture(gpu):
    page = run_page("architecture.md", Kernel=Kernel, Int=Int, DType=DType, ceil_div=ceil_div, lanes=lanes)
    page.double(k := Kernel(32), 300)
    x = np.arange(300, dtype="f2")
    assert np.array_equal(launch(gpu, k.finish("double"), [x, np.zeros_like(x)], workgroups=2)[1], 2 * x)


def test_the_page_kernels(device, monkeypatch):
    use_as_auto(device, monkeypatch)
    assert run_page("kernels.md").device is device  # it checks its own result


def test_the_page_models():
    page = run_page("models.md", x=X, xs=[2 * X], multiprocessing=multiprocessing)
    assert page.y.ravel().tolist() == [1] * 3 and page.ys[0].ravel().tolist() == [2] * 3


def test_the_page_ncnn():
    assert run_page("ncnn.md", pictures=X).scores.tolist() == [[1] * 3]


def test_the_page_ops(capsys):
    assert run_page("ops.md").y8.dtype == np.int8 and capsys.readouterr().out == "(8, 32, 56, 56)\n"


def test_the_page_torch():
    torch = pytest.importorskip("torch")
    models = SimpleNamespace(mobilenet_v2=lambda weights: torch.nn.ReLU6())
    x = np.full((1, 3, 224, 224), 7, "f4")
    assert (run_page("torch.md", torch=torch, torchvision=SimpleNamespace(models=models), x=x).scores == 6).all()


def test_the_page_upscaling():
    assert np.array_equal(run_page("upscaling.md", image=IMAGE).large, networks.doubled(IMAGE))


def test_the_page_cluster():
    with Client(
        processes=False, n_workers=1, protocol="inproc", dashboard_address=None, set_as_default=False
    ) as client:
        assert np.array_equal(run_page("cluster.md", client=client, images=[IMAGE]).results, [networks.doubled(IMAGE)])


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_ends_well(line, monkeypatch):
    words = [re.sub(r"^(cuda|vulkan).*", "cpu", word) for word in shlex.split(line, comments=True)]
    for name in {"in.mkv", "*.mp4"}.intersection(words):
        words[words.index(name)] = clip = name.replace("*", "clip")
        ffmpeg(f"{PATTERN} -frames:v 1 {clip}")
    ncnn_model("models/realesr-animevideov3-x2", adds=0, scale=2, padding=1)
    for name in ("noise1", "scale2.0x"):
        json_model(f"models_rgb/{name}_model.json", adds=0)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # which Typer replaces
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit) as exit:
        main()
    assert not exit.value.code
