"""Overlaps the stages of a stream."""

import itertools
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Generator[Result, None, None]:
    """As `map`, but `threads` threads work on the next few items while the caller uses a result or makes an item."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    pool, pending = ThreadPoolExecutor(threads, "convolt-stage"), deque[Future[Result]]()
    try:
        for item in itertools.chain((first.pop(0) for _ in range(2)), items):  # which lets go of the first two
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterable[Item], count: int, may_hang: bool) -> Generator[Item, None, None]:
    """A thread makes up to `count` of `items` in advance. Closing waits for that thread, unless it `may_hang`."""
    made = queue.SimpleQueue[tuple[Item] | BaseException | None]()
    room, is_closed = threading.Semaphore(count), threading.Event()

    def make() -> None:
        try:
            for item in items:
                made.put((item,))
                room.acquire()
                if is_closed.is_set():
                    break
            made.put(None)
        except BaseException as error:
            made.put(error)

    (thread := threading.Thread(target=make, name="convolt-read", daemon=True)).start()
    try:
        while (message := made.get()) is not None:
            if isinstance(message, BaseException):
                raise message
            room.release()
            yield message[0]
    finally:
        is_closed.set()
        room.release()
        if not may_hang:
            thread.join()
