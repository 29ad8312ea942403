"""Upscales files, many at once.

Each thread takes one file from decoding to encoding, in code that holds no Python lock, and takes turns on the
devices. So while one picture is computed, others are decoded, copied and encoded.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from pathlib import Path

import pyvips

from convolt.cores import usable_cores
from convolt.destinations import check_destination, remove_abandoned_drafts
from convolt.errors import DeviceError, InputError
from convolt.upscaling.jobs import Job
from convolt.upscaling.pictures import read_picture
from convolt.upscaling.sizing import Sizing
from convolt.upscaling.upscaler import Upscaler
from convolt.upscaling.writing import Encoding, check_format, write_picture

_MOST_THREADS = 32
#: Of the host's memory, for the pixels of the files in progress. An encoder may need several times as much again.
_MEMORY_SHARE = 1 / 16


class Existing(Enum):
    """What becomes of a picture whose result is there already."""

    FAIL = "fail"
    OVERWRITE = "overwrite"
    SKIP = "skip"


@dataclass(frozen=True)
class Settings:
    sizing: Sizing = field(default_factory=Sizing)
    encoding: Encoding = field(default_factory=Encoding)
    existing: Existing = Existing.FAIL


@dataclass(frozen=True)
class Outcome:
    job: Job
    error: InputError | None = None
    was_skipped: bool = False


def needs_doing(job: Job, existing: Existing) -> bool:
    """Whether there is work to do. Raises if the job is refused."""
    if job.fault:
        raise InputError(job.fault)
    if existing is Existing.FAIL and os.path.lexists(job.target):
        raise InputError(f"{job.target}: it exists already; --overwrite replaces it, and --skip-existing leaves it")
    return not (existing is Existing.SKIP and os.path.isfile(job.target))  # noqa: PTH113, which never raises


def prepare_destination(job: Job) -> None:
    with contextlib.suppress(OSError):  # the next line names the fault
        job.target.parent.mkdir(parents=True, exist_ok=True)
    check_destination(job.target, [job.source])


class Batch:
    """`on_progress` is called from any thread, with the share of one job that has just been done.

    So is `on_job`, with a job that is under way and the share of it that has been done before
    its latest strip.
    """

    def __init__(
        self,
        upscaler: Upscaler,
        settings: Settings,
        on_progress: Callable[[float], None] = lambda share: None,
        on_job: Callable[[Job, float], None] = lambda job, done: None,
    ) -> None:
        upscaler.check(settings.sizing)
        self._upscaler, self._settings, self._on_progress, self._on_job = upscaler, settings, on_progress, on_job
        self._is_stopping, self._memory = threading.Event(), _Allowance()

    def run(self, jobs: Sequence[Job], threads: int | None = None) -> Generator[Outcome, None, None]:
        """In the order in which they end. A fault of the model or of a device is raised, and ends the batch."""
        for folder in {job.target.parent for job in jobs}:
            remove_abandoned_drafts(folder)
        if len(jobs) == 1:
            yield self.do(jobs[0])
            return
        threads, libvips_threads = threads or min(usable_cores() + 2, _MOST_THREADS), pyvips.concurrency_get()
        pyvips.concurrency_set(max(libvips_threads // min(threads, len(jobs) or 1), 1))
        pool = ThreadPoolExecutor(threads, "convolt-file")
        try:
            for future in as_completed([pool.submit(self.do, job) for job in jobs]):
                yield future.result()
        finally:
            self._is_stopping.set()
            pool.shutdown(cancel_futures=True)
            self._is_stopping.clear()
            pyvips.concurrency_set(libvips_threads)

    def do(self, job: Job, draft: Path | None = None) -> Outcome:
        """With a `draft`, the result goes there, and the caller sees to the job's target."""
        left = 1.0

        def advance(share: float) -> None:
            nonlocal left
            self._on_job(job, 1 - left)
            left -= share
            self._on_progress(share)

        try:
            if has_work := draft or needs_doing(job, self._settings.existing):
                self._upscale(job, draft, advance)
            outcome = Outcome(job, was_skipped=not has_work)
        except InputError as error:
            outcome = Outcome(job, InputError(str(error)))  # without its traceback, which holds the pixels
        except MemoryError:
            outcome = Outcome(job, InputError(f"{job.source}: there is not enough memory for it"))
        except DeviceError as error:
            raise DeviceError(f"{job.source}: {error}") from error
        self._on_progress(left)
        return outcome

    def _checkpoint(self) -> None:
        if self._is_stopping.is_set():
            raise CancelledError

    def _upscale(self, job: Job, draft: Path | None, advance: Callable[[float], None]) -> None:
        sizing = self._settings.sizing
        picture = read_picture(job.source, sizing)
        sources = [page.raster for page in picture.pages]
        sizing.check(f"{job.source}: its result would take", sum(sizing.area(each.sides) for each in sources))
        outline = picture.with_rasters(replace(each, sides=sizing.of(each.sides)) for each in sources)
        check_format(job.target, outline)
        if not draft:
            prepare_destination(job)
        area = outline.area
        results = (self._upscaler.enlarge(each, sizing.of(each.sides), self._checkpoint) for each in sources)
        result = picture.with_rasters(each.watched(lambda pixels: advance(pixels / area)) for each in results)
        with self._memory.taking(picture.nbytes + result.nbytes):
            write_picture(job.target, result, self._settings.encoding, draft)


class _Allowance:
    """A semaphore for bytes of the host's memory. An amount that exceeds the total goes alone."""

    def __init__(self) -> None:
        self._taken, self._changed = 0, threading.Condition()

    @cached_property
    def _total(self) -> float:
        import psutil  # which a single picture does without

        return float(psutil.virtual_memory().total * _MEMORY_SHARE)

    @contextlib.contextmanager
    def taking(self, amount: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._taken or self._taken + amount <= self._total)
            self._taken += amount
        try:
            yield
        finally:
            with self._changed:
                self._taken -= amount
                self._changed.notify_all()
