"""The command line of waifu2x-ncnn-vulkan."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from convolt.cli.compat import ncnn
from convolt.cli.upscale import start_opening
from convolt.errors import InputError, ModelError

_JPEG_QUALITY = 98


def command(
    context: Context,
    source: ncnn.Input,
    output: ncnn.Output,
    noise: Annotated[int, Option("-n", min=-1, max=3, help="The noise level; -1 is none.")] = 0,
    scale: Annotated[int, Option("-s", help="1, 2, 4, 8, 16 or 32.")] = 2,
    folder: ncnn.Folder = "models-cunet",
    tiles: ncnn.Tiles = None,
    gpus: ncnn.Gpus = "auto",
    threads: ncnn.Threads = None,
    tta: ncnn.Tta = False,
    format: ncnn.Format = "png",
    verbose: ncnn.Verbose = False,
) -> None:
    """Upscale with Convolt, from the flags of waifu2x-ncnn-vulkan."""
    if scale not in (1, 2, 4, 8, 16, 32):
        raise InputError(f"-s takes 1, 2, 4, 8, 16 or 32, not {scale}")
    resources = ncnn.read_resources(gpus, tiles, threads)
    start_opening(resources.device)
    from convolt.cli.compat.passes import OldUpscaler, Passes

    jobs, level = ncnn.plan_jobs(source, output, format), f"noise{noise}_" * (noise >= 0)
    if scale > 1:
        passes = Passes(scaler=_find(f"{level}scale2.0x_model", folder, context.obj))
    else:
        passes = Passes(denoiser=_find(f"{level}model", folder, context.obj) if level else None)
    upscaler = OldUpscaler(passes, tta=tta, **resources.options())
    ncnn.run_jobs(upscaler, jobs, scale, _JPEG_QUALITY, resources.files_at_once, sys.stdout if verbose else None)


def _find(stem: str, folder: str, bases: Sequence[Path]) -> Path:
    """The folders that came with the tool are downloaded if they are nowhere."""
    from convolt.cli.compat.passes import find_file
    from convolt.cli.compat.running import is_folder
    from convolt.upscaling import official

    folders = [base / folder for base in bases]
    family = next((each for each in official.FAMILIES.values() if Path(each.folder) == Path(folder)), None)
    if not family or any(map(is_folder, folders)):
        return find_file(f"{stem}.param", folders, "-m")
    if stem not in family.stems:
        raise ModelError(f"{folder}: it has no {stem}, so it cannot denoise alone; use -s 2 or -m models-cunet")
    return official.obtain(family, stem)
