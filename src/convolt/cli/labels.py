"""The names of a classifier's classes."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from convolt.cli.text import shape_text
from convolt.errors import InputError
from convolt.scalar.dtypes import Array


def read_labels(path: Path) -> list[str]:
    """One to a line. Blank lines do not count."""
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except OSError as error:
        raise InputError(f"{path}: it cannot be read ({error.strerror})") from None
    except UnicodeError:
        raise InputError(f"{path}: it is not UTF-8 text; save it as that, with one label to a line") from None
    return [line.strip() for line in lines if line.strip()]


def best_classes(outputs: Mapping[str, Array], labels: Sequence[str], top: int) -> list[list[tuple[int, str, str]]]:
    """For each item of the batch, the `top` classes' numbers, scores and labels, by the first output that has them."""
    for scores in outputs.values():
        if labels and math.prod(scores.shape[scores.ndim > 1 :]) == len(labels):
            rows = scores.astype(np.float64).reshape(-1, len(labels))
            return [[(i, f"{row[i]:.4f}", labels[i]) for i in np.argsort(-row, kind="stable")[:top]] for row in rows]
    shapes = ", ".join(f'"{name}" is {shape_text(y.shape)}' for name, y in outputs.items())
    raise InputError(f"there are {len(labels)} labels, one to a line, but no output has as many classes ({shapes})")
