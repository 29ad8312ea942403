"""Loads under which memory must stay flat. To `soak`: 10,000 calls, 200 loads and 500 sizes."""

import ctypes
import gc

import numpy as np
import psutil

import convolt
from convolt.backends.device import Executable, Memory, Recording
from convolt.runtime import shortcut
from convolt.runtime.pool import pool_of

MIB = 1 << 20


def usage(device):
    """The bytes of the process and of the device, and the count of kernels and recordings."""
    device.wait()
    pool_of(device).clear()
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    live = [each for each in gc.get_objects() if issubclass(type(each), Memory | Executable | Recording)]
    memories = [each.nbytes for each in live if isinstance(each, Memory)]
    return np.array([psutil.Process().memory_info().rss, sum(memories), len(live) - len(memories)])


def assert_flat(device, step, count, warming, nbytes=0, objects=0):
    for number in range(warming):
        step(number)
    before = usage(device)
    for number in range(warming, warming + count):
        step(number)
    growth = usage(device) - before
    report = f"{count} steps add {growth[0] / MIB:.2f} MiB, {growth[1]} device bytes and {growth[2]} objects"
    assert (growth <= [8 * MIB, nbytes, objects]).all(), report
    print(report)


def calls(path, device, soak):
    model, x = convolt.load(path, device.info.id), np.ones((1, 3, 40, 40), "f4")
    there = convolt.to_device(x, device.info.id)
    assert_flat(device, lambda n: model(x if n % 2 else there), 10_000 if soak else 200, warming=100)


def loading_and_dropping(path, device, soak):
    """A driver's heap takes about a hundred loads to settle."""
    x = np.ones((1, 3, 40, 40), "f4")
    assert_flat(device, lambda n: convolt.load(path, device.info.id)(x), 200 if soak else 5, warming=100 if soak else 2)


def different_sizes(path, device, soak):
    """The largest comes first, since the arena keeps its size. A GPU keeps 256 copies, and the CPU one small call."""
    model, count = convolt.load(path, device.info.id), 500 if soak else 40

    def step(number):
        model(np.ones((1, 3, 50 - number // 24, 50 - number % 24), "f4"))

    kept = {"nbytes": shortcut._MOST_BYTES} if device.shares_host_memory else {"objects": min(2 * count, 256) + 4}
    assert_flat(device, step, count, warming=24, **kept)
    assert len(model.engine(np.ones((1, 3, 50, 50), "f4"))._recorded) == 16
