"""The progress bars of a batch and of a video. Only a terminal gets one."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


@contextlib.contextmanager
def progress_bar(total: int) -> Iterator[Callable[[float], None]]:
    """Gives a function that advances it by some share of a picture."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    with _progress("") as progress:
        task = progress.add_task("", total=total)
        yield lambda share: progress.advance(task, share)


@contextlib.contextmanager
def frame_bar() -> Iterator[Callable[[int, int | None], None]]:
    """Gives a function that sets how many frames are done, and how many there are thought to be."""
    if not sys.stderr.isatty():
        yield lambda done, length: None
        return
    with _progress(" frames") as progress:
        task = progress.add_task("", total=None)
        yield lambda done, length: progress.update(task, completed=done, total=length and max(length, done))
        progress.update(task, total=progress.tasks[0].completed)


def _progress(unit: str) -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, ProgressColumn, Task, TimeRemainingColumn
    from rich.text import Text

    class Count(ProgressColumn):
        def render(self, task: Task) -> Text:
            return Text(f"{int(task.completed + 1e-6)}" + (f"/{task.total}" if task.total else ""))

    class Rate(ProgressColumn):
        def render(self, task: Task) -> Text:
            if not (rate := task.finished_speed or task.speed):
                return Text()
            text = f"{rate:.1f}{unit} a second" if rate >= 1 else f"{1 / rate:.1f} s each"
            return Text(f"{text}," if task.total else text)

    class Left(TimeRemainingColumn):
        def render(self, task: Task) -> Text:
            return super().render(task) + Text(" left") if task.total else Text()

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    return Progress(BarColumn(), Count(), Rate(), Left(), console=console, speed_estimate_period=300)
