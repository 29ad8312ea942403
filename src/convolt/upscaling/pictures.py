"""Reading and writing picture files, through libvips."""

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyvips

from convolt.errors import InputError
from convolt.scalar.dtypes import Array

#: Of a picture that is read. It and its result are held in memory.
MAX_PIXELS = 1 << 28

_JPEG = {"Q": 95}
_TIFF = {"compression": "deflate"}
_OPTIONS: dict[str, Mapping[str, object]] = {
    ".png": {},
    ".jpg": _JPEG,
    ".jpeg": _JPEG,
    ".webp": {"lossless": True},
    ".tif": _TIFF,
    ".tiff": _TIFF,
}
_METADATA = ("icc-profile-data", "exif-data", "xmp-data", "iptc-data")
_INTERPRETATIONS = {("uint8", 1): "b-w", ("uint8", 3): "srgb", ("uint16", 1): "grey16", ("uint16", 3): "rgb16"}

logging.getLogger("pyvips").addHandler(logging.NullHandler())  # what matters among its warnings is raised as well


@dataclass(frozen=True)
class Picture:
    pixels: Array  # (height, width, bands), upright: grey or RGB, either with alpha last, in uint8 or uint16
    original: Any  # for its colour profile and other metadata


def read_picture(path: Path) -> Picture:
    try:
        # From bytes, since libvips would read "[...]" at the end of a name as options.
        image = pyvips.Image.new_from_buffer(path.read_bytes(), "", fail_on="error")
    except OSError as error:
        raise InputError(f"{path}: it cannot be read ({error.strerror})") from None
    except pyvips.Error:
        raise InputError(
            f"{path}: it is not a picture in PNG, JPEG, WebP, TIFF, GIF or AVIF, or its start is damaged"
        ) from None
    if image.width * image.height > MAX_PIXELS:
        raise InputError(f"{path}: it has {image.width} x {image.height} pixels, and the most is {MAX_PIXELS:,} in all")
    if image.get_typeof("n-pages") and image.get("n-pages") > 1:
        raise InputError(f"{path}: it has {image.get('n-pages')} frames or pages, and only single pictures are taken")
    try:
        image = image.autorot()
        if image.interpretation not in _INTERPRETATIONS.values() and image.format in ("uchar", "ushort"):
            image = image.colourspace("srgb").copy()  # CMYK goes through its profile, which then no longer applies
            image.remove("icc-profile-data")
        if image.format not in ("uchar", "ushort") or image.bands > 4:
            raise InputError(f"{path}: only grey and colour pictures of 8 or 16 bits are taken")
        return Picture(image.numpy().reshape(image.height, image.width, image.bands), image)
    except pyvips.Error as error:
        raise InputError(f"{path}: it is damaged or cut short ({_cause(error)})") from None


def check_destination(path: Path, source: Path | None = None) -> None:
    """Raise now, before any work, what `write_picture` would be sure to raise, or if it would replace `source`."""
    if path.suffix.lower() not in _OPTIONS:
        raise InputError(f"{path}: the output's name must end in one of {', '.join(_OPTIONS)}")
    try:
        if not path.parent.is_dir() or path.is_dir():
            raise InputError(f"{path}: " + ("it is a folder" if path.is_dir() else f"there is no folder {path.parent}"))
        if source and path.exists() and source.exists() and path.samefile(source):
            raise InputError(f"{path}: the result would replace the picture itself; give it another name")
    except OSError as error:
        raise InputError(f"{error.filename}: it cannot be used ({error.strerror})") from None


def write_picture(path: Path, picture: Picture) -> None:
    """The file appears whole or not at all. JPEG has no alpha, so there transparent parts become white."""
    check_destination(path)
    pixels, original, suffix = np.ascontiguousarray(picture.pixels), picture.original, path.suffix.lower()
    interpretation = _INTERPRETATIONS[pixels.dtype.name, 3 if pixels.shape[2] >= 3 else 1]
    image = pyvips.Image.new_from_array(pixels, interpretation=interpretation)
    if _OPTIONS[suffix] is _JPEG and image.hasalpha():
        image = image.flatten(background=int(np.iinfo(pixels.dtype).max))
    image = image.copy(xres=original.xres, yres=original.yres)
    for name in filter(original.get_typeof, _METADATA):
        image.set_type(original.get_typeof(name), name, original.get(name))
    if original.get_typeof("exif-data"):  # which still holds the turn that has been applied
        image.set_type(pyvips.GValue.gint_type, "orientation", 1)
    try:
        data = image.write_to_buffer(suffix, **_OPTIONS[suffix])
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".convolt-") as folder:
            draft = Path(folder, "picture")
            draft.write_bytes(data)
            draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: it cannot be written ({error.strerror})") from None
    except pyvips.Error as error:
        raise InputError(f"{path}: the result cannot be saved in this format ({_cause(error)})") from None


def _cause(error: Exception) -> str:
    lines = (getattr(error, "detail", None) or str(error)).strip().splitlines()
    return lines[0].strip() if lines else "no reason given"
