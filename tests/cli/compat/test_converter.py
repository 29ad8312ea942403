import re
from pathlib import Path

import numpy as np
import pytest

import convolt
from tests.cli.compat.files import PIXELS, jpeg_quality, json_model, make, mean_of_neighbours, names, read
from tests.support import plain_waifu2x
from tests.upscaling.networks import difference, doubled, noise


@pytest.fixture
def convert(compat):
    """Noise level N adds N + 1, and each doubling adds 10."""
    for level in range(4):
        json_model(f"models_rgb/noise{level}_model.json", level + 1)
        json_model(f"models_rgb/noise{level}_scale2.0x_model.json", 50)  # which this tool never reads
    json_model("models_rgb/scale2.0x_model.json", 10)
    make("a.png")
    return lambda line, *more: compat(f"waifu2x-converter-cpp {line}", *more)


@pytest.mark.parametrize(
    ("flags", "name", "scale", "added"),
    [
        ("", "a_[L1][x2.00].png", 2, 12),
        ("-m noise", "a_[L1].png", 1, 2),
        ("--mode scale", "a_[x2.00].png", 2, 10),
        ("-m noise-scale --noise-level 0", "a_[L0][x2.00].png", 2, 11),
        ("--noise-level 3 --scale-ratio 4", "a_[L3][x4.00].png", 4, 24),
        ("--scale-ratio 1", "a_[L1][x1.00].png", 1, 2),
        ("-m scale --scale-ratio 1", "a_[x1.00].png", 1, 0),
        ("-t 1", "a_[L1][x2.00][T].png", 2, 12),
        ("-f webp", "a_[L1][x2.00].webp", 2, 12),
        ("-a 0 --output-format bmp", "a.bmp", 2, 12),
        ("-o b.tif -f jpg", "b.tif", 2, 12),
        ("--output v1.0/b -f webp", "v1.0/b.webp", 2, 12),
        ("-o out/", "out/a_[L1][x2.00].png", 2, 12),
        ("-o .", "a_[L1][x2.00].png", 2, 12),
        ("-o out/ --auto-naming 0", "out/a.png", 2, 12),
    ],
)
def test_flags_choose_the_passes_and_the_name(convert, flags, name, scale, added):
    assert convert(f"-i a.png {flags}") == 0
    assert names() == sorted(["a.png", name]) and difference(read(name), doubled(PIXELS, scale) + added) == 0


@pytest.mark.parametrize(("ratio", "shape", "added"), [(3, (18, 24), 20), (1.5, (9, 12), 10), (0.5, (3, 4), 0)])
def test_other_ratios_are_doublings_and_a_shrink(convert, ratio, shape, added):
    make("flat.png", pixels=np.full_like(PIXELS, 100))
    assert convert(f"--input flat.png -o b.png -m scale --scale-ratio {ratio}") == 0
    assert difference(read("b.png"), np.full((*shape, 3), 100 + added)) == 0


def test_the_real_models_denoise_and_then_enlarge(convert, corpus):
    folder = corpus / "models/waifu2x/vgg_7_art_rgb"
    assert convert("-i a.png -o b.png --model-dir", str(folder)) == 0
    clean = (255 * plain_waifu2x(folder / "noise1_model.json", PIXELS.transpose(2, 0, 1) / 255)).round()
    large = 255 * plain_waifu2x(folder / "scale2.0x_model.json", clean / 255).transpose(1, 2, 0)
    assert difference(read("b.png"), large) < 2


def test_tta_averages_the_flips_and_turns(convert):
    json_model("side/noise1_model.json", 0, tap=(1, 0))
    assert convert("-i a.png -o b.png -m noise --model-dir side --tta 1") == 0
    assert difference(read("b.png"), mean_of_neighbours(PIXELS, "edge")) < 0.6


@pytest.mark.parametrize(
    ("flags", "results"),
    [
        ("-m noise", ["in/a_[L1].png"]),
        ("-m noise -r 1", ["in/a_[L1].png", "in/deep/a_[L1].png"]),
        ("-o out -a 0", ["out/a.png"]),
        ("-o out -a 0 -g 1", ["out/a.png"]),
        ("-o out -a 0 -r 1", ["out/a-2.png", "out/a.png"]),
        ("-o out -a 0 --recursive-directory 1 --generate-subdir 1", ["out/a.png", "out/deep/a.png"]),
    ],
)
def test_folders(convert, flags, results):
    make("in/a.png", "in/deep/a.png")
    Path("in/notes.txt").touch()
    before = names()
    assert convert(f"-i in {flags}") == 0
    assert names() == sorted(before + results)


@pytest.mark.parametrize("flag", ["-z", "--resume"])
def test_a_result_is_replaced_unless_resuming(convert, flag, capsys):
    make("in/a.png", "in/b.png", "in/a_[L1].png")
    assert convert(f"-i in -m noise {flag}") == 0
    assert "Skipped in/a.png" in capsys.readouterr().out and len(names("in")) == 4
    assert difference(read("in/a_[L1].png"), PIXELS) == 0 and difference(read("in/b_[L1].png"), PIXELS + 2) == 0
    assert convert("-i in/a.png -m noise") == 0
    assert difference(read("in/a_[L1].png"), PIXELS + 2) == 0


