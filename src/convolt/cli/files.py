"""Reading and writing the commands' files."""

import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from convolt.errors import InputError
from convolt.scalar.dtypes import Array


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The array in an .npy file, or those in an .npz file by name."""
    try:
        with path.open("rb") as file:
            found = np.load(file, allow_pickle=False)
            return found if isinstance(found, np.ndarray) else {name: np.asarray(x) for name, x in found.items()}
    except OSError as error:
        raise InputError(f"{path}: it cannot be read ({error.strerror})") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path}: it is not a NumPy file of numbers, or is cut short") from None


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """As `np.savez`, which takes names as keywords and so cannot write "file". NumPy's format has no bfloat16."""
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)


def check_destination(path: Path, sources: Iterable[Path]) -> None:
    """Raise now, before any work, if `path` is sure to be refused, or is one of `sources`."""
    try:
        if not path.parent.is_dir() or path.is_dir():
            raise InputError(f"{path}: " + ("it is a folder" if path.is_dir() else f"there is no folder {path.parent}"))
        if path.exists() and any(source.exists() and path.samefile(source) for source in sources):
            raise InputError(f"{path}: the result would replace an input; give it another name")
    except OSError as error:
        raise InputError(f"{error.filename}: it cannot be used ({error.strerror})") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, so that `path` appears whole or not at all."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".convolt-") as folder:
            yield (draft := Path(folder, "draft"))
            draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: it cannot be written ({error.strerror})") from None
