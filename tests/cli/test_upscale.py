import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from convolt import DeviceError
from convolt.runtime.engine import Engine
from convolt.upscaling import batch
from tests.support import psnr, write_waifu2x
from tests.upscaling import networks
from tests.upscaling.networks import doubled, noise

PIXELS = noise(6, 8, 3)


def make(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(PIXELS).save(name)


def files(folder="."):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def in_a_process(prelude, line):
    script = f"import sys\nfrom convolt.cli import main\n{prelude}\nmain()"
    arguments = ["upscale", *line.split(), "--device", "cpu"]
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=120)


@pytest.mark.sample(lambda device, precision, **_: (device, precision) == ("cpu", "fp32"))
@pytest.mark.parametrize(("precision", "decibels"), [("fp32", 70), ("fp16", 57)])
def test_it_gives_waifu2xs_published_picture(convolt_command, corpus, device, precision, decibels):
    demo, model = corpus / "images/waifu2x_demo", corpus / "models/waifu2x/legacy_2015_rgb"
    line = f"upscale -o out.png --precision {precision} --model"
    assert not convolt_command(line, str(model), str(demo / "miku_small.png"), device=device.info.id)
    result = np.asarray(Image.open("out.png").convert("RGB"))
    published = np.asarray(Image.open(demo / "miku_small_waifu2x_2015-11.png"))
    assert networks.difference(result, published) <= 1 and psnr(result, published) >= decibels


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gone.png", "gone.png: it cannot be read (No such file"),
        ("cut.png -o out.png --overwrite", "cut.png: it is damaged or cut short"),
        ("model.json", "model.json: it is not a picture"),
        ("in.png --model gone.json", "gone.json: there is no such file"),
        ("in.png --model cut.json", "cut.json: it is not valid JSON"),
        ("in.png --model cut.onnx", "cut.onnx: it is not an ONNX model"),
        ("in.png --model in.png", "in.png: its name ends in neither"),
        ("in.png --model .", ".: the folder has no scale2.0x_model"),
        ("in.png -o out.xyz", "out.xyz: the output's name must end in"),
        ("in.png -o gone/out.png", "there is no folder gone"),
        ("in.png -o out.png", "out.png: it exists already; --overwrite"),
        ("in.png -o ./in.png --overwrite", "would replace an input"),
        ("in.png -o link.png --overwrite", "would replace an input"),
        ("in.png -o . --overwrite", "would replace an input"),
        ("in.png cut.png -o new.png", "must be a folder"),
        ("in.png -o new.png --format jpg", "does not end as --format jpg says"),
        ("in.png --format pdf", 'the format "pdf" is not known'),
        ("empty", "there are no pictures there; --recursive"),
        ("in.png --scale 0", "the scale must be a positive number"),
        ("in.png --scale 2 --width 9", "--scale goes without"),
        ("in.png --overwrite --skip-existing", "cannot go together"),
        ("in.png --background plaid", "--background takes"),
        ("in.png --max-pixels 6399", "6,400 pixels, and the limit is 6,399"),
        ("[red]\x1b[2J.png", r"[red]\x1b[2J.png: it cannot be read"),
    ],
)
def test_a_fault_is_one_line_and_changes_no_file(upscale, capsys, arguments, message):
    Image.fromarray(noise(40, 40, 3)).save("in.png")
    Path("cut.png").write_bytes(Path("in.png").read_bytes()[:2000])
    for name in ("cut.json", "cut.onnx"):
        Path(name).write_bytes(write_waifu2x(Path("model.json")).read_bytes()[:2000])
    Path("out.png").write_bytes(b"an earlier result")
    Path("empty").mkdir()
    os.link("in.png", "link.png")
    before, error = files(), upscale(arguments)
    assert message in error and "\n" not in error and not capsys.readouterr().err and files() == before


@pytest.mark.parametrize(
    ("options", "size"),
    [("", (16, 12)), ("--scale 1.5", (12, 9)), ("--width 20", (20, 15)), ("--height 9 --width 5", (5, 9))],
)
def test_the_result_has_the_size_that_is_asked_for(upscale, options, size):
    make("a.png")
    assert not upscale(f"a.png {options}") and Image.open("a_upscaled.png").size == size


