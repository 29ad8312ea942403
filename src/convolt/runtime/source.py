"""Where a network comes from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

from convolt.backends.device import Device
from convolt.compiler.lowering import compile_graph
from convolt.compiler.program import Precision, Program
from convolt.errors import InputError
from convolt.formats.network import Network, blaming
from convolt.graph.core import Graph
from convolt.scalar.dtypes import DType

Derived = TypeVar("Derived")


class ModelSource(ABC):
    name: str  # for messages

    @abstractmethod
    def derive(self, key: str, compute: Callable[[Network], Derived]) -> Derived:
        """What `compute` gives, which must be plain data that depends on nothing but the network and `key`."""

    def compile(
        self,
        key: str,
        build: Callable[[Network], Graph],
        device: Device,
        precision: Precision,
        sums: DType | None = None,
    ) -> Program:
        """The program for the graph that `build` makes, which must depend on nothing but the network and `key`."""
        return self.derive(
            f"program {key} {device.fingerprint} {device.limits} {precision} {sums}",
            lambda network: compile_graph(build(network), device.machine, device.limits, precision, sums=sums),
        )


class NetworkInMemory(ModelSource):
    def __init__(self, name: str, network: Network) -> None:
        self.name, self._network = name, network

    def derive(self, key: str, compute: Callable[[Network], Derived]) -> Derived:
        with blaming(self.name):
            return compute(self._network)


def check_precision(precision: object) -> None:
    if precision not in (None, "fp32", "fp16"):
        raise InputError(f'precision {precision!r} is not known ("fp32" and "fp16" are)')
