"""The disk cache. It is disposable: an entry that is missing, damaged or cannot be written costs only time."""

import contextlib
import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

import platformdirs

import convolt

#: When the cache grows past this, the entries that were used longest ago are dropped.
MAX_BYTES = 2 << 30

_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(os.environ.get("CONVOLT_CACHE") or platformdirs.user_cache_dir("convolt", appauthor=False)) / "entries"


def fetch(key: str) -> memoryview | None:
    path = _path(key)
    try:
        data = memoryview(path.read_bytes()) if _is_private(path.parent) else memoryview(b"")
    except OSError:
        return None
    if hashlib.sha256(data[:-_DIGEST_BYTES]).digest() != data[-_DIGEST_BYTES:]:
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return data[:-_DIGEST_BYTES]


def store(key: str, data: bytes) -> None:
    path = _path(key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(path.parent):
            return
        _trim(path.parent)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:  # so that no reader sees half of it
            draft = Path(scratch, "entry")
            draft.write_bytes(data + hashlib.sha256(data).digest())
            draft.replace(path)


def _path(key: str) -> Path:
    return folder() / hashlib.sha256(_source_digest() + key.encode()).hexdigest()[:40]


def _is_private(directory: Path) -> bool:
    """Entries hold machine code, so they count only where nobody else can have put them."""
    status = directory.stat()
    return not hasattr(os, "getuid") or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


@cache
def _trim(directory: Path) -> None:
    """Once in each process that adds to the cache."""
    entries = [(path.stat(), path) for path in directory.iterdir() if path.is_file()]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)


@cache
def _source_digest() -> bytes:
    """Any change to Convolt's own code may change what an entry should hold."""
    digest = hashlib.sha256()
    for path in sorted(Path(convolt.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()
