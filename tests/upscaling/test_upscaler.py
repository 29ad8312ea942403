"""Pixels, alpha, sizes and the kinds of input."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import convolt
from benchmarks import quality
from convolt import InputError, Upscaler
from tests.support import plain_waifu2x, psnr, write_waifu2x
from tests.upscaling import networks
from tests.upscaling.networks import difference, doubled, noise

LUMA = np.array([0.299, 0.587, 0.114])
LANCZOS = Path(__file__).parents[2] / "examples/lanczos.json"
IS_DISC = np.hypot(*np.ogrid[-12:13, -12:13])[..., None] < 8
DISC = np.where(IS_DISC, [255, 0, 0, 255], [0, 255, 0, 0]).astype(np.uint8)


@pytest.fixture(scope="module")
def nearest(tmp_path_factory):
    return Upscaler(networks.nearest(tmp_path_factory.mktemp("models") / "nearest.onnx"), device="cpu")


def cubic(planes):
    """Pillow's bicubic is Catmull-Rom too. The padding stands in for its different treatment of edges."""
    padded = np.pad(planes, [(0, 0), (2, 2), (2, 2)], "edge").astype("f4")
    size = 2 * padded.shape[2], 2 * padded.shape[1]
    return np.array([Image.fromarray(x).resize(size, Image.Resampling.BICUBIC) for x in padded])[:, 4:-4, 4:-4]


def expected_picture(path, picture, model_channels):
    white, scales = np.iinfo(picture.dtype).max, path.name.startswith("scale")

    def enlarged(planes):
        if len(planes) == model_channels:
            return plain_waifu2x(path, planes)
        if model_channels == 3:
            return np.tensordot(LUMA, plain_waifu2x(path, planes.repeat(3, 0)), 1)[None]
        luma = np.tensordot(LUMA, planes, 1)[None]
        return plain_waifu2x(path, luma) + (cubic(planes - luma) if scales else planes - luma)

    colour, alpha = np.split(picture.transpose(2, 0, 1) / white, [3 if picture.shape[2] >= 3 else 1])
    if len(alpha) and scales:
        near = np.lib.stride_tricks.sliding_window_view(np.pad(alpha[0], 1, "edge"), (3, 3))
        alpha = enlarged(alpha).clip(doubled(near.min((2, 3))), doubled(near.max((2, 3))))
    return np.rint(np.concatenate([enlarged(colour), *[alpha][: len(alpha)]]).clip(0, 1) * white).transpose(1, 2, 0)


@pytest.mark.sample(lambda device, name, precision, **_: (device, name, precision) == ("cpu", "legacy_2015_y", "fp16"))
@pytest.mark.parametrize(("precision", "decibels"), [("fp32", 70), ("fp16", 57)])
@pytest.mark.parametrize(("name", "channels"), [("legacy_2015_y", 1), ("vgg_7_art_y", 1), ("upconv_7_art", 3)])
def test_a_published_model_matches_numpy(device, corpus, name, channels, precision, decibels):
    path = corpus / "models/waifu2x" / name / "scale2.0x_model.json"
    picture = np.asarray(Image.open(corpus / "images/waifu2x_demo/miku_small.png").convert("RGB"))[60:91, 90:127]
    result = Upscaler(path, device=device.info.id, precision=precision)(picture)
    expected = expected_picture(path, picture, channels)
    assert difference(result, expected) <= 1 and psnr(result, expected) >= decibels


@pytest.mark.sample(lambda name: name in ("Lanczos", "upconv7-photo"))
@pytest.mark.parametrize("name", quality.EXPECTED)
def test_the_official_models_reach_their_quality_on_set5(corpus, name):
    enlarge = Upscaler(corpus / quality.MODELS[name], device="cpu") if name in quality.MODELS else quality.lanczos
    assert abs(quality.score(enlarge, corpus / "images/set5") - quality.EXPECTED[name][0]) <= quality.TOLERANCE


