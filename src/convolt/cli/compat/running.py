"""What the fronts share: finding the pictures, and running them with Convolt's safeguards."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from convolt.cli.text import printable
from convolt.errors import InputError
from convolt.upscaling.batch import Batch, Outcome
from convolt.upscaling.formats import JPEG, format_of_name
from convolt.upscaling.jobs import Job, distinct, find_pictures, guarded


def is_folder(path: str | Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112, which never raises


def plan(source: Path, name: Callable[[Job], Path], recursive: bool = False, results: Path | None = None) -> list[Job]:
    """`name` gives the target of each job from `find_pictures`, in their order."""
    found = find_pictures(source, recursive, results) if is_folder(source) else [Job(source, Path(source.name))]
    jobs = [job if job.fault else Job(job.source, name(job)) for job in found]
    if not jobs:
        raise InputError(f"{source}: there are no pictures there")
    return jobs


def is_jpeg(path: Path) -> bool:
    return format_of_name(path) is JPEG


def run(batch: Batch, jobs: Sequence[Job], threads: int | None) -> Iterator[Outcome]:
    """Each picture that fails is named at once. The caller ends with `fail_if_any`."""
    sound = distinct([job for job in jobs if not job.fault])
    with contextlib.closing(batch.run([*guarded(sound), *(job for job in jobs if job.fault)], threads)) as outcomes:
        for outcome in outcomes:
            if outcome.error:
                say(f"convolt: {outcome.error}", sys.stderr)
            yield outcome


def say(line: str, stream: TextIO) -> None:
    """In one write and at once, since threads print together and a GUI reads the other end of a pipe."""
    stream.write(printable(line) + "\n")
    stream.flush()
