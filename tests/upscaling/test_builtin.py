"""The model that comes with the package, which is the default."""

import io
import itertools
import pickle
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import pyvips
from PIL import Image

import convolt
from benchmarks import quality
from convolt import Upscaler
from convolt.upscaling import builtin, jpeg
from convolt.upscaling.batch import Batch, Settings
from convolt.upscaling.jobs import plan_jobs
from convolt.upscaling.sizing import Sizing

EXAMPLES = Path(__file__).parents[2] / "examples"
SAMPLE = Image.open(EXAMPLES / "sample.png").convert("RGB")
LEVELS = [None, 0, 1, 2, 3]


@pytest.fixture(scope="module")
def upscalers():
    return {noise: Upscaler(noise=noise, device="cpu") for noise in LEVELS}


def as_jpeg(image, jpeg_quality, **options):
    image.save(file := io.BytesIO(), "JPEG", quality=jpeg_quality, **options)
    return file


def test_it_is_small_and_cheap():
    kernels = [each.dims[1:] for each in onnx.load(builtin.PATH).graph.initializer if len(each.dims) == 5]
    assert 0 < np.prod(kernels, axis=1).sum() <= 110_000 and builtin.PATH.stat().st_size < 1_000_000


@pytest.mark.parametrize(("title", "floor"), [("Set5", 37.33), ("Set14", 33.05), ("Set14, JPEG 75", 30.48)])
def test_it_beats_the_waifu2x_models_on_photos(corpus, upscalers, title, floor):
    folder, jpeg_quality = quality.SETS[title]
    assert quality.score(upscalers[None], corpus / "images" / folder, jpeg_quality) > floor


def test_it_keeps_up_with_the_art_model_on_a_drawing(corpus, upscalers):
    truth = Image.fromarray(pyvips.Image.svgload(str(EXAMPLES / "sample.svg"), scale=2).flatten().numpy())
    art = Upscaler(corpus / quality.MODELS["upconv7-art"], device="cpu")
    ours, theirs = (quality.psnr(quality.luma(each(SAMPLE)), quality.luma(truth)) for each in (upscalers[None], art))
    assert ours > theirs - 0.3


@pytest.mark.parametrize("noise", LEVELS)
def test_each_level_is_what_onnx_runtime_gives(upscalers, noise):
    pixels = np.asarray(SAMPLE)[10:90, 230:300]
    inputs = {
        "picture": pixels.transpose(2, 0, 1)[None] / np.float32(255),
        "noise": np.array(-1 if noise is None else noise),
    }
    (expected,) = onnxruntime.InferenceSession(builtin.PATH).run(None, inputs)[0]
    assert np.abs(upscalers[noise](pixels) - 255 * expected.clip(0, 1).transpose(1, 2, 0)).max() < 1


@pytest.mark.parametrize("noise", LEVELS)
def test_flat_colours_keep_their_value_to_the_edge(upscalers, noise):
    for colour in [*itertools.product((0, 255), repeat=3), *np.random.default_rng(0).integers(0, 256, (20, 3))]:
        assert (upscalers[noise](np.full((9, 7, 3), colour, np.uint8), scale=4) == colour).all(), colour


def test_flat_colours_keep_all_sixteen_bits(upscalers):
    for colour in np.random.default_rng(0).integers(0, 1 << 16, (20, 3)):
        assert (upscalers[None](np.full((9, 7, 3), colour, np.uint16), scale=4) == colour).all(), colour


def test_every_device_agrees_in_fp16_on_the_harshest_picture(device, upscalers):
    """An overflow would warn. The lower half is flat."""
    pixels = np.full((56, 32, 3), (250, 131, 7), np.uint8)
    pixels[:24] = 255 * np.random.default_rng(0).integers(0, 2, (24, 32, 3))
    with warnings.catch_warnings(action="error", category=convolt.PrecisionWarning):
        result = convolt.upscale(pixels, device=device.info.id, precision="fp16")
    assert np.abs(result.astype(int) - upscalers[None](pixels)).max() <= 2 and (result[72:] == pixels[-1, 0]).all()


