"""Timing a model. Every figure is a median."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from time import perf_counter

from convolt.kernels.layout import ROW_MAJOR
from convolt.runtime.model import KernelTime, Model
from convolt.runtime.transfer import place
from convolt.scalar.dtypes import Array

#: Seconds, in which a GPU's clocks rise and the pools fill.
WARM_UP = 0.5
#: Seconds of calls that are queued before each wait, so that the wait itself hardly counts.
_BURST = 0.01
_FEWEST_SAMPLES = 3


@dataclass(frozen=True)
class Timings:
    on_device: float  # seconds for a call on device arrays, among others that are queued
    array_to_array: float  # for one from the host's arrays to new ones
    kernels: Sequence[KernelTime]


def measure(model: Model, arrays: Sequence[Array], seconds: float) -> Timings:
    """Each of the three is repeated for `seconds`."""
    model(*arrays)  # which compiles it
    device = model.engine(*arrays).device
    placed = [place(x.astype(info.dtype), device, ROW_MAJOR) for x, info in zip(arrays, model.inputs, strict=True)]

    def burst(calls: int) -> None:
        for _ in range(calls):
            model(*placed)
        device.wait()

    calls = max(int(_BURST / _median_time(lambda: burst(1), WARM_UP)), 1)
    on_device = _median_time(lambda: burst(calls), seconds) / calls
    profiles = [model.profile(*placed) for _ in _repeats(seconds)]
    kernels = [
        replace(runs[0], seconds=statistics.median(x.seconds for x in runs)) for runs in zip(*profiles, strict=True)
    ]
    return Timings(on_device, _median_time(lambda: model(*arrays), seconds), kernels)


def _median_time(work: Callable[[], object], seconds: float) -> float:
    times = []
    for start in _repeats(seconds):
        work()
        times.append(perf_counter() - start)
    return statistics.median(times)


def _repeats(seconds: float) -> Iterator[float]:
    """The time at which each turn starts."""
    end, turns = perf_counter() + seconds, 0
    while (now := perf_counter()) < end or turns < _FEWEST_SAMPLES:
        yield now
        turns += 1
