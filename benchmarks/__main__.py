"""Checks, and then times, Convolt and its peers on one device, and prints the ratios."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.comparison import TOLERANCES, Comparison
from benchmarks.networks import NETWORKS
from benchmarks.subjects import CLASSIFIERS

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument(
    "networks",
    nargs="*",
    metavar="NETWORK",
    default=[*NETWORKS, *CLASSIFIERS],
    help=f"{', '.join(NETWORKS)}, a model of torchvision, or an .onnx or .param file with one input",
)
parser.add_argument("--device", default="auto")
parser.add_argument("--precision", choices=TOLERANCES, help="fp32 on the CPU and fp16 on a GPU by default")
parser.add_argument("--batch", type=int, default=1)
parser.add_argument(
    "--size",
    type=int,
    nargs=2,
    metavar=("HEIGHT", "WIDTH"),
    help="224 224, but for the upscalers 1080 1920 on a GPU and 360 640 on the CPU",
)
parser.add_argument("--seconds", type=float, default=1, help="to spend on timing each engine")
parser.add_argument("--kernels", action="store_true", help="also list the time of each of Convolt's kernels")
parser.add_argument("--alone", action="store_true", help="leave the peers out")
parser.add_argument("--eager", action="store_true", help="leave out torch.compile, which takes a minute to start")

if __name__ == "__main__":
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        are_right = [Comparison(name, Path(folder), options).report() for name in options.networks]
    sys.exit(0 if all(are_right) else "Convolt gave a wrong result")