@pytest.mark.parametrize(("flags", "quality"), [("", 90), ("-q 40", 40), ("--image-quality 101", 100), ("-q 0", 1)])
def test_the_quality_of_jpeg(convert, flags, quality):
    assert convert(f"-i a.png -o b.jpg {flags}") == 0
    assert jpeg_quality("b.jpg") == quality


@pytest.mark.parametrize(("quality", "is_exact"), [(101, True), (100, False)])
def test_only_101_is_lossless_webp(convert, quality, is_exact):
    assert convert(f"-i a.png -o b.webp -q {quality}") == 0
    assert (difference(read("b.webp"), doubled(PIXELS) + 12) == 0) == is_exact


def test_png_compression(convert):
    make("large.png", pixels=noise(64, 64, 3) // 64)
    files = {}
    for flags in ("-c 0", "--png-compression 9", "-c 3", "-c 5", ""):
        assert convert(f"-i large.png -o b.png {flags}") == 0
        files[flags] = Path("b.png").read_bytes()
    assert len(files["-c 0"]) > 128 * 128 * 3 > 2 * len(files["--png-compression 9"])
    assert files[""] == files["-c 5"] != files["-c 3"]


def test_a_processor_goes_by_its_number_in_the_list(convert, device, launches, capsys):
    assert convert("-l") == 0
    listed = re.findall(r"^ *(\d+): (.*?) *\((\w+) *\): num_core=\d+$", capsys.readouterr().out, re.MULTILINE)
    number, name, _ = listed[convolt.devices().index(device.info)]
    assert name == device.info.name
    assert convert(f"-i a.png -m noise -p {number} --disable-gpu") == 0
    assert {used.info.id for used, _ in launches} == {device.info.id}


@pytest.mark.parametrize(("flags", "backend"), [("--force-OpenCL", "opencl"), ("--force-OpenCL --disable-gpu", "cpu")])
def test_a_back_end_can_be_forced(convert, launches, flags, backend):
    if not any(info.id.startswith(backend) for info in convolt.devices()):
        pytest.skip(f"there is no driver for the back end {backend}")
    assert convert(f"-i a.png -m noise {flags}") == 0
    assert {used.info.id.partition(":")[0] for used, _ in launches} == {backend}


def test_the_block_size_bounds_the_tiles(convert, launches):
    make("large.png", pixels=(pixels := noise(64, 64, 3) // 2))
    assert convert("-i large.png -o b.png -m noise --block-size 32") == 0
    assert len(launches) == 4 and difference(read("b.png"), pixels + 2) == 0


def test_jobs_are_threads_and_files_in_progress(convert, pools, launches):
    make("in/a.png", "in/b.png")
    for flags, count in {"-j 2": 2, "--jobs 1": 1}.items():
        assert convert(f"-i in -o out --disable-gpu {flags}") == 0
        assert pools.pop() == launches[-1][0].machine.threads == count


DONE = r"Done, took: [\d.]+s total, ETA: 0.000s, file: [\d.]+s avg: [\d.]+s"
TOTAL = r"[\d.]+s total; 0 files skipped, 0 files errored\."
SHORT = rf'CPU: .+\nProcessing file \[1/1\] "a.png": {DONE}\nFinished processing 1 files, took: {TOTAL}\n'
LONG = rf'CPU: .+\nProcessing file \[1/1\] "a.png":\n{DONE}\nFinished processing 1 files\nTook: {TOTAL}\n'


@pytest.mark.parametrize(
    ("flags", "log"),
    [("-v 0", ""), ("--log-level 1", SHORT), ("-s", SHORT), ("--silent -v 4", SHORT), ("-v 2", LONG), ("", LONG)],
)
def test_log_levels(convert, capsys, flags, log):
    make("in/a.png")
    assert convert(f"-i in -o out --disable-gpu {flags}") == 0
    printed = capsys.readouterr()
    assert re.fullmatch(log, printed.out) and not printed.err


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--list-supported-formats", "\t PNG -> Yes"),
        ("--list-processor", "(CPU       )"),
        ("--version", "version: Convolt"),
        ("-h", "--scale-ratio"),
    ],
)
def test_lists_need_no_input(convert, capsys, flag, text):
    assert convert(flag) == 0 and text in capsys.readouterr().out


def test_a_bad_picture_fails_the_run_but_not_the_others(convert, capsys):
    make("in/a.png")
    Path("in/b.png").touch()
    assert "1 of 2 pictures failed" in convert("-i in -o out -a 0")
    printed = capsys.readouterr()
    assert (
        names("out") == ["a.png"] and "1 files errored" in printed.out and "b.png: it is not a picture" in printed.err
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-a 0", "would replace an input"),
        ("-a 0 -z", "would replace an input"),
        ("-o ./a", "would replace an input"),
        ("-o b.exr", "must end in one of"),
        ("-f exr", 'the format "exr" is not known'),
        ("--scale-ratio 0", "positive number"),
        ("--noise-level 4", "--noise-level"),
        ("-p 99", "there is no processor 99"),
        ("--model-dir gone", "noise1_model.json: there is no such file in"),
        ("--model-dir " + "x" * 300, "there is no such file"),
        ("-i gone.png", "gone.png: it cannot be read"),
        ("-i models_rgb", "there are no pictures there"),
    ],
)
def test_refusals_lose_nothing(convert, capsys, flags, message):
    status = convert(f"-i a.png {flags}")
    assert status and message in f"{status} {capsys.readouterr().err}"
    assert names() == ["a.png"] and difference(read("a.png"), PIXELS) == 0
