"""The command line of waifu2x-converter-cpp."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Context, Exit, Option

from convolt.cli.upscale import fail_if_any, start_opening
from convolt.errors import DeviceError, InputError

if TYPE_CHECKING:
    from convolt.upscaling.batch import Outcome
    from convolt.upscaling.jobs import Job

#: Where its models are when it has been installed, and not just unpacked.
_INSTALLED = [Path(prefix, "share/waifu2x-converter-cpp") for prefix in ("/usr/local", "/usr")]
_BACKENDS = {"cpu": "CPU", "cuda": "CUDA", "opencl": "OpenCL", "vulkan": "Vulkan"}
_JPEG_QUALITY, _LOSSLESS = 90, 101


class Mode(Enum):
    NOISE = "noise"
    SCALE = "scale"
    BOTH = "noise-scale"


def _switch(*flags: str, help: str) -> Any:
    return Option(*flags, min=0, max=1, metavar="0|1", help=help)


def _listing(*flags: str, lines: Callable[[], Iterable[str]], help: str) -> Any:
    """An option that prints, and ends the command whatever else it has or lacks."""

    def show(is_given: bool) -> None:
        if is_given:
            print("\n".join(lines()))
            raise Exit

    return Option(*flags, callback=show, is_eager=True, help=help)


def _processors() -> Iterable[str]:
    from convolt.backends.discovery import devices
    from convolt.cores import usable_cores

    for number, info in enumerate(devices()):
        cores = usable_cores() if info.kind == "cpu" else 0  # a GPU's are not known
        yield f"{number:4}: {info.name:47}({_backend(info.id):10}): num_core={cores}"


def _formats() -> Iterable[str]:
    from convolt.upscaling.formats import BY_SUFFIX

    return (f"\t{suffix[1:].upper():>4} -> Yes" for suffix in sorted(BY_SUFFIX))


def _version() -> Iterable[str]:
    from importlib.metadata import version

    return [f"waifu2x-converter-cpp  version: Convolt {version('convolt')}"]


def command(
    context: Context,
    source: Annotated[str, Option("-i", "--input", metavar="PATH", help="A picture or a folder.")],
    output: Annotated[str, Option("-o", "--output", metavar="PATH", help="A file, or a folder with /.")] = "auto",
    mode: Annotated[Mode, Option("-m", "--mode")] = Mode.BOTH,
    noise: Annotated[int, Option("--noise-level", min=0, max=3)] = 1,
    scale: Annotated[float, Option("--scale-ratio", max=1024)] = 2.0,
    folder: Annotated[str | None, Option("--model-dir", metavar="DIR", help="By default models_rgb.")] = None,
    tta: Annotated[int, _switch("-t", "--tta", help="Average the eight flips and turns.")] = 0,
    recursive: Annotated[int, _switch("-r", "--recursive-directory", help="Look in folders within.")] = 0,
    keeps_tree: Annotated[int, _switch("-g", "--generate-subdir", help="Keep those folders in the output.")] = 0,
    marks: Annotated[int, _switch("-a", "--auto-naming", help="Put the settings into the names of results.")] = 1,
    resumes: Annotated[bool, Option("-z", "--resume", help="Leave results that exist.")] = False,
    format: Annotated[str, Option("-f", "--output-format", help="For results that -o does not name.")] = "png",
    quality: Annotated[
        int, Option("-q", "--image-quality", min=-1, max=101, help="101 is lossless WebP. -1 is that, or JPEG at 90.")
    ] = -1,
    compression: Annotated[int, Option("-c", "--png-compression", min=0, max=9)] = 5,
    processor: Annotated[int, Option("-p", "--processor", min=-1, help="A number from -l; -1 for the best.")] = -1,
    no_gpu: Annotated[bool, Option("--disable-gpu", help="Use the CPU.")] = False,
    opencl: Annotated[bool, Option("--force-OpenCL", help="Use OpenCL.")] = False,
    tile: Annotated[int, Option("--block-size", min=0, help="The longest side of a tile; 0 for any.")] = 0,
    threads: Annotated[int, Option("-j", "--jobs", min=0, help="Threads on the CPU; 0 for all cores.")] = 0,
    level: Annotated[int, Option("-v", "--log-level", min=0, max=4, help="0 prints only errors.")] = 3,
    is_silent: Annotated[bool, Option("-s", "--silent", help="Log level 1.")] = False,
    _l: Annotated[bool, _listing("-l", "--list-processor", lines=_processors, help="List the devices.")] = False,
    _f: Annotated[
        bool, _listing("--list-supported-formats", "--list-opencv-formats", lines=_formats, help="List the formats.")
    ] = False,
    _v: Annotated[bool, _listing("--version", lines=_version, help="Show Convolt's version.")] = False,
) -> None:
    """Upscale with Convolt, from the flags of waifu2x-converter-cpp."""
    device = _processor(processor) if processor >= 0 else "cpu" if no_gpu else "opencl" if opencl else "auto"
    start_opening(device)
    from convolt.cli.compat.passes import OldUpscaler, Passes, find_file
    from convolt.cli.compat.running import is_jpeg, run
    from convolt.upscaling.batch import Batch, Existing, Settings
    from convolt.upscaling.sizing import Sizing
    from convolt.upscaling.writing import Encoding

    denoises, scales = mode is not Mode.SCALE, mode is not Mode.NOISE
    sizing = Sizing(scale if scales else 1)
    mark = f"_{f'[L{noise}]' * denoises}{f'[x{scale:.2f}]' * scales}{'[T]' * tta}" * marks
    jobs = _plan_jobs(source, output, mark, format, bool(recursive), bool(keeps_tree))
    if resumes:  # earlier results that lie among the pictures are not pictures to do
        results = {job.target.resolve() for job in jobs}
        jobs = [job for job in jobs if not (mark and job.source.resolve() in results)]
    folders = [base / (folder or "models_rgb") for base in context.obj] + ([] if folder else _INSTALLED)
    passes = Passes(
        find_file(f"noise{noise}_model.json", folders, "--model-dir") if denoises else None,
        find_file("scale2.0x_model.json", folders, "--model-dir") if sizing.scale > 1 else None,
    )
    upscaler = OldUpscaler(passes, device=device, tta=bool(tta), tile=tile or None, threads=threads or None)
    encoding = Encoding(_quality(quality, any(is_jpeg(job.target) for job in jobs if not job.fault)), compression)
    batch = Batch(upscaler, Settings(sizing, encoding, Existing.SKIP if resumes else Existing.OVERWRITE))
    _report(run(batch, jobs, threads or None), len(jobs), Path(source), device, 1 if is_silent else level)


def _processor(number: int) -> str:
    from convolt.backends.discovery import devices

    if number >= len(found := devices()):
        raise DeviceError(f"there is no processor {number}; -l lists them")
    return found[number].id


def _backend(device: str) -> str:
    return _BACKENDS[device.partition(":")[0]]


def _quality(asked: int, is_jpeg: bool) -> int | None:
    if is_jpeg:
        asked = _JPEG_QUALITY if asked < 0 else min(asked, 100)
    return None if asked in (-1, _LOSSLESS) else max(asked, 1)


def _plan_jobs(source: str, output: str, mark: str, format: str, recursive: bool, keeps_tree: bool) -> list[Job]:
    from convolt.cli.compat.running import is_folder, plan
    from convolt.upscaling.formats import BY_SUFFIX

    if not (source and output):
        raise InputError("-i and -o must not be empty")
    if (suffix := f".{format.removeprefix('.')}").lower() not in BY_SUFFIX:
        raise InputError(f'the format "{format}" is not known; --list-supported-formats lists those that are')

    def name(job: Job) -> Path:
        own = job.source.stem + mark + suffix
        if output == "auto":
            return job.source.with_name(own)
        if is_folder(source) or os.path.split(output)[1] in ("", ".", ".."):
            return Path(output, job.target.parent if keeps_tree else "", own)
        return Path(output if "." in Path(output).name else output + suffix)

    return plan(Path(source), name, recursive, None if output == "auto" else Path(output))


def _report(outcomes: Iterable[Outcome], total: int, source: Path, device: str, level: int) -> None:
    """In the lines that the tool's GUIs look for. From level 2, each statement has a line of its own."""
    from convolt.backends.discovery import find_device
    from convolt.cli.compat.running import say

    def log(*parts: str) -> None:
        for line in [] if level == 0 else [" ".join(parts)] if level == 1 else parts:
            say(line, sys.stdout)

    info = find_device(device)
    log(f"{_backend(info.id)}: {info.name}")
    skipped, failed, start, before = 0, 0, time.monotonic(), 0.0
    for number, outcome in enumerate(outcomes, 1):
        path, taken = outcome.job.source, time.monotonic() - start
        if outcome.was_skipped:
            skipped += 1
            log(f"Skipped {path}, existing output with --resume flag")
            continue
        failed += bool(outcome.error)
        shown, each = path.absolute() if path == source else path.relative_to(source), taken / (number - skipped)
        times = f"{_clock(taken)} total, ETA: {_clock((total - number) * each)}"
        ending = "Failed" if outcome.error else f"Done, took: {times}, file: {taken - before:.3f}s avg: {each:.3f}s"
        log(f'Processing file [{number}/{total}] "{shown}":', ending)
        before = taken
    summary = f"{time.monotonic() - start:.3f}s total; {skipped} files skipped, {failed} files errored."
    finished = f"Finished processing {total} files"
    log(*([finished, f"Took: {summary}"] if level > 1 else [f"{finished}, took: {summary}"]))
    fail_if_any(failed, total)


def _clock(seconds: float) -> str:
    """As in "1h 5m 2.500s"."""
    minutes = int(seconds // 60)
    larger = zip((minutes // (24 * 60), minutes // 60 % 24, minutes % 60), "Dhm", strict=True)
    return "".join(f"{count}{unit} " for count, unit in larger if count) + f"{seconds % 60:.3f}s"
