"""A model file, and what has been derived from it before. With a warm cache the file is hashed but never parsed."""

import hashlib
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from convolt import archive
from convolt.backends.device import Device
from convolt.compiler.lowering import compile_graph, native_precision
from convolt.compiler.program import Precision, Program
from convolt.errors import InputError, ModelError
from convolt.formats import read_network
from convolt.formats.network import Network, blaming
from convolt.graph.core import Graph
from convolt.runtime import cache

#: Protocol buffers, and so ONNX files, end here too. Larger weights go into files beside the model.
MAX_BYTES = 2 << 30

Derived = TypeVar("Derived")


class ModelFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        try:
            if not self.path.is_file():
                raise ModelError(f"{path}: " + ("it is not a file" if self.path.exists() else "there is no such file"))
            if self.path.stat().st_size > MAX_BYTES:
                raise ModelError(f"{path}: a model file may be at most {MAX_BYTES >> 30} GiB")
            self._data = self.path.read_bytes()
        except OSError as error:
            raise ModelError(f"{path}: it cannot be read ({error.strerror})") from None
        self._identity = f"{self.path.name!r} {hashlib.sha256(self._data).hexdigest()}"

    def derive(self, key: str, compute: Callable[[Network], Derived]) -> Derived:
        """What `compute` gives, which must be plain data that depends on nothing but the network and `key`."""
        key = f"derived {self._identity} {key}"
        if (cached := cache.fetch(key)) is not None:
            value: Derived
            side_files, value = archive.from_bytes(cached)
            if all(self._digest(name) == digest for name, digest in side_files):
                return value
        with blaming(str(self.path)):
            value = compute(self._network)
        names = [str(path.relative_to(self.path.parent)) for path in self._network.side_files]
        cache.store(key, archive.to_bytes(([(name, self._digest(name)) for name in names], value)))
        return value

    def compile(
        self, key: str, build: Callable[[Network], Graph], device: Device, precision: Precision | None
    ) -> Program:
        """The program for the graph that `build` makes, which must depend on nothing but the network and `key`."""
        if precision not in (None, "fp32", "fp16"):
            raise InputError(f'precision {precision!r} is not known ("fp32" and "fp16" are)')

        def compile_network(network: Network) -> Program:
            graph = build(network)
            return compile_graph(graph, device.machine, device.limits, precision or native_precision(graph))

        return self.derive(
            f"program {key} {device.fingerprint} {device.limits} {precision}",
            compile_network,
        )

    @cached_property
    def _network(self) -> Network:
        return read_network(self.path, self._data)

    def _digest(self, name: str) -> str | None:
        try:
            with (self.path.parent / name).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return None
