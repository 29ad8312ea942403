from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from PIL import Image

import convolt
from benchmarks.networks import NETWORKS
from convolt.upscaling import upscaler as upscaler_module
from convolt.upscaling.upscaler import Upscaler
from tests.support import onnx_model, plain_waifu2x, psnr, write_waifu2x

LUMA = np.array([0.299, 0.587, 0.114])


def cubic(planes, scale=2):
    """Pillow's bicubic is Catmull-Rom too. The padding stands in for its different treatment of edges."""
    padded = np.pad(planes, [(0, 0), (2, 2), (2, 2)], "edge").astype("f4")
    size = scale * padded.shape[2], scale * padded.shape[1]
    large = np.array([Image.fromarray(plane).resize(size, Image.Resampling.BICUBIC) for plane in padded])
    return large[:, 2 * scale : -2 * scale, 2 * scale : -2 * scale]


def expected_picture(path, picture, model_channels):
    white, planes = np.iinfo(picture.dtype).max, picture.transpose(2, 0, 1) / np.iinfo(picture.dtype).max
    colour, alpha = np.split(planes, [3 if len(planes) >= 3 else 1])
    resample = cubic if path.name.startswith("scale") else lambda x: x
    if len(colour) == model_channels:
        result = plain_waifu2x(path, colour)
    elif model_channels == 3:
        result = np.tensordot(LUMA, plain_waifu2x(path, colour.repeat(3, 0)), 1)[None]
    else:
        luma = np.tensordot(LUMA, colour, 1)[None]
        result = plain_waifu2x(path, luma) + resample(colour - luma)
    result = np.concatenate([result, resample(alpha)]) if len(alpha) else result
    return np.rint(result.clip(0, 1) * white).transpose(1, 2, 0)


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(1, np.iinfo(dtype).max + 1, shape, dtype)


@pytest.mark.parametrize(("precision", "decibels"), [("fp32", 70), ("fp16", 57)])
@pytest.mark.parametrize(("name", "channels"), [("legacy_2015_y", 1), ("vgg_7_art_y", 1), ("upconv_7_art", 3)])
def test_a_published_model_matches_numpy(device, corpus, name, channels, precision, decibels):
    path = corpus / "models/waifu2x" / name / "scale2.0x_model.json"
    picture = np.asarray(Image.open(corpus / "images/waifu2x_demo/miku_small.png").convert("RGB"))[60:91, 90:127]
    result, expected = Upscaler(path, device.info.id, precision)(picture), expected_picture(path, picture, channels)
    assert np.abs(result - expected).max() <= 1 and psnr(result, expected) >= decibels


@pytest.mark.parametrize("name", ["scale2.0x_model.json", "noise1_model.json"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_kind_of_pixel_keeps_its_kind(tmp_path, channels, bands, dtype, name):
    path, picture = write_waifu2x(tmp_path / name, (channels, 8, channels)), noise(7, 10, bands, dtype=dtype)
    result = Upscaler(path, "cpu")(picture)
    assert result.dtype == dtype and np.abs(result - expected_picture(path, picture, channels)).max() <= 1


@pytest.mark.parametrize(("bands", "dtype"), [(4, np.uint8), (2, np.uint16)])
def test_alpha_and_depth_on_a_gpu(tmp_path, gpu, bands, dtype):
    path, picture = write_waifu2x(tmp_path / "scale2.0x_model.json"), noise(7, 10, bands, dtype=dtype)
    assert np.abs(Upscaler(path, gpu.info.id)(picture) - expected_picture(path, picture, 3)).max() <= 1


def test_colour_that_is_hidden_under_alpha_makes_no_rim(device):
    is_disc = np.hypot(*np.ogrid[-12:13, -12:13])[..., None] < 8
    picture = np.where(is_disc, [255, 0, 0, 255], [0, 255, 0, 0]).astype(np.uint8)
    result = Upscaler(Path(__file__).parents[2] / "examples/lanczos.json", device.info.id)(picture)
    assert np.abs(result[result[..., 3] > 0][:, :3] - np.array([255, 0, 0])).max() <= 1


def test_alpha_is_resampled_at_an_odd_scale(tmp_path):
    nodes, scales = [make_node("Resize", ["x", "", "scales"], ["y"])], {"scales": np.array([1, 1, 3, 3], "f4")}
    onnx.save(onnx_model(nodes, {"x": (1, 1, 8, 8)}, scales), tmp_path / "model.onnx")
    picture = noise(5, 6, 2)
    result = Upscaler(tmp_path / "model.onnx", "cpu")(picture)
    assert np.array_equal(result[..., 0], picture[..., 0].repeat(3, 0).repeat(3, 1))
    assert np.abs(result[..., 1] - cubic(picture[None, ..., 1], 3)[0].clip(0, 255)).max() <= 0.51


@pytest.mark.parametrize(("name", "overlap"), [("vgg7", 7), ("upconv7", 7), ("compact", 18)])
def test_tiles_leave_no_seams(tmp_path, monkeypatch, name, overlap):
    NETWORKS[name](np.random.default_rng(0)).write(tmp_path / name)
    upscaler, picture = Upscaler(tmp_path / f"{name}.onnx", "cpu"), noise(151, 127, 4) * (noise(151, 127, 1) > 99)
    whole = upscaler(picture)
    monkeypatch.setattr(upscaler_module, "_HOST_BYTES", 3 << 20)
    engine, reach = (
        upscaler._engine(4, upscaler_module.DType.U8, "fp16"),
        upscaler._overlap(4, upscaler_module.DType.U8),
    )
    assert reach == overlap + 7 and min(upscaler._tile_counts(engine, picture.shape, reach)) > 1
    assert np.abs(upscaler(picture).astype(int) - whole).max() <= 1 and psnr(upscaler(picture), whole) > 70


@pytest.mark.parametrize(
    ("node", "shape", "message"),
    [
        (make_node("Relu", ["x"], ["y"]), (1, 8), r"its input is float32 of shape \(1, 8\)"),
        (make_node("Concat", ["x", "x"], ["y"], axis=1), (1, 3, 8, 8), "does not give one picture of 3 channels"),
        (make_node("Transpose", ["x"], ["y"], perm=[0, 1, 3, 2]), (1, 3, 8, 8), "not a whole multiple"),
    ],
)
def test_another_kind_of_model_is_refused(tmp_path, node, shape, message):
    onnx.save(onnx_model([node], {"x": shape}), tmp_path / "model.onnx")
    with pytest.raises(convolt.ModelError, match=message):
        Upscaler(tmp_path / "model.onnx", "cpu")