@pytest.mark.sample(
    lambda channels, bands, dtype, scale: (dtype is np.uint16) == (channels + bands == 5) and (scale == 2 or bands == 4)
)
@pytest.mark.parametrize("scale", [1, 2])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_kind_of_pixel_keeps_its_kind(tmp_path, channels, bands, dtype, scale):
    path = write_waifu2x(tmp_path / ["noise1_model.json", "scale2.0x_model.json"][scale - 1], (channels, channels))
    picture = noise(7, 10, bands, dtype=dtype)
    result = convolt.upscale(picture, scale, path, device="cpu")
    assert result.dtype == dtype and difference(result, expected_picture(path, picture, channels)) <= 1


@pytest.mark.sample(lambda device: device != "opencl")  # whose software driver takes long to compile a reduction
@pytest.mark.filterwarnings("error::convolt.PrecisionWarning")
def test_pooling_tiles_and_resizing_give_the_same_on_every_device(tmp_path, device):
    path, picture = networks.globally_pooled(tmp_path / "model.onnx"), noise(19, 14, 3)
    result, expected = (convolt.upscale(picture, 1.5, path, device=each, tile=10) for each in (device.info.id, "cpu"))
    assert difference(result, expected) <= 1


@pytest.mark.sample(lambda device, **_: device in ("cpu", "cuda"))
@pytest.mark.parametrize("scale", [2, 1.3, 4])
def test_colour_that_is_hidden_under_alpha_makes_no_rim(device, scale):
    result = convolt.upscale(DISC, scale, LANCZOS, device=device.info.id)
    assert np.abs(result[result[..., 3] > 0][:, :3] - np.array([255, 0, 0])).max() <= 1
    assert (result[:2, :, 3] == 0).all() and result[len(result) // 2, len(result) // 2, 3] == 255


def test_shrinking_weighs_colours_by_their_alpha(tmp_path):
    networks.nearest(tmp_path / "scale2.0x_model.onnx")  # which a smaller result does not need
    result = convolt.upscale(DISC, 0.6, tmp_path, device="cpu")
    assert np.abs(result[result[..., 3] > 0][:, :3] - np.array([255, 0, 0])).max() <= 1


def test_alpha_is_as_sharp_as_colour():
    shape, upscaler = IS_DISC * np.uint8(255), Upscaler(LANCZOS, device="cpu")
    as_alpha = upscaler(np.dstack([np.full((25, 25, 3), 90, np.uint8), shape]))[..., 3]
    as_colour = upscaler(shape.repeat(3, 2))[..., 0]
    is_edge = (as_alpha > 0) & (as_alpha < 255)
    assert is_edge.sum() > 100 and difference(as_alpha[is_edge], as_colour[is_edge]) <= 1


def test_an_opaque_picture_stays_opaque(tmp_path):
    upscaler, colour = Upscaler(networks.nearest(tmp_path / "dim.onnx", gain=0.5), device="cpu"), noise(6, 5, 3)
    picture = np.dstack([colour, np.full((6, 5), 255, np.uint8)])
    assert np.array_equal(upscaler(picture), np.dstack([upscaler(colour), np.full((12, 10), 255)]))
    picture[0, 0, 3] = 7
    assert (upscaler(picture)[4:, :, 3] == 255).all()


@pytest.mark.parametrize(
    ("options", "passes", "size"),
    [
        ({"scale": 4}, 2, (40, 28)),
        ({"scale": 3}, 2, (30, 21)),
        ({"scale": 1.15}, 1, (12, 8)),
        ({"scale": 1}, 1, (10, 7)),
        ({"scale": 0.01}, 1, (1, 1)),
        ({"width": 25}, 2, (25, 18)),
        ({"height": 3}, 1, (4, 3)),
        ({"width": 5, "height": 57}, 4, (5, 57)),
    ],
)
def test_any_size_is_whole_passes_and_then_lanczos(nearest, options, passes, size):
    picture = noise(7, 10, 3)
    planes = doubled(picture, 2**passes).astype("f4").transpose(2, 0, 1)
    expected = np.dstack([Image.fromarray(x).resize(size, Image.Resampling.LANCZOS) for x in planes]).clip(0, 255)
    assert difference(nearest(picture, **options), expected) <= 0.501


@pytest.mark.parametrize("size", [(2700, 700), (333, 77)])
def test_resizing_in_tiles_leaves_no_seams(tmp_path, size):
    picture, upscaler = noise(600, 2100), Upscaler(networks.nearest(tmp_path / "same.onnx", 1), device="cpu")
    expected = np.asarray(Image.fromarray(picture.astype("f4")).resize(size, Image.Resampling.LANCZOS)).clip(0, 255)
    assert difference(upscaler(picture, width=size[0], height=size[1]), expected) <= 0.501


def test_tta_is_the_mean_of_eight_flips_and_turns(tmp_path):
    path, picture = networks.u_net(tmp_path / "model.onnx"), noise(21, 18, 3)
    plain, views = Upscaler(path, device="cpu"), [(turns, step) for turns in range(4) for step in (1, -1)]
    expected = np.mean([np.rot90(plain(np.rot90(picture[::step], n), 1), -n)[::step] for n, step in views], 0)
    whole, tiled = (convolt.upscale(picture, 1, path, device="cpu", tta=True, tile=tile) for tile in (None, 6))
    assert difference(whole, expected) <= 1 and difference(tiled, whole) <= 1 < difference(whole, plain(picture, 1))


@pytest.mark.parametrize(
    "picture",
    [
        noise(5, 4),
        noise(5, 4, 1),
        noise(5, 4, 3)[::-1, :, ::-1],
        noise(5, 4, 3, dtype=np.uint16).astype(">u2"),
        noise(5, 4, 3).astype("f4") / 255,
        noise(1, 1, 3),
    ],
)
def test_an_array_gives_its_own_kind_of_array(nearest, picture):
    result = nearest(picture)
    assert result.dtype == picture.dtype and difference(result, doubled(picture)) < 1e-6


@pytest.mark.parametrize(("mode", "becomes"), [("RGB", "RGB"), ("L", "L"), ("1", "L"), ("P", "RGB"), ("LA", "LA")])
def test_a_pil_image_gives_an_upright_pil_image(nearest, mode, becomes):
    image, exif = Image.fromarray(noise(5, 4, 3)).convert(mode), Image.Exif()
    exif[0x0112] = 6
    image.info |= {"icc_profile": b"a profile", "exif": exif.tobytes()}
    result = nearest(image)
    assert (result.mode, result.info["icc_profile"], result.getexif().get(0x0112)) == (becomes, b"a profile", None)
    assert np.array_equal(result, doubled(np.rot90(image.convert(becomes), -1)))


def test_pil_images_keep_depth_transparency_and_colours(nearest):
    deep, palette = noise(5, 4, dtype=np.uint16), Image.fromarray(IS_DISC[..., 0].astype("u1")).convert("P")
    palette.info["transparency"] = 0
    assert np.array_equal(nearest(Image.fromarray(deep)), doubled(deep))
    assert np.array_equal(nearest(palette).getchannel("A"), doubled(IS_DISC[..., 0] * 255))
    red, green, blue = nearest(Image.new("CMYK", (3, 3), (0, 255, 255, 0))).getpixel((2, 2))
    assert red > 200 and green < 80 and blue < 80


@pytest.mark.parametrize(
    ("picture", "options", "message"),
    [
        ("a.png", {}, "NumPy array or a PIL image, not str"),
        (noise(3, 8, 8), {}, r"1 to 4 bands\], not \(3, 8, 8\)"),
        (noise(0, 8), {}, "has the shape"),
        (np.ones((4, 4), int), {}, "not of int64"),
        (np.full((4, 4), 255.0), {}, "from 0 to 1"),
        (np.full((4, 4), np.nan), {}, "from 0 to 1"),
        (noise(4, 4), {"scale": 0}, "positive number"),
        (noise(4, 4), {"scale": float("nan")}, "positive number"),
        (noise(4, 4), {"width": 2.5}, "width must be a positive whole number"),
        (noise(4, 4), {"scale": 1e30}, "the limit is 1,073,741,824"),
        (noise(4, 4), {"max_pixels": 63}, "64 pixels, and the limit is 63"),
    ],
)
def test_a_wrong_call_is_refused(nearest, picture, options, message):
    with pytest.raises(InputError, match=message):
        nearest(picture, **options)
