"""Decides which tensors are stored, and so which kernels there are.

A convolution, a matrix product or a reduction takes into its epilogue as much as it can of what follows it. For a
reduction, that includes further reductions of the same rows. Every other elementwise operation or rearrangement is
recomputed by the loads of whoever needs it, unless that would cost too much; then it is stored.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from convolt.graph.core import Graph, Tensor
from convolt.graph.primitives import Cast, Conv, Depthwise, Gather, Map, MatMul, Reduce, Reindex, Scatter, Store, at
from convolt.scalar.index import Index, Int, Symbol, product

#: The most operations in one load or store, and in a tensor that is computed again for each of its users.
_MAX_OPERATIONS, _MAX_REPEATED = 48, 4
#: Composed rearrangements multiply the times that a position occurs in an index, and so the time to compile it.
_MAX_INDEX_USES = 32
_MAX_STAGES = 3  # reductions in one kernel


@dataclass(frozen=True)
class Group:
    """One kernel. It stores the last of its `members`, which are in order."""

    members: tuple[Tensor, ...]

    @property
    def result(self) -> Tensor:
        return self.members[-1]

    @property
    def anchors(self) -> list[Tensor]:
        """What the kernel's own schedule computes. The rest is formulas."""
        return [each for each in self.members if isinstance(each.op, Conv | MatMul | Reduce)]

    @property
    def tail(self) -> tuple[Tensor, ...]:
        """The members from the last one that is computed in place, before a rearrangement moves the result."""
        moves = (i for i, each in enumerate(self.members) if i and isinstance(each.op, Reindex))
        return self.members[next(moves, len(self.members)) - 1 :]

    def leads(self, other: "Group") -> bool:
        """Whether both are products with constant weights, and the other's input is this one's result, in place."""
        own, theirs = self.members[0], other.members[0]
        if not all(isinstance(each.op, Conv | MatMul) and each.inputs[1].value is not None for each in (own, theirs)):
            return False
        is_alike = isinstance(own.op, Conv) == isinstance(theirs.op, Conv) and not isinstance(own.op, Depthwise)
        return is_alike and theirs.inputs[0] is self.result and len(self.tail) == 1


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
        self._max_reads, self._max_load_reads = max_buffers - 1, max((max_buffers - 2) // 2, 1)
        self._max_epilogue_reads = max_buffers - 2 - self._max_load_reads
        self._groups: dict[Tensor, Group] = {}
        self._costs: dict[Tensor, _Cost] = {}

    def groups(self) -> list[Group]:
        # A reduction takes those after it. Where two other branches meet, the later one takes the sum.
        anchors = [tensor for tensor in self._order if isinstance(tensor.op, Reduce)]
        anchors += [tensor for tensor in reversed(self._order) if isinstance(tensor.op, Conv | MatMul)]
        anchored: dict[Tensor, Group] = {}
        for anchor in anchors:
            if anchor not in anchored:
                group = self._grow_epilogue(anchor, anchored)
                anchored |= dict.fromkeys(group.members, group)
        for tensor in self._order:
            if tensor not in anchored:
                self._inline_or_store(tensor)
            elif tensor is anchored[tensor].result:
                self._add_anchored(anchored[tensor])
        return sorted(self._groups.values(), key=lambda group: self._places[group.result])

    def _grow_epilogue(self, anchor: Tensor, taken: dict[Tensor, Group]) -> Group:
        """Follow the anchor's users in order, and end at the last tensor that they all flow into."""
        members, best, sides = {anchor: None}, Group((anchor,)), set[Tensor]()
        last, pending, uses = anchor, list[int](), 1
        while not self._must_store(last) and len(members) <= _MAX_OPERATIONS:
            for place in {self._places[user] for user in self._users[last]} - set(pending):
                heapq.heappush(pending, place)
            last = self._order[heapq.heappop(pending)]
            sides |= {each for each in last.inputs if each not in members and not is_literal(each)}
            uses *= _repeats(last, is_scatter=True)
            if last in taken or len(sides) > self._max_epilogue_reads or uses > _MAX_INDEX_USES:
                break
            if not _can_follow(last, Group(tuple(members)), is_only_user=not pending):
                break
            members[last] = None
            if not pending:
                best = Group(tuple(members))
        return best

    def _add_anchored(self, group: Group) -> None:
        x, *weights = group.members[0].inputs
        self._limit(weights, self._max_reads)
        self._limit([x], self._max_load_reads)
        sides = [(t, each) for t in group.members[1:] for each in t.inputs if each not in group.members]
        for tensor, side in sides:
            self._store_if_repeated(side, tensor)
        self._limit([side for _, side in sides], self._max_epilogue_reads)
        self._store(group.result, group)

    def _inline_or_store(self, tensor: Tensor) -> None:
        if tensor.op is None:
            self._costs[tensor] = _Cost() if is_literal(tensor) else _Cost(0, frozenset([tensor]))
            return
        repeats = _repeats(tensor, is_scatter=False)
        for each in tensor.inputs:
            self._store_if_repeated(each, tensor)
        if tensor.inputs and self._costs[tensor.inputs[0]].index_uses * repeats > _MAX_INDEX_USES:
            self._store(tensor.inputs[0])
        inputs = self._limit(list(tensor.inputs), self._max_reads)
        cost = self._costs[tensor] = _Cost(inputs.operations + 1, inputs.reads, inputs.index_uses * repeats)
        if self._must_store(tensor) or (len(self._users[tensor]) > 1 and cost.operations > _MAX_REPEATED):
            self._store(tensor)

    def _must_store(self, tensor: Tensor) -> bool:
        return tensor in self._outputs or isinstance(tensor.op, Store | Scatter)

    def _store_if_repeated(self, tensor: Tensor, user: Tensor) -> None:
        """A user that broadcasts a tensor, or reads it in windows, would compute each of its elements many times."""
        spreads = isinstance(user.op, Map | Gather) or (isinstance(user.op, Reindex) and user.rank > tensor.rank)
        if spreads and self._costs[tensor].operations > _MAX_REPEATED and product(tensor.shape) != product(user.shape):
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
            self._groups.setdefault(tensor, group or Group((tensor,)))
            self._costs[tensor] = _Cost(0, frozenset([tensor]))


def _can_follow(tensor: Tensor, group: Group, is_only_user: bool) -> bool:
    """Whether a kernel, which holds one element at a time and its row's totals, can go on to `tensor`."""
    anchor, previous = group.members[0], group.result
    has_rows = isinstance(anchor.op, Reduce) and len(group.tail) == 1
    shapes = (anchor.shape, anchor.inputs[0].shape) if has_rows else (previous.shape,)
    match tensor.op, anchor.op:
        case Reindex(target=target), _:
            return target is not None and is_only_user and tensor.inputs[0] is previous
        case Reduce(axes=axes), Reduce(axes=own) if has_rows:
            return axes == own and tensor.inputs[0].shape == shapes[-1] and len(group.anchors) < _MAX_STAGES
    return isinstance(tensor.op, Map | Cast | Store) and tensor.shape in shapes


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
