"""Writes picture files."""

import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyvips

from convolt.destinations import replacing
from convolt.errors import InputError
from convolt.scalar.dtypes import Array, DType
from convolt.upscaling import png, vips
from convolt.upscaling.formats import AVIF, BMP, FORMATS, GIF, JPEG, PNG, TIFF, WEBP, Format, format_of_name
from convolt.upscaling.metadata import Metadata
from convolt.upscaling.pictures import Page, Picture
from convolt.upscaling.raster import Raster
from convolt.upscaling.vips import VipsImage

PNG_COMPRESSION, _JPEG_QUALITY, _AVIF_QUALITY = 3, 95, 90

#: libvips pulls pixels on threads of its own. It gets up to this many from memory, and more from a scratch file.
_MOST_HELD_BYTES = 512 << 20
_CLASSIC_TIFF_BYTES = 4 * 10**9
_MILLIMETRES_PER_INCH = 25.4


@dataclass(frozen=True)
class Encoding:
    quality: int | None = None  # of JPEG, AVIF and WebP, which by default has no loss
    compression: int = PNG_COMPRESSION  # from 0 to 9
    background: tuple[int, int, int] = (255, 255, 255)  # under what is transparent, where a format has no alpha


def check_format(path: Path, picture: Picture) -> None:
    """Raise if the format of `path` cannot hold `picture`. Its pixels are not computed."""
    if fault := _fault(format_of_name(path), picture):
        others = " or ".join(each.suffixes[0] for each in FORMATS if not _fault(each, picture))
        raise InputError(f"{path}: {fault}" + f"; save it as {others}" * bool(others))


def write_picture(path: Path, picture: Picture, encoding: Encoding | None = None, detour: Path | None = None) -> None:
    """The file appears whole or not at all. With a `detour` it appears there, for the caller to move to `path`."""
    check_format(path, picture)
    kind, encoding, (first, *others) = format_of_name(path), encoding or Encoding(), picture.pages
    with replacing(detour or path) as draft:
        try:
            if kind is PNG:
                with draft.open("wb") as file:
                    frames = [page.raster for page in picture.pages]
                    png.write(file, frames, first.metadata, encoding.compression, picture.delays, picture.plays)
            elif kind is TIFF and others:
                _save_pages(picture.pages, encoding, draft)
            else:
                _save(picture, kind, encoding, draft)
        except vips.ERRORS as error:
            raise InputError(f"{path}: it cannot be written ({vips.cause(error)})") from None


def _fault(kind: Format, picture: Picture) -> str | None:
    if picture.delays and not kind.has_frames:
        return f"{kind.name} cannot hold an animation of {len(picture.pages)} frames"
    if len(picture.pages) > 1 and not picture.delays and not kind.has_pages:
        return f"{kind.name} cannot hold {len(picture.pages)} pages"
    for height, width in (page.raster.sides for page in picture.pages):
        if max(height, width) > kind.longest_side:
            return f"the result is {width:,} x {height:,}, and {kind.name} holds at most {kind.longest_side:,} a side"
    if picture.nbytes > (_CLASSIC_TIFF_BYTES if kind is TIFF and len(picture.pages) > 1 else kind.most_bytes):
        return f"the result has {picture.area:,} pixels, which is too many for one such {kind.name} file"
    return None


def _save_pages(pages: Sequence[Page], encoding: Encoding, draft: Path) -> None:
    """libvips writes only pages of one size and type, so each is written alone and Pillow links them."""
    from PIL.TiffImagePlugin import AppendingTiffWriter

    with draft.open("w+b") as file, AppendingTiffWriter(file) as book:
        for page in pages:
            _save(Picture([page]), TIFF, encoding, single := draft.with_name("page"))
            with single.open("rb") as source:
                shutil.copyfileobj(source, book)
            book.newFrame()


