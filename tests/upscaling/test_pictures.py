import numpy as np
import pytest
from PIL import Image, ImageCms

from convolt import InputError
from convolt.upscaling import pictures
from convolt.upscaling.pictures import Picture, read_picture, write_picture

COLOURS = np.random.default_rng(0).integers(0, 256, (9, 14, 4), np.uint8)


def copy(source, target):
    write_picture(target, read_picture(source))
    return Image.open(target)


@pytest.mark.parametrize("suffix", [".png", ".TIFF"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_a_lossless_format_keeps_every_value(tmp_path, bands, dtype, suffix):
    Image.fromarray(COLOURS).save(tmp_path / "in.png")
    pixels = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (5, 7, bands), dtype)
    write_picture(tmp_path / f"out[1]{suffix}", Picture(pixels, read_picture(tmp_path / "in.png").original))
    np.testing.assert_array_equal(read_picture(tmp_path / f"out[1]{suffix}").pixels, pixels, strict=True)


def test_every_picture_of_pngsuite_is_read_as_pillow_reads_it(corpus):
    for path in sorted((corpus / "images/pngsuite").glob("*.png")):
        pixels = read_picture(path).pixels
        if pixels.dtype == np.uint8 and not path.name.startswith(
            ("exif", "tbbn0g04")
        ):  # Pillow misses 4-bit transparency
            expected = Image.open(path).convert(["L", "LA", "RGB", "RGBA"][pixels.shape[2] - 1])
            assert np.array_equal(pixels, np.atleast_3d(expected)), path.name


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif"])
def test_the_profile_is_kept_and_the_orientation_is_applied_once(tmp_path, suffix):
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(COLOURS[..., :3]).save(tmp_path / "in.jpg", icc_profile=profile, exif=exif)
    result = copy(tmp_path / "in.jpg", tmp_path / f"out{suffix}")
    assert result.size == (9, 14) and result.getexif().get(0x0112, 1) == 1 and result.info["icc_profile"] == profile


def test_cmyk_becomes_rgb(tmp_path):
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(tmp_path / "in.jpg")
    red, green, blue = copy(tmp_path / "in.jpg", tmp_path / "out.png").getpixel((4, 4))
    assert red > 200 and green < 80 and blue < 80


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_jpeg_is_flattened_on_white(tmp_path, dtype):
    Image.fromarray(COLOURS).save(tmp_path / "in.png")
    write_picture(tmp_path / "out.jpg", Picture(np.zeros((8, 8, 4), dtype), read_picture(tmp_path / "in.png").original))
    assert Image.open(tmp_path / "out.jpg").getpixel((4, 4)) == (255, 255, 255)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif", ".gif"])
def test_a_picture_that_is_cut_short_is_refused(tmp_path, suffix):
    path = tmp_path / f"in{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)).save(path)
    data = path.read_bytes()
    for length in (0, 10, len(data) // 2, len(data) * 9 // 10):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=r"damaged"):
            read_picture(path)


def test_frames_are_never_dropped_in_silence(tmp_path):
    first, second = Image.new("RGB", (4, 4), "red"), Image.new("RGB", (4, 4), "blue")
    first.save(tmp_path / "in.gif", append_images=[second], save_all=True)
    with pytest.raises(InputError, match="2 frames or pages"):
        read_picture(tmp_path / "in.gif")


def test_a_picture_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_PIXELS", 100)
    Image.fromarray(COLOURS).save(tmp_path / "in.png")
    with pytest.raises(InputError, match="14 x 9 pixels"):
        read_picture(tmp_path / "in.png")
