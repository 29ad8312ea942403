"""Reads picture files. Opening one reads its header; its pixels are decoded as they are used."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pyvips

from convolt.errors import InputError
from convolt.scalar.dtypes import Array
from convolt.upscaling import jpeg, png, quirks, vips
from convolt.upscaling.formats import AVIF, BMP, GIF, JPEG, PNG, TIFF, WEBP, Format, format_of_start
from convolt.upscaling.images import pillow_pixels
from convolt.upscaling.metadata import Metadata
from convolt.upscaling.raster import Raster
from convolt.upscaling.sizing import Sizing
from convolt.upscaling.vips import VipsImage

_LOADERS = {PNG: "png", JPEG: "jpeg", WEBP: "webp", TIFF: "tiff", AVIF: "heif", GIF: "gif"}
_DTYPES = {name: dtype for dtype, name in vips.FORMATS.items()}
_STRIP_BYTES = 2 << 20
_START_BYTES = 64


@dataclass(frozen=True)
class Page:
    """Or a frame. It is upright."""

    raster: Raster
    metadata: Metadata


@dataclass(frozen=True)
class Picture:
    pages: Sequence[Page]
    delays: Sequence[int] = ()  # of each frame of an animation, in milliseconds
    plays: int = 0  # of an animation; 0 is for ever

    @property
    def area(self) -> int:
        return sum(page.raster.area for page in self.pages)

    @property
    def nbytes(self) -> int:
        return sum(page.raster.nbytes for page in self.pages)

    @property
    def pixels(self) -> Array:
        """Of a single picture."""
        if len(self.pages) > 1:
            raise InputError(f"the picture has {len(self.pages)} frames or pages, and only a single one is taken")
        return self.pages[0].raster.pixels()

    def with_rasters(self, rasters: Iterable[Raster]) -> Self:
        return replace(self, pages=[Page(new, page.metadata) for page, new in zip(self.pages, rasters, strict=True)])


def read_picture(path: Path, sizing: Sizing | None = None) -> Picture:
    """`sizing` gives the limit on pixels."""
    check = partial((sizing or Sizing()).check, f"{path}: it has")
    try:
        if path.exists() and not path.is_file():  # such as a pipe, which might never end
            raise InputError(f"{path}: it is not a file")
        with path.open("rb") as file:
            kind = format_of_start(path, start := file.read(_START_BYTES))
            chunks, is_animated = png.scan(file) if kind is PNG else ([], kind is AVIF and start[8:12] == b"avis")
            is_grey = kind is AVIF and quirks.is_grey_avif(file)
            quality = jpeg.quality_of_file(file) if kind is JPEG else None
            if kind is GIF and not quirks.is_whole_gif(file):
                raise InputError(f"{path}: it is damaged or cut short (its blocks do not lead to its end)")
    except OSError as error:
        raise InputError(f"{path}: it cannot be read ({error.strerror})") from None
    if kind is BMP or is_animated:  # libvips has no BMP, and sees only the first frame of a PNG or an AVIF
        return _read_with_pillow(path, kind, check)
    with _decoding(path, OSError, *vips.ERRORS):
        picture = _read_with_vips(path, kind, chunks, is_grey)
    check(picture.area)
    return picture.with_rasters(replace(page.raster, jpeg_quality=quality) for page in picture.pages)


@contextlib.contextmanager
def _decoding(path: Path, *errors: type[Exception]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise InputError(f"{path}: it is damaged or cut short ({vips.cause(error)})") from None


def _read_with_vips(path: Path, kind: Format, chunks: Sequence[png.Chunk], is_grey: bool) -> Picture:
    def load(**options: object) -> VipsImage:
        image = getattr(pyvips.Image, f"{_LOADERS[kind]}load_source")(
            vips.open_source(path), fail_on="error", **options
        )
        return image[2:].copy(interpretation=vips.INTERPRETATIONS[_DTYPES[image.format], 1]) if is_grey else image

    def page(**options: object) -> Page:
        # A picture that must be turned is not read from the top. libvips then decodes all of it, to disk if large.
        header = load(**options)
        is_turned = header.get_typeof("orientation") and header.get("orientation") != 1

        def upright() -> VipsImage:
            return _usable(path, load(**options).autorot() if is_turned else load(access="sequential", **options))

        image = _usable(path, header.autorot())
        return Page(_raster(path, image, upright), Metadata.of(image, chunks))

    first = load()
    count = first.get("n-pages") if first.get_typeof("n-pages") else 1
    if count == 1:
        return Picture([page()])
    if not kind.has_frames:  # each page has its own size and type
        return Picture([page(page=n) for n in range(count)])
    roll = _usable(path, load(n=-1))
    frames = [roll.crop(0, n * first.height, first.width, first.height).autorot() for n in range(count)]
    metadata = Metadata.of(frames[0])
    pages = [Page(_raster(path, frame, frame.copy), metadata) for frame in frames]
    return Picture(pages, roll.get("delay"), roll.get("loop"))


def _usable(path: Path, image: VipsImage) -> VipsImage:
    """Grey or RGB."""
    is_whole_numbers = image.format in _DTYPES or image.interpretation in ("lab", "labq", "labs")
    if is_whole_numbers and image.interpretation not in (*vips.INTERPRETATIONS.values(), "multiband"):
        image = vips.to_srgb(image)
    colours = 1 if image.interpretation in ("b-w", "grey16") else 3
    if image.format not in _DTYPES or image.bands > colours + 1:
        raise InputError(f"{path}: only grey and colour pictures of 8 or 16 bits, with at most one alpha, are taken")
    return image


def _raster(path: Path, like: VipsImage, open_image: Callable[[], VipsImage]) -> Raster:
    height, width, bands, dtype = like.height, like.width, like.bands, _DTYPES[like.format]
    count = max(_STRIP_BYTES // (width * bands * dtype.size), 1)

    def strips() -> Iterator[Array]:
        with _decoding(path, OSError, *vips.ERRORS):
            image = open_image()
            if (image.height, image.width, image.bands, image.format) != (height, width, bands, vips.FORMATS[dtype]):
                raise InputError(f"{path}: it has changed while it was being read")
            region = pyvips.Region.new(image)
            for top in range(0, height, count):
                data = region.fetch(0, top, width, min(count, height - top))
                yield np.frombuffer(data, dtype.numpy).reshape(-1, width, bands)

    return Raster((height, width), bands, dtype, strips)


def _read_with_pillow(path: Path, kind: Format, check: Callable[[int], None]) -> Picture:
    from PIL import Image, ImageOps

    faults = OSError, SyntaxError, ValueError, EOFError, RuntimeError, Image.DecompressionBombError
    with _decoding(path, *faults), Image.open(path, formats=[kind.name]) as image:
        count, plays, pages, delays = getattr(image, "n_frames", 1), image.info.get("loop", 0), [], []
        check(image.width * image.height * count)
        metadata = Metadata.of_profile(image.info.get("icc_profile"))
        for n in range(bool(image.info.get("default_image")), count):  # such an image is no part of the animation
            image.seek(n)
            pages.append(Page(Raster.of(pillow_pixels(ImageOps.exif_transpose(image))), metadata))
            delays.append(round(image.info.get("duration", 0)))
    return Picture(pages, delays if len(pages) > 1 else (), plays)