def _save(picture: Picture, kind: Format, encoding: Encoding, draft: Path) -> None:
    first = picture.pages[0]
    image = _reduced(_gathered(_roll(picture.pages), draft.with_name("pixels")), kind, encoding)
    if kind is BMP or (kind is AVIF and image.interpretation == "b-w"):
        _save_with_pillow(image, first.metadata, kind, encoding, draft)
        return
    image = first.metadata.attached_to(image)
    if picture.delays:
        image.set_type(pyvips.GValue.gint_type, "page-height", first.raster.sides[0])
        image.set_type(pyvips.GValue.gint_type, "loop", picture.plays)
        image.set_type(pyvips.GValue.array_int_type, "delay", list(picture.delays))
    quality = encoding.quality
    options = {
        JPEG: {"Q": quality or _JPEG_QUALITY},
        WEBP: {"Q": quality} if quality else {"lossless": True},
        TIFF: {"compression": "deflate", "bigtiff": picture.nbytes > _CLASSIC_TIFF_BYTES},
        AVIF: {"Q": quality or _AVIF_QUALITY, "bitdepth": 12 if image.format == "ushort" else 8},
        GIF: {"keep_duplicate_frames": True},
    }
    image.write_to_target(pyvips.Target.new_to_file(os.fsencode(draft)), kind.suffixes[0], **options[kind])


def _save_with_pillow(image: VipsImage, metadata: Metadata, kind: Format, encoding: Encoding, draft: Path) -> None:
    """libvips has no BMP, and writes a grey AVIF as colour."""
    from PIL import Image

    options: dict[str, object] = {}
    if kind is AVIF:
        options = {"quality": encoding.quality or _AVIF_QUALITY, "subsampling": "4:0:0", "xmp": metadata.blob("xmp")}
        options |= {"icc_profile": metadata.blob("icc-profile"), "exif": metadata.exif((image.height, image.width))}
    elif metadata.resolution:
        options = {"dpi": [_MILLIMETRES_PER_INCH * n for n in metadata.resolution]}
    pixels = image.numpy().reshape(image.height, image.width, *[image.bands] * (image.bands > 1))
    Image.fromarray(pixels).save(draft, kind.name, **options)


def _roll(frames: Sequence[Page]) -> Raster:
    """One above another, as libvips takes an animation."""

    def strips() -> Iterator[Array]:
        return itertools.chain.from_iterable(frame.raster.strips() for frame in frames)

    first = frames[0].raster
    return replace(first, sides=(first.sides[0] * len(frames), first.sides[1]), strips=strips)


def _gathered(raster: Raster, scratch: Path) -> VipsImage:
    (height, width), bands, kind = raster.sides, raster.bands, vips.FORMATS[raster.dtype]
    if raster.nbytes <= _MOST_HELD_BYTES:
        image = pyvips.Image.new_from_memory(np.ascontiguousarray(raster.pixels()).data, width, height, bands, kind)
    else:
        with scratch.open("wb") as file:
            file.writelines(np.ascontiguousarray(strip).data for strip in raster.strips())
        image = pyvips.Image.rawload(os.fsencode(scratch), width, height, bands, format=kind)
    return image.copy(interpretation=vips.INTERPRETATIONS[raster.dtype, 1 if bands < 3 else 3])


def _reduced(image: VipsImage, kind: Format, encoding: Encoding) -> VipsImage:
    """To what the format holds."""
    if image.format == "ushort" and not kind.has_depth:
        interpretation = vips.INTERPRETATIONS[DType.U8, 1 if image.bands < 3 else 3]
        image = image.linear(1 / 257, 0.5, uchar=True).copy(interpretation=interpretation)
    if image.bands % 2 == 0 and not kind.has_alpha:
        is_grey = image.bands == 2 and len(set(encoding.background)) == 1
        image = image if is_grey else image.colourspace("srgb")
        image = image.flatten(background=list(encoding.background[: image.bands - 1]))
    return image
