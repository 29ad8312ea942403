import itertools

from hypothesis import given
from hypothesis import strategies as st

from convolt.backends.device import ALIGNMENT
from convolt.compiler.memory import plan_memory


@given(
    st.lists(st.integers(1, 3000), min_size=12, max_size=12),
    st.lists(st.lists(st.integers(0, 11), min_size=1, max_size=4), min_size=1, max_size=15),
    st.sampled_from([3000, 5000, 1 << 30]),
)
def test_buffers_that_are_alive_together_never_overlap(sizes, uses, block_bytes):
    moments = {buffer: [i for i, used in enumerate(uses) if buffer in used] for used in uses for buffer in used}
    plan = plan_memory({buffer: sizes[buffer] for buffer in moments}, uses, block_bytes)
    for buffer, span in plan.spans.items():
        assert span.nbytes == sizes[buffer] and span.offset % ALIGNMENT == 0
        assert span.offset + span.nbytes <= plan.blocks[span.slot] <= block_bytes
    for (i, a), (j, b) in itertools.combinations(plan.spans.items(), 2):
        if moments[i][0] <= moments[j][-1] and moments[j][0] <= moments[i][-1] and a.slot == b.slot:
            assert a.offset + a.nbytes <= b.offset or b.offset + b.nbytes <= a.offset


def test_a_chain_needs_room_for_two():
    assert plan_memory(dict.fromkeys(range(20), 1024), list(itertools.pairwise(range(20))), 1 << 30).blocks == (2048,)
