"""The progress bar of a batch."""

import contextlib
import sys
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(total: int) -> Iterator[Callable[[float], None]]:
    """Gives a function that advances it by some share of a picture. Only a terminal gets a bar."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn, TimeRemainingColumn
    from rich.text import Text

    class Rate(ProgressColumn):
        def render(self, task: Task) -> Text:
            rate = task.finished_speed or task.speed
            return Text(f"{rate:.1f} a second," if rate >= 1 else f"{1 / rate:.1f} s each,") if rate else Text()

    class Count(ProgressColumn):
        def render(self, task: Task) -> Text:
            return Text(f"{int(task.completed + 1e-6)}/{total}")

    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    columns = BarColumn(), Count(), Rate(), TimeRemainingColumn(), TextColumn("left")
    with Progress(*columns, console=console, speed_estimate_period=300) as progress:
        task = progress.add_task("", total=total)
        yield lambda share: progress.advance(task, share)
