"""The syntax of a .param file, text or binary: a list of layers, each with its blobs and its numbered parameters."""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from convolt.errors import ModelError
from convolt.formats.ncnn.kinds import KINDS
from convolt.formats.network import blaming

_MAGIC = 7767517
#: A key is subtracted from one of these to say that a length comes first.
_ARRAY, _STRING = -23300, -23400
_END_OF_LAYER = -233
_TOKEN = re.compile(r'\d+="[^"]*"|\S+')
_COUNT = re.compile("[0-9]{1,10}")

Value: TypeAlias = int | float | str | list[int | float]


class _Word(int):
    """A binary file does not say which of its numbers are floats, so this is either: an int, or its bits as fp32."""

    def __float__(self) -> float:
        return float(struct.unpack("<f", struct.pack("<i", self))[0])


@dataclass(frozen=True)
class Entry:
    """One layer, as it is written. In a binary file, layers and blobs are named by their numbers."""

    kind: str
    name: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    values: Mapping[int, Value]

    def __str__(self) -> str:
        return f'{self.kind} "{self.name}"'


def parse(data: bytes) -> list[Entry]:
    entries = _Binary(data).entries() if data.startswith(struct.pack("<i", _MAGIC)) else _text(data)
    made: set[str] = set()
    for entry in entries:
        if unknown := [name for name in entry.inputs if name not in made]:
            raise ModelError(f'{entry} takes the blob "{unknown[0]}", which no earlier layer makes')
        if repeated := [name for name in entry.outputs if name in made]:
            raise ModelError(f'{entry} makes the blob "{repeated[0]}" a second time; give it another name')
        made.update(entry.outputs)
    return entries


def _text(data: bytes) -> list[Entry]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ModelError("it is neither a binary .param nor text in UTF-8") from None
    lines = [(number, words) for number, line in enumerate(text.splitlines(), 1) if (words := _TOKEN.findall(line))]
    if not lines or lines[0][1] != [str(_MAGIC)]:
        raise ModelError(f"it does not start with the line {_MAGIC}, as the .param of an ncnn model does")
    if len(lines) < 2 or len(counts := lines[1][1]) != 2 or not all(map(_COUNT.fullmatch, counts)):
        raise ModelError(f"the counts of its layers and blobs do not follow the line {_MAGIC}")
    entries = []
    for number, words in lines[2:][: int(counts[0])]:  # ncnn reads no further, and some of its own files go on
        with blaming(f"line {number}"):
            entries.append(_line(words))
    if len(entries) < int(counts[0]):
        raise ModelError(f"it announces {counts[0]} layers but has {len(entries)}; it is cut short, or was edited")
    return entries


def _line(words: Sequence[str]) -> Entry:
    if words[0] == "pnnx.Input":
        raise ModelError("this is pnnx's own format; load the .ncnn.param that pnnx writes beside it")
    if len(words) < 4 or not all(map(_COUNT.fullmatch, words[2:4])):
        raise ModelError("a layer starts with its type, its name and the counts of its inputs and outputs")
    kind, name, _, _, *rest = words
    inputs, blobs = int(words[2]), int(words[2]) + int(words[3])
    if len(rest) < blobs:
        raise ModelError(f'{kind} "{name}" announces {blobs} blobs but names {len(rest)}')
    return Entry(kind, name, rest[:inputs], rest[inputs:blobs], dict(map(_assignment, rest[blobs:])))


def _assignment(word: str) -> tuple[int, Value]:
    left, _, right = word.partition("=")
    try:
        key = int(left)
        if right[:1].isalpha() or right.startswith('"'):
            return key, right.strip('"')
        numbers = [float(each) if re.search("[.eE]", each) else int(each) for each in right.rstrip(",").split(",")]
    except ValueError:
        raise ModelError(f"{word[:80]!r} is not a parameter such as 0=1, 1=0.5 or 2=1,2") from None
    if any(isinstance(each, int) and not -(1 << 31) <= each < 1 << 32 for each in numbers):
        raise ModelError(f"{word[:80]!r} has a whole number of more than 32 bits")
    if key > _ARRAY:
        return key, numbers if "," in right else numbers[0]
    if numbers[0] != len(numbers) - 1:
        raise ModelError(f"the array {word!r} announces {numbers[0]} elements but has {len(numbers) - 1}")
    return _ARRAY - key, numbers[1:]


class _Binary:
    """Everything is a little-endian word of 32 bits."""

    def __init__(self, data: bytes) -> None:
        self._data, self._offset = data, 0

    def entries(self) -> list[Entry]:
        _, layers, _ = self._words(3)
        entries = [self._entry(str(number)) for number in range(layers)]
        if self._offset < len(self._data):
            raise ModelError(f"{len(self._data) - self._offset} bytes follow the last of its {layers} layers")
        return entries

    def _entry(self, name: str) -> Entry:
        kind, *counts = self._words(3)
        inputs, outputs = ([str(blob) for blob in self._words(count)] for count in counts)
        return Entry(KINDS.get(kind, f"Type{kind}"), name, inputs, outputs, dict(self._values()))

    def _values(self) -> Iterator[tuple[int, Value]]:
        while (key := self._words(1)[0]) != _END_OF_LAYER:
            (word,) = self._words(1)
            if key <= _STRING:
                yield _STRING - key, self._take(word + -word % 4)[:word].decode(errors="replace")
            elif key <= _ARRAY:
                yield _ARRAY - key, [*self._words(word)]
            else:
                yield key, word

    def _words(self, count: int) -> list[int]:
        return [_Word(word) for (word,) in struct.iter_unpack("<i", self._take(4 * count))]

    def _take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._offset:
            raise ModelError("it is a binary .param that is cut short or damaged")
        self._offset += size
        return self._data[self._offset - size : self._offset]
