"""`convolt upscale`."""

from pathlib import Path
from typing import Annotated

import typer

from convolt.cli.options import Device, Width


def upscale(
    picture: Annotated[Path, typer.Argument(metavar="IN", help="The picture.", readable=False)],
    output: Annotated[Path, typer.Option("--output", "-o", help="The result: .png, .jpg, .webp or .tif.")],
    model: Annotated[str, typer.Option(help="A picture-to-picture model's file, or hf://owner/repo/file.")],
    device: Device = "auto",
    precision: Annotated[Width | None, typer.Option(help="By default fp16 for 8-bit pictures, else fp32.")] = None,
) -> None:
    """Enlarge or denoise a picture with a model."""
    from convolt.upscaling.pictures import Picture, check_destination, read_picture, write_picture
    from convolt.upscaling.upscaler import Upscaler

    check_destination(output, picture)
    original = read_picture(picture)
    upscaler = Upscaler(model, device, precision.value if precision else None)
    write_picture(output, Picture(upscaler(original.pixels), original.original))
