"""A model file, and what has been derived from it before. With a warm cache the file is hashed but never parsed."""

import hashlib
import os
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

from convolt import archive, cache, forks
from convolt.errors import ModelError
from convolt.formats import read_network
from convolt.formats.network import Network, blaming, reading
from convolt.runtime import hub
from convolt.runtime.source import Derived, ModelSource

#: Protocol buffers, and so ONNX files, end here too. Larger weights go into files beside the model.
MAX_BYTES = 2 << 30

#: A name beside the model, and the digest of what is there.
SideFile = tuple[str, str | None]


class ModelFile(ModelSource):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        with blaming(self.name):
            self._hub = hub.HubFile(self.name) if self.name.startswith(hub.PREFIX) else None
        self.path = self._hub.path if self._hub else Path(path)
        try:
            if self.name.startswith(("hf:/", "hf:\\")) and not self._hub:
                raise ModelError(f"{path}: give an address on the Hub as text, since a Path drops a slash of hf://")
            if not self.path.is_file():
                raise ModelError(f"{path}: " + ("it is not a file" if self.path.exists() else "there is no such file"))
            if self.path.stat().st_size > MAX_BYTES:
                raise ModelError(f"{path}: a model file may be at most {MAX_BYTES >> 30} GiB")
            self._data = self.path.read_bytes()
        except OSError as error:
            raise ModelError(f"{path}: it cannot be read ({error.strerror})") from None
        self._identity = f"{self.path.name!r} {hashlib.sha256(self._data).hexdigest()}"
        self._address = self._hub.pinned_address if self._hub else str(self.path.absolute())
        self._side_files: Sequence[SideFile] = ()  # known once anything has been derived

    @property
    def origin(self) -> Callable[[], ModelSource]:
        return partial(ModelFile._reopen, self._address, self._identity, self._side_files)

    @staticmethod
    def _reopen(address: str, identity: str, side_files: Sequence[SideFile]) -> "ModelFile":
        file = ModelFile(address)
        if file._identity != identity or not file._has(side_files):
            raise ModelError(f"{address}: it differs from the file that the pickled model came from; load it again")
        return file

    def derive(self, key: str, compute: Callable[[Network], Derived]) -> Derived:
        key = f"derived {self._identity} {key}"
        if (cached := cache.fetch(key)) is not None:
            value: Derived
            side_files, value = archive.from_bytes(cached)
            if self._has(side_files):
                self._side_files = side_files
                return value
        with forks.postponed(), reading(self.name):
            value = compute(self._network)
        names = [path.relative_to(self.path.parent).as_posix() for path in self._network.side_files]
        self._side_files = [(name, self._digest(name)) for name in names]
        cache.store(key, archive.to_bytes((self._side_files, value)))
        return value

    @cached_property
    def _network(self) -> Network:
        if self._hub:
            self._hub.fetch_side_files(self._data)
        return read_network(self.path, self._data)

    def _has(self, side_files: Sequence[SideFile]) -> bool:
        return all(self._digest(name) == digest for name, digest in side_files)

    def _digest(self, name: str) -> str | None:
        try:
            with (self._hub.beside(name) if self._hub else self.path.parent / name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except (OSError, ModelError):
            return None
