"""Picture files, through a model that only repeats pixels, and as Pillow reads them."""

import io

import numpy as np
import pytest
import pyvips
from PIL import Image, ImageCms, ImageOps, ImageSequence, IptcImagePlugin, PngImagePlugin

from convolt import InputError, Upscaler
from convolt.upscaling import writing
from convolt.upscaling.batch import Batch, Settings
from convolt.upscaling.jobs import Job
from convolt.upscaling.metadata import Metadata
from convolt.upscaling.pictures import Page, Picture, read_picture
from convolt.upscaling.raster import Raster
from convolt.upscaling.sizing import Sizing
from convolt.upscaling.writing import Encoding, write_picture
from tests.support import psnr
from tests.upscaling import networks
from tests.upscaling.networks import difference, doubled, noise

SUFFIXES = [".png", ".jpg", ".webp", ".tif", ".avif", ".gif", ".bmp"]
SMOOTH = np.asarray(Image.fromarray(noise(2, 2, 3)).resize((14, 9), Image.Resampling.BILINEAR))
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="%d" dc:title="A title"/></x:xmpmeta>'


@pytest.fixture(scope="module")
def upscaler(tmp_path_factory):
    return Upscaler(networks.nearest(tmp_path_factory.mktemp("models") / "nearest.onnx"), device="cpu")


