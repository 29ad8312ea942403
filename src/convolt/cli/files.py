"""Reading and writing the commands' files of arrays."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from convolt.destinations import check_destination, replacing
from convolt.errors import InputError
from convolt.scalar.dtypes import Array

__all__ = ["check_destination", "holds_arrays", "read_arrays", "replacing", "write_arrays"]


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
