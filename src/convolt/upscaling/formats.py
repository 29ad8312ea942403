"""The formats of picture files, and what each can hold."""

import re
from dataclasses import dataclass
from pathlib import Path

from convolt.errors import InputError


@dataclass(frozen=True)
class Format:
    name: str
    suffixes: tuple[str, ...]
    signature: bytes  # a pattern for the start of a file
    longest_side: int
    has_alpha: bool = True
    has_depth: bool = False  # more than 8 bits
    has_frames: bool = False
    has_pages: bool = False
    most_bytes: float = float("inf")  # of pixels


PNG = Format("PNG", (".png", ".apng"), rb"\x89PNG", 2**31 - 1, has_depth=True, has_frames=True)
JPEG = Format("JPEG", (".jpg", ".jpeg", ".jpe", ".jfif"), rb"\xff\xd8", 65_500, has_alpha=False)
WEBP = Format("WebP", (".webp",), rb"RIFF....WEBP", 16_383, has_frames=True)
TIFF = Format("TIFF", (".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]", 10**7, has_depth=True, has_pages=True)
AVIF = Format("AVIF", (".avif",), rb"....ftyp.*avi[fs]", 16_384, has_depth=True)
GIF = Format("GIF", (".gif",), rb"GIF8", 65_535, has_frames=True)
BMP = Format("BMP", (".bmp",), rb"BM", 2**31 - 1, has_alpha=False, most_bytes=2**31)

FORMATS = (PNG, JPEG, WEBP, TIFF, AVIF, GIF, BMP)
BY_SUFFIX = {suffix: each for each in FORMATS for suffix in each.suffixes}


def format_of_name(path: Path) -> Format:
    if not (found := BY_SUFFIX.get(path.suffix.lower())):
        raise InputError(f"{path}: the output's name must end in one of {', '.join(f.suffixes[0] for f in FORMATS)}")
    return found


def format_of_start(path: Path, start: bytes) -> Format:
    """A file's name is not trusted."""
    if not (found := next((each for each in FORMATS if re.match(each.signature, start, re.DOTALL)), None)):
        names = ", ".join(each.name for each in FORMATS[:-1])
        raise InputError(f"{path}: it is not a picture in {names} or {FORMATS[-1].name}, or its start is damaged")
    return found
