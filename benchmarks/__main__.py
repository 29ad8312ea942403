"""Checks, and then times, Convolt and its peers on one device, and prints the ratios."""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import convolt
from benchmarks import contenders
from benchmarks.contenders import Contender
from benchmarks.networks import NETWORKS

#: The largest RMS error, as a share of the RMS of ONNX Runtime's fp32 output, that counts as right.
TOLERANCES = {"fp32": 1e-5, "fp16": 1e-2}
PEER_TOLERANCE = 0.25  # a peer that sums in fp16 may be far off, and is still timed
WARM_UP_SECONDS = 0.5  # an idle GPU lowers its clock, and takes about this long to raise it again


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=f"any of {', '.join(NETWORKS)}; all by default")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", choices=TOLERANCES, help="fp32 on the CPU and fp16 on a GPU by default")
    parser.add_argument("--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"), help="360 640, or 1080 1920 on a GPU")
    parser.add_argument("--seconds", type=float, default=1.5, help="to spend on timing each engine")
    parser.add_argument("--kernels", action="store_true", help="also list the time of each of Convolt's kernels")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    options = parser.parse_args()
    if unknown := set(options.networks) - set(NETWORKS):
        parser.error(f"there is no network {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        are_right = [compare(Path(folder, name), options) for name in options.networks or NETWORKS]
    sys.exit(0 if all(are_right) else "Convolt gave a wrong result")


def compare(stem: Path, options: argparse.Namespace) -> bool:
    """Print one network's table, and say whether Convolt was right."""
    random = np.random.default_rng(0)
    NETWORKS[stem.name](random).write(stem)
    device = convolt.find_device(options.device)
    precision = options.precision or ("fp32" if device.kind == "cpu" else "fp16")
    size = options.size or ((360, 640) if device.kind == "cpu" else (1080, 1920))
    x = random.random((1, 3, *size), np.float32)
    truth = contenders.onnxruntime(stem)(x)

    print(f"\n{stem.name}, {size[0]}x{size[1]}, {precision}, on {device.id} ({device.name})")
    print(f"  {'':32}{'ms':>10}{'error':>10}{'ratio':>8}")
    model, baseline = convolt.load(stem.with_suffix(".onnx"), device.id, precision), None
    peers = () if options.alone else contenders.peers(stem, device, precision)
    for contender in itertools.chain(contenders.own(model), peers):
        expected = contender.expects(truth)
        error = np.linalg.norm(contender.run(x) - expected) / np.linalg.norm(expected)
        if not error <= (TOLERANCES[precision] if contender.run is model else PEER_TOLERANCE):
            print(f"  {contender.name:32}{'wrong':>10}{error:10.0e}")
            if contender.run is model:
                return False
            continue
        seconds = median_seconds(contender, x, options.seconds)
        baseline = baseline or seconds
        print(f"  {contender.name:32}{seconds * 1e3:10.2f}{error:10.0e}{seconds / baseline:7.2f}x", flush=True)
    if options.kernels:
        print_kernels(model, x)
    return True


def median_seconds(contender: Contender, x: np.ndarray, duration: float) -> float:
    for seconds, least in ((WARM_UP_SECONDS, 1), (duration, 5)):
        times, end = [], time.perf_counter() + seconds
        while len(times) < least or time.perf_counter() < end:
            times.append(contender.seconds(x))
    return statistics.median(times)


def print_kernels(model: convolt.Model, x: np.ndarray) -> None:
    runs, end = [], time.perf_counter() + 2 * WARM_UP_SECONDS
    while len(runs) < 5 or time.perf_counter() < end:
        runs.append(model.profile(x))
    print(f"  {'kernel':32}{'ms':>10}{'TFLOP/s':>10}{'GB/s':>8}")
    for label, group in itertools.groupby(zip(*runs[len(runs) // 2 :], strict=True), key=lambda times: times[0].label):
        alike = list(group)
        kernel, seconds = alike[0][0], statistics.median(each.seconds for times in alike for each in times)
        name = label if len(alike) == 1 else f"{label}, each of {len(alike)}"
        print(
            f"  {name:32}{seconds * 1e3:10.3f}{kernel.flops / seconds / 1e12:10.2f}{kernel.nbytes / seconds / 1e9:8.0f}"
        )


main()
