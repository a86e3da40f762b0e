from hypothesis import given, settings
from hypothesis import strategies as st

from windtunnel_runner.gateway.ledger import WaitClock
from windtunnel_runner.gateway.rate_limit import RateSchedule


def test_calls_with_one_key_are_spaced_and_held_together():
    now = 0
    schedule = RateSchedule(lambda: now)
    assert [schedule.reserve("a", 30) for _ in range(3)] == [0, 2, 4]
    schedule.throttle("a", 10)
    schedule.throttle("a", 1)
    assert (schedule.reserve("a", None), schedule.reserve("b", 30), schedule.held("a")) == (10, 0, True)
    now = 100
    assert (schedule.reserve("a", 30), schedule.reserve("a", 30), schedule.held("a")) == (0, 2, False)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 20), st.integers(1, 8), st.booleans()), max_size=6))
def test_overlapping_waits_count_once_whether_known_at_once_or_afterwards(waits):
    now = 0
    clock, wasted = WaitClock(lambda: now), set()
    contexts = [clock.waiting() for _ in waits]
    for now in range(30):
        for (start, length, live), context in zip(waits, contexts, strict=True):
            if live and now == start:
                context.__enter__()
            elif live and now == start + length:
                context.__exit__(None, None, None)
            elif now == start + length:
                clock.add_since(start)
            if live or now >= start + length:
                wasted.update(range(start, min(now, start + length)))
        assert clock.seconds == len(wasted)
