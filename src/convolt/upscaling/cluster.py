"""Spreads a batch over the workers of a Dask cluster that shares this machine's storage.

A worker only writes a draft, and this process gives it its name. So a file may be done any number of times, as it is
when a worker dies, and nothing that a dead or a late worker leaves outlasts the run.
"""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import platform
import uuid
import warnings
import zlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from convolt.destinations import remove_abandoned_drafts, shared_drafts
from convolt.errors import Error, InputError
from convolt.runtime.recipes import Recipe
from convolt.upscaling.batch import Batch, Existing, Outcome, Settings, needs_doing, prepare_destination
from convolt.upscaling.jobs import Job
from convolt.upscaling.models import find_models
from convolt.upscaling.upscaler import Upscaler

_CONNECT_SECONDS = 10
#: Files that the scheduler knows of at once: enough to fill a large cluster, however long the batch is.
_MOST_SUBMITTED = 4096
_SAMPLED_BYTES = 1 << 16
_SHARE_IT = "every machine must have the pictures, the output folder and the model's files under the same paths"

#: A file's size and a checksum of its start, which tell it from another of that name. None if it cannot be read.
_Mark = tuple[int, int] | None


@dataclass(frozen=True)
class Order:
    """What every worker is to do. `options` are an `Upscaler`'s, and name each worker's own devices."""

    model: str | None
    noise: int | None
    options: Mapping[str, Any]
    settings: Settings
    takes_models_scale: bool = False  # in the place of the one in `settings`, since only the workers load the model


def run_on_cluster(
    address: str, order: Order, jobs: Sequence[Job], most_at_once: int | None, on_progress: Callable[[float], None]
) -> Generator[Outcome, None, None]:
    """As `Batch.run`. `address` is the scheduler's."""
    model = find_models(order.model, order.noise).path
    marks = {file: _mark(file) for file in _files_of(model)} if model else {}
    recipe = Recipe(partial(_load, replace(order, model=str(model)) if model else order, marks))
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(_connected(address))
        stack.callback(_unload, client, recipe)
        running = _Running(client, recipe, stack)
        for outcome in _share_out(running, jobs, order.settings.existing, most_at_once or _MOST_SUBMITTED):
            on_progress(1)
            yield outcome


def _share_out(running: _Running, jobs: Sequence[Job], existing: Existing, most_at_once: int) -> Iterator[Outcome]:
    for job in jobs:
        try:
            if needs_doing(job, existing):
                running.start(job)
            else:
                yield Outcome(job, was_skipped=True)
        except InputError as error:
            yield Outcome(job, error)
        while len(running) >= most_at_once or running.has_ended_one:
            yield running.finish_one()
    while running:
        yield running.finish_one()


class _Running:
    """The jobs that the cluster has. `stack` takes the folders of their drafts."""

    def __init__(self, client: Any, recipe: Recipe[Batch], stack: contextlib.ExitStack) -> None:
        from distributed import as_completed

        @cache
        def place_in(folder: Path) -> Path:
            remove_abandoned_drafts(folder)
            return stack.enter_context(shared_drafts(folder))

        self._client, self._recipe, self._place_in, self._numbers = client, recipe, place_in, itertools.count()
        self._ending, self._drafts = as_completed(loop=client.loop), dict[Any, tuple[Job, Path]]()

    def __len__(self) -> int:
        return len(self._drafts)

    @property
    def has_ended_one(self) -> bool:
        return bool(self._ending.has_ready())

    def start(self, job: Job) -> None:
        prepare_destination(job)
        draft = self._place_in(job.target.parent.absolute()) / str(next(self._numbers))
        anywhere = Job(job.source.absolute(), job.target.absolute())
        task = partial(_work, self._recipe, anywhere, _mark(job.source), draft)  # so that Dask does not look inside
        future = self._client.submit(task, key=f"convolt-{uuid.uuid4()}")
        self._drafts[future] = job, draft
        self._ending.add(future)

    def finish_one(self) -> Outcome:
        from distributed import KilledWorker

        job, draft = self._drafts.pop(future := next(self._ending))
        try:
            if not (error := future.result()):
                draft.replace(job.target)
        except KilledWorker:
            error = InputError(f"{job.source}: each worker that took it died; their logs may say why")
        except OSError as fault:
            error = InputError(f"{job.target}: it cannot be written ({fault.strerror or fault})")
        return Outcome(job, error)


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    if not importlib.util.find_spec("distributed"):
        raise Error("--cluster needs Dask: pip install 'convolt[cluster]'")
    from distributed import Client

    advice = "give the address of a running Dask scheduler, as in tcp://HOST:8786"
    if not address.strip():
        raise InputError(f"--cluster is empty; {advice}")
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise Error(f"{address}: the cluster cannot be reached ({_cause(error)}); {advice}") from None
    with client:
        try:
            _check_installation(client, address)
            yield client
        except (CancelledError, OSError) as error:
            raise Error(f"{address}: the scheduler was lost or gave up the work; --skip-existing resumes it") from error


