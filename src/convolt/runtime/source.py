"""Where a network comes from."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from convolt import forks
from convolt.backends.device import Device
from convolt.compiler.program import Precision, Program
from convolt.errors import InputError
from convolt.formats.network import Network, reading
from convolt.graph.core import Graph
from convolt.runtime.winners import load_winners, winners_digest
from convolt.scalar.dtypes import DType

Derived = TypeVar("Derived")


@dataclass(frozen=True)
class Target:
    """All but the graph and the precision that decides a model's program."""

    device: Device
    sums: DType | None = None

    @property
    def key(self) -> str:
        return f"{self.device.fingerprint} {self.device.limits} {self.sums} {winners_digest(self.device)}"

    def compile(self, graph: Graph, precision: Precision) -> Program:
        from convolt.compiler.lowering import compile_graph  # which a warm start does without

        device = self.device
        return compile_graph(graph, device.machine, device.limits, precision, {}, self.sums, load_winners(device))


class ModelSource(ABC):
    name: str  # for messages

    @abstractmethod
    def derive(self, key: str, compute: Callable[[Network], Derived]) -> Derived:
        """What `compute` gives, which must be plain data that depends on nothing but the network and `key`."""

    @property
    @abstractmethod
    def origin(self) -> Callable[[], "ModelSource"]:
        """A call that can be pickled, and that gives the same network in any process."""

    def compile(
        self,
        key: str,
        build: Callable[[Network], Graph],
        device: Device,
        precision: Precision,
        sums: DType | None = None,
    ) -> Program:
        """The program for the graph that `build` makes, which must depend on nothing but the network and `key`."""
        target = Target(device, sums)
        return self.derive(f"program {key} {target.key} {precision}", lambda n: target.compile(build(n), precision))


class NetworkInMemory(ModelSource):
    def __init__(self, name: str, network: Network, origin: Callable[[], ModelSource]) -> None:
        self.name, self._network, self._origin = name, network, origin

    @property
    def origin(self) -> Callable[[], ModelSource]:
        return self._origin

    def derive(self, key: str, compute: Callable[[Network], Derived]) -> Derived:
        with forks.postponed(), reading(self.name):
            return compute(self._network)


def check_precision(precision: object) -> None:
    if precision not in (None, "fp32", "fp16"):
        raise InputError(f'precision {precision!r} is not known ("fp32" and "fp16" are)')
