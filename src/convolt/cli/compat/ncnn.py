"""The flags that waifu2x-ncnn-vulkan and realesrgan-ncnn-vulkan have in common."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from typer import Option

from convolt.cli.upscale import fail_if_any
from convolt.cores import usable_cores
from convolt.errors import InputError

if TYPE_CHECKING:
    from convolt.upscaling.jobs import Job
    from convolt.upscaling.upscaler import Upscaler

Input = Annotated[str, Option("-i", metavar="PATH", help="A picture or a folder.")]
Output = Annotated[str, Option("-o", metavar="PATH", help="A file or a folder.")]
Folder = Annotated[str, Option("-m", metavar="DIR", help="The folder of the models.")]
Tiles = Annotated[str | None, Option("-t", metavar="LIST", help="For each GPU, a tile's side from 32, or 0 for any.")]
Gpus = Annotated[str, Option("-g", metavar="LIST", help="Numbers of Vulkan devices; -1 is the CPU.")]
Threads = Annotated[str | None, Option("-j", metavar="LOAD:PROC:SAVE", help="Their sum is the files in progress.")]
Tta = Annotated[bool, Option("-x", help="Average the eight flips and turns.")]
Format = Annotated[str, Option("-f", metavar="FORMAT", help="jpg, png or webp, for results in a folder.")]
Verbose = Annotated[bool, Option("-v", help="Name each result.")]

_LEAST_TILE = 32


@dataclass(frozen=True)
class Resources:
    device: str
    tile: int | None
    files_at_once: int | None
    threads: int | None  # of the CPU

    def options(self) -> dict[str, Any]:
        """For an `Upscaler`."""
        return {"device": self.device, "tile": self.tile, "threads": self.threads}


def read_resources(gpus: str, tiles: str | None, threads: str | None) -> Resources:
    """All devices share the tiles of a picture, so the smallest size that is asked for holds for each."""
    devices = ["auto"] if gpus == "auto" else ["cpu" if n == -1 else f"vulkan:{n}" for n in _numbers("-g", gpus)]
    sides = [0] * len(devices) if tiles is None else _numbers("-t", tiles)
    if len(sides) != len(devices) or any(side and side < _LEAST_TILE for side in sides):
        raise InputError(f'-t takes 0 or a size from {_LEAST_TILE} for each device of -g, not "{tiles}"')
    device, tile = ",".join(devices), min(filter(None, sides), default=None)
    if threads is None:
        return Resources(device, tile, None, None)
    if not re.fullmatch(":".join(["[^:,]+", ",".join(["[^:,]+"] * len(devices)), "[^:,]+"]), threads):
        raise InputError(f'-j takes load:proc:save, with one proc for each device of -g, not "{threads}"')
    if min(counts := _numbers("-j", threads.replace(":", ","))) < 1:
        raise InputError(f'-j takes counts from 1, not "{threads}"')
    on_cpu = sum(count for each, count in zip(devices, counts[1:-1], strict=True) if each == "cpu")
    return Resources(device, tile, sum(counts), min(on_cpu, usable_cores()) or None)


def plan_jobs(source: str, output: str, format: str) -> list[Job]:
    """Of pictures that differ only in their suffix, all but the first keep it: a.jpg and a.png give a.png.png too."""
    from convolt.cli.compat.running import is_folder, plan
    from convolt.upscaling.formats import BY_SUFFIX, format_of_name

    if not (source and output):
        raise InputError("-i and -o must not be empty")
    target, stems = Path(output), set[str]()

    def name(job: Job) -> Path:
        stem = job.source.name if job.source.stem in stems else job.source.stem
        stems.add(job.source.stem)
        return target / f"{stem}.{format}"

    is_to_folder = is_folder(target) or output.endswith(("/", os.sep))
    if not is_to_folder and not is_folder(source):
        format_of_name(target)
        jobs = plan(Path(source), lambda job: target)
    elif not is_to_folder and (target.suffix.lower() in BY_SUFFIX or os.path.lexists(target)):
        raise InputError(f"{output}: the output for a folder must be a folder")
    elif format not in ("jpg", "png", "webp"):
        raise InputError(f'-f takes jpg, png or webp, not "{format}"')
    else:
        jobs = plan(Path(source), name)
    return [job if job.fault else _keeping_alpha(job) for job in jobs]


def run_jobs(
    upscaler: Upscaler,
    jobs: list[Job],
    scale: int,
    jpeg_quality: int,
    files_at_once: int | None,
    log: TextIO | None,
    on_job: Callable[[Job, float], None] = lambda job, done: None,
) -> None:
    """`log` is told of each result."""
    from convolt.cli.compat.running import is_jpeg, run, say
    from convolt.upscaling.batch import Batch, Existing, Settings
    from convolt.upscaling.sizing import Sizing
    from convolt.upscaling.writing import Encoding

    encoding = Encoding(jpeg_quality if any(is_jpeg(job.target) for job in jobs if not job.fault) else None)
    batch, failures = Batch(upscaler, Settings(Sizing(scale), encoding, Existing.OVERWRITE), on_job=on_job), 0
    for outcome in run(batch, jobs, files_at_once):
        source, target = outcome.job.source, outcome.job.target
        if outcome.error:
            failures += 1
            is_of_target = target != source and str(outcome.error).startswith(f"{target}: ")
            say(f"encode image {target} failed" if is_of_target else f"decode image {source} failed", sys.stderr)
        elif log:
            say(f"{source} -> {target} done", log)
    fail_if_any(failures, len(jobs))


def _keeping_alpha(job: Job) -> Job:
    """A transparent picture that was to be a.jpg becomes a.jpg.png."""
    from convolt.cli.compat.running import is_jpeg, say
    from convolt.upscaling.pictures import read_picture

    try:
        if not is_jpeg(job.target) or read_picture(job.source).pages[0].raster.bands % 2:
            return job
    except InputError:  # it is raised again in its turn
        return job
    target = job.target.with_name(f"{job.target.name}.png")
    say(f"convolt: {job.source} has alpha, which JPEG lacks, so its result is {target}", sys.stderr)
    return replace(job, target=target)


def _numbers(flag: str, text: str) -> list[int]:
    try:
        return [int(each) for each in text.split(",")]
    except ValueError:
        raise InputError(f'{flag} takes whole numbers, not "{text}"') from None
