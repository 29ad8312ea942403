"""Times each model in a folder on the CPU beside its home runtime: at its declared size, a small and a large one."""

import argparse
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import convolt
from benchmarks import contenders
from benchmarks.comparison import error_of, median_seconds
from benchmarks.subjects import Subject, file_subject

SIZES = (96, 96), (384, 512)
#: A quantised model rounds at every layer, so the least difference grows into whole steps.
TOLERANCE, QUANTISED_TOLERANCE = 1e-4, 0.25
_LEAST_RMS = 0.01  # so that a detector's scores, where all are near zero, are held to an absolute error
_TURNS = 3  # for each engine in alternation, so that a busy moment of the machine falls on both
_REST_SECONDS = 0.1  # for which an engine's threads may go on spinning


def models(paths: list[Path]) -> Iterator[Subject]:
    for path in (each for top in paths for each in (sorted(top.rglob("*")) if top.is_dir() else [top])):
        stem, is_ncnn, _ = str(path).rpartition(".param")
        if path.suffix == ".onnx" or (is_ncnn and Path(f"{stem}.bin").exists()):
            yield file_subject(path)


def shapes(subject: Subject, model: convolt.Model) -> list[tuple[int, ...]]:
    """ncnn takes any size, whatever the file declares."""
    _, channels, *declared = model.inputs[0].shape or ()
    sizes = [] if None in declared else [tuple(declared)]
    return [(1, channels or 3, *size) for size in dict.fromkeys([*sizes, *SIZES * (not sizes or not subject.onnx)])]


def compare(subject: Subject, seconds: float, threads: int | None) -> Iterator[float]:
    """Print a row for each size that the model takes, and give its ratio: zero if the result is wrong."""
    model = convolt.load(subject.path, "cpu", "fp32", threads=threads)
    for shape in shapes(subject, model):
        x = np.random.default_rng(0).random(shape, np.float32)
        try:
            buffers = model.engine(x).program.buffers
        except convolt.InputError:
            continue
        is_quantised = any(buffer.dtype.size == 1 for buffer in buffers)
        (own,), home = contenders.own(model, x), contenders.home(subject, x, [y.name for y in model.outputs], threads)
        error, times = error_of(own, home.results(), _LEAST_RMS), {own: [], home: []}
        for contender in [own, home] * _TURNS:
            time.sleep(_REST_SECONDS)
            times[contender].append(median_seconds(contender, seconds / _TURNS, warm_up=0, rounds=1))
        ours, theirs = map(statistics.median, times.values())
        is_right = error <= (QUANTISED_TOLERANCE if is_quantised else TOLERANCE)
        name, size = f"{subject.path.parent.name}/{subject.name}"[-56:], "x".join(map(str, shape[2:]))
        ratio = f"{theirs / ours:7.2f}x" if is_right else "   wrong"
        print(f"{name:56}{size:>9}{ours * 1e3:10.3f}{theirs * 1e3:10.3f}{error:8.0e}{ratio}", flush=True)
        yield theirs / ours * is_right


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="ONNX and ncnn files, or folders of them")
    parser.add_argument("--seconds", type=float, default=0.6, help="to spend on timing each engine at each size")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    print(f"{'':56}{'size':>9}{'Convolt':>10}{'home':>10}{'error':>8}{'ratio':>8}")
    ratios = [ratio for each in models(options.paths) for ratio in compare(each, options.seconds, options.threads)]
    print(f"{sum(ratio >= 1 for ratio in ratios)} of {len(ratios)} are at least as fast as at home")
    sys.exit(0 if all(ratios) else "Convolt gave a wrong result")
