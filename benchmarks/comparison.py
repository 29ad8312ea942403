"""One network on one device: every engine is checked against the file's own runtime, and then timed in the same way."""

import argparse
import itertools
import statistics
import time
from pathlib import Path

import numpy as np

import convolt
from benchmarks import contenders
from benchmarks.contenders import Contender
from benchmarks.networks import NETWORKS
from benchmarks.subjects import make_subject

#: The largest RMS error, as a share of the true output's RMS, that counts as right.
TOLERANCES = {"fp32": 1e-5, "fp16": 1e-2}
PEER_TOLERANCE = 0.25  # a peer that sums in fp16 may be far off, and is still timed
WARM_UP_SECONDS = 0.5  # a GPU takes about this long to raise its clock, or to lower it to its limit of power
ROUND_SECONDS = 0.02  # of inferences that are started one after another, and then awaited


class Comparison:
    def __init__(self, name: str, folder: Path, options: argparse.Namespace) -> None:
        self._options, device = options, convolt.find_device(options.device)
        precision = options.precision or ("fp32" if device.kind == "cpu" else "fp16")
        usual = (224, 224) if name not in NETWORKS else (360, 640) if device.kind == "cpu" else (1080, 1920)
        self._x = x = np.random.default_rng(0).random((options.batch, 3, *(options.size or usual)), np.float32)
        subject = make_subject(name, x.shape, folder)
        self._model = model = convolt.load(subject.path, device.id, precision)
        self._title = f"{subject.name}, {'x'.join(map(str, x.shape))}, {precision}, on {device.id} ({device.name})"
        truth = contenders.home(subject, x, [y.name for y in model.outputs]).results()
        peers = () if options.alone else contenders.peers(subject, model, x, not options.eager)
        self.errors = {each: error_of(each, truth) for each in itertools.chain(contenders.own(model, x), peers)}

    def report(self) -> bool:
        """Print the table, and say whether Convolt was right."""
        print(f"\n{self._title}\n  {'':36}{'ms':>10}{'error':>10}{'ratio':>8}")
        baseline, is_right = None, True
        for contender, error in self.errors.items():
            is_own = contender.name.startswith("Convolt")
            if not error <= (TOLERANCES[self._model.precision] if is_own else PEER_TOLERANCE):
                is_right &= not is_own
                print(f"  {contender.name:36}{'wrong':>10}{error:10.0e}")
                continue
            seconds = median_seconds(contender, self._options.seconds)
            baseline = baseline or seconds
            print(f"  {contender.name:36}{seconds * 1e3:10.3f}{error:10.0e}{seconds / baseline:7.2f}x", flush=True)
        if self._options.kernels:
            _print_kernels(self._model, self._x)
        return is_right


def median_seconds(contender: Contender, duration: float, warm_up: float = WARM_UP_SECONDS, rounds: int = 5) -> float:
    count = 1
    for seconds, least in ((warm_up, 1), (duration, rounds)):
        times, end = [], time.perf_counter() + seconds
        while len(times) < least or time.perf_counter() < end:
            start = time.perf_counter()
            for _ in range(count):
                contender.start()
            contender.wait()
            times.append((time.perf_counter() - start) / count)
            count = int(ROUND_SECONDS / times[-1]) + 1
    return statistics.median(times)


def error_of(contender: Contender, truth: list[np.ndarray], least_rms: float = 0) -> float:
    pairs = zip(contender.results(), map(contender.expects, truth), strict=True)
    return float(np.max([_rms(y.reshape(true.shape) - true) / max(_rms(true), least_rms) for y, true in pairs]))


def _rms(x: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(x, dtype="f8"))))


def _print_kernels(model: convolt.Model, x: np.ndarray) -> None:
    runs, end = [], time.perf_counter() + 2 * WARM_UP_SECONDS
    while len(runs) < 5 or time.perf_counter() < end:
        runs.append(model.profile(x))
    print(f"  {'kernel':36}{'ms':>10}{'TFLOP/s':>10}{'GB/s':>8}")
    for label, group in itertools.groupby(zip(*runs[len(runs) // 2 :], strict=True), key=lambda times: times[0].label):
        alike = list(group)
        kernel, seconds = alike[0][0], statistics.median(each.seconds for times in alike for each in times)
        name = label if len(alike) == 1 else f"{label}, each of {len(alike)}"
        rates = f"{kernel.flops / seconds / 1e12:10.2f}{kernel.nbytes / seconds / 1e9:8.0f}"
        print(f"  {name:36}{seconds * 1e3:10.3f}{rates}")
