"""`convolt upscale`."""

from __future__ import annotations

import contextlib
import re
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from convolt.cli.options import Threads, Width
from convolt.cli.progress import progress_bar
from convolt.cli.text import printable
from convolt.cli.video import Matrix, run_videos, video_settings
from convolt.errors import Error, InputError

if TYPE_CHECKING:
    from convolt.upscaling.batch import Outcome, Settings
    from convolt.upscaling.jobs import Job
    from convolt.upscaling.upscaler import Upscaler

_COLOURS = {"white": "ffffff", "black": "000000"}


def upscale(
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Pictures and folders, or videos, or - for Y4M.", readable=False),
    ],
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="OUT", help="A file, a folder, or - for Y4M. By default NAME_upscaled."),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            help="cunet, upconv7-art, upconv7-photo, a waifu2x folder, a model's file, or hf://owner/repo/file. "
            "By default the built-in one."
        ),
    ] = None,
    noise: Annotated[
        int | None,
        Option(
            min=0,
            max=3,
            help="How strongly to remove JPEG artefacts. By default the built-in model goes by a JPEG's quality.",
        ),
    ] = None,
    scale: Annotated[float | None, Option(help="Any positive number; 1 only denoises. By default the model's.")] = None,
    width: Annotated[int | None, Option(min=1, help="Of the result, in place of a scale.")] = None,
    height: Annotated[int | None, Option(min=1, help="Likewise. Either one alone keeps the proportions.")] = None,
    tta: Annotated[bool, Option("--tta", help="Average the eight flips and turns, at eight times the work.")] = False,
    format: Annotated[
        str | None,
        Option(help="png, jpg, webp, tif, avif, gif, bmp; mkv, mp4, mov, webm, y4m. By default the input's."),
    ] = None,
    quality: Annotated[
        int | None,
        Option(min=1, max=100, help="By default 95 for JPEG, 90 for AVIF, 65 for video, and no loss for WebP."),
    ] = None,
    compression: Annotated[int | None, Option(min=0, max=9, help="Of PNG. By default 3.")] = None,
    background: Annotated[str, Option(help="Under what is transparent, in JPEG and BMP: black, or RRGGBB.")] = "white",
    codec: Annotated[
        str | None, Option(help="h264, hevc, av1, vp9, prores, ffv1, or h264_nvenc, hevc_nvenc, av1_nvenc.")
    ] = None,
    pixel_format: Annotated[
        str | None, Option(help="Of a video's result, as in yuv420p10le. By default its own.")
    ] = None,
    matrix: Annotated[
        Matrix | None, Option(help="A video's colour matrix, where it gives none or a wrong one.")
    ] = None,
    drop: Annotated[
        str | None, Option(metavar="KINDS", help="Streams to leave out: audio,subtitles,attachments,data,video.")
    ] = None,
    recursive: Annotated[bool, Option("--recursive", "-r", help="Look in folders within, and keep the tree.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace results that exist.")] = False,
    skip_existing: Annotated[bool, Option("--skip-existing", help="Leave results that exist, to resume.")] = False,
    device: Annotated[str, Option(help='"auto", a back end, or ids from "convolt devices", as in a,b.')] = "auto",
    precision: Annotated[Width | None, Option(help="By default fp16 for 8-bit pictures, else fp32.")] = None,
    tile: Annotated[int | None, Option(min=1, help="The longest side of a tile. By default, what fits.")] = None,
    jobs: Annotated[int | None, Option(min=1, help="Files in progress at once. By default, by the cores.")] = None,
    threads: Threads = None,
    max_pixels: Annotated[int | None, Option(min=1, help="Of a picture or a result. By default 2^30.")] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler, to share out pictures.")] = None,
) -> None:
    """Enlarge or denoise pictures and video."""
    if scale is not None and (width or height):
        raise InputError("--scale goes without --width and --height")
    if overwrite and skip_existing:
        raise InputError("--overwrite and --skip-existing cannot go together")
    if cluster is None:
        start_opening(device, threads)
    from convolt.upscaling.batch import Existing, Settings
    from convolt.upscaling.jobs import plan_jobs
    from convolt.upscaling.sizing import MAX_PIXELS, Sizing
    from convolt.upscaling.upscaler import Upscaler
    from convolt.upscaling.video.formats import concerns_video
    from convolt.upscaling.video.jobs import plan_videos
    from convolt.upscaling.writing import PNG_COMPRESSION, Encoding

    encoding = Encoding(quality, PNG_COMPRESSION if compression is None else compression, _colour(background))
    has_video = concerns_video(inputs, output)
    if not has_video and (codec or pixel_format or matrix or drop):
        raise InputError("--codec, --pixel-format, --matrix and --drop are for video, and no input is named as one")
    if has_video and cluster is not None:
        raise InputError("--cluster shares out pictures, not videos; run each video on a machine of its own")
    planned = plan_videos(inputs, output, format) if has_video else plan_jobs(inputs, output, format, recursive)
    options: dict[str, Any] = {"device": device, "threads": threads, "tta": tta, "tile": tile}
    options["precision"] = precision and precision.value
    sizing = Sizing(Sizing.scale if scale is None else scale, width, height, max_pixels or MAX_PIXELS)
    existing = Existing.OVERWRITE if overwrite else Existing.SKIP if skip_existing else Existing.FAIL
    if cluster is not None:
        from convolt.upscaling.cluster import Order, run_on_cluster

        order = Order(model, noise, options, Settings(sizing, encoding, existing), takes_models_scale=scale is None)
        report(len(planned), partial(run_on_cluster, cluster, order, planned, jobs))
        return
    upscaler = Upscaler(model, noise, **options)
    sizing = replace(sizing, scale=upscaler.scale) if scale is None else sizing
    if has_video:
        settings = video_settings(sizing, codec, quality, pixel_format, matrix, drop)
        _report_errors(run_videos(upscaler, planned, settings, existing), len(planned), "videos")
    else:
        run_jobs(upscaler, planned, Settings(sizing, encoding, existing), jobs)


