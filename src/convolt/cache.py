"""The disk cache. It is disposable: an entry that is missing, damaged or cannot be written costs only time."""

import contextlib
import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

import platformdirs

#: When the cache grows past this, the entries that were used longest ago are dropped.
MAX_BYTES = 2 << 30

_DIGEST_BYTES = hashlib.sha256().digest_size
_SHARE = 16  # a trim frees this part of `MAX_BYTES` for the entries to come
_allowances: dict[Path, int] = {}  # the bytes that this process may add before it trims again


def folder() -> Path:
    return Path(os.environ.get("CONVOLT_CACHE") or platformdirs.user_cache_dir("convolt", appauthor=False)) / "entries"


def fetch(key: str) -> memoryview | None:
    path = _path(key)
    try:
        with path.open("rb") as file:
            if not (_is_private(path.parent.stat()) and _is_private(os.fstat(file.fileno()))):
                return None
            data = memoryview(file.read())
    except OSError:
        return None
    if hashlib.sha256(data[:-_DIGEST_BYTES]).digest() != data[-_DIGEST_BYTES:]:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return data[:-_DIGEST_BYTES]


def store(key: str, data: bytes) -> None:
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if len(data) > MAX_BYTES or not _is_private(path.parent.stat()):
            return
        _make_room(path.parent, len(data))
        # No reader sees half of it. A draft that a killed process leaves behind is trimmed like any entry.
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.writelines([data, hashlib.sha256(data).digest()])
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)


def _path(key: str) -> Path:
    return folder() / hashlib.sha256(_source_digest() + key.encode()).hexdigest()[:40]


def _is_private(status: os.stat_result) -> bool:
    """Entries hold machine code, so they count only where nobody else can have put them."""
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _make_room(directory: Path, nbytes: int) -> None:
    """Listing the folder is slow, so a process does that at its first entry, and then once for each `_SHARE`."""
    _allowances[directory] = _allowances.get(directory, -1) - nbytes
    if _allowances[directory] >= 0:
        return
    _allowances[directory], entries = MAX_BYTES // _SHARE, []
    for path in directory.iterdir():
        with contextlib.suppress(OSError):  # another process may be trimming too
            entries.append((path.stat(), path))
    total = nbytes + _allowances[directory]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            with contextlib.suppress(OSError):
                path.unlink()


@cache
def _source_digest() -> bytes:
    """Any change to Convolt's own code may change what an entry should hold."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()
