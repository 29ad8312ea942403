"""The arguments that several commands take."""

from enum import StrEnum
from typing import Annotated

import typer


class Width(StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"


# A model is text and not a `Path`, which would drop a slash of "hf://".
ModelPath = Annotated[
    str, typer.Argument(metavar="MODEL", help="An ONNX, ncnn or waifu2x file, or hf://owner/repo/file.")
]
Samples = Annotated[
    list[str] | None,
    typer.Argument(metavar="[INPUT]...", help="Files to use in place of made-up inputs, as for run."),
]
Device = Annotated[str, typer.Option(help='"auto", a back end, or an id from "convolt devices".')]
Precision = Annotated[Width | None, typer.Option(help="By default, that of the model's weights.")]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="[NAME=]1x3xHxW", help="The shape of an input. May be repeated."),
]
Outputs = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME", help="A tensor to give in place of the model's outputs. May be repeated."),
]
Threads = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="For the CPU. By default, one for each core that the process may use."),
]
