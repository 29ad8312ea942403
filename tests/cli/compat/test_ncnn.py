"""waifu2x-ncnn-vulkan and realesrgan-ncnn-vulkan."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from convolt import cache
from tests.cli.compat.files import PIXELS, jpeg_quality, make, mean_of_neighbours, names, ncnn_model, read
from tests.upscaling.networks import difference, doubled, noise

WAIFU2X, REALESRGAN = "waifu2x-ncnn-vulkan", "realesrgan-ncnn-vulkan"


@pytest.fixture(autouse=True)
def models(compat):
    """Each adds its own amount. At -s 2, both tools' defaults add 20."""
    make("a.png")
    ncnn_model("models-cunet/scale2.0x_model", 10, 2)
    for level in range(4):
        ncnn_model(f"models-cunet/noise{level}_model", 1 + level, 1)
        ncnn_model(f"models-cunet/noise{level}_scale2.0x_model", 20 + level, 2)
    for scale in (2, 3, 4):
        ncnn_model(f"models/realesr-animevideov3-x{scale}", 10 * scale, scale, padding=1)
    ncnn_model("models/realesrgan-x4plus", 5, 4, padding=1)
    ncnn_model("other/noise0_scale2.0x_model", 0, 2, tap=(1, 0))
    ncnn_model("other/realesr-animevideov3-x2", 0, 2, tap=(1, 0), padding=1)


@pytest.fixture(params=[WAIFU2X, REALESRGAN])
def tool(request):
    return request.param


@pytest.fixture
def double(compat, tool):
    return lambda line, *more: compat(f"{tool} -s 2 {line}", *more)


def edge_of(tool):
    return "edge" if tool == WAIFU2X else "reflect"


@pytest.mark.parametrize(
    ("line", "scale", "added"),
    [
        (WAIFU2X, 2, 20),
        (f"{WAIFU2X} -n -1", 2, 10),
        (f"{WAIFU2X} -n3 -s4", 4, 2 * 23),
        (f"{WAIFU2X} -n -1 -s 32", 32, 5 * 10),
        (f"{WAIFU2X} -n 2 -s 1", 1, 3),
        (f"{WAIFU2X} -n -1 -s 1", 1, 0),
        (REALESRGAN, 4, 40),
        (f"{REALESRGAN} -s 2", 2, 20),
        (f"{REALESRGAN} -s 3", 3, 30),
        (f"{REALESRGAN} -n realesrgan-x4plus", 4, 5),
    ],
)
def test_noise_name_and_scale_choose_the_model(compat, line, scale, added):
    assert compat(f"{line} -i a.png -o b.png") == 0
    assert difference(read("b.png"), doubled(PIXELS, scale) + added) == 0


def test_a_scale_that_is_not_the_models_is_a_pass_and_a_shrink(compat):
    make("flat.png", pixels=np.full_like(PIXELS, 100))
    assert compat(f"{REALESRGAN} -i flat.png -o b.png -n realesrgan-x4plus -s 2") == 0
    assert difference(read("b.png"), np.full((12, 16, 3), 105)) == 0


@pytest.mark.parametrize("sides", [(6, 8), (1, 1), (250, 3), (257, 3), (600, 3)])
def test_the_model_folder_and_each_tools_edge(double, tool, sides):
    ncnn_model("low/noise0_scale2.0x_model", 0, 2, tap=(2, 0))
    ncnn_model("low/realesr-animevideov3-x2", 0, 2, tap=(2, 0), padding=1)
    make("a.png", pixels=(pixels := noise(*sides, 3)))
    assert double("-i a.png -o b.png -m low") == 0
    assert difference(read("b.png"), doubled(np.pad(pixels, [(0, 1), (1, 0), (0, 0)], edge_of(tool))[1:, :-1])) == 0


def test_x_averages_the_flips_and_turns(double, tool):
    assert double("-i a.png -o b.png -m other -x") == 0
    assert difference(read("b.png"), doubled(mean_of_neighbours(PIXELS, edge_of(tool)))) < 0.6


def test_an_official_folder_that_is_missing_comes_from_the_downloads(compat, corpus, empty_cache, monkeypatch):
    folder = corpus / "models/ncnn/models-upconv_7_photo"
    shutil.copytree(folder, cache.folder().parent / "models" / folder.name)
    monkeypatch.setenv("CONVOLT_MODELS_URL", "file:///nowhere")
    line = f"{WAIFU2X} -i a.png -n 1 -o"
    assert compat(f"{line} b.png -m {folder.name}") == compat(f"{line} c.png -m", str(folder)) == 0
    assert read("b.png").shape == (12, 16, 3) and difference(read("b.png"), read("c.png")) == 0
    assert "cannot denoise alone" in compat(f"{line} d.png -m {folder.name} -s 1")


def test_real_esrgans_own_model_matches_ncnn_up_to_the_edges(compat, corpus):
    import ncnn

    stem = corpus / "models/ncnn/realesrgan/realesr-animevideov3-x4"
    assert compat(f"{REALESRGAN} -i a.png -o b.png -m", str(stem.parent)) == 0
    planes = np.pad(PIXELS.transpose(2, 0, 1) / np.float32(255), [(0, 0), (10, 10), (10, 10)], "reflect").copy()
    net = ncnn.Net()
    net.opt.use_bf16_storage = net.opt.use_fp16_storage = False
    net.load_param(f"{stem}.param")
    net.load_model(f"{stem}.bin")
    with net.create_extractor() as extractor:
        extractor.input(net.input_names()[0], ncnn.Mat(planes).clone())
        expected = np.array(extractor.extract(net.output_names()[0])[1]).clip(0, 1)[:, 40:-40, 40:-40]
    assert difference(read("b.png"), 255 * expected.transpose(1, 2, 0)) < 1.5


