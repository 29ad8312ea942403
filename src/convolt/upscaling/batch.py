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


class Batch:
    """`on_progress` is called from any thread, with the share of one job that has just been done."""

    def __init__(
        self, upscaler: Upscaler, settings: Settings, on_progress: Callable[[float], None] = lambda share: None
    ) -> None:
        upscaler.check(settings.sizing)
        self._upscaler, self._settings, self._on_progress = upscaler, settings, on_progress
        self._is_stopping, self._memory = threading.Event(), _Allowance(float("inf"))

    def run(self, jobs: Sequence[Job], threads: int | None = None) -> Generator[Outcome, None, None]:
        """In the order in which they end. A fault of the model or of a device is raised, and ends the batch."""
        for folder in {job.target.parent for job in jobs}:
            remove_abandoned_drafts(folder)
        if len(jobs) == 1:
            yield self.do(jobs[0])
            return
        import psutil

        self._memory = _Allowance(psutil.virtual_memory().total * _MEMORY_SHARE)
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

    def do(self, job: Job) -> Outcome:
        left = 1.0

        def advance(share: float) -> None:
            nonlocal left
            left -= share
            self._on_progress(share)

        try:
            if is_needed := self._is_needed(job):
                self._upscale(job, advance)
            outcome = Outcome(job, was_skipped=not is_needed)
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

    def _is_needed(self, job: Job) -> bool:
        if job.fault:
            raise InputError(job.fault)
        existing = self._settings.existing
        if existing is Existing.FAIL and os.path.lexists(job.target):
            raise InputError(f"{job.target}: it exists already; --overwrite replaces it, and --skip-existing leaves it")
        return not (existing is Existing.SKIP and os.path.isfile(job.target))  # noqa: PTH113, which never raises

    def _upscale(self, job: Job, advance: Callable[[float], None]) -> None:
        sizing = self._settings.sizing
        picture = read_picture(job.source, sizing)
        sources = [page.raster for page in picture.pages]
        sizing.check(f"{job.source}: its result would take", sum(sizing.area(each.sides) for each in sources))
        outline = picture.with_rasters(replace(each, sides=sizing.of(each.sides)) for each in sources)
        check_format(job.target, outline)
        with contextlib.suppress(OSError):  # the next line names the fault
            job.target.parent.mkdir(parents=True, exist_ok=True)
        check_destination(job.target, [job.source])
        area = outline.area
        results = (self._upscaler.enlarge(each, sizing.of(each.sides), self._checkpoint) for each in sources)
        result = picture.with_rasters(each.watched(lambda pixels: advance(pixels / area)) for each in results)
        with self._memory.taking(picture.nbytes + result.nbytes):
            write_picture(job.target, result, self._settings.encoding)


class _Allowance:
    """A semaphore for amounts. One that exceeds the total goes alone."""

    def __init__(self, total: float) -> None:
        self._total, self._taken, self._changed = total, 0, threading.Condition()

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
