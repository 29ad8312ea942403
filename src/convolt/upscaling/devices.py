"""Shares the work of many threads between one or more devices."""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from convolt.backends.device import Device
from convolt.backends.discovery import open_device
from convolt.compiler.program import Precision, Program
from convolt.errors import DeviceError, InputError
from convolt.kernels.layout import ROW_MAJOR
from convolt.recent import Recent
from convolt.runtime.array import DeviceArray
from convolt.runtime.engine import Engine
from convolt.runtime.overflow import Guard
from convolt.runtime.transfer import place
from convolt.scalar.dtypes import Array

#: Tiles on a GPU at once: one that is being uploaded, one computed, and one downloaded.
_GPU_TURNS = 3
_KEPT_ENGINES = 5  # for each device; each has an arena


class Routine:
    """A graph, compiled when it is first needed for a device and a precision."""

    def __init__(self, compile: Callable[[Device, Precision], Program], guard: Guard) -> None:
        self._compile, self.guard = compile, guard
        self._programs: dict[tuple[Device, Precision], Program] = {}
        self._lock = threading.Lock()

    def program(self, device: Device, precision: Precision) -> Program:
        with self._lock:
            if (device, precision) not in self._programs:
                self._programs[device, precision] = self._compile(device, precision)
            return self._programs[device, precision]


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
        turns = [each for n in range(_GPU_TURNS) for each in self.all if n == 0 or not each.shares_host_memory]
        self.turns, self._free, self._waiting = len(turns), deque(turns), list[int]()
        self._ranks, self._changed, self._lock = itertools.count(), threading.Condition(), threading.Lock()
        self._forget_engines()

    def lane(self, checkpoint: Callable[[], None]) -> Lane:
        return Lane(partial(self._run_in_turn, next(self._ranks), checkpoint), self.turns)

    def _run_in_turn(
        self, rank: int, checkpoint: Callable[[], None], routine: Routine, inputs: Mapping[str, Array]
    ) -> dict[str, Array]:
        with self._turn(rank) as device:
            checkpoint()
            try:
                return self._run(device, routine, inputs)
            except DeviceError:  # idle engines may hold the memory that this one needs
                self._forget_engines()
                return self._run(device, routine, inputs)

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

    def _run(self, device: Device, routine: Routine, inputs: Mapping[str, Array]) -> dict[str, Array]:
        def launch(precision: Precision) -> tuple[Engine, Sequence[DeviceArray]]:
            engine = self._engine(device, routine, precision)
            arrays = [place(inputs[port.name], device, ROW_MAJOR) for port in engine.program.inputs]
            return engine, engine.launch(arrays)

        results, ports = routine.guard.run(launch), routine.program(device, routine.guard.precision).outputs
        return {port.name: result for port, result in zip(ports, results, strict=True)}

    def _engine(self, device: Device, routine: Routine, precision: Precision) -> Engine:
        program = routine.program(device, precision)
        with self._lock:
            engine = self._engines.get((device, routine))
            if not engine or engine.program is not program:
                engine = self._engines[device, routine] = Engine(program, device)
            return engine

    def _forget_engines(self) -> None:
        with self._lock:
            self._engines = Recent[tuple[Device, Routine], Engine](_KEPT_ENGINES * len(self.all))
