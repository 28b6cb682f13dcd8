import numpy as np
import pytest

from pgmlang.graph.trace import MOST_ENTRIES, MOST_FRAMES, Trace


def test_a_frame_keeps_what_was_there_at_the_time():
    full, brief, states = Trace(), Trace(detailed=False), np.zeros(3, int)
    for trace in (full, brief):
        trace.add(4, states=states, score=np.float32(1.5), bound=None)
    states += 1
    assert full.frames[0].arrays["states"].tolist() == [0, 0, 0]
    assert brief.frames == [(4, {"score": 1.5}, {})]
    assert full.curve("score") == [(4, 1.5)] and full.curve("bound") == []


@pytest.mark.parametrize(("steps", "entries"), [(MOST_FRAMES, 1), (3 * MOST_FRAMES + 2, 1), (103, MOST_ENTRIES // 20)])
def test_a_long_run_is_thinned_evenly_and_keeps_its_ends(steps, entries):
    trace, most = Trace(), min(MOST_FRAMES, MOST_ENTRIES // entries)
    for step in range(steps):
        trace.add(step, states=np.zeros(entries, np.int8))
    assert [frame.step for frame in trace.frames] == sorted({*range(0, steps, trace.stride), steps - 1})
    assert most / 2 - 1 <= len(trace.frames) <= most