@pytest.fixture
def enlarge(upscaler, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def enlarge(source, target, **settings):
        if error := Batch(upscaler, Settings(**settings)).do(Job(tmp_path / source, tmp_path / target)).error:
            raise error
        return Image.open(target)

    return enlarge


def picture_of(pixels):
    return Picture([Page(Raster.of(pixels), Metadata())])


@pytest.mark.parametrize("suffix", [".png", ".TIFF"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_a_lossless_format_keeps_every_value(tmp_path, monkeypatch, bands, dtype, suffix):
    monkeypatch.setattr(writing, "_MOST_HELD_BYTES", 1 << 20)  # so that the larger ones go through a scratch file
    pixels, path = noise(500, 700, bands, dtype=dtype), tmp_path / "a [b]" / f"out[1]{suffix}"
    path.parent.mkdir()
    write_picture(path, picture_of(pixels), Encoding(compression=1))
    np.testing.assert_array_equal(read_picture(path).pixels, pixels, strict=True)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_is_read_and_written(enlarge, suffix, mode):
    Image.fromarray(SMOOTH).convert(mode).save(f"in{suffix}", **{"subsampling": "4:4:4"} if mode == "RGB" else {})
    original, result = Image.open(f"in{suffix}"), enlarge(f"in{suffix}", f"out{suffix}")
    assert result.format == original.format and (result.mode == mode or suffix in (".gif", ".webp"))
    assert psnr(np.asarray(result.convert("RGB")), doubled(np.asarray(original.convert("RGB")))) > 34


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".avif", ".gif", ".bmp"])
def test_sixteen_bits_keep_their_brightness_in_a_shallower_format(tmp_path, suffix):
    write_picture(tmp_path / f"out{suffix}", picture_of(np.full((8, 8, 3), 100 * 257, np.uint16)))
    assert difference(np.asarray(Image.open(tmp_path / f"out{suffix}").convert("RGB")), np.full((8, 8, 3), 100)) <= 1


def test_all_of_pngsuite_comes_out_right(enlarge, corpus):
    paths = sorted((corpus / "images/pngsuite").glob("*.png"))
    assert len(paths) == 161
    for path in paths:
        original, result = Image.open(path), enlarge(path, path.name)
        depth, colour_type = path.read_bytes()[24:26]
        expected = np.atleast_3d(pyvips.Image.pngload_buffer(path.read_bytes()).numpy())
        found = read_picture(path.relative_to(path.parent)).pixels
        has_alpha = colour_type >= 4 or b"tRNS" in path.read_bytes()
        assert found.shape[2] == (3 if colour_type & 2 else 1) + has_alpha and found.itemsize == -(-depth // 8), path
        if depth < 16 and path.name != "tbbn0g04.png":  # Pillow misses 4-bit transparency
            assert np.array_equal(expected, np.atleast_3d(original.convert(result.mode))), path
        expected = doubled(expected.reshape(original.height, original.width, -1))
        is_visible = expected[..., -1:] > 0 if has_alpha else True
        assert np.array_equal(found * is_visible, expected * is_visible), path
        assert not has_alpha or np.array_equal(found[..., -1], expected[..., -1]), path
        kept = ("gamma", "chromaticity", "aspect")
        assert [result.info.get(key) for key in kept] == [original.info.get(key) for key in kept], path
        assert result.text == original.text, path


@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_is_applied_once(enlarge, corpus, orientation):
    path = corpus / f"images/exif/Portrait_{orientation}.jpg"
    result, expected = enlarge(path, "out.jpg"), np.asarray(ImageOps.exif_transpose(Image.open(path)))
    assert result.getexif().get(0x0112, 1) == 1 and psnr(np.asarray(result)[::2, ::2], expected) > 40


@pytest.mark.parametrize("source", [".jpg", ".png"])
@pytest.mark.parametrize("suffix", SUFFIXES[:5])
def test_the_profile_and_the_metadata_are_kept(enlarge, source, suffix):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112], exif[0x010F], exif.get_ifd(0x8769)[0x9003] = 6, "A maker", "2001:02:03 04:05:06"
    text.add_itxt("XML:com.adobe.xmp", (XMP % 6).decode())
    options = {"icc_profile": PROFILE, "exif": exif, "xmp": XMP % 6, "pnginfo": text, "dpi": (300, 300)}
    Image.fromarray(SMOOTH).save(f"in{source}", **options)
    result = enlarge(f"in{source}", f"out{suffix}")
    assert result.size == (18, 28) and result.getexif().get(0x0112, 1) == 1
    assert result.info["icc_profile"] == PROFILE and result.info["xmp"] == XMP % 1
    if suffix != ".tif":
        assert result.getexif()[0x010F] == "A maker" and result.getexif().get_ifd(0x8769)[0x9003].startswith("2001")
    if suffix in (".png", ".jpg", ".tif"):
        assert round(result.info["dpi"][0]) == 300


def test_text_in_latin_1_is_kept(enlarge):
    (text := PngImagePlugin.PngInfo()).add_text("L\xe9gende", "Caf\xe9")
    Image.fromarray(SMOOTH).save("in.png", pnginfo=text)
    assert enlarge("in.png", "out.png").text == {"L\xe9gende": "Caf\xe9"}


def test_a_caption_in_iptc_is_kept(enlarge):
    record = b"\x1c\x02\x78\0\x07A title"
    block = b"Photoshop 3.0\0" + b"8BIM\x04\x04\0\0" + len(record).to_bytes(4) + record
    Image.fromarray(SMOOTH).save("in.jpg", extra=b"\xff\xed" + (len(block) + 2).to_bytes(2) + block)
    assert IptcImagePlugin.getiptcinfo(enlarge("in.jpg", "out.jpg")) == {(2, 120): b"A title"}


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_cmyk_keeps_the_colours_that_its_profile_gives(enlarge, suffix):
    inks = pyvips.Image.new_from_array(SMOOTH // 2 + 60, interpretation="srgb").icc_transform(
        "cmyk", input_profile="srgb"
    )
    inks.write_to_file(f"in{suffix}")
    original = Image.open(f"in{suffix}")
    profiles = io.BytesIO(original.info["icc_profile"]), ImageCms.createProfile("sRGB")
    rendering = {
        "renderingIntent": ImageCms.Intent.RELATIVE_COLORIMETRIC,
        "flags": ImageCms.Flags.BLACKPOINTCOMPENSATION,
    }
    expected = ImageCms.profileToProfile(original, *profiles, outputMode="RGB", **rendering)
    result = enlarge(f"in{suffix}", "out.png")
    assert original.mode == "CMYK" and "icc_profile" not in result.info
    assert difference(np.asarray(result), doubled(np.asarray(expected))) <= 1


@pytest.mark.parametrize("background", [(255, 255, 255), (0, 80, 160)])
@pytest.mark.parametrize(("bands", "dtype"), [(4, np.uint8), (2, np.uint16)])
@pytest.mark.parametrize("suffix", [".jpg", ".bmp"])
def test_alpha_is_flattened_on_the_background(tmp_path, suffix, bands, dtype, background):
    pixels = np.zeros((8, 8, bands), dtype)
    pixels[..., -1] = np.iinfo(dtype).max // 5
    write_picture(tmp_path / f"out{suffix}", picture_of(pixels), Encoding(background=background))
    colour = Image.open(tmp_path / f"out{suffix}").convert("RGB").getpixel((4, 4))
    assert difference(np.array(colour), 0.8 * np.array(background)) <= 1


def playback(image):
    """Each frame's pixels, with what is transparent made black, and its delay; and how often it all plays."""
    frames = [
        (np.asarray(frame.convert("RGBA").convert("RGBa")), frame.info["duration"])
        for frame in ImageSequence.Iterator(image)
    ]
    image.seek(0)
    loop = image.info.get("loop")
    return frames, (1 if loop is None else loop and loop + 1) if image.format == "GIF" else loop


@pytest.mark.parametrize("loop", [0, 3, None])
@pytest.mark.parametrize(
    ("source", "suffix"), [(".gif", ".gif"), (".webp", ".webp"), (".png", ".png"), (".gif", ".webp"), (".webp", ".png")]
)
def test_an_animation_plays_back_as_before(enlarge, source, suffix, loop):
    frames = [Image.new("RGBA", (12, 8)) for _ in range(3)]
    for n, (frame, colour) in enumerate(zip(frames, ["red", "lime", "blue"], strict=True)):
        frame.paste(colour, (3 * n, n, 3 * n + 5, n + 4))
    options = {"duration": [40, 500, 70], "disposal": 2 if source == ".gif" else 0, "lossless": True}
    frames[0].save(
        f"in{source}", save_all=True, append_images=frames[1:], **options, **{"loop": loop} if loop is not None else {}
    )
    (before, plays), (after, result_plays) = (
        playback(Image.open(f"in{source}")),
        playback(enlarge(f"in{source}", f"out{suffix}")),
    )
    assert [delay for _, delay in after] == [40, 500, 70] and result_plays == plays
    assert all(np.array_equal(new, doubled(old)) for (new, _), (old, _) in zip(after, before, strict=True))


def test_pages_keep_their_own_sizes_and_kinds(enlarge):
    pages = [SMOOTH, noise(5, 6), noise(3, 4, dtype=np.uint16)]
    Image.fromarray(pages[0]).save("in.tif", save_all=True, append_images=list(map(Image.fromarray, pages[1:])))
    for found, page in zip(ImageSequence.Iterator(enlarge("in.tif", "out.tif")), pages, strict=True):
        np.testing.assert_array_equal(np.asarray(found), doubled(page), strict=True)


@pytest.mark.parametrize(
    ("source", "target", "sizing", "message"),
    [
        (
            "frames.gif",
            "out.jpg",
            Sizing(),
            "JPEG cannot hold an animation of 2 frames; save it as .png or .webp or .gif",
        ),
        ("frames.avif", "out.avif", Sizing(), "AVIF cannot hold an animation of 2 frames"),
        ("frames.tif", "out.png", Sizing(), "PNG cannot hold 2 pages; save it as .tif"),
        ("wide.png", "out.webp", Sizing(), "16,384 x 2, and WebP holds at most 16,383 a side"),
        ("wide.png", "out.jpg", Sizing(8), "JPEG holds at most 65,500"),
        ("wide.png", "out.png", Sizing(400), "its result would take 1,310,720,000 pixels"),
        ("wide.png", "out.png", Sizing(width=1, height=400), "its result would take 1,310,720,000 pixels"),
        ("wide.png", "out.png", Sizing(0.1, max_pixels=8000), "it has 8,192 pixels, and the limit is 8,000"),
        ("floats.tif", "out.tif", Sizing(), "only grey and colour pictures of 8 or 16 bits"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_work(
    enlarge, monkeypatch, tmp_path, source, target, sizing, message
):
    for suffix in (".gif", ".tif", ".avif"):
        Image.new("RGB", (4, 4), "red").save(f"frames{suffix}", save_all=True, append_images=[Image.new("RGB", (4, 4))])
    Image.new("L", (8192, 1)).save("wide.png")
    Image.new("F", (4, 4)).save("floats.tif")
    monkeypatch.delattr(Upscaler, "enlarge")
    with pytest.raises(InputError, match=message):
        enlarge(source, target, sizing=sizing)
    assert not (tmp_path / target).exists()


@pytest.mark.parametrize("frames", [1, 3])
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_picture_that_is_cut_short_is_refused(enlarge, tmp_path, suffix, frames):
    path, (first, *others) = tmp_path / f"in{suffix}", map(Image.fromarray, noise(frames, 64, 64, 3))
    first.save(path, **{"save_all": True, "append_images": others} if suffix not in (".jpg", ".bmp") else {})
    data = path.read_bytes()
    for length in (0, 10, len(data) // 2, len(data) * 9 // 10):
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=r"in\..*damaged"):
            enlarge(path, "out.tif" if suffix == ".tif" else "out.png")
    assert list(tmp_path.iterdir()) == [path]
