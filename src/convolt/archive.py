"""Plain data as bytes, for caches: Convolt's own dataclasses and enums, tuples, numbers, text and arrays.

The form is JSON, followed by the arrays' bytes. Unlike a pickle, it can name nothing to call but those classes.
"""

import dataclasses
import enum
import importlib
import json
import struct
from functools import cache
from typing import Any

import numpy as np

from convolt.scalar.dtypes import DType

_LENGTH = struct.Struct("<Q")
_ARRAY_ALIGNMENT = 16


def to_bytes(value: object) -> bytes:
    blob = bytearray()

    def encode(x: object) -> object:
        if isinstance(x, np.ndarray):
            blob.extend(bytes(-len(blob) % _ARRAY_ALIGNMENT))
            entry = {"array": [x.dtype.name, x.shape, len(blob)]}
            blob.extend(x.tobytes())
            return entry
        name = f"{type(x).__module__}:{type(x).__name__}"
        if isinstance(x, enum.Enum):
            return {name: [x.value]}
        assert dataclasses.is_dataclass(x), name
        return {name: [getattr(x, field.name) for field in dataclasses.fields(x)]}

    text = json.dumps(value, default=encode, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH.size + len(text)) % _ARRAY_ALIGNMENT)
    return _LENGTH.pack(len(text)) + text + blob


def from_bytes(data: memoryview) -> Any:
    """Arrays are read-only views of `data`."""
    end = _LENGTH.size + _LENGTH.unpack_from(data)[0]

    def decode(entry: dict[str, list[Any]]) -> object:
        ((name, fields),) = entry.items()
        if name == "array":
            dtype, shape, offset = fields
            return np.ndarray(shape, DType(dtype).numpy, data, end + offset)
        return _class(name)(*map(_tuples, fields))

    return _tuples(json.loads(bytes(data[_LENGTH.size : end]), object_hook=decode))


def _tuples(x: object) -> object:
    return tuple(map(_tuples, x)) if isinstance(x, list) else x


@cache
def _class(name: str) -> Any:
    module, _, attribute = name.partition(":")
    found = getattr(importlib.import_module(module), attribute) if module.startswith("convolt.") else None
    if not (dataclasses.is_dataclass(found) or isinstance(found, enum.EnumType)):
        raise ValueError(f"{name} is not one of Convolt's descriptions")
    return found
