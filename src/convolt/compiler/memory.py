"""The memory plan: tensors that are never alive together share the same bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from convolt.backends.device import ALIGNMENT, Span
from convolt.scalar.index import round_up


@dataclass(frozen=True)
class MemoryPlan:
    blocks: tuple[int, ...]  # the bytes of each allocation
    spans: Mapping[int, Span]  # by buffer; a slot is a position in `blocks`


def plan_memory(sizes: Mapping[int, int], uses: Sequence[Sequence[int]], block_bytes: int) -> MemoryPlan:
    """Place buffers of `sizes` in blocks of at most `block_bytes`. `uses` lists the buffers of each wave of launches.

    The largest go first, each into the lowest gap between those that it overlaps in time.
    """
    lives: dict[int, range] = {}
    for moment, buffers in enumerate(uses):
        for buffer in buffers:
            lives[buffer] = range(lives[buffer].start if buffer in lives else moment, moment + 1)
    alive: list[list[Span]] = [[] for _ in uses]
    blocks: dict[int, int] = {}
    spans = {}
    for buffer in sorted(sizes, key=lambda buffer: -sizes[buffer]):
        taken = {span for moment in lives[buffer] for span in alive[moment]}
        span = spans[buffer] = _lowest_gap(sizes[buffer], sorted(taken, key=lambda s: (s.slot, s.offset)), block_bytes)
        blocks[span.slot] = max(blocks.get(span.slot, 0), span.offset + span.nbytes)
        for moment in lives[buffer]:
            alive[moment].append(span)
    return MemoryPlan(tuple(blocks[slot] for slot in range(len(blocks))), spans)


def pack_memory(sizes: Mapping[int, int], block_bytes: int) -> MemoryPlan:
    """For buffers that are all alive together."""
    blocks, spans = list[int](), {}
    for buffer, nbytes in sizes.items():
        if not blocks or round_up(blocks[-1], ALIGNMENT) + nbytes > block_bytes:
            blocks.append(0)
        spans[buffer] = Span(len(blocks) - 1, round_up(blocks[-1], ALIGNMENT), nbytes)
        blocks[-1] = spans[buffer].offset + nbytes
    return MemoryPlan(tuple(blocks), spans)


def _lowest_gap(nbytes: int, taken: Sequence[Span], block_bytes: int) -> Span:
    slot = offset = 0
    for span in taken:
        if span.slot > slot or (span.slot == slot and offset + nbytes <= span.offset):
            break
        if span.slot == slot:
            offset = max(offset, round_up(span.offset + span.nbytes, ALIGNMENT))
        if offset + nbytes > block_bytes:
            slot, offset = slot + 1, 0
    return Span(slot, offset, nbytes)
