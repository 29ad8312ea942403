"""The native code by which a crew of threads works through a table of commands.

Each command's workgroups are dealt out to the seats in consecutive ranges, so a thread mostly reads what it wrote in
the layer before. Having finished its own, a thread takes from the other seats. Whoever finishes the last workgroup
deals the next command. So nothing waits for a thread, only for work: one that wakes late, or shares its core, holds
nobody up. And a thread touches a table only while it holds one of its workgroups, so the table may go once it is done.

A thread with nothing to do spins, then yields its core, and within about a millisecond sleeps on its seat's lock.
"""

import ctypes
import platform
import sys
from functools import cache
from typing import Any

import numpy as np

from convolt.backends.cpu import native

_LINE = 128  # bytes between words that different cores write
_SPINS, _YIELDS = 200, 2000
_PAUSE = "call void @llvm.x86.sse2.pause()" if platform.machine().lower() in ("x86_64", "amd64") else ""

#: A table is an array of these that ends in one with no workgroups.
COMMAND = np.dtype([("kernel", "u8"), ("arguments", "u8"), ("workgroups", "i8")])
#: What a crew shares is `BOARD_BYTES` of zeros, and then a seat for each thread. The caller has the first.
BOARD_BYTES = 2 * _LINE
SEAT = np.dtype({"names": ["lock", "scratch", "unclaimed", "asleep"], "formats": ["u8"] * 4, "itemsize": _LINE})

_BOARD = f"""
  %turn = getelementptr i64, ptr %board, i64 0        ; counts the deals
  %current = getelementptr i64, ptr %board, i64 1     ; the command, or null between tables
  %memories = getelementptr i64, ptr %board, i64 2
  %unfinished = getelementptr i8, ptr %board, i64 {_LINE}
  %seats = getelementptr i8, ptr %board, i64 {BOARD_BYTES}
"""

