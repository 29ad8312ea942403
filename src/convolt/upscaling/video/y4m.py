"""Reads and writes YUV4MPEG2: a line of fields, and then for each frame a line and the bare planes.

A pipe of 4K frames carries gigabytes a second, so the planes go straight between the system and their arrays.
"""

import contextlib
import itertools
import math
import os
import re
import stat
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from io import FileIO
from pathlib import Path

import numpy as np

from convolt.destinations import replacing
from convolt.errors import InputError
from convolt.scalar.dtypes import Array
from convolt.upscaling.video.clip import Clip, Frame, Tags
from convolt.upscaling.video.formats import PIPE, is_stream, reading
from convolt.upscaling.video.pixel_format import CENTRE, DEPTHS, FULL, LEFT, LIMITED, TOP_LEFT, PixelFormat
from convolt.upscaling.video.splicing import splice

_MAGIC, _FRAME = b"YUV4MPEG2 ", b"FRAME"
_LONGEST_LINE = 1024
_PIPE_BYTES = 1 << 20  # the most that Linux allows by default. Its usual 64 KiB would cost 200 wake-ups for a 4K frame
_JITTER = 0.75  # frames by which one may be early or late, and keep its place
_RANGES = {"XCOLORRANGE=LIMITED": LIMITED, "XCOLORRANGE=FULL": FULL}
_SITED = {"420mpeg2": LEFT, "420jpeg": CENTRE, "420paldv": TOP_LEFT, "420": CENTRE}
_FORMATS = {
    **{
        name + (f"{letter}{depth}" if depth > 8 else ""): replace(format, depth=depth)
        for name, letter, format in [
            ("mono", "", PixelFormat("gray")),
            ("420", "p", PixelFormat("yuv", steps=(2, 2))),
            ("422", "p", PixelFormat("yuv", steps=(1, 2))),
            ("444", "p", PixelFormat("yuv")),
        ]
        for depth in DEPTHS
        if (name, depth) != ("mono", 14)
    },
    "411": PixelFormat("yuv", steps=(1, 4)),
    "444alpha": PixelFormat("yuv", has_alpha=True),
}
FORMATS = {format: name for name, format in _FORMATS.items()}


