"""Finds the pictures of a batch, and names their results."""

import itertools
import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from convolt.destinations import check_destination
from convolt.errors import InputError
from convolt.upscaling.formats import BY_SUFFIX, FORMATS, format_of_name

_MARK = "_upscaled"


@dataclass(frozen=True)
class Job:
    source: Path
    target: Path
    fault: str | None = None  # why it is sure to fail


def plan_jobs(inputs: Sequence[Path], output: str | None, format: str | None, recursive: bool) -> list[Job]:
    """`output` is a folder, or a file for a single picture. Without a `format`, each result keeps its picture's."""
    suffix = None if format is None else f".{format.lower().removeprefix('.')}"
    if suffix and suffix not in BY_SUFFIX:
        raise InputError(f'the format "{format}" is not known ({", ".join(f.suffixes[0][1:] for f in FORMATS)} are)')
    inputs = list({_absolute(path): path for path in inputs}.values())
    try:
        if output is not None and names_a_file(output, inputs):
            return [_single(inputs[0], Path(output), suffix)]
        folder = None if output is None else Path(output)
        jobs = [job for path in inputs for job in expand(path, folder, recursive, has_company=len(inputs) > 1)]
    except OSError as error:
        raise InputError(f"{error.filename}: it cannot be used ({error.strerror})") from None
    if not jobs:
        hint = "" if recursive else "; --recursive looks in the folders within"
        raise InputError(f"{', '.join(map(str, inputs))}: there are no pictures there{hint}")
    return guarded(distinct([_in_format(job, suffix) for job in jobs]))


def names_a_file(output: str, inputs: Sequence[Path]) -> bool:
    path = Path(output)
    if output.endswith(("/", os.sep)) or path.is_dir():
        return False
    if len(inputs) == 1 and not inputs[0].is_dir():
        return bool(path.suffix) or path.exists()
    if path.suffix.lower() in BY_SUFFIX or path.exists():
        raise InputError(f"{output}: the output for a folder or for several pictures must be a folder")
    return False


def _single(source: Path, target: Path, suffix: str | None) -> Job:
    if format_of_name(target) is not BY_SUFFIX[suffix or target.suffix.lower()]:
        raise InputError(f"{target}: its name does not end as --format {(suffix or '')[1:]} says")
    check_destination(target, [source])
    return Job(source, target)


def expand(path: Path, output: Path | None, recursive: bool, has_company: bool) -> Iterator[Job]:
    if not path.is_dir():
        yield Job(path, output / path.name if output else path.with_stem(path.stem + _MARK))
        return
    named = _absolute(path) if path.name in ("", "..") else path
    home = (output / named.name if has_company else output) if output else named.parent / (named.name + _MARK)
    for job in find_pictures(path, recursive, results=output or home):
        yield replace(job, target=home / job.target)


def find_pictures(folder: Path, recursive: bool, results: Path | None) -> Iterator[Job]:
    """Each with its place in `folder` as its target. A folder within that is to take the `results` is passed over."""
    faults, results = list[OSError](), results and results.resolve()
    for parent, folders, files in os.walk(folder, onerror=faults.append):
        visible = (name for name in folders if recursive and not name.startswith("."))
        folders[:] = sorted(name for name in visible if Path(parent, name).resolve() != results)
        for source in (Path(parent, name) for name in sorted(files) if not name.startswith(".")):
            if source.suffix.lower() in BY_SUFFIX:
                yield Job(source, source.relative_to(folder))
    for error in faults:
        yield Job(Path(error.filename), Path(), f"{error.filename}: it cannot be read ({error.strerror})")


def _in_format(job: Job, suffix: str | None) -> Job:
    own = BY_SUFFIX.get(job.target.suffix.lower())
    if job.fault or (own and (not suffix or own is BY_SUFFIX[suffix])):
        return job
    return replace(job, target=job.target.with_name((job.target.stem if own else job.target.name) + (suffix or ".png")))


def distinct(jobs: Sequence[Job]) -> list[Job]:
    """Of a.png and a.jpg as PNG, the second becomes a.jpg.png. Names that still clash get a number."""
    counts, taken, result = Counter(_folded(job.target) for job in jobs), set[str](), []
    for job in jobs:
        target, old = job.target, job.source.suffix
        if counts[_folded(target)] > 1 and old != target.suffix:
            target = target.with_stem(target.stem + old)
        numbered = (target.with_stem(f"{target.stem}-{n}") for n in itertools.count(2))
        if _folded(target) in taken or (target != job.target and _folded(target) in counts):
            target = next(each for each in numbered if _folded(each) not in taken and _folded(each) not in counts)
        taken.add(_folded(target))
        result.append(replace(job, target=target))
    return result


def guarded(jobs: Sequence[Job]) -> list[Job]:
    """No result may replace any input, under whatever name."""
    inputs = {_identity(job.source) for job in jobs} - {None}
    return [
        replace(job, fault=f"{job.target}: the result would replace an input; give it another name")
        if not job.fault and _identity(job.target) in inputs
        else job
        for job in jobs
    ]


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _folded(path: Path) -> str:
    """As the file systems of Windows and macOS compare names."""
    return unicodedata.normalize("NFC", str(_absolute(path))).casefold()


def _absolute(path: Path) -> Path:
    """With links left as they are named."""
    return Path(os.path.normpath(path.absolute()))
