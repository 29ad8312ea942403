"""A small model on the CPU takes less time than Python needs to check and place its arrays. A repeated call skips that.

It copies them through device arrays that it keeps.
"""

from collections.abc import Sequence

import numpy as np

from convolt import forks
from convolt.runtime.array import DeviceArray
from convolt.runtime.engine import Engine
from convolt.runtime.transfer import host_view
from convolt.scalar.dtypes import Array

_MOST_BYTES = 256 << 10  # of all inputs and outputs, past which copying them costs more than is saved


class Shortcut:
    def __init__(self, engine: Engine, inputs: Sequence[DeviceArray], outputs: Sequence[DeviceArray]) -> None:
        """For calls like the one that had these, in the order of the program's ports."""
        self._engine, self._in_use = engine, forks.lock()
        self._arrays = [[DeviceArray.empty(engine.device, x.form) for x in side] for side in (inputs, outputs)]
        self._inputs, self._outputs = ([host_view(x) for x in side] for side in self._arrays)
        self._kinds = [(x.shape, x.dtype) for x in self._inputs]

    @staticmethod
    def suits(engine: Engine, arrays: Sequence[DeviceArray]) -> bool:
        return engine.device.shares_host_memory and sum(x.form.nbytes for x in arrays) <= _MOST_BYTES

    def run(self, inputs: Sequence[Array]) -> list[Array] | None:
        """None for another kind of call, and while another thread is in here."""
        if [type(x) is np.ndarray and (x.shape, x.dtype) for x in inputs] != self._kinds or self._in_use.locked():
            return None
        with self._in_use:
            for view, x in zip(self._inputs, inputs, strict=True):
                view[...] = x
            self._engine.launch(*self._arrays)
            return [view.copy() for view in self._outputs]
