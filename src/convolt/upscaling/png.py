"""Writes PNG as a stream, on all cores. libvips and Pillow use one, and take several times as long as all else.

Rows are filtered against the row above, and compressed in pieces that each end on a byte and refer to nothing
earlier. So the pieces are made at once, and form one deflate stream when they are joined.
"""

import itertools
import os
import struct
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import BinaryIO, TypeAlias

import numpy as np
from zlib_ng import zlib_ng

from convolt.cores import usable_cores
from convolt.scalar.dtypes import Array
from convolt.upscaling.ahead import map_ahead
from convolt.upscaling.metadata import Metadata
from convolt.upscaling.raster import Raster

#: Its type and its contents.
Chunk: TypeAlias = tuple[bytes, bytes]

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # by the bands
_FILTER_UP = 2
_ZLIB_HEADER, _LAST_BLOCK = b"\x78\x5e", b"\x03\x00"
_PIECE_BYTES, _MOST_THREADS = 1 << 19, 16
_XMP = b"XML:com.adobe.xmp\0"
#: Those that stay true at another size and with another type of pixel.
_CARRIED = {b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI", b"pHYs", b"tEXt", b"zTXt", b"iTXt"}


def scan(file: BinaryIO) -> tuple[list[Chunk], bool]:
    """The chunks of a file that its result carries over, and whether it is animated."""
    chunks, is_animated, end = list[Chunk](), False, file.seek(0, os.SEEK_END)
    place = len(_SIGNATURE)
    while place + 12 <= end:
        file.seek(place)
        length, kind = struct.unpack(">I4s", file.read(8))
        place += 12 + length
        if kind == b"IEND" or place > end:
            break
        is_animated |= kind == b"acTL"
        if kind in _CARRIED and not (data := file.read(length)).startswith(_XMP):
            chunks.append((kind, data))
    return chunks, is_animated


def write(
    file: BinaryIO, frames: Sequence[Raster], metadata: Metadata, level: int, delays: Sequence[int], plays: int
) -> None:
    """With `delays`, which are in milliseconds, it is animated."""

    def put(kind: bytes, data: bytes) -> None:
        checksum = zlib_ng.crc32(data, zlib_ng.crc32(kind))
        file.writelines([struct.pack(">I4s", len(data), kind), data, struct.pack(">I", checksum)])

    first, numbers = frames[0], itertools.count()
    height, width = first.sides
    file.write(_SIGNATURE)
    put(b"IHDR", struct.pack(">IIBB3x", width, height, 8 * first.dtype.size, _COLOUR_TYPES[first.bands]))
    for chunk in _describe(metadata, first):
        put(*chunk)
    if delays:
        put(b"acTL", struct.pack(">II", len(frames), plays))
    for n, frame in enumerate(frames):
        if delays:
            delay = Fraction(delays[n], 1000).limit_denominator(max(min(65_535_000 // max(delays[n], 1), 1000), 1))
            put(b"fcTL", struct.pack(">III8xHH2x", next(numbers), width, height, *delay.as_integer_ratio()))
        for piece in _compressed(frame, level):
            put(*((b"fdAT", struct.pack(">I", next(numbers)) + piece) if n else (b"IDAT", piece)))
    put(b"IEND", b"")


def _describe(metadata: Metadata, raster: Raster) -> Iterator[Chunk]:
    profile = metadata.blob("icc-profile")
    if profile[16:20] == (b"GRAY" if raster.bands < 3 else b"RGB "):
        yield b"iCCP", b"icc\0\0" + zlib_ng.compress(profile)
    yield from (chunk for chunk in metadata.png_chunks if not (profile and chunk[0] == b"sRGB"))
    if metadata.resolution and b"pHYs" not in dict(metadata.png_chunks):
        yield b"pHYs", struct.pack(">IIB", *(min(round(1000 * n), 2**31 - 1) for n in metadata.resolution), 1)
    if exif := metadata.exif(raster.sides):
        yield b"eXIf", exif
    if xmp := metadata.blob("xmp"):
        yield b"iTXt", _XMP + bytes(4) + xmp


def _compressed(raster: Raster, level: int) -> Iterator[bytes]:
    checksum, header = zlib_ng.adler32(b""), _ZLIB_HEADER
    for lines, piece in map_ahead(partial(_compress, level), _pieces(raster), min(usable_cores(), _MOST_THREADS)):
        checksum = zlib_ng.adler32(lines, checksum)
        yield header + piece
        header = b""
    yield _LAST_BLOCK + struct.pack(">I", checksum)


def _pieces(raster: Raster) -> Iterator[tuple[Array, Array]]:
    """Runs of rows, each after the row above it."""
    above = np.zeros((raster.sides[1], raster.bands), raster.dtype.numpy)
    count = max(_PIECE_BYTES // above.nbytes, 1)
    for strip in raster.strips():
        for top in range(0, len(strip), count):
            yield above, (rows := strip[top : top + count])
            above = rows[-1].copy()


def _compress(level: int, piece: tuple[Array, Array]) -> tuple[memoryview, bytes]:
    """The filtered lines, and their part of the stream."""
    above, rows = (np.ascontiguousarray(x, x.dtype.newbyteorder(">")).view(np.uint8) for x in piece)
    rows = rows.reshape(len(rows), -1)
    lines = np.empty((len(rows), 1 + rows.shape[1]), np.uint8)
    lines[:, 0] = _FILTER_UP
    np.subtract(rows[0], above.reshape(-1), out=lines[0, 1:])
    np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    deflate = zlib_ng.compressobj(level, wbits=-zlib_ng.MAX_WBITS)
    return lines.data, deflate.compress(lines.data) + deflate.flush(zlib_ng.Z_SYNC_FLUSH)
