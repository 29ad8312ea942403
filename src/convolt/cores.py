"""How many threads are worth starting."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Those that the process may run on, or as many as a container's quota of time keeps busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_quotas()])


def _quotas() -> Iterator[int]:
    """Of each control group from the root down to the process's own. A container sees its own as the root."""
    for membership in _MEMBERSHIPS.read_text(errors="replace").splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, name = membership.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)  # version 1, or 2
        group = PurePosixPath(name.lstrip("/"))
        for folder in (_GROUPS / controllers / each for each in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):  # no such limit, or "max"
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)
