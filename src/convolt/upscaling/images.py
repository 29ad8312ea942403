"""Arrays and PIL images, as pixels and back."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from convolt.errors import InputError
from convolt.scalar.dtypes import Array
from convolt.upscaling.jpeg import quality_of_steps

if TYPE_CHECKING:
    import PIL.Image

Image = TypeVar("Image", Array, "PIL.Image.Image")

_WHITE = 0xFFFF


def take_image(image: object) -> tuple[Array, Callable[[Array], Any]]:
    """Its pixels as a `Raster` takes them, and the function that makes the same kind of thing from other pixels."""
    pillow = sys.modules.get("PIL.Image")
    if pillow and isinstance(image, pillow.Image):
        return _take_pillow(image)
    if isinstance(image, np.ndarray):
        return _take_array(image)
    raise InputError(f"a picture must be a NumPy array or a PIL image, not {type(image).__name__}")


def jpeg_quality(image: object) -> int | None:
    """Pillow keeps the tables of an image that it has opened from a JPEG, but not of one that is made from that."""
    steps = getattr(image, "quantization", {}).get(0)
    return quality_of_steps(steps) if steps else None


def pillow_pixels(image: PIL.Image.Image) -> Array:
    """As it is stored, not turned. A palette and a transparent colour are resolved, and CMYK becomes sRGB."""
    if image.mode == "CMYK":
        from convolt.upscaling.vips import cmyk_to_srgb

        return cmyk_to_srgb(np.asarray(image), image.info.get("icc_profile"))
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
        if image.mode == "F" or pixels.min() < 0 or pixels.max() > _WHITE:
            raise InputError(f"a picture of mode {image.mode} has no set range; give it as an array from 0 to 1")
        return pixels.astype(np.uint16)[..., None]
    mode = ("L" if image.mode in ("1", "L", "LA", "La") else "RGB") + "A" * image.has_transparency_data
    return np.atleast_3d(np.asarray(image.convert(mode)))


def _take_array(array: Array) -> tuple[Array, Callable[[Array], Array]]:
    if array.ndim not in (2, 3) or not array.size or (array.ndim == 3 and array.shape[2] > 4):
        raise InputError(f"a picture has the shape height x width [x 1 to 4 bands], not {array.shape}")
    pixels, is_float = np.atleast_3d(array), array.dtype.kind == "f"
    if is_float:
        if not 0 <= pixels.min() <= pixels.max() <= 1:
            raise InputError(f"a picture of floats goes from 0 to 1, not from {pixels.min()} to {pixels.max()}")
        pixels = np.rint(pixels.astype(np.float32) * _WHITE).astype(np.uint16)
    elif array.dtype.name not in ("uint8", "uint16"):
        raise InputError(f"a picture is of uint8, uint16 or floats, not of {array.dtype}")

    def give_back(result: Array) -> Array:
        result = (result / np.float32(_WHITE) if is_float else result).astype(array.dtype, copy=False)
        return result[..., 0] if array.ndim == 2 else result

    return pixels.astype(pixels.dtype.name, copy=False), give_back


def _take_pillow(image: PIL.Image.Image) -> tuple[Array, Callable[[Array], PIL.Image.Image]]:
    import PIL.Image
    import PIL.ImageOps

    if not image.width or not image.height:
        raise InputError("the picture is empty")
    upright = PIL.ImageOps.exif_transpose(image)
    stale = {"transparency", "background"} | ({"icc_profile"} if image.mode == "CMYK" else set())

    def give_back(pixels: Array) -> PIL.Image.Image:
        result = PIL.Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        result.info.update({key: value for key, value in upright.info.items() if key not in stale})
        return result

    return pillow_pixels(upright), give_back
