"""What a picture's file holds beside its pixels."""

import re
import struct
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pyvips

from convolt.upscaling.raster import Sides
from convolt.upscaling.vips import VipsImage, field_names

#: libvips drops from the EXIF block each tag that is not also a field of its own. The thumbnail's are left out.
_KEPT = re.compile(r"(icc-profile|exif|xmp|iptc|photoshop)-data|exif-ifd[0234]-.*|image-description|resolution-unit")
_XMP_ORIENTATION = re.compile(rb"(tiff:Orientation(?:=[\"']|>))[2-8]")
_ORIENTATION, _EXIF_DIRECTORY, _WIDTH, _HEIGHT = 0x0112, 0x8769, 0xA002, 0xA003
_EXIF_HEADER = b"Exif\0\0"


@dataclass(frozen=True)
class Metadata:
    """Of a picture that has been turned upright."""

    fields: Mapping[str, tuple[int, Any]] = field(default_factory=dict)  # libvips's types and values, by its names
    resolution: tuple[float, float] | None = None  # pixels in a millimetre, across and down
    png_chunks: Sequence[tuple[bytes, bytes]] = ()  # of a PNG file, which libvips would lose

    @classmethod
    def of(cls, image: VipsImage, png_chunks: Sequence[tuple[bytes, bytes]] = ()) -> Self:
        fields = {
            name: (image.get_typeof(name), image.get(name)) for name in field_names(image) if _KEPT.fullmatch(name)
        }
        if "xmp-data" in fields:
            fields["xmp-data"] = fields["xmp-data"][0], _XMP_ORIENTATION.sub(rb"\g<1>1", fields["xmp-data"][1])
        return cls(fields, (image.xres, image.yres), png_chunks)

    @classmethod
    def of_profile(cls, profile: bytes | None) -> Self:
        return cls({"icc-profile-data": (pyvips.GValue.blob_type, profile)} if profile else {})

    def attached_to(self, image: VipsImage) -> VipsImage:
        image = image.copy(**dict(zip(("xres", "yres"), self.resolution or (), strict=False)))
        for name, (kind, value) in self.fields.items():
            image.set_type(kind, name, value)
        if "exif-data" in self.fields:  # which still holds the turn that has been applied
            image.set_type(pyvips.GValue.gint_type, "orientation", 1)
        return image

    def blob(self, name: str) -> bytes:
        """`name` is "icc-profile", "xmp" or "exif". It is empty if there is none."""
        return bytes(self.fields.get(f"{name}-data", (0, b""))[1])

    def exif(self, sides: Sides) -> bytes:
        """For an upright picture of `sides`, as a TIFF directory. libvips does the same to what it writes."""
        if not (block := self.blob("exif")):
            return b""
        from PIL.Image import Exif

        try:
            (exif := Exif()).load(block)
            details = exif.get_ifd(_EXIF_DIRECTORY)
            for tags, tag, value in (
                (exif, _ORIENTATION, 1),
                (details, _HEIGHT, sides[0]),
                (details, _WIDTH, sides[1]),
            ):
                if tag in tags:
                    tags[tag] = value
            return exif.tobytes().removeprefix(_EXIF_HEADER)
        except (SyntaxError, struct.error, OSError, ValueError, TypeError, LookupError, AttributeError):
            warnings.warn("a picture's EXIF block is damaged, so its result has none", RuntimeWarning, stacklevel=1)
            return b""
