"""Names the results of videos, by the rules for pictures."""

import contextlib
import os
import stat
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convolt.destinations import check_destination
from convolt.errors import InputError
from convolt.upscaling.jobs import Job, distinct, expand, guarded, names_a_file
from convolt.upscaling.video.formats import PIPE, WRITTEN, container_of, is_stream, is_video


def plan_videos(inputs: Sequence[Path], output: str | None, format: str | None) -> list[Job]:
    """Without a `format`, each result keeps its video's container if that can be written, and is Matroska if not."""
    suffix = None if format is None else f".{format.lower().removeprefix('.')}"
    if suffix and suffix not in WRITTEN:
        raise InputError(f'"{format}" is not a format for video ({", ".join(each[1:] for each in WRITTEN)} are)')
    try:
        return _plan(list(dict.fromkeys(inputs)), output, suffix)
    except OSError as error:
        raise InputError(f"{error.filename}: it cannot be used ({error.strerror})") from None


def _plan(inputs: Sequence[Path], output: str | None, suffix: str | None) -> list[Job]:
    target = None if output is None else Path(output)
    if len(inputs) == 1 and not inputs[0].is_dir() and output and (target == PIPE or names_a_file(output, inputs)):
        return [_single(inputs[0], Path(output), suffix)]
    if other := next((path for path in inputs if not is_video(path)), None):
        raise InputError(f"{other}: it is not a video; give pictures and folders a command of their own")
    if PIPE in inputs:
        raise InputError("a video from a pipe goes alone, and needs -o with the name of a file, or - for a pipe")
    if target and (is_video(target) or target.is_file()) and not str(output).endswith("/"):
        raise InputError(f"{output}: the output for several videos must be a folder")
    jobs = [job for path in inputs for job in expand(path, target, recursive=False, has_company=False)]
    return guarded(distinct([replace(job, target=_in_format(job.target, suffix)) for job in jobs]))


def _single(source: Path, target: Path, suffix: str | None) -> Job:
    container = container_of(target)
    if suffix and container is not WRITTEN[suffix]:
        raise InputError(f"{target}: it would be {container.name}, and not what --format {suffix[1:]} says")
    if not is_stream(target):
        check_destination(target, [Path("/dev/stdin") if source == PIPE else source])
    elif target == PIPE and _is_the_standard_output(source):
        raise InputError("the standard output goes into the input's own file; redirect it to another")
    return Job(source, target)


def _is_the_standard_output(source: Path) -> bool:
    """Only a file counts, since a terminal or a socket may well be both."""
    with contextlib.suppress(OSError):  # it is raised again when that one is opened
        status = os.fstat(0) if source == PIPE else source.stat()
        return stat.S_ISREG(status.st_mode) and os.path.samestat(status, os.fstat(1))
    return False


def _in_format(target: Path, suffix: str | None) -> Path:
    return target.with_suffix(suffix or (target.suffix if target.suffix.lower() in WRITTEN else ".mkv"))