_CODE = f"""
%Command = type {{ptr, ptr, i64}}
%Seat = type {{ptr, ptr, i64, i64, [{_LINE - 32} x i8]}}

declare i32 @convolt_acquire(ptr, i32)
declare void @convolt_release(ptr)
declare i32 @convolt_yield()

define void @lead(ptr %board, i64 %size, ptr %table, ptr %addresses) nounwind {{
entry: {_BOARD}
  store ptr %addresses, ptr %memories
  call void @deal(ptr %board, i64 %size, ptr %table)
  br label %look
look:
  %seen = load atomic i64, ptr %turn acquire, align 8
  %command = load atomic ptr, ptr %current acquire, align 8
  %is_over = icmp eq ptr %command, null
  br i1 %is_over, label %exit, label %join
join:
  call void @work(ptr %board, i64 %size, i64 0)
  call void @await(ptr %board, i64 0, i64 %seen)
  br label %look
exit:
  ret void
}}

define void @help(ptr %board, i64 %size, i64 %own) nounwind {{
entry: {_BOARD}
  br label %join
join:
  %seen = load atomic i64, ptr %turn acquire, align 8
  call void @work(ptr %board, i64 %size, i64 %own)
  call void @await(ptr %board, i64 %own, i64 %seen)
  br label %join
}}

; Seat n gets the workgroups from start(n) up to start(n + 1).
define internal i64 @start(i64 %seat, i64 %workgroups, i64 %size) nounwind {{
  %share = mul i64 %seat, %workgroups
  %above = add i64 %share, %size
  %below = sub i64 %above, 1
  %start = udiv i64 %below, %size
  ret i64 %start
}}

; The others may have finished the command before this returns, so it writes nothing to a seat that gets no work.
define internal void @deal(ptr %board, i64 %size, ptr %command) nounwind {{
entry: {_BOARD}
  %field = getelementptr %Command, ptr %command, i64 0, i32 2
  %workgroups = load i64, ptr %field
  %is_end = icmp eq i64 %workgroups, 0
  %shown = select i1 %is_end, ptr null, ptr %command
  store i64 %workgroups, ptr %unfinished
  store atomic ptr %shown, ptr %current release, align 8
  br label %share
share:
  %seat = phi i64 [0, %entry], [%next_seat, %shared]
  %first = phi i64 [0, %entry], [%stop, %shared]
  %next_seat = add i64 %seat, 1
  %stop = call i64 @start(i64 %next_seat, i64 %workgroups, i64 %size)
  %count = sub i64 %stop, %first
  %any = icmp sgt i64 %count, 0
  br i1 %any, label %give, label %shared
give:
  %unclaimed = getelementptr %Seat, ptr %seats, i64 %seat, i32 2
  store atomic i64 %count, ptr %unclaimed release, align 8
  br label %shared
shared:
  %more = icmp slt i64 %next_seat, %size
  br i1 %more, label %share, label %announce
announce:
  atomicrmw add ptr %turn, i64 1 seq_cst
  %wanted = call i64 @llvm.smin(i64 %workgroups, i64 %size)
  br label %rouse
rouse:
  %sleeper = phi i64 [0, %announce], [%next_sleeper, %roused]
  %asleep = getelementptr %Seat, ptr %seats, i64 %sleeper, i32 3
  %flag = load atomic i64, ptr %asleep seq_cst, align 8
  %seems_asleep = icmp ne i64 %flag, 0
  br i1 %seems_asleep, label %clear, label %roused
clear:
  %was = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %was_asleep = icmp ne i64 %was, 0
  br i1 %was_asleep, label %unlock, label %roused
unlock:
  %place = getelementptr %Seat, ptr %seats, i64 %sleeper, i32 0
  %lock = load ptr, ptr %place
  call void @convolt_release(ptr %lock)
  br label %roused
roused:
  %next_sleeper = add i64 %sleeper, 1
  %again = icmp slt i64 %next_sleeper, %wanted
  br i1 %again, label %rouse, label %exit
exit:
  ret void
}}

; Once round the seats. The command cannot change between the first claim and the report.
define internal void @work(ptr %board, i64 %size, i64 %own) nounwind {{
entry: {_BOARD}
  br label %look
look:
  %seat = phi i64 [%own, %entry], [%seat, %run], [%next_seat, %pass]
  %done = phi i64 [0, %entry], [%more_done, %run], [%done, %pass]
  %following = add i64 %seat, 1
  %unclaimed = getelementptr %Seat, ptr %seats, i64 %seat, i32 2
  %glimpse = load atomic i64, ptr %unclaimed monotonic, align 8
  %may_have = icmp sgt i64 %glimpse, 0
  br i1 %may_have, label %claim, label %pass
claim:
  %left = atomicrmw sub ptr %unclaimed, i64 1 acquire
  %has = icmp sgt i64 %left, 0
  br i1 %has, label %run, label %pass
run:
  %command = load ptr, ptr %current
  %fields = load %Command, ptr %command
  %kernel = extractvalue %Command %fields, 0
  %arguments = extractvalue %Command %fields, 1
  %workgroups = extractvalue %Command %fields, 2
  %stop = call i64 @start(i64 %following, i64 %workgroups, i64 %size)
  %workgroup = sub i64 %stop, %left
  %addresses = load ptr, ptr %memories
  %place = getelementptr %Seat, ptr %seats, i64 %own, i32 1
  %scratch = load ptr, ptr %place
  call void %kernel(ptr %arguments, ptr %addresses, ptr %scratch, i64 %workgroup)
  %more_done = add i64 %done, 1
  br label %look
pass:
  %wraps = icmp eq i64 %following, %size
  %next_seat = select i1 %wraps, i64 0, i64 %following
  %is_round = icmp eq i64 %next_seat, %own
  br i1 %is_round, label %tally, label %look
tally:
  %any = icmp sgt i64 %done, 0
  br i1 %any, label %report, label %exit
report:
  %before = atomicrmw sub ptr %unfinished, i64 %done acq_rel
  %is_last = icmp eq i64 %before, %done
  br i1 %is_last, label %advance, label %exit
advance:
  %finished = load ptr, ptr %current
  %next_command = getelementptr %Command, ptr %finished, i64 1
  call void @deal(ptr %board, i64 %size, ptr %next_command)
  br label %exit
exit:
  ret void
}}

; Until there has been a deal since `seen`. Whoever clears a seat's flag, unless it is the sleeper, releases its lock.
define internal void @await(ptr %board, i64 %own, i64 %seen) nounwind {{
entry: {_BOARD}
  br label %look
look:
  %tries = phi i64 [0, %entry], [%next_try, %spin], [%next_try, %yield]
  %next_try = add i64 %tries, 1
  %now = load atomic i64, ptr %turn acquire, align 8
  %is_same = icmp eq i64 %now, %seen
  br i1 %is_same, label %idle, label %exit
idle:
  %is_fresh = icmp slt i64 %tries, {_SPINS}
  br i1 %is_fresh, label %spin, label %tire
spin:
  {_PAUSE}
  br label %look
tire:
  %is_awake = icmp slt i64 %tries, {_SPINS + _YIELDS}
  br i1 %is_awake, label %yield, label %doze
yield:
  call i32 @convolt_yield()
  br label %look
doze:
  %asleep = getelementptr %Seat, ptr %seats, i64 %own, i32 3
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %latest = load atomic i64, ptr %turn seq_cst, align 8
  %is_quiet = icmp eq i64 %latest, %seen
  br i1 %is_quiet, label %sleep, label %retract
retract:
  %flag = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %is_unnoticed = icmp ne i64 %flag, 0
  br i1 %is_unnoticed, label %exit, label %sleep
sleep:
  %place = getelementptr %Seat, ptr %seats, i64 %own, i32 0
  %lock = load ptr, ptr %place
  call i32 @convolt_acquire(ptr %lock, i32 1)
  br label %exit
exit:
  ret void
}}
"""

_POINTER, _NUMBER = ctypes.c_void_p, ctypes.c_int64


class Scheduler:
    """`lead(board, size, table, addresses)` runs a table. `help(board, size, seat)` never returns."""

    def __init__(self) -> None:
        # Python's own locks are the same on every system, and do not need the interpreter.
        imports: dict[str, Any] = {
            "convolt_acquire": ctypes.pythonapi.PyThread_acquire_lock,
            "convolt_release": ctypes.pythonapi.PyThread_release_lock,
        }
        if sys.platform == "win32":
            imports["convolt_yield"] = ctypes.windll.kernel32.SwitchToThread
        else:
            imports["convolt_yield"] = ctypes.CDLL(None).sched_yield
        self._library = native.Library(native.compile_object(_CODE), imports)
        self.lead = ctypes.CFUNCTYPE(None, _POINTER, _NUMBER, _POINTER, _POINTER)(self._library.address("lead"))
        self.help = ctypes.CFUNCTYPE(None, _POINTER, _NUMBER, _NUMBER)(self._library.address("help"))


scheduler = cache(Scheduler)


def held_lock() -> int:
    """For a seat."""
    lock: int = ctypes.PYFUNCTYPE(_POINTER)(("PyThread_allocate_lock", ctypes.pythonapi))()
    ctypes.PYFUNCTYPE(ctypes.c_int, _POINTER, ctypes.c_int)(("PyThread_acquire_lock", ctypes.pythonapi))(lock, 1)
    return lock
