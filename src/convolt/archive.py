"""Plain data as bytes, for caches: Convolt's own dataclasses and enums, tuples, numbers, text and arrays.

The form is JSON, followed by the arrays' bytes. Unlike a pickle, it can name nothing to call but those classes. Each
distinct object stands once, in a table, and refers to earlier ones by number: a program repeats most of its parts.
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
    blob, table, numbers = bytearray(), dict[str, int](), dict[int, int]()

    def encode(x: object) -> str:
        if isinstance(x, tuple | list):
            return f"[{','.join(map(encode, x))}]"
        if isinstance(x, str | int | float | None) and not isinstance(x, enum.Enum):
            return json.dumps(x)
        if id(x) not in numbers:
            numbers[id(x)] = table.setdefault(encode(describe(x)), len(table))
        return f'{{"":{numbers[id(x)]}}}'

    def describe(x: object) -> list[object]:
        if isinstance(x, np.ndarray):
            blob.extend(bytes(-len(blob) % _ARRAY_ALIGNMENT))
            entry = ["array", x.dtype.name, x.shape, len(blob)]
            blob.extend(x.tobytes())
            return entry
        name = f"{type(x).__module__}:{type(x).__name__}"
        if isinstance(x, enum.Enum):
            return [name, x.value]
        assert dataclasses.is_dataclass(x), name
        return [name, *(getattr(x, field.name) for field in dataclasses.fields(x))]

    root = encode(value)
    text = f"[{','.join([*table, root])}]".encode()
    text += b" " * (-(_LENGTH.size + len(text)) % _ARRAY_ALIGNMENT)
    return _LENGTH.pack(len(text)) + text + blob


def from_bytes(data: memoryview) -> Any:
    """Arrays are read-only views of `data`."""
    end, objects = _LENGTH.size + _LENGTH.unpack_from(data)[0], list[object]()

    def decode(x: Any) -> Any:
        return tuple(map(decode, x)) if type(x) is list else objects[x[""]] if type(x) is dict else x

    *table, root = json.loads(bytes(data[_LENGTH.size : end]))
    for name, *fields in map(decode, table):
        if name == "array":
            dtype, shape, offset = fields
            objects.append(np.ndarray(shape, DType(dtype).numpy, data, end + offset))
        else:
            objects.append(_class(name)(*fields))
    return decode(root)


@cache
def _class(name: str) -> Any:
    module, _, attribute = name.partition(":")
    found = getattr(importlib.import_module(module), attribute) if module.startswith("convolt.") else None
    if not (dataclasses.is_dataclass(found) or isinstance(found, enum.EnumType)):
        raise ValueError(f"{name} is not one of Convolt's descriptions")
    return found
