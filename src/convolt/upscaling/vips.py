"""libvips, set up for Convolt, and the conversions that it is used for."""

import logging
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyvips

from convolt.scalar.dtypes import Array, DType

VipsImage: TypeAlias = Any

ERRORS = pyvips.Error, UnicodeDecodeError
FORMATS = {DType.U8: "uchar", DType.U16: "ushort"}
INTERPRETATIONS = {(DType.U8, 1): "b-w", (DType.U8, 3): "srgb", (DType.U16, 1): "grey16", (DType.U16, 3): "rgb16"}

logging.getLogger("pyvips").addHandler(logging.NullHandler())  # what matters among its warnings is raised as well
pyvips.cache_set_max(0)  # it would keep pictures in memory and their files open, and none is used twice


def open_source(path: Path) -> Any:
    """libvips would read "[...]" at the end of a bare name as options, and pyvips takes every message for UTF-8."""
    try:
        return pyvips.Source.new_from_file(str(path).encode())
    except UnicodeEncodeError:
        with path.open("rb") as file:
            return pyvips.Source.new_from_descriptor(file.fileno())  # which it duplicates


def field_names(image: VipsImage) -> list[str]:
    """pyvips's own list fails on a name that is not UTF-8, and PNG's keywords are Latin-1."""
    array, names = pyvips.vips_lib.vips_image_get_fields(image.pointer), list[str]()
    while name := array[len(names)]:
        names.append(pyvips.ffi.string(name).decode(errors="replace"))
        pyvips.glib_lib.g_free(name)
    pyvips.glib_lib.g_free(array)
    return names


def to_srgb(image: VipsImage) -> VipsImage:
    """From CMYK by its profile, or by a usual one for print if it has none; else from another space, such as Lab."""
    if image.interpretation == "cmyk":
        depth = 16 if image.format == "ushort" else 8
        rendering = {"intent": "relative", "black_point_compensation": True}  # so that the darkest ink is black
        image = image.icc_transform("srgb", embedded=True, input_profile="cmyk", depth=depth, **rendering)
    else:
        image = image.colourspace("srgb")
    image = image.copy()
    image.remove("icc-profile-data")
    return image


def cmyk_to_srgb(pixels: Array, profile: bytes | None) -> Array:
    image = pyvips.Image.new_from_array(pixels).copy(interpretation="cmyk")
    if profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    return np.asarray(to_srgb(image).numpy()).reshape(*pixels.shape[:2], 3)


def cause(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):  # pyvips has failed to read libvips's message, and left it there
        pyvips.vips_lib.vips_error_clear()
        error = Exception(error.object.decode(errors="replace"))
    lines = (getattr(error, "detail", None) or str(error)).strip().splitlines()
    return lines[0].strip() if lines else "no reason given"
