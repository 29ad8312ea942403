"""Even shares of a layer's work for a CPU's threads. Where sizes are open, they are worked out at launch."""

from typing import TypeAlias

from convolt.lang import Kernel
from convolt.scalar.index import Int, maximum, minimum

#: A range, as its first number and its count.
Share: TypeAlias = tuple[Int, Int]
_LEAST_PRODUCTS = 1 << 17  # a few microseconds' work, below which another core's help costs more than it saves


def worthwhile_threads(products: Int, threads: int) -> Int:
    return minimum(maximum(products // _LEAST_PRODUCTS, 1), threads)


def parts_for(sharers: Int, least: Int, others: Int = 1) -> Int:
    """At `least` so many parts along one axis, such that with the `others` along the rest they go round evenly."""
    missing = -least * others % sharers
    return least + (missing + others - 1) // others


def share(k: Kernel, number: Int, parts: Int, total: Int) -> Share:
    """One of so many `parts` of `range(total)`."""
    if parts == 1:
        return 0, total
    if parts == total:
        return number, 1
    parts, total = named(k, parts, low=1), named(k, total, low=1)
    first = k.let(number * total // parts, low=0)
    return first, k.let((number + 1) * total // parts - first, low=0)


def named(k: Kernel, size: Int, low: int = 0) -> Int:
    """Worked out here, once, unless it is known."""
    return size if isinstance(size, int) else k.let(size, low)