def _check_installation(client: Any, address: str) -> None:
    """A scheduler unpickles what it passes on, so it needs Convolt as the workers do."""
    from importlib.metadata import version

    ask, own = partial(version, "convolt"), version("convolt")
    try:
        found = {"the scheduler": client.run_on_scheduler(ask)}
    except ImportError:
        found = {"the scheduler": None}
    workers = client.run(ask, on_error="return")
    found |= {f"the worker {name}": answer for name, answer in workers.items() if not isinstance(answer, OSError)}
    for who, answer in found.items():
        if answer != own:
            has = f"Convolt {answer}" if isinstance(answer, str) else "no Convolt"
            raise Error(f"{address}: {who} has {has}; install convolt[cluster]=={own} on every machine")
    if not workers:
        warnings.warn(f"{address}: the cluster has no workers yet; waiting for one", RuntimeWarning, stacklevel=1)


def _unload(client: Any, recipe: Recipe[Batch]) -> None:
    if client.status == "running":
        with contextlib.suppress(OSError):
            client.run(recipe.forget, on_error="ignore")


def _cause(error: BaseException) -> str:
    return " ".join(str(error).split()).rstrip(".") or type(error).__name__


def _files_of(model: Path) -> list[Path]:
    """A model's weights may be beside it, under its name."""
    if model.is_dir():
        return list(model.glob("*_model.*"))
    return [model, *(model.with_suffix(suffix) for suffix in (".param", ".bin"))]


def _mark(path: Path) -> _Mark:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return path.stat().st_size, zlib.crc32(file.read(_SAMPLED_BYTES))
    return None


# The rest runs on the workers.


def _load(order: Order, marks: Mapping[Path, _Mark]) -> Batch:
    for path, mark in marks.items():
        _check_shared(path, mark)
    upscaler, settings = Upscaler(order.model, order.noise, **order.options), order.settings
    if order.takes_models_scale:
        settings = replace(settings, sizing=replace(settings.sizing, scale=upscaler.scale))
    return Batch(upscaler, settings)


def _work(recipe: Recipe[Batch], job: Job, mark: _Mark, draft: Path) -> InputError | None:
    """Gives the fault of this one picture, and raises any that ends the run."""
    try:
        _check_shared(job.source, mark)
        if not draft.parent.is_dir():
            raise Error(f"{job.target.parent} is not shared with it; {_SHARE_IT}")
        return recipe.result().do(job, draft).error
    except Error as error:
        raise type(error)(f"on the worker {platform.node()}: {error}") from None


def _check_shared(path: Path, mark: _Mark) -> None:
    if mark and (found := _mark(path)) != mark:
        raise Error(f"{path} {'is another file' if found else 'is missing or cannot be read'}; {_SHARE_IT}")