class Y4mReader:
    def __init__(self, path: Path) -> None:
        self.name = "the standard input" if path == PIPE else str(path)
        with reading(self.name):
            self._file = FileIO(0, closefd=False) if path == PIPE else FileIO(path)
            try:
                self.clip = self._read_header()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._file.close()

    def frames(self) -> Iterator[Frame]:
        format, shapes = self.clip.format, self.clip.format.shapes(self.clip.sides)
        with reading(self.name):
            for number in itertools.count():
                if not (line := self._line(len(_FRAME) + 1)):
                    return
                planes = [np.empty(shape, format.dtype.numpy) for shape in shapes]
                if not (line.startswith(_FRAME) and line.endswith(b"\n") and all(map(self._fill, planes))):
                    raise InputError(f"{self.name}: it is damaged or cut short at frame {number + 1}")
                yield Frame(planes, number, 1)

    def _read_header(self) -> Clip:
        if self._file.isatty():
            raise InputError("the standard input is a terminal; pipe Y4M into it, or name a file")
        _set_up(self._file.fileno())
        if not ((line := self._line(len(_MAGIC))).startswith(_MAGIC) and line.endswith(b"\n")):
            cause = "it does not start as Y4M does" if line else "it is empty"
            raise InputError(f"{self.name}: {cause}; ffmpeg writes Y4M with -f yuv4mpegpipe, and vspipe with -c y4m")
        clip, status = _parse(self.name, line[len(_MAGIC) :].decode("latin-1").split()), os.fstat(self._file.fileno())
        if not stat.S_ISREG(status.st_mode):
            return clip
        nbytes = len(_FRAME) + 1 + sum(map(math.prod, clip.format.shapes(clip.sides))) * clip.format.dtype.size
        return replace(clip, length=(status.st_size - len(line)) // nbytes)

    def _line(self, shortest: int) -> bytes:
        line = b""
        while not line.endswith(b"\n") and len(line) < _LONGEST_LINE:
            if not (more := self._file.read(max(shortest - len(line), 1))):
                break
            line += more
        return line

    def _fill(self, plane: Array) -> bool:
        rest = plane.data.cast("B")
        while rest and (count := self._file.readinto(rest)):
            rest = rest[count:]
        return not rest


def _parse(name: str, words: Sequence[str]) -> Clip:
    fields = {word[0]: word[1:] for word in words}

    def ratio(letter: str) -> Fraction | None:
        if not (match := re.fullmatch(r"([0-9]{1,9}):([0-9]{1,9})", fields.get(letter, "0:0"))):
            raise InputError(f"{name}: the field {letter} of its Y4M header is not a ratio")
        above, below = map(int, match.groups())
        return Fraction(above, below) if above and below else None

    if not all(re.fullmatch(r"[1-9][0-9]{0,8}", fields.get(letter, "")) for letter in "HW"):
        raise InputError(f"{name}: its Y4M header gives no width or no height")
    if fields.get("I", "p") not in ("p", "?"):
        raise InputError(f"{name}: it is interlaced; deinterlace it first, as with ffmpeg's -vf bwdif")
    chroma = fields.get("C", "420jpeg")
    if not (format := _FORMATS.get("420" if chroma in _SITED else chroma)):
        raise InputError(f"{name}: its pixels, C{chroma}, are not of a kind that Y4M is known to have")
    tags = Tags(range=next((_RANGES[word] for word in words if word in _RANGES), 0), siting=_SITED.get(chroma, 0))
    rate = ratio("F") or Fraction(25)
    return Clip((int(fields["H"]), int(fields["W"])), format, tags, rate, 1 / rate, ratio("A"))


def fitted(clip: Clip) -> Clip:
    """With a siting that Y4M can state. For any but 8-bit 4:2:0 it states none, and readers assume the left."""
    is_sited = FORMATS[clip.format] == "420" and clip.tags.siting in _SITED.values()
    return clip if is_sited else replace(clip, tags=replace(clip.tags, siting=LEFT))


@contextlib.contextmanager
def y4m_writer(path: Path, clip: Clip, is_spliced: bool = False) -> Iterator[Callable[[Frame], None]]:
    """Y4M has one rate. Where the clip's varies, frames are repeated or left out so that they keep their times.

    If it `is_spliced`, the planes must be from `on_new_pages`.
    """
    with _opened(path) as file:
        origin, written, last = None, 0, list[Array]()

        def put(planes: Sequence[Array]) -> None:
            _write_all(file, _FRAME + b"\n")
            for plane in planes:
                _write_all(file, splice(file.fileno(), plane) if is_spliced else np.ascontiguousarray(plane).data)

        def write(frame: Frame) -> None:
            nonlocal origin, written, last
            origin = frame.start if origin is None else origin
            lead = (frame.start - origin) * clip.tick * clip.rate - written
            if gap := round(lead) if abs(lead) > _JITTER else 0:
                message = "Y4M has no timestamps, so frames are repeated or left out to make the rate even"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
            for planes in [last] * gap + [frame.planes] * (gap >= 0):
                put(planes)
                written += 1
            last = list(frame.planes)

        _write_all(file, _header(clip))
        yield write


def _header(clip: Clip) -> bytes:
    chroma, (height, width) = FORMATS[clip.format], clip.sides
    if chroma == "420":
        chroma = next(name for name, siting in _SITED.items() if siting == clip.coding.siting)
    aspect = f"{clip.aspect.numerator}:{clip.aspect.denominator}" if clip.aspect else "0:0"
    words = [f"W{width} H{height} F{clip.rate.numerator}:{clip.rate.denominator} Ip A{aspect} C{chroma}"]
    words += [word for word, range in _RANGES.items() if range == clip.tags.range]
    return _MAGIC + " ".join(words).encode() + b"\n"


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[FileIO]:
    if not is_stream(path):
        with replacing(path) as draft, FileIO(draft, "w") as file:
            yield file
        return
    try:
        with FileIO(1, "w", closefd=False) if path == PIPE else FileIO(path, "w") as file:
            if file.isatty():
                raise InputError("the standard output is a terminal; pipe it into a program, or name a file with -o")
            _set_up(file.fileno())
            yield file
    except OSError as error:
        name = "the standard output" if path == PIPE else path
        raise InputError(f"{name}: it cannot be written ({error.strerror})") from None


def _write_all(file: FileIO, data: bytes | memoryview) -> None:
    rest = memoryview(data).cast("B")
    while rest:
        rest = rest[os.write(file.fileno(), rest) :]


def _set_up(descriptor: int) -> None:
    if sys.platform != "win32":  # a parent may have made it non-blocking, and then a pause would look like the end
        os.set_blocking(descriptor, True)
    if sys.platform == "linux":
        import fcntl

        with contextlib.suppress(OSError):  # it is no pipe, or the user has had their share
            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
