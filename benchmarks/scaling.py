"""Times Convolt on 1, 2, 4 and more threads of the CPU, beside ncnn and ONNX Runtime on as many."""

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
from benchmarks.networks import NETWORKS
from benchmarks.subjects import Subject, make_subject
from convolt.cores import usable_cores

_REST_SECONDS = 0.03  # for which ncnn's threads may go on spinning


def compile_into_cache(path: Path, shape: tuple[int, ...], threads: int) -> None:
    convolt.load(path, "cpu", "fp32", threads=threads)(np.zeros(shape, np.float32))


def report(subject: Subject, shape: tuple[int, ...], counts: list[int], seconds: float) -> None:
    """The peer is ncnn, which is the faster, unless it cannot read the subject."""
    x, alone = np.random.default_rng(0).random(shape, np.float32), None
    theirs = replace(subject, onnx=None) if subject.ncnn else subject
    print(f"\n{subject.name}, {'x'.join(map(str, shape))}")
    print(
        f"{'threads':>9}{'Convolt':>10}{'speed-up':>10}{'ncnn' if subject.ncnn else 'ORT':>10}{'ratio':>8}{'error':>8}"
    )
    for threads in counts:
        model = convolt.load(subject.path, "cpu", "fp32", threads=threads)
        (own,) = contenders.own(model, x)
        time.sleep(_REST_SECONDS)
        ours = median_seconds(own, seconds, warm_up=0, rounds=2)
        peer = contenders.home(theirs, x, [y.name for y in model.outputs], threads)
        other, error = median_seconds(peer, seconds, warm_up=0, rounds=2), error_of(own, peer.results())
        del peer  # and its threads
        alone = alone or ours
        print(f"{threads:9}{ours * 1e3:10.2f}{alone / ours:10.1f}{other * 1e3:10.2f}{other / ours:7.2f}x{error:8.0e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", default=["vgg7"], help="as for python -m benchmarks")
    parser.add_argument("--seconds", type=float, default=0.15, help="to spend on timing each engine on each count")
    parser.add_argument("--most", type=int, default=usable_cores(), help="threads; by default, the cores")
    options = parser.parse_args()
    counts = sorted({*(1 << n for n in range(options.most.bit_length())), options.most})
    print(convolt.find_device("cpu").name, *convolt.find_device("cpu").features, sep=", ")
    with tempfile.TemporaryDirectory() as folder:
        shapes = {name: (1, 3, 360, 640) if name in NETWORKS else (1, 3, 224, 224) for name in options.networks}
        subjects = [(make_subject(name, shape, Path(folder)), shape) for name, shape in shapes.items()]
        tasks = [(subject.path, shape, threads) for subject, shape in subjects for threads in counts]
        with ProcessPoolExecutor(min(len(tasks), usable_cores()), multiprocessing.get_context("spawn")) as pool:
            list(pool.map(compile_into_cache, *zip(*tasks, strict=True)))
        for subject, shape in subjects:
            report(subject, shape, counts, options.seconds)