@pytest.mark.parametrize("noise", LEVELS)
def test_four_times_brings_no_cast_and_no_checkerboard(upscalers, noise):
    """In 16 bits, since rounding a ramp to 8 leaves a pattern of its own. Errors are in levels of 8 bits."""
    y, x = np.mgrid[:96, :96]
    ramps = np.dstack([40 + 2 * x, 220 - 1.3 * y, 128 + 60 * np.sin(x / 17 + y / 23)]).round().astype(np.uint8)
    large = upscalers[noise](ramps * np.uint16(257), scale=4) / 257
    smooth = np.dstack([Image.fromarray(each).resize((384, 384)) for each in ramps.transpose(2, 0, 1).astype("f4")])
    by_phase = (large - smooth)[16:-16, 16:-16].reshape(88, 4, 88, 4, 3).mean((0, 2))
    assert np.abs(by_phase.mean((0, 1))).max() < 0.25
    assert np.ptp(by_phase, axis=(0, 1)).max() < (0.25 if noise is None else 1)
    grey = np.asarray(SAMPLE.convert("L").convert("RGB"))[10:90, 230:300]
    assert np.ptp(upscalers[noise](grey, scale=4).mean((0, 1))) < 0.25


@pytest.mark.parametrize(("jpeg_quality", "level"), [(100, None), (95, 0), (75, 1), (55, 2), (30, 3), (5, 3)])
def test_a_jpeg_is_denoised_to_suit_its_quality(upscalers, jpeg_quality, level):
    image = Image.open(as_jpeg(SAMPLE.crop((230, 10, 300, 90)), jpeg_quality))
    by_level = {noise: each(np.asarray(image)) for noise, each in upscalers.items()}
    assert [noise for noise, each in by_level.items() if np.array_equal(each, upscalers[None](image))] == [level]
    assert np.array_equal(upscalers[2](image), by_level[2])


@pytest.mark.parametrize("scale", [1, 2])
def test_each_file_of_a_batch_gets_its_own_level(upscalers, tmp_path, scale):
    levels, small = {"a.png": None, "b.jpg": 0, "c.jpg": 3}, SAMPLE.crop((230, 10, 300, 90))
    for name, jpeg_quality in zip(levels, (None, 95, 20), strict=True):
        small.save(tmp_path / name, quality=jpeg_quality)
    jobs = plan_jobs([tmp_path / name for name in levels], str(tmp_path / "out"), "png", False)
    for outcome in Batch(upscalers[None], Settings(Sizing(scale))).run(jobs):
        source, result = (np.asarray(Image.open(path)) for path in (outcome.job.source, outcome.job.target))
        assert (result == upscalers[levels[outcome.job.source.name]](source, scale)).all()


def test_the_quality_is_read_from_the_picture_and_not_from_its_thumbnail():
    thumbnail = b"Exif\0\0" + as_jpeg(SAMPLE.resize((8, 8)), 20).getvalue()
    for jpeg_quality, is_progressive in itertools.product(range(25, 100, 7), (False, True)):
        file = as_jpeg(SAMPLE, jpeg_quality, exif=thumbnail, progressive=is_progressive)
        assert abs(jpeg.quality_of_file(file) - jpeg_quality) <= 1
    assert jpeg.quality_of_file(as_jpeg(SAMPLE, -1, qtables=[[453] * 64])) == 5  # in 16 bits


def test_a_jpeg_that_is_cut_short_has_its_quality_or_none():
    data = as_jpeg(SAMPLE, 50).getvalue()
    assert {jpeg.quality_of_file(io.BytesIO(data[:length])) for length in range(700)} == {None, 50}


def test_it_pickles():
    upscaler = Upscaler(noise=3, device="cpu")
    assert pickle.loads(pickle.dumps(upscaler))(SAMPLE) == upscaler(SAMPLE)
