"""Ctrl-C during a long table. Python sees signals only on its main thread, and only outside native code."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

from convolt.backends.cpu import native
from convolt.backends.cpu.team import Table, Team
from convolt.backends.device import Addressed

_PATIENCE_SECONDS = 0.1  # on Windows, a signal does not end a wait


def run_interruptibly(team: Team, table: Table, memories: Sequence[Addressed]) -> None:
    """Another thread leads the crew. If this one is interrupted, the workgroups that remain do nothing."""
    if threading.current_thread() is not threading.main_thread():
        return team.run(table, memories)
    # The copy has rows of its own, and stays idle however often this thread is interrupted.
    copy, idle = Table(table.rows.tolist(), table.scratch_bytes, table), _idle_kernel().address("kernel")
    with ThreadPoolExecutor(1, "convolt-lead") as pool:
        try:
            run = pool.submit(team.run, copy, memories)
            while not wait([run], _PATIENCE_SECONDS).done:
                pass
        finally:
            copy.rows["kernel"] = idle
    return run.result()


@cache
def _idle_kernel() -> native.Library:
    return native.Library(native.compile_object("define void @kernel(ptr, ptr, ptr, i64) nounwind { ret void }"))
