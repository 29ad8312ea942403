"""Decides which tensors are stored, and so which kernels there are.

A convolution or a matrix product takes into its epilogue as much as it can of what follows it. Every other elementwise
operation or rearrangement is recomputed by the loads of whoever needs it, unless that would cost too much; then it is
stored.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from convolt.graph.core import Graph, Tensor
from convolt.graph.primitives import Conv, MatMul, Reindex, at
from convolt.scalar.index import Index, Int, Symbol

#: The most operations in one load or store, and in a tensor that is computed again for each of its users.
_MAX_OPERATIONS, _MAX_REPEATED = 48, 4
#: Composed rearrangements multiply the times that a position occurs in an index, and so the time to compile it.
_MAX_INDEX_USES = 32


@dataclass(frozen=True)
class Group:
    """One kernel: it stores `result`, and gets there from `anchor` through the `epilogue`, if it has an anchor."""

    result: Tensor
    anchor: Tensor | None = None
    epilogue: tuple[Tensor, ...] = ()


def fuse(graph: Graph, max_buffers: int) -> list[Group]:
    """The kernels in the order in which they run. None takes more than `max_buffers` buffers."""
    return _Fuser(graph, max_buffers).groups()


@dataclass(frozen=True)
class _Cost:
    """Of computing one element of a tensor from stored ones."""

    operations: int = 0
    reads: frozenset[Tensor] = frozenset()
    index_uses: int = 1

    def __add__(self, other: "_Cost") -> "_Cost":
        return _Cost(
            self.operations + other.operations, self.reads | other.reads, max(self.index_uses, other.index_uses)
        )


class _Fuser:
    def __init__(self, graph: Graph, max_buffers: int) -> None:
        self._order = graph.tensors
        self._places = {tensor: place for place, tensor in enumerate(self._order)}
        self._outputs = set(graph.outputs.values())
        self._users: dict[Tensor, set[Tensor]] = {tensor: set() for tensor in self._order}
        for tensor in self._order:
            for each in tensor.inputs:
                self._users[each].add(tensor)
        # A convolution has its weights and its result; its load and its epilogue share the other buffers.
        self._max_reads, self._max_load_reads = max_buffers - 1, (max_buffers - 2) // 2
        self._max_epilogue_reads = max_buffers - 2 - self._max_load_reads
        self._groups: dict[Tensor, Group] = {}
        self._costs: dict[Tensor, _Cost] = {}

    def groups(self) -> list[Group]:
        anchored: dict[Tensor, Group] = {}
        for tensor in reversed(self._order):  # where two branches meet, the later one takes the sum
            if isinstance(tensor.op, Conv | MatMul):
                group = self._grow_epilogue(tensor, anchored)
                anchored |= dict.fromkeys((tensor, *group.epilogue), group)
        for tensor in self._order:
            if tensor not in anchored:
                self._inline_or_store(tensor)
            elif tensor is anchored[tensor].result:
                self._add_anchored(anchored[tensor])
        return sorted(self._groups.values(), key=lambda group: self._places[group.result])

    def _grow_epilogue(self, anchor: Tensor, taken: dict[Tensor, Group]) -> Group:
        """Follow the anchor's users in order, and end at the last tensor that they all flow into."""
        members, best, sides = {anchor: None}, Group(anchor, anchor), set[Tensor]()
        last, pending, uses = anchor, list[int](), 1
        while last not in self._outputs and len(members) <= _MAX_OPERATIONS:
            for place in {self._places[user] for user in self._users[last]} - set(pending):
                heapq.heappush(pending, place)
            previous, last = last, self._order[heapq.heappop(pending)]
            sides |= {each for each in last.inputs if each not in members and not is_literal(each)}
            uses *= _repeats(last, is_scatter=True)
            if last in taken or len(sides) > self._max_epilogue_reads or uses > _MAX_INDEX_USES:
                break
            if not _can_follow(last, previous, is_only_user=not pending):
                break
            members[last] = None
            if not pending:
                best = Group(last, anchor, tuple(members)[1:])
        return best

    def _add_anchored(self, group: Group) -> None:
        assert group.anchor
        x, weights = group.anchor.inputs
        self._limit([weights], self._max_reads)
        self._limit([x], self._max_load_reads)
        members = {group.anchor, *group.epilogue}
        self._limit(
            [each for t in group.epilogue for each in t.inputs if each not in members], self._max_epilogue_reads
        )
        self._store(group.result, group)

    def _inline_or_store(self, tensor: Tensor) -> None:
        if tensor.op is None:
            self._costs[tensor] = _Cost() if is_literal(tensor) else _Cost(0, frozenset([tensor]))
            return
        repeats = _repeats(tensor, is_scatter=False)
        if self._costs[tensor.inputs[0]].index_uses * repeats > _MAX_INDEX_USES:
            self._store(tensor.inputs[0])
        inputs = self._limit(list(tensor.inputs), self._max_reads)
        cost = self._costs[tensor] = _Cost(inputs.operations + 1, inputs.reads, inputs.index_uses * repeats)
        if tensor in self._outputs or (len(self._users[tensor]) > 1 and cost.operations > _MAX_REPEATED):
            self._store(tensor)

    def _limit(self, tensors: list[Tensor], max_reads: int) -> _Cost:
        """The cost of computing all of `tensors`, once the dearest of them are stored if it is too high."""
        for dearest in sorted(tensors, key=lambda each: -self._costs[each].operations):
            total = sum((self._costs[each] for each in tensors), _Cost())
            if total.operations < _MAX_OPERATIONS and len(total.reads) <= max_reads:
                break
            self._store(dearest)
        return sum((self._costs[each] for each in tensors), _Cost())

    def _store(self, tensor: Tensor, group: Group | None = None) -> None:
        if tensor.op:
            self._groups.setdefault(tensor, group or Group(tensor))
            self._costs[tensor] = _Cost(0, frozenset([tensor]))


def _can_follow(tensor: Tensor, previous: Tensor, is_only_user: bool) -> bool:
    """Whether an epilogue, which holds one element at a time, can go on from `previous` to `tensor`."""
    if isinstance(tensor.op, Reindex):
        return tensor.op.target is not None and is_only_user
    return not isinstance(tensor.op, Conv | MatMul) and tensor.shape == previous.shape


def _repeats(tensor: Tensor, is_scatter: bool) -> int:
    """The most times that a rearrangement uses one position."""
    if not isinstance(tensor.op, Reindex):
        return 1
    index = tensor.op.target or () if is_scatter else tensor.op.source
    counts = Counter(name for i in index for name in _occurrences(i))
    return max((counts[name] for name in at(range(max(tensor.rank, tensor.inputs[0].rank)))), default=1) or 1


def _occurrences(x: Int) -> Iterator[str]:
    for factor in (factor for factors, _ in x.terms for factor in factors) if isinstance(x, Index) else ():
        if isinstance(factor, Symbol):
            yield factor.name
        else:
            yield from (*_occurrences(factor.left), *_occurrences(factor.right))


def is_literal(tensor: Tensor) -> bool:
    """Whether it is one number, which is written into the kernel."""
    return tensor.value is not None and tensor.value.size == 1
