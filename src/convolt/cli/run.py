"""`convolt run`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from convolt.cli.options import Device, ModelPath, Outputs, Precision, Shapes, Threads
from convolt.cli.text import print_table, printable, shape_text
from convolt.errors import InputError

if TYPE_CHECKING:
    from convolt.scalar.dtypes import Array


def run(
    path: ModelPath,
    arguments: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help=".npy or .npz files or pictures, in order or as NAME=FILE.")
    ],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="An .npz file for the outputs.")] = None,
    labels: Annotated[Path | None, typer.Option(help="A label on each line: print the top classes.")] = None,
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many classes to print.")] = 5,
    resize: Annotated[str | None, typer.Option(metavar="WxH", help="By default, the size the model declares.")] = None,
    crop: Annotated[bool, typer.Option("--crop", help="Cut a picture's sides off rather than stretch it.")] = False,
    mean: Annotated[str | None, typer.Option(metavar="A[,B,C]", help="Subtracted from pixels of 0 to 255.")] = None,
    scale: Annotated[str | None, typer.Option(metavar="A[,B,C]", help="Multiplies them then, as in 1/255.")] = None,
    imagenet: Annotated[bool, typer.Option("--imagenet", help="The mean and the scale of ImageNet.")] = False,
    bgr: Annotated[bool, typer.Option("--bgr", help="Put blue first.")] = False,
    grey: Annotated[bool, typer.Option("--grey", "--gray", help="Take a picture's luma.")] = False,
    outputs: Outputs = None,
    shapes: Shapes = None,
    device: Device = "auto",
    precision: Precision = None,
    threads: Threads = None,
) -> None:
    """Run a model on arrays or pictures."""
    from convolt.cli import files, inputs
    from convolt.cli.labels import best_classes, read_labels
    from convolt.cli.pictures import Preparation
    from convolt.runtime.model_file import ModelFile

    if output and output.suffix.lower() != ".npz":
        raise InputError(f"{output}: the output's name must end in .npz")
    classes, preparation = (
        read_labels(labels) if labels else [],
        Preparation(resize, crop, mean, scale, imagenet, bgr, grey),
    )
    file = ModelFile(path)
    model = inputs.load_model(file, device, precision, shapes, outputs, threads)
    sources = [inputs.split_argument(text, model)[1] for text in arguments]
    if preparation != Preparation() and all(map(files.holds_arrays, sources)):
        raise InputError("the options for pictures do not apply to arrays, and no input is a picture")
    if output:
        files.check_destination(output, [file.path, *sources, *filter(None, [labels])])

    results = []
    for call in [[text] for text in arguments] if len(model.inputs) == 1 else [arguments]:
        result = model.run(inputs.read_inputs(model, call, preparation))
        results.append(result if output else {})
        if labels:
            for number, rows in enumerate(tables := best_classes(result, classes, top)):
                print(printable(" ".join(call)) + f" [{number}]" * (len(tables) > 1))
                print_table([">class", ">score", "label"], rows)
        elif not output:
            print(printable(" ".join(call)))
            print_table(["output", "shape", "type", ">min", ">mean", ">max"], (_summary(*x) for x in result.items()))
    if output:
        files.write_arrays(output, results[0] if len(results) == 1 else _joined(results))


def _summary(name: str, y: Array) -> list[object]:
    values = y.astype(float)
    figures = [f"{each:.5g}" for each in (values.min(), values.mean(), values.max())] if y.size else []
    return [name, shape_text(y.shape), y.dtype, *figures]


def _joined(results: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    """As one batch."""
    import numpy as np

    for name in results[0]:
        if len({result[name].shape[1:] for result in results}) > 1:
            raise InputError(f'output "{name}" differs in shape between the inputs; resize them, or run each alone')
    return {name: np.concatenate([np.atleast_1d(result[name]) for result in results]) for name in results[0]}
