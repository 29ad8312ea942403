"""Writing a user's files, so that nothing is lost and nothing half done is left."""

import contextlib
import os
import platform
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from convolt.errors import InputError

#: Of a folder for a draft, followed by the number of the process that writes it. Machines may share storage.
_PREFIX = f".convolt-{zlib.crc32(os.fsencode(platform.node())):08x}-"


def check_destination(path: Path, sources: Iterable[Path]) -> None:
    """Raise now, before any work, if `path` is sure to be refused, or is one of `sources`."""
    try:
        if not path.parent.is_dir() or path.is_dir():
            raise InputError(f"{path}: " + ("it is a folder" if path.is_dir() else f"there is no folder {path.parent}"))
        if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
            raise InputError(f"{path}: the result would replace an input; give it another name")
    except OSError as error:
        raise InputError(f"{error.filename}: it cannot be used ({error.strerror})") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, so that `path` appears whole or not at all. Scratch files may go beside the draft."""
    try:
        with _draft_folder(path.parent) as folder:
            yield (draft := Path(folder, "draft"))
            draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: it cannot be written ({error.strerror or error})") from None


@contextlib.contextmanager
def shared_drafts(folder: Path) -> Iterator[Path]:
    """Gives a place in `folder` for the drafts of other processes. Afterwards it is gone, whatever became of them."""
    with contextlib.ExitStack() as stack:
        try:
            outer = Path(stack.enter_context(_draft_folder(folder)))
            (place := outer / "open").mkdir()
            for each in (outer, place):  # the writers may be other users
                shutil.copymode(folder, each)
        except OSError as error:
            raise InputError(f"{folder}: it cannot be written ({error.strerror})") from None
        try:
            yield place
        finally:
            with contextlib.suppress(OSError):  # a writer that is still at work can then add nothing to it
                place.rename(outer / "closed")


def remove_abandoned_drafts(folder: Path) -> None:
    """Those of this machine's processes that were killed."""
    with contextlib.suppress(OSError):
        for path in folder.glob(f"{_PREFIX}*"):
            import psutil

            process = path.name.removeprefix(_PREFIX).partition("-")[0]
            if process.isdecimal() and not psutil.pid_exists(int(process)):
                shutil.rmtree(path, ignore_errors=True)


def _draft_folder(parent: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(dir=parent, prefix=f"{_PREFIX}{os.getpid()}-", ignore_cleanup_errors=True)
