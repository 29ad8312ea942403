"""What a forked child inherits. Its parent's other threads are gone, and with them any GPU driver.

All of the work is done at the fork, so a call pays nothing for it.
"""

import concurrent.futures.thread  # noqa: F401
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from convolt.errors import DeviceError

Owner = TypeVar("Owner")

LOST = 'a GPU does not survive a fork; start the process with multiprocessing\'s "spawn" method, or use the CPU'

_mending: weakref.WeakKeyDictionary[Any, Callable[[Any], None]] = weakref.WeakKeyDictionary()
_busy: list[int] = []  # threads that are inside `postponed`
_changed = threading.Condition()


def in_child(owner: Owner, mend: Callable[[Owner], None]) -> Owner:
    """Have a child call `mend(owner)`, if `owner` is still alive by then."""
    _mending[owner] = mend
    return owner


def unlocked_in_child(lock: Owner) -> Owner:
    """For a `Lock` or an `RLock` whose holder may stop at any point, as it does for Ctrl-C."""
    return in_child(lock, type(lock)._at_fork_reinit)  # type: ignore[attr-defined]


def lock() -> threading.Lock:
    return unlocked_in_child(threading.Lock())


def lost_in_child(owner: Owner) -> Owner:
    """In a child any use of `owner` raises, before it can reach a driver or the memory that a driver has mapped."""
    return in_child(owner, _lose)


def kept_in_child(owner: Owner) -> Owner:
    """For what holds a binding's own objects, whose destructors would free in a child what the parent uses."""
    return in_child(owner, _keep)


def finalize(owner: object, destroy: Callable[..., None], *arguments: object) -> None:
    """Call `destroy` when `owner` goes. Not at exit, and not in a child, where it would free what the parent uses."""
    process = os.getpid()
    weakref.finalize(owner, lambda: destroy(*arguments) if os.getpid() == process else None).atexit = False


@contextmanager
def postponed() -> Iterator[None]:
    """A fork on another thread waits for this. It is for work under locks that are not ours: LLVM's, or an import's."""
    with _changed:
        _busy.append(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _busy.remove(threading.get_ident())
            _changed.notify_all()


def _keep(owner: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))  # a list would be cleared at exit


def _lose(owner: object) -> None:
    _keep(owner)
    owner.__class__ = type(type(owner).__name__, (type(owner),), {"__getattribute__": _refuse})


def _refuse(owner: object, name: str) -> Any:
    if name.startswith("__"):
        return object.__getattribute__(owner, name)
    raise DeviceError(LOST)


def _before() -> None:
    _changed.acquire()
    _changed.wait_for(lambda: set(_busy) <= {threading.get_ident()})


def _after_in_child() -> None:
    _changed.release()
    for owner, mend in list(_mending.items()):
        mend(owner)


# The latest handler runs first. So this one waits before `logging` and the thread pools have taken their locks.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_changed.release, after_in_child=_after_in_child)
