"""Overlaps the stages of a stream."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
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
