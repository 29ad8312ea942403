"""A .bin file: arrays one after another, with no names and no sizes. Only the layers know those."""

import math

import numpy as np

from convolt.errors import ModelError
from convolt.formats.ncnn.pair import File
from convolt.scalar.dtypes import Array

#: The type that a tag announces. Any other tag announces a table of 256 floats, and then bytes that pick from it.
_TAGS = {0: "<f4", 0x0002C056: "<f4", 0x01306B47: "<f2", 0x000D4B38: "i1"}


class MismatchError(ModelError):
    """The file does not hold what the layers ask for."""


class Weights:
    """Each call reads on from where the last one ended."""

    def __init__(self, file: File) -> None:
        self._name, self._data, self._offset = file.path.name, file.data, 0
        self._halves_ahead = 0

    @property
    def are_mostly_half(self) -> bool:
        return self._halves_ahead > 0

    def floats(self, *shape: int) -> Array:
        """An array of fp32 with no tag, as biases and scales are."""
        return self._array("<f4", shape)

    def packed(self, *shape: int) -> Array:
        """Bytes with no tag."""
        return self._array("u1", shape)

    def tagged(self, *shape: int) -> Array:
        """An array that says how it is stored. It comes as fp32, unless it is of int8."""
        tag = int(self._take("<u4", 1)[0])
        if tag not in _TAGS:
            return np.take(self._take("<f4", 256), self._array("u1", shape))
        array = self._array(_TAGS[tag], shape)
        return array if array.dtype == np.int8 else array.astype(np.float32, copy=False)

    def abandon(self) -> None:
        """Refuse every further read, since the place in the file is lost."""
        self._offset = len(self._data or b"")

    def finish(self) -> None:
        if self._data and self._offset < len(self._data):
            raise self._mismatch(f"has {len(self._data)} bytes, but the layers take only {self._offset}")

    def _array(self, dtype: str, shape: tuple[int, ...]) -> Array:
        if min(shape) < 1:
            raise ModelError(f"its parameters ask for weights of shape {shape}")
        self._halves_ahead += math.prod(shape) * (1 if dtype == "<f2" else -1)
        return self._take(dtype, math.prod(shape)).reshape(shape)

    def _take(self, dtype: str, count: int) -> Array:
        if self._data is None:
            raise MismatchError(f'its weights are missing: there is no "{self._name}" beside it')
        start, size = self._offset, count * np.dtype(dtype).itemsize
        self._offset += size + -size % 4
        if self._offset > len(self._data):
            raise self._mismatch(f"ends after {len(self._data)} bytes, before the layers have their weights")
        return np.frombuffer(self._data, dtype, count, start)

    def _mismatch(self, cause: str) -> MismatchError:
        return MismatchError(f'"{self._name}" {cause}; it is damaged, or belongs to another .param')
