"""Times Convolt on 1, 2, 4 and more threads of the CPU, and then its fastest peer on the most."""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

import convolt
from benchmarks import contenders
from benchmarks.comparison import error_of, median_seconds
from benchmarks.contenders import Contender
from benchmarks.networks import NETWORKS
from benchmarks.subjects import Subject, make_subject
from convolt.cores import usable_cores

_START = time.perf_counter()


def compile_into_cache(path: Path, shape: tuple[int, ...], threads: int) -> None:
    convolt.load(path, "cpu", "fp32", threads=threads)(np.zeros(shape, np.float32))


def report(subject: Subject, shape: tuple[int, ...], counts: list[int], seconds: float) -> None:
    """Errors are against the result on one thread. The peer is ncnn, unless it cannot read the subject."""
    x, times, truth = np.random.default_rng(0).random(shape, np.float32), list[float](), list[np.ndarray]()
    print(f"\n{subject.name}, {'x'.join(map(str, shape))}")
    print(f"  {'':14}{'threads':>8}{'ms':>10}{'speed-up':>10}{'error':>8}{'elapsed':>10}", flush=True)

    def row(contender: Contender, threads: int) -> None:
        truth[:] = truth or contender.results()
        error = error_of(contender, truth)
        times.append(median_seconds(contender, seconds, warm_up=0, rounds=2))
        figures = (
            f"{times[-1] * 1e3:10.2f}{times[0] / times[-1]:10.1f}{error:8.0e}{time.perf_counter() - _START:8.1f} s"
        )
        print(f"  {contender.name.partition(',')[0]:14}{threads:8}{figures}", flush=True)

    for threads in counts:
        model = convolt.load(subject.path, "cpu", "fp32", threads=threads)
        row(*contenders.own(model, x), threads)
    theirs = replace(subject, onnx=None) if subject.ncnn else subject
    row(contenders.home(theirs, x, [y.name for y in model.outputs], counts[-1]), counts[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", default=["vgg7"], help="as for python -m benchmarks")
    parser.add_argument("--seconds", type=float, default=0.15, help="to spend on timing each engine on each count")
    parser.add_argument("--most", type=int, default=usable_cores(), help="threads; by default, the cores")
    options = parser.parse_args()
    counts = sorted({*(1 << n for n in range(options.most.bit_length())), options.most})
    print(convolt.find_device("cpu").name, *convolt.find_device("cpu").features, sep=", ", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        shapes = {name: (1, 3, 360, 640) if name in NETWORKS else (1, 3, 224, 224) for name in options.networks}
        subjects = [(make_subject(name, shape, Path(folder)), shape) for name, shape in shapes.items()]
        tasks = [(subject.path, shape, threads) for subject, shape in subjects for threads in counts]
        with ProcessPoolExecutor(min(len(tasks), usable_cores()), multiprocessing.get_context("spawn")) as pool:
            list(pool.map(compile_into_cache, *zip(*tasks, strict=True)))
        for subject, shape in subjects:
            report(subject, shape, counts, options.seconds)
