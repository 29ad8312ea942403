"""What libvips does not tell about a file."""

import re
from typing import BinaryIO

_GIF_IMAGE, _GIF_EXTENSION, _GIF_TRAILER = b",", b"!", b";"
_AVIF_HEADER_BYTES = 1 << 16
_AV1_MONOCHROME = 0x10


def is_whole_gif(file: BinaryIO) -> bool:
    """Whether its blocks lead to its trailer. libvips passes off the first frames of a cut file as all of them."""

    def skip_descriptor(length: int, flags: int) -> None:
        bits = file.read(length).ljust(length, b"\0")[flags]
        file.read(6 << (bits & 7) if bits & 0x80 else 0)  # its palette

    file.seek(len("GIF89a"))
    skip_descriptor(7, flags=4)
    while (kind := file.read(1)) in (_GIF_IMAGE, _GIF_EXTENSION, b"\0"):
        if kind == _GIF_IMAGE:
            skip_descriptor(9, flags=8)
        if kind != b"\0":  # which some encoders leave between blocks
            file.read(1)
            while file.read(int.from_bytes(file.read(1))):
                pass
    return kind == _GIF_TRAILER


def is_grey_avif(file: BinaryIO) -> bool:
    """libvips gives three bands all the same. Alpha is a monochrome stream too, so all of them must be."""
    file.seek(0)
    flags = re.findall(rb"av1C\x81.(.)", file.read(_AVIF_HEADER_BYTES), re.DOTALL)
    return bool(flags) and all(each[0] & _AV1_MONOCHROME for each in flags)
