"""The threads that run a table of commands, each in one native call.

Threads claim a few workgroups at a time, and move on once all of a command's workgroups are done. That barrier counts
work and not threads, so a thread that wakes late, or shares its core, holds nobody up.
"""

import ctypes
import os
import platform
import queue
import sys
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from convolt.backends.cpu import native
from convolt.backends.cpu.memory import aligned_bytes
from convolt.backends.device import Addressed
from convolt.scalar.dtypes import Array

_COUNTER_WORDS = 16  # "claimed" and "done" have a cache line each
_SPINS_BEFORE_YIELDING = 200
_PAUSE = "call void @llvm.x86.sse2.pause()" if platform.machine().lower() in ("x86_64", "amd64") else ""

#: A row of the table is (kernel, arguments, workgroups, how many to claim at a time).
_DRIVER = f"""
define void @drive(ptr %table, i64 %rows, ptr %counters, ptr %memories, ptr %scratch, ptr %yield) nounwind {{
entry:
  br label %command
command:
  %row = phi i64 [0, %entry], [%next_row, %passed]
  %entry_address = getelementptr {{ptr, ptr, i64, i64}}, ptr %table, i64 %row
  %fields = load {{ptr, ptr, i64, i64}}, ptr %entry_address
  %kernel = extractvalue {{ptr, ptr, i64, i64}} %fields, 0
  %arguments = extractvalue {{ptr, ptr, i64, i64}} %fields, 1
  %workgroups = extractvalue {{ptr, ptr, i64, i64}} %fields, 2
  %share = extractvalue {{ptr, ptr, i64, i64}} %fields, 3
  %claimed = getelementptr [{_COUNTER_WORDS} x i64], ptr %counters, i64 %row
  %done = getelementptr i64, ptr %claimed, i64 {_COUNTER_WORDS // 2}
  br label %claim
claim:
  %first = atomicrmw add ptr %claimed, i64 %share monotonic
  %wanted = add i64 %first, %share
  %stop = call i64 @llvm.smin(i64 %wanted, i64 %workgroups)
  %any = icmp slt i64 %first, %stop
  br i1 %any, label %work, label %wait
work:
  %workgroup = phi i64 [%first, %claim], [%next_workgroup, %work]
  call void %kernel(ptr %arguments, ptr %memories, ptr %scratch, i64 %workgroup)
  %next_workgroup = add i64 %workgroup, 1
  %more = icmp slt i64 %next_workgroup, %stop
  br i1 %more, label %work, label %report
report:
  %count = sub i64 %stop, %first
  %before = atomicrmw add ptr %done, i64 %count release
  br label %claim
wait:
  %spins = phi i64 [0, %claim], [%next_spins, %spin], [%spins, %rest]
  %finished = load atomic i64, ptr %done acquire, align 8
  %all = icmp eq i64 %finished, %workgroups
  br i1 %all, label %passed, label %idle
idle:
  %patient = icmp slt i64 %spins, {_SPINS_BEFORE_YIELDING}
  br i1 %patient, label %spin, label %rest
spin:
  {_PAUSE}
  %next_spins = add i64 %spins, 1
  br label %wait
rest:
  call void %yield()
  br label %wait
passed:
  %next_row = add i64 %row, 1
  %last = icmp eq i64 %next_row, %rows
  br i1 %last, label %exit, label %command
exit:
  ret void
}}
"""


@dataclass(frozen=True)
class Table:
    rows: Array  # int64, four to a command
    most_workgroups: int
    scratch_bytes: int
    owns: object  # what the rows point to


@dataclass(frozen=True)
class _Job:
    table: Table
    counters: Array
    addresses: Array
    memories: Sequence[Addressed]  # a helper may still be at work when the caller has been interrupted


class Team:
    def __init__(self, size: int) -> None:
        self.size = size
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._process = 0
        self._lock = threading.Lock()

    def run(self, table: Table, memories: Sequence[Addressed]) -> None:
        """Run every command on `memories`. The calling thread is one of the team."""
        if _scratch.job:  # it was interrupted, and must not run on into memory that is used again
            _work(_scratch.job)
        counters = np.zeros((len(table.rows), _COUNTER_WORDS), np.int64)
        _scratch.job = job = _Job(table, counters, np.array([each.address for each in memories], np.uint64), memories)
        if helpers := min(self.size, table.most_workgroups) - 1:
            self._hire()
        for _ in range(helpers):
            self._jobs.put(job)
        _work(job)
        _scratch.job = None

    def _hire(self) -> None:
        with self._lock:
            if self._process != os.getpid():  # threads do not survive a fork
                self._process, self._jobs = os.getpid(), queue.SimpleQueue()
                for _ in range(self.size - 1):
                    threading.Thread(target=_serve, args=(self._jobs,), name="convolt", daemon=True).start()
                    weakref.finalize(self, self._jobs.put, None)


def _serve(jobs: "queue.SimpleQueue[_Job | None]") -> None:
    while job := jobs.get():
        _work(job)
        del job


class _Scratch(threading.local):
    memory: Array = np.empty(0, np.uint8)
    job: _Job | None = None


_scratch = _Scratch()


def _work(job: _Job) -> None:
    if len(_scratch.memory) < job.table.scratch_bytes:
        _scratch.memory = aligned_bytes(job.table.scratch_bytes)
    drive, yield_core = _driver()
    table, counters, addresses, scratch = (
        array.ctypes.data for array in (job.table.rows, job.counters, job.addresses, _scratch.memory)
    )
    drive(table, len(job.table.rows), counters, addresses, scratch, yield_core)


@cache
def _driver() -> tuple[Any, Any]:
    library, pointer = native.Library(native.compile_object(_DRIVER)), ctypes.c_void_p
    drive: Any = ctypes.CFUNCTYPE(None, pointer, ctypes.c_int64, *[pointer] * 4)(library.address("drive"))
    drive.library = library
    if sys.platform == "win32":
        return drive, ctypes.windll.kernel32.SwitchToThread
    return drive, ctypes.CDLL(None).sched_yield
