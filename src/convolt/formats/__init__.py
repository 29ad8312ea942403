"""One reader for each model format."""

import importlib
from pathlib import Path

from convolt.errors import ModelError
from convolt.formats.network import Network

#: By the file's suffix. A reader is imported on first use, since `onnx` alone takes half a second.
_READERS = {
    ".onnx": "convolt.formats.onnx",
    ".param": "convolt.formats.ncnn",
    ".bin": "convolt.formats.ncnn",
    ".json": "convolt.formats.waifu2x",
}


def read_network(path: Path, data: bytes) -> Network:
    """The network in the file at `path`, whose contents are `data`."""
    if path.suffix.lower() not in _READERS:
        raise ModelError(
            "its name ends in neither .onnx, .param or .bin (ncnn) nor .json (waifu2x), so its format is unknown"
        )
    network: Network = importlib.import_module(_READERS[path.suffix.lower()]).read(path, data)
    return network