def run_jobs(upscaler: Upscaler, jobs: Sequence[Job], settings: Settings, threads: int | None = None) -> None:
    from convolt.upscaling.batch import Batch

    report(len(jobs), lambda advance: Batch(upscaler, settings, advance).run(jobs, threads))


def report(total: int, run: Callable[[Callable[[float], None]], Generator[Outcome, None, None]]) -> None:
    """Run a batch of pictures with a progress bar, which `run` is given the function to advance."""
    with progress_bar(total) as advance, contextlib.closing(run(advance)) as outcomes:
        _report_errors(filter(None, (outcome.error for outcome in outcomes)), total, "pictures")


def _report_errors(errors: Iterable[InputError], total: int, things: str) -> None:
    """Each one that fails is named at once, and at the end that is an error."""
    failures = 0
    for error in errors:
        if total == 1:
            raise error
        failures += 1
        print(f"convolt: {printable(str(error))}", file=sys.stderr)
    fail_if_any(failures, total, things)


def fail_if_any(failures: int, total: int, things: str = "pictures") -> None:
    if failures:
        raise InputError(f"{failures} of {total} {things} failed")


def start_opening(devices: str, threads: int | None = None) -> None:
    """A driver takes about as long to start as the imports that follow, and holds no Python lock meanwhile."""
    from convolt.backends.discovery import open_device

    def open_all() -> None:
        with contextlib.suppress(Error):  # it is raised again where the device is needed
            for name in devices.split(","):
                open_device(name.strip(), threads)

    threading.Thread(target=open_all, name="convolt-open").start()


def _colour(text: str) -> tuple[int, int, int]:
    digits = _COLOURS.get(text.lower(), text.removeprefix("#"))
    if not re.fullmatch(r"[0-9a-fA-F]{6}", digits):
        raise InputError(f'--background takes white, black or six hexadecimal digits, such as ff8800, not "{text}"')
    red, green, blue = bytes.fromhex(digits)
    return red, green, blue
