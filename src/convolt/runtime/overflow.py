"""Keeps fp16 safe. A kernel that meets a value too large for it sets a flag, and the model goes over to fp32."""

import inspect
import traceback
import warnings
import weakref
from collections.abc import Callable, Sequence

from convolt import forks
from convolt.backends.device import Memory
from convolt.compiler.program import Precision
from convolt.errors import PrecisionError, PrecisionWarning
from convolt.runtime.array import DeviceArray
from convolt.runtime.engine import Engine
from convolt.runtime.transfer import after_each_download, to_host
from convolt.scalar.dtypes import Array

#: Queues a model's work in a precision. Gives the engine that took it, and its results.
Launcher = Callable[[Precision], tuple[Engine, Sequence[DeviceArray]]]

_SPOILT = "so its latest results on the device are wrong; from here on it runs in fp32"


class Guard:
    """The precision of one model."""

    def __init__(self, name: str, precision: Precision) -> None:
        self.precision, self._name = precision, name
        self._unchecked: weakref.WeakKeyDictionary[Engine, None] = weakref.WeakKeyDictionary()
        self._lock = forks.lock()
        forks.in_child(self, lambda guard: guard._unchecked.clear())  # their flags are in a driver's memory

    def run(self, launch: Launcher) -> list[Array]:
        """The results on the host, from a second run if the first overflows."""
        self.poll()
        while True:
            engine, results = launch(self.precision)
            arrays = to_host(*results)
            if not _has_overflowed(engine.overflow):
                return arrays
            self._switch("so it has been run again in fp32, and stays there")

    def start(self, launch: Launcher) -> Sequence[DeviceArray]:
        """The results on the device, without waiting. If they turn out to be spoilt, they refuse to be downloaded."""
        self.poll()
        engine, results = launch(self.precision)
        if (flag := engine.overflow) is not None:
            if engine not in self._unchecked:
                with self._lock:
                    self._unchecked[engine] = None
                after_each_download(engine.device, self.poll)

            def check() -> None:
                if _has_overflowed(flag):
                    self._switch(_SPOILT)  # `poll` has not, if the model has let go of that engine since
                    raise PrecisionError(f"{self._name} overflowed fp16 and has gone over to fp32; call it again")

            for each in results:
                each.check = check
        return results

    def poll(self) -> None:
        """Look at the flags of calls that nobody has waited for."""
        if self._unchecked and self.precision == "fp16":
            with self._lock:
                flags = [engine.overflow for engine in self._unchecked]
            if any(map(_has_overflowed, flags)):
                self._switch(_SPOILT)

    def _switch(self, outcome: str) -> None:
        with self._lock:
            was, self.precision = self.precision, "fp32"
        if was != self.precision:
            warnings.warn(f"{self._name} has values too large for fp16, {outcome}", PrecisionWarning, _depth())


def _depth() -> int:
    """The stack level, for its caller, of the user's line."""
    homes = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next((level for level, home in enumerate(homes) if not home.startswith("convolt.")), 1)


def _has_overflowed(flag: Memory | None) -> bool:
    return flag is not None and flag.host is not None and bool(flag.host[0])