def test_without_a_scale_the_model_decides(upscale):
    make("a.png")
    assert not upscale(f"a.png -o b.png --tta --tile 4 --model {networks.nearest(Path('triple.onnx'), 3)}")
    assert np.array_equal(Image.open("b.png"), doubled(PIXELS, 3))


def test_the_options_of_the_encoders_have_their_effect(upscale):
    Image.new("RGBA", (40, 40)).save("clear.png")
    for line in ("a.jpg --background #0000ff", "b.png --compression 0", "c.png", "d.jpg --quality 10", "e.jpg"):
        assert not upscale(f"clear.png -o {line}")
    assert Image.open("a.jpg").getpixel((9, 9))[2] > 250 and Image.open("e.jpg").getpixel((9, 9)) == (255, 255, 255)
    assert Path("b.png").stat().st_size > 80 * 80 * 4 > 10 * Path("c.png").stat().st_size
    assert Image.open("d.jpg").quantization[0][0] > 10 * Image.open("e.jpg").quantization[0][0]


def test_a_folder_keeps_its_tree_and_its_names(upscale):
    top, deep = ["A.PNG", "b [1].JpEg", "\u732b \U0001f600.webp"], ["sub/deeper/\u00e9.Tif"]
    deep += [os.fsdecode(b"sub/\xff.png")] * (sys.platform == "linux")
    make(*(f"in/{name}" for name in [*top, *deep, ".hidden/c.png", "._d.png"]))
    Path("in/notes.txt").touch()
    assert not upscale("in") and set(files("in_upscaled")) == set(top)
    for _ in range(2):  # the second time, the results lie among the pictures
        assert not upscale("in -o in/large --recursive --overwrite") and set(files("in/large")) == {*top, *deep}
    assert all(Image.open(f"in/large/{name}").size == (16, 12) for name in top + deep)


def test_pictures_with_one_stem_get_distinct_results(upscale):
    make("in/a.png", "in/a.jpg", "in/a.jpg.png", "in/b.jpg", "other/B.png")
    assert not upscale("in -o same") and set(files("same")) == {"a.png", "a.jpg", "a.jpg.png", "b.jpg"}
    assert not upscale("in/a.jpg in/a.png -o two --format png") and set(files("two")) == {"a.png", "a.jpg.png"}
    assert np.array_equal(Image.open("two/a.png"), doubled(PIXELS))
    assert not upscale("in -o three --format PNG") and len(files("three")) == 4
    assert not upscale("in/a.png ./in/a.png same/a.png -o twice") and set(files("twice")) == {"a.png", "a-2.png"}
    assert not upscale("in other -o both") and {"in/b.jpg", "other/B.png"} < set(files("both"))


def test_no_result_replaces_another_input(upscale, capsys):
    make("a.png", "a_upscaled.png")
    before = files()
    assert "1 of 2 pictures failed" in upscale("a.png a_upscaled.png --overwrite")
    assert "would replace an input" in capsys.readouterr().err and files().items() > before.items()


def test_an_existing_result_is_replaced_only_on_request(upscale):
    make("in/a.png", "in/b.png", "out/a.png")
    assert "1 of 2" in upscale("in -o out") and Image.open("out/a.png").size == (8, 6)
    assert not upscale("in -o out --skip-existing") and Image.open("out/a.png").size == (8, 6)
    assert not upscale("in -o out --overwrite") and Image.open("out/a.png").size == (16, 12)


def test_bad_files_are_named_and_the_rest_go_on(upscale, capsys):
    make("in/a.png", "in/cut.jpg", "in/z.png")
    Path("in/cut.jpg").write_bytes(Path("in/cut.jpg").read_bytes()[:-30])
    Path("in/[bold]text.png").write_text("no picture")
    assert upscale("in -o out") == "convolt: 2 of 4 pictures failed"
    lines = sorted(capsys.readouterr().err.splitlines())
    assert [line.split(": ")[1] for line in lines] == [str(Path("in/[bold]text.png")), str(Path("in/cut.jpg"))]
    assert {path.name for path in Path("out").iterdir()} == {"a.png", "z.png"}


