"""The command line of realesrgan-ncnn-vulkan."""

import sys
from typing import Annotated

from typer import Context, Option

from convolt.cli.compat import ncnn
from convolt.cli.upscale import start_opening

#: It alone has a file for each scale.
_USUAL_MODEL = "realesr-animevideov3"
_JPEG_QUALITY = 100


def command(
    context: Context,
    source: ncnn.Input,
    output: ncnn.Output,
    name: Annotated[str, Option("-n", metavar="NAME", help="Of the model, without .param.")] = _USUAL_MODEL,
    scale: Annotated[int, Option("-s", min=1, help="2, 3 or 4, or that of another model.")] = 4,
    folder: ncnn.Folder = "models",
    tiles: ncnn.Tiles = None,
    gpus: ncnn.Gpus = "auto",
    threads: ncnn.Threads = None,
    tta: ncnn.Tta = False,
    format: ncnn.Format = "png",
    verbose: ncnn.Verbose = False,
) -> None:
    """Upscale with Convolt, from the flags of realesrgan-ncnn-vulkan."""
    resources = ncnn.read_resources(gpus, tiles, threads)
    start_opening(resources.device)
    from convolt.cli.compat.passes import MirroringUpscaler, find_file
    from convolt.cli.compat.running import say

    jobs, stem = ncnn.plan_jobs(source, output, format), f"{name}-x{scale}" if name == _USUAL_MODEL else name
    model = find_file(f"{stem}.param", [base / folder for base in context.obj], "-m")
    upscaler = MirroringUpscaler(model, tta=tta, **resources.options())
    log = sys.stderr if verbose else None

    def show_progress(job: object, done: float) -> None:
        say(f"{done:.2%}", sys.stderr)

    ncnn.run_jobs(upscaler, jobs, scale, _JPEG_QUALITY, resources.files_at_once, log, show_progress)
