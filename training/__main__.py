"""Rebuilds the built-in model: python -m training FOLDER"""

import argparse
import time
from pathlib import Path

import torch

from convolt.upscaling.builtin import PATH, QUALITIES
from training.export import export
from training.fitting import fit
from training.network import Weights
from training.pairs import Pairs

#: A noise level, the one whose weights it starts from, its share of the time, and its highest learning rate.
_PHASES = [
    (None, None, 0.56, 2.5e-3),
    (1, None, 0.21, 2e-3),
    (0, 1, 0.08, 1e-3),
    (2, 1, 0.07, 1e-3),
    (3, 2, 0.08, 1e-3),
]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description="Rebuilds the built-in model.")
    parser.add_argument("folder", type=Path, help="for the packages, the packed crops and the drawings kept out")
    parser.add_argument("--seconds", type=float, default=260, help="to train for; 0 only packs")
    parser.add_argument("--output", type=Path, default=PATH)
    options = parser.parse_args()
    if not (archive := options.folder / "crops.zip").exists():
        from training.packing import pack  # which needs Debian and libvips, unlike the rest

        pack(options.folder, archive)
    if options.seconds:
        torch.manual_seed(0)
        pairs = Pairs(archive, torch.device("cuda" if torch.cuda.is_available() else "cpu"))
        sets, deadline = {None: Weights.initial(pairs.device)}, time.monotonic()
        for level, parent, share, rate in _PHASES:
            deadline += share * options.seconds
            sets[level] = fit(sets[parent], pairs, QUALITIES.get(level), deadline, rate)
        export([sets[level] for level in (*QUALITIES, None)], options.output)


if __name__ == "__main__":
    main()
