"""The kinds of video file, by their names."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from convolt.errors import InputError

#: Stands for the standard input or output.
PIPE = Path("-")


@dataclass(frozen=True)
class Container:
    name: str
    muxer: str  # FFmpeg's
    codecs: tuple[str, ...]  # by default, the first that suits the pixels


Y4M = Container("Y4M", "yuv4mpegpipe", ())
MATROSKA = Container("Matroska", "matroska", ("h264", "hevc", "ffv1"))
_MP4 = Container("MP4", "mp4", ("h264", "hevc"))

WRITTEN = {
    ".mkv": MATROSKA,
    ".mp4": _MP4,
    ".m4v": _MP4,
    ".mov": Container("QuickTime", "mov", ("h264", "hevc", "prores")),
    ".webm": Container("WebM", "webm", ("vp9", "av1")),
    ".y4m": Y4M,
}
_READ = {
    *WRITTEN,
    *(".3gp", ".asf", ".avi", ".dv", ".flv", ".m2ts", ".mpeg", ".mpg", ".mts", ".mxf", ".nut", ".ogv", ".ts", ".vob"),
    *(".wmv", ".264", ".265", ".h264", ".hevc", ".ivf", ".m2v"),
}


def is_video(path: Path) -> bool:
    is_folder = os.path.isdir  # which, unlike Path.is_dir, never raises
    return path == PIPE or (path.suffix.lower() in _READ and not is_folder(path))


def concerns_video(inputs: Sequence[Path], output: str | None) -> bool:
    """The name of a single result may tell what that of its input does not. Pipes on both sides carry Y4M."""
    target = Path(output or "")
    is_single = len(inputs) == 1 and (is_video(target) or (is_stream(inputs[0]) and is_stream(target)))
    return is_single or output == "-" or any(map(is_video, inputs))


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, with a name or without."""
    with contextlib.suppress(OSError):
        return path == PIPE or path.is_fifo()
    return False


def is_y4m(path: Path) -> bool:
    return is_stream(path) or path.suffix.lower() == ".y4m"


def container_of(path: Path) -> Container:
    if is_stream(path) and WRITTEN.get(path.suffix.lower(), Y4M) is not Y4M:
        raise InputError(f"{path}: it is a pipe, and a pipe is given only Y4M; name it .y4m, or write a file")
    if not (found := Y4M if is_y4m(path) else WRITTEN.get(path.suffix.lower())):
        raise InputError(f"{path}: a video's name must end in one of {', '.join(WRITTEN)}, or be - for Y4M on a pipe")
    return found


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{name}: it cannot be read ({error.strerror})") from None
