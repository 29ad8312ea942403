"""Shares the work of many threads between one or more devices."""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from convolt import forks
from convolt.backends.device import Device
from convolt.backends.discovery import open_device
from convolt.compiler.program import Precision, Program
from convolt.errors import DeviceError, InputError
from convolt.graph.core import Graph
from convolt.kernels.layout import ROW_MAJOR
from convolt.recent import Recent
from convolt.runtime.array import DeviceArray
from convolt.runtime.engine import Engine
from convolt.runtime.overflow import Guard
from convolt.runtime.source import Target
from convolt.runtime.transfer import place, start_download, wait
from convolt.scalar.dtypes import Array

#: Tiles on a GPU at once: one that is being uploaded, one computed, and one downloaded.
_GPU_TURNS = 3
_KEPT_ENGINES = 7  # for each device; each has an arena


class Routine:
    """A graph, compiled when it is first needed for a device and a precision."""

    def __init__(self, compile: Callable[[Device, Precision], Program], guard: Guard) -> None:
        self._compile, self.guard = compile, guard
        self._programs: dict[tuple[Device, Precision], Program] = {}
        self._lock = forks.lock()

    def program(self, device: Device, precision: Precision) -> Program:
        with self._lock:
            if (device, precision) not in self._programs:
                self._programs[device, precision] = self._compile(device, precision)
            return self._programs[device, precision]


def plain_routine(graph: Graph) -> Routine:
    """For a graph with no network in it."""

    def compile(device: Device, precision: Precision) -> Program:
        return Target(device).compile(graph, precision)

    return Routine(compile, Guard("conversion", "fp32"))


@dataclass(frozen=True)
class Lane:
    """One picture's way to the devices."""

    run: Callable[[Routine, Mapping[str, Array]], dict[str, Array]]
    turns: int  # calls that can be under way at once


class Devices:
    """A call takes the next turn that any of them has free, so a faster device does more.

    The oldest lane goes first, so pictures are finished one after another and not all together at the end. Its
    `checkpoint` is called before each turn, and may raise to give up.
    """

    def __init__(self, names: str | Sequence[str], threads: int | None = None) -> None:
        names = names.split(",") if isinstance(names, str) else names
        self.all = list(dict.fromkeys(open_device(name.strip(), threads) for name in names))
        if not self.all:
            raise InputError('the list of devices is empty; "auto" chooses one')
        self._turns = [each for n in range(_GPU_TURNS) for each in self.all if n == 0 or not each.shares_host_memory]
        self.turns, self._ranks, self._lock = len(self._turns), itertools.count(), forks.lock()
        forks.in_child(self, Devices._free_turns)._free_turns()
        self._queueing = {device: forks.lock() for device in self.all}
        self._forget_engines()

    def lane(self, checkpoint: Callable[[], None], is_pinned: bool = False) -> Lane:
        """If it `is_pinned`, results are left in staging memory. That saves a copy, but they should not be kept."""
        run = self._run_pinned if is_pinned else self._run
        return Lane(partial(self._run_in_turn, run, next(self._ranks), checkpoint), self.turns)

    def _run_in_turn(
        self,
        run: Callable[[Device, Routine, Mapping[str, Array]], list[Array]],
        rank: int,
        checkpoint: Callable[[], None],
        routine: Routine,
        inputs: Mapping[str, Array],
    ) -> dict[str, Array]:
        with self._turn(rank) as device:
            checkpoint()
            try:
                results = run(device, routine, inputs)
            except DeviceError:  # idle engines may hold the memory that this one needs
                self._forget_engines()
                results = run(device, routine, inputs)
        ports = routine.program(device, routine.guard.precision).outputs
        return {port.name: result for port, result in zip(ports, results, strict=True)}

    @contextlib.contextmanager
    def _turn(self, rank: int) -> Iterator[Device]:
        with self._changed:
            self._waiting.append(rank)
            try:
                self._changed.wait_for(lambda: self._free and rank == min(self._waiting))
            finally:
                self._waiting.remove(rank)
                self._changed.notify_all()
            device = self._free.popleft()
        try:
            yield device
        finally:
            with self._changed:
                self._free.append(device)
                self._changed.notify_all()

    def _run(self, device: Device, routine: Routine, inputs: Mapping[str, Array]) -> list[Array]:
        def launch(precision: Precision) -> tuple[Engine, Sequence[DeviceArray]]:
            engine = self._engine(device, routine, precision)
            return engine, _launch(engine, inputs)

        return routine.guard.run(launch)

    def _run_pinned(self, device: Device, routine: Routine, inputs: Mapping[str, Array]) -> list[Array]:
        results: list[Array] = []

        def launch_and_fetch(precision: Precision) -> tuple[Engine, Sequence[DeviceArray]]:
            engine = self._engine(device, routine, precision)
            # A call is queued in one piece, and has let go of the device's memory before the next is. So no download
            # waits behind another call's kernels, and all calls replay the same few recordings.
            with self._queueing[device]:
                results[:] = map(start_download, _launch(engine, inputs))
            wait(device)
            return engine, ()

        routine.guard.run(launch_and_fetch)
        return results

    def _engine(self, device: Device, routine: Routine, precision: Precision) -> Engine:
        program = routine.program(device, precision)
        with self._lock:
            engine = self._engines.get((device, routine))
            if not engine or engine.program is not program:
                engine = self._engines[device, routine] = Engine(program, device)
            return engine

    def _free_turns(self) -> None:
        self._free, self._waiting, self._changed = deque(self._turns), list[int](), threading.Condition()

    def _forget_engines(self) -> None:
        with self._lock:
            self._engines = Recent[tuple[Device, Routine], Engine](_KEPT_ENGINES * len(self.all))


def _launch(engine: Engine, inputs: Mapping[str, Array]) -> Sequence[DeviceArray]:
    return engine.launch([place(inputs[port.name], engine.device, ROW_MAJOR) for port in engine.program.inputs])
