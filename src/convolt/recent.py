"""A bounded cache in memory."""

from collections import OrderedDict
from typing import Generic, TypeVar

Key = TypeVar("Key")
Kept = TypeVar("Kept")


class Recent(Generic[Key, Kept]):
    """Holds the `most` entries that were used last. Its owner does any locking."""

    def __init__(self, most: int) -> None:
        self._most, self._entries = most, OrderedDict[Key, Kept]()

    def get(self, key: Key) -> Kept | None:
        if (found := self._entries.get(key)) is not None:
            self._entries.move_to_end(key)
        return found

    def __setitem__(self, key: Key, value: Kept) -> None:
        self._entries[key] = value
        if len(self._entries) > self._most:
            self._entries.popitem(last=False)

    def discard(self, key: Key) -> None:
        self._entries.pop(key, None)

    def __len__(self) -> int:
        return len(self._entries)