@pytest.mark.parametrize(
    ("flags", "results"),
    [
        ("-i in -o out", ["a.png", "a.png.png", "b.png"]),
        ("-i in -o out -f webp", ["a.png.webp", "a.webp", "b.webp"]),
        ("-i in/b.bmp -o out/ -f jpg", ["b.jpg"]),
        ("-i in/b.bmp -o out/c.WEBP -f jpg", ["c.WEBP"]),
    ],
)
def test_names_and_formats(double, flags, results):
    make("in/a.jpg", "in/a.png", "in/b.bmp", "in/deep/c.png")
    assert double(flags) == 0 and names("out") == results
    if "jpg" not in results[-1]:
        assert difference(read(f"out/{results[-1]}"), doubled(PIXELS) + 20) == 0


def test_jpeg_has_the_tools_quality_and_alpha_goes_to_png(double, tool):
    make("in/a.png")
    make("in/clear.png", pixels=noise(6, 8, 4))
    assert double("-i in -o out -f jpg") == 0 and names("out") == ["a.jpg", "clear.jpg.png"]
    assert jpeg_quality("out/a.jpg") == (98 if tool == WAIFU2X else 100)
    assert read("out/clear.jpg.png").shape == (12, 16, 4)


def test_a_result_is_replaced(double):
    make("b.png")
    assert double("-i a.png -o b.png") == 0 and read("b.png").shape == (12, 16, 3)


@pytest.mark.parametrize(("flags", "is_tiled"), [("-t 0", False), ("-t 32", True), ("-g -1,-1 -t 400,32", True)])
def test_the_smallest_tile_size_holds(double, launches, flags, is_tiled):
    make("a.png", pixels=(pixels := noise(64, 64, 3) // 2))
    assert double(f"-i a.png -o b.png {flags}") == 0 and difference(read("b.png"), doubled(pixels) + 20) == 0
    assert max(max(sides) for _, sides in launches) < 48 if is_tiled else len(launches) == 1


def test_g_lists_vulkan_devices_and_the_cpu(double, vulkan, launches):
    number = vulkan.info.id.partition(":")[2]
    make("a.png", pixels=noise(64, 64, 3))
    for gpus, expected in {number: {vulkan.info.id}, "-1": {"cpu"}, f"-1,{number}": {"cpu", vulkan.info.id}}.items():
        launches.clear()
        assert double(f"-i a.png -o b.png -g {gpus} -t", ",".join("32" for _ in expected)) == 0
        assert {used.info.id for used, _ in launches} == expected


def test_j_adds_up_to_the_files_in_progress(double, pools, launches):
    make("in/a.png", "in/b.png")
    assert double("-i in -o out -g -1,-1 -j 2:3,4:2") == double("-i in -o out -g -1 -j 1:1:1") == 0
    assert pools == [11, 3] and launches[-1][0].machine.threads == 1


@pytest.mark.parametrize("flag", ["", "-v"])
def test_v_names_each_result_on_the_tools_stream(double, tool, capsys, flag):
    assert double(f"-i a.png -o b.png {flag}") == 0
    done = "a.png -> b.png done\n" * bool(flag)
    assert tuple(capsys.readouterr()) == ((done, "") if tool == WAIFU2X else ("", "0.00%\n" + done))


def test_real_esrgan_counts_percent_for_each_picture(compat, capsys):
    make("in/a.png", "in/b.png", pixels=noise(128, 8, 3))
    assert compat(f"{REALESRGAN} -i in -o out -t 32") == 0
    lines = capsys.readouterr().err.splitlines()
    assert all(re.fullmatch(r"\d\d?\.\d\d%", line) for line in lines)
    assert lines.count("0.00%") == 2 and len(set(lines)) >= 4


def test_a_bad_picture_fails_the_run_but_not_the_others(double, capsys):
    make("in/a.png")
    Path("in/b.png").touch()
    assert "1 of 2 pictures failed" in double("-i in -o out -f jpg") and names("out") == ["a.jpg"]
    assert "decode image in/b.png failed\n" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Missing option '-o'"),
        ("-o a.png", "would replace an input"),
        ("-i . -o .", "would replace an input"),
        ("-i . -o b.png", "must be a folder"),
        ("-o b", "must end in one of"),
        ("-o out/ -f gif", "-f takes jpg, png or webp"),
        ("-o b.png -s 0", "-s"),
        ("-o b.png -t 31", "-t takes 0 or a size from 32"),
        ("-o b.png -t 32,32", "for each device"),
        ("-o b.png -g x", "-g takes whole numbers"),
        ("-o b.png -g 99", '"vulkan:99" was not found'),
        ("-o b.png -j 2", "-j takes load:proc:save"),
        ("-o b.png -j 1:0:1", "-j takes counts from 1"),
        ("-o b.png -m gone", ".param: there is no such file in"),
    ],
)
def test_refusals_lose_nothing(double, capsys, flags, message):
    status = double(f"-i a.png {flags}")
    assert status and message in f"{status} {capsys.readouterr().err}"
    assert names() == ["a.png"] and difference(read("a.png"), PIXELS) == 0
