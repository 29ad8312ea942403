"""Times a model on the CPU with too many threads, and beside a second process, against its fair share of the cores."""

import argparse
import multiprocessing
import time
from multiprocessing.synchronize import Event

import numpy as np

import convolt
from convolt.cores import usable_cores


def mean_seconds(path: str, threads: int, duration: float, is_running: Event | None = None) -> float:
    """The mean, since a median would hide the calls that lost their core."""
    model = convolt.load(path, "cpu", threads=threads)
    shape = [size or usual for size, usual in zip(model.inputs[0].shape or (), (1, 3, 224, 224), strict=True)]
    model(x := np.random.default_rng(0).random(shape, np.float32))
    if is_running:
        is_running.set()
    calls, start = 0, time.perf_counter()
    while time.perf_counter() < start + duration:
        model(x)
        calls += 1
    return (time.perf_counter() - start) / calls


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.crowding", description=__doc__)
    parser.add_argument("path", metavar="MODEL", help="a file with one picture for its input")
    parser.add_argument("--seconds", type=float, default=2, help="to spend on each timing")
    options, cores, context = parser.parse_args(), usable_cores(), multiprocessing.get_context("spawn")
    alone = mean_seconds(options.path, cores, options.seconds)
    print(f"{cores} threads: {alone * 1e3:.3f} ms")
    print(f"{4 * cores} threads: {mean_seconds(options.path, 4 * cores, options.seconds) / alone:.2f} times that")
    is_running = context.Event()
    context.Process(target=mean_seconds, args=(options.path, cores, float("inf"), is_running), daemon=True).start()
    is_running.wait()
    print(f"two processes: {mean_seconds(options.path, cores, options.seconds) / alone / 2:.2f} times twice that")