@pytest.mark.parametrize("format", ["png", "jpg"])
def test_a_lost_device_leaves_no_wrong_picture(upscale, monkeypatch, format):
    make("in/a.png", "in/b.png", "in/c.png")
    launches, launch = iter(range(6)), Engine.launch  # each picture has four tiles

    def failing(engine, inputs):
        if next(launches, None) is None:
            raise DeviceError("the device was lost")
        return launch(engine, inputs)

    monkeypatch.setattr(Engine, "launch", failing)
    assert "b.png: the device was lost" in upscale(f"in -o out --tile 4 --jobs 1 --format {format}")
    assert [path.name for path in Path("out").iterdir()] == [f"a.{format}"]


def test_a_killed_run_resumes(upscale):
    make("in/a.png", "in/b.png", "in/c.png")
    prelude = (
        "import os, itertools, convolt.upscaling.png as png\n"
        "calls, pieces = itertools.count(), png._pieces\n"
        "png._pieces = lambda raster: os._exit(9) if next(calls) else pieces(raster)"
    )
    assert in_a_process(prelude, f"in -o out --jobs 1 --model {networks.nearest(Path('m.onnx'))}").returncode == 9
    draft, first = sorted(Path("out").iterdir())
    written = first.stat().st_mtime_ns
    assert draft.name.startswith(".convolt-") and first.name == "a.png"
    assert not upscale("in -o out --skip-existing") and first.stat().st_mtime_ns == written
    assert [np.array_equal(Image.open(path), doubled(PIXELS)) for path in Path("out").iterdir()] == [True] * 3


def test_one_picture_is_computed_while_another_is_written(upscale, monkeypatch):
    make("in/a.png", "in/b.png")
    first_is_written, second_is_computed = threading.Event(), threading.Event()
    write, launch, types = batch.write_picture, Engine.launch, set()

    def writing(path, *arguments):
        assert path.name == "a.png" or first_is_written.wait(60)
        write(path, *arguments)
        first_is_written.set()
        assert second_is_computed.wait(60)

    def launching(engine, inputs):
        outputs = launch(engine, inputs)
        types.update(x.dtype.name for x in (*inputs, *outputs))
        if first_is_written.is_set():
            second_is_computed.set()
        return outputs

    monkeypatch.setattr(batch, "write_picture", writing)
    monkeypatch.setattr(Engine, "launch", launching)
    assert not upscale("in -o out") and len(files("out")) == 2 and types == {"uint8"}


def test_a_terminal_gets_a_bar_with_the_rate_and_the_time_left(upscale, monkeypatch, capsys):
    make("in/a.png", "in/b.png")
    Path("in/[bold].png").touch()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert "1 of 3" in upscale("in -o out")
    shown = capsys.readouterr().err
    assert "3/3" in shown and ("a second" in shown or "s each" in shown) and "left" in shown and "[bold].png" in shown


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak of memory from /proc")
def test_a_warm_start_parses_no_model_and_ten_times_the_height_takes_little_more_memory(upscale):
    prelude = (
        "import atexit\n"
        "atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0], *sys.modules))"
    )
    model, peaks = networks.nearest(Path("m.onnx")), []
    for height in (1000, 10_000):
        Image.fromarray(np.tile(noise(10, 1000, 3), (height // 10, 1, 1))).save(f"{height}.png", compress_level=1)
    assert not upscale(f"1000.png -o first.png --model {model}")
    for height in (1000, 10_000):
        peak, *modules = in_a_process(prelude, f"{height}.png --model {model}").stdout.split()
        peaks.append(int(peak))
        assert not {"onnx", "pooch", "PIL", "rich"} & set(modules)
    assert Image.open("10000_upscaled.png").size == (2000, 20_000) and peaks[1] < 1.5 * peaks[0]


def test_threads_reach_the_processor(upscale, monkeypatch):
    launch, seen = Engine.launch, set()
    monkeypatch.setattr(
        Engine, "launch", lambda engine, x: seen.add(engine.device.machine.threads) or launch(engine, x)
    )
    make("in.png")
    assert upscale("in.png --threads 3") is None and seen == {3}


def test_the_readme_starts_with_a_command_that_needs_no_model(convolt_command):
    root = Path(__file__).parents[2]
    source, *rest = re.search(r"convolt upscale (.*)", (root / "README.md").read_text())[1].split()
    assert not convolt_command("upscale", str(root / source), *rest)
    assert Image.open("large.png").size == (640, 400)
