"""Finds both files of a model from either one."""

from dataclasses import dataclass
from pathlib import Path

from convolt.errors import ModelError

_GRAPH_SUFFIXES, _WEIGHTS_SUFFIX = (".param", ".param.bin"), ".bin"


@dataclass(frozen=True)
class File:
    path: Path
    data: bytes | None  # None if there is no such file


def find_pair(path: Path, data: bytes) -> tuple[File, File]:
    """The graph and the weights. A graph that needs no weights may come alone."""
    for suffix in _GRAPH_SUFFIXES:
        if path.name.lower().endswith(suffix):
            return File(path, data), _beside(path, suffix, _WEIGHTS_SUFFIX)
    for suffix in _GRAPH_SUFFIXES:
        if (graph := _beside(path, _WEIGHTS_SUFFIX, suffix)).data is not None:
            return graph, File(path, data)
    raise ModelError(f'as the weights of an ncnn model, it needs "{path.stem}.param" or its binary form beside it')


def _beside(path: Path, suffix: str, new_suffix: str) -> File:
    other = path.with_name(path.name[: -len(suffix)] + (new_suffix.upper() if path.suffix.isupper() else new_suffix))
    try:
        return File(other, other.read_bytes() if other.is_file() else None)
    except OSError as error:
        raise ModelError(f'"{other.name}" cannot be read ({error.strerror})') from None
