"""From a command's arguments to a loaded model and the arrays to call it with."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from convolt.cli.files import holds_arrays, read_arrays
from convolt.cli.options import Width
from convolt.cli.pictures import Preparation
from convolt.cli.text import shape_text
from convolt.errors import InputError
from convolt.runtime.model import Model, TensorInfo, open_model
from convolt.runtime.model_file import ModelFile
from convolt.scalar.dtypes import Array


class OpenShapeError(InputError):
    """An input cannot be made up, since its shape is not known."""


def load_model(
    file: ModelFile,
    device: str,
    precision: Width | None,
    shapes: Sequence[str] | None,
    outputs: Sequence[str] | None,
    threads: int | None = None,
) -> Model:
    named = {}
    for number, text in enumerate(shapes or ()):
        name, _, sizes = text.rpartition("=")
        if not re.fullmatch(r"[1-9][0-9]{0,9}([x,][1-9][0-9]{0,9})*", sizes):
            raise InputError(f'--shape takes positive sizes such as 1x3x224x224 or NAME=1x3x224x224, not "{text}"')
        names = file.derive("inputs", lambda network: tuple(network.inputs))
        if name not in names and (name or number >= len(names)):
            raise InputError(f"--shape {text} is for no input: the model's are {list(names)}")
        named[name or names[number]] = [int(size) for size in re.split("[x,]", sizes)]
    return open_model(file, device, precision.value if precision else None, named, outputs, threads)


def split_argument(text: str, model: Model) -> tuple[TensorInfo | None, Path]:
    """`FILE` or `NAME=FILE`. Either may have an equals sign of its own."""
    for info in sorted(model.inputs, key=lambda info: -len(info.name)):
        if text.startswith(f"{info.name}="):
            return info, Path(text[len(info.name) + 1 :])
    return None, Path(text)


def read_inputs(model: Model, arguments: Sequence[str], preparation: Preparation) -> dict[str, Array]:
    """Arrays that have a name go to that input, and the others to the inputs that are left, in order."""
    names, unnamed = [info.name for info in model.inputs], []
    arrays: dict[str, Array] = {}

    def put(info: TensorInfo, path: Path, found: Array | None) -> None:
        if info.name in arrays:
            raise InputError(f'{path}: input "{info.name}" is given twice')
        arrays[info.name] = preparation.read(path, info) if found is None else found

    for info, path in (split_argument(text, model) for text in arguments):
        found = read_arrays(path) if holds_arrays(path) else None
        if isinstance(found, dict):
            if not info and found and set(found) <= set(names):
                for name, array in found.items():
                    put(model.inputs[names.index(name)], path, array)
                continue
            if len(found) != 1:
                raise InputError(f"{path}: it holds the arrays {list(found)}, but the model's inputs are {names}")
            (found,) = found.values()
        if info:
            put(info, path, found)
        else:
            unnamed.append((path, found))
    left = [info for info in model.inputs if info.name not in arrays]
    if len(left) != len(unnamed):
        raise InputError(f"the model takes the inputs {names}, but got {len(arrays) + len(unnamed)}")
    for info, (path, found) in zip(left, unnamed, strict=True):
        put(info, path, found)
    return {name: arrays[name] for name in names}


def sample_inputs(model: Model, arguments: Sequence[str] | None) -> list[Array]:
    """Those in the files, if there are any. Else floats from 0 to 1 and integers of 1, with an open batch as one."""
    if arguments:
        return list(read_inputs(model, arguments, Preparation()).values())
    random, arrays = np.random.default_rng(0), []
    for info in model.inputs:
        if info.shape is None or info.dtype is None or None in info.shape[1:]:
            raise OpenShapeError(f'input "{info.name}" has the shape {shape_text(info.shape)}; fix it with --shape')
        shape = [1 if size is None else size for size in info.shape]
        try:
            values = np.ones(shape, bool) if info.dtype.kind in "biu" else random.random(shape, np.float32)
            arrays.append(values.astype(info.dtype, copy=False))
        except (MemoryError, ValueError):
            raise InputError(f'input "{info.name}" of shape {shape_text(shape)} does not fit in memory') from None
    return arrays
