"""libvips, set up for Convolt, and the conversions that it is used for."""

import logging
from typing import Any, TypeAlias

import numpy as np
import pyvips

from convolt.scalar.dtypes import Array, DType

VipsImage: TypeAlias = Any

FORMATS = {DType.U8: "uchar", DType.U16: "ushort"}
INTERPRETATIONS = {(DType.U8, 1): "b-w", (DType.U8, 3): "srgb", (DType.U16, 1): "grey16", (DType.U16, 3): "rgb16"}

logging.getLogger("pyvips").addHandler(logging.NullHandler())  # what matters among its warnings is raised as well
pyvips.cache_set_max(0)  # it would keep pictures in memory and their files open, and none is used twice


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
    lines = (getattr(error, "detail", None) or str(error)).strip().splitlines()
    return lines[0].strip() if lines else "no reason given"
