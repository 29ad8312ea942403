"""The official waifu2x models (MIT licence), which are downloaded on first use."""

import hashlib
import logging
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from convolt import cache
from convolt.errors import ModelError

_HOME = "https://raw.githubusercontent.com/nihui/waifu2x-ncnn-vulkan/64914665c45893135c9e50c1c296170a121b9f77/models"
_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class Family:
    folder: str
    files: Mapping[str, tuple[int, str]]  # the size and the SHA-256, by name

    @property
    def stems(self) -> set[str]:
        return {Path(name).stem for name in self.files}


FAMILIES = {
    name: Family(**entry) for name, entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items()
}


def obtain(family: Family, stem: str) -> Path:
    """The graph of one model, with its weights beside it."""
    folder = cache.folder().parent / "models" / family.folder
    url = f"{(os.environ.get('CONVOLT_MODELS_URL') or _HOME).rstrip('/')}/{family.folder}"
    missing = [name for name in (f"{stem}.param", f"{stem}.bin") if not _is_intact(folder / name, *family.files[name])]
    for number, name in enumerate(missing):
        try:
            _download(f"{url}/{name}", folder / name, family.files[name][1])
        except (OSError, ValueError) as error:
            cause = "what came has the wrong SHA-256" if "SHA256" in str(error) else _cause(error)
            urls = " and ".join(f"{url}/{each}" for each in missing[number:])
            raise ModelError(f"{name} cannot be downloaded ({cause}); put {urls} into {folder}") from None
    return folder / f"{stem}.param"


def _is_intact(path: Path, size: int, digest: str) -> bool:
    """pooch checks too, but takes long to import."""
    try:
        return path.stat().st_size == size and hashlib.sha256(path.read_bytes()).hexdigest() == digest
    except OSError:
        return False


def _download(url: str, path: Path, digest: str) -> None:
    import pooch

    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        pooch.retrieve(url, digest, path.name, path.parent, downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS))
    finally:
        logger.setLevel(level)


def _cause(error: Exception) -> str:
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    return getattr(error, "strerror", None) or "the server cannot be reached"
