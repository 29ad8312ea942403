"""The `convolt` command. What a command needs is imported when it runs, so that `--help` is quick."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from convolt.errors import Error

app = typer.Typer(
    help="Runs trained convolutional networks on any GPU or CPU.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


class Precision(StrEnum):
    FP32 = "fp32"
    FP16 = "fp16"


@app.command()
def upscale(
    picture: Annotated[Path, typer.Argument(metavar="IN", help="The picture.", readable=False)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The result: .png, .jpg, .webp or .tif.")],
    model: Annotated[Path, typer.Option(help="A waifu2x .json or a picture-to-picture .onnx file.", readable=False)],
    device: Annotated[str, typer.Option(help='"auto", a back end, or an id from "convolt devices".')] = "auto",
    precision: Annotated[Precision | None, typer.Option(help="By default fp16 for 8-bit pictures, else fp32.")] = None,
) -> None:
    """Enlarge or denoise a picture with a model."""
    from convolt.upscaling.pictures import Picture, check_destination, read_picture, write_picture
    from convolt.upscaling.upscaler import Upscaler

    check_destination(output, picture)
    original = read_picture(picture)
    upscaler = Upscaler(model, device, precision.value if precision else None)
    write_picture(output, Picture(upscaler(original.pixels), original.original))


@app.command()
def devices() -> None:
    """List the devices that Convolt can run on."""
    from convolt.cli.tables import print_devices

    print_devices()


def main() -> None:
    try:
        app(prog_name="convolt")
    except Error as error:
        # A file or a model chooses parts of the message, and must not break the line or drive the terminal.
        line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(error))
        sys.exit(f"convolt: {line}")
