import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.provider import Fault, MockProvider
from tests.support.gateway_session import SCRIPT, request_for, serving, until
from windtunnel_core.outcomes import Cause
from windtunnel_runner.gateway import pipeline
from windtunnel_runner.gateway.rate_limit import (
    CAUTIOUS_SUCCESSES,
    MIN_REFUSALS,
    AimdLimiter,
    AimdState,
    after_refusal,
    after_success,
)

EVENTS = st.lists(st.none() | st.integers(1, 300), max_size=80)
"""None is an answer, and a number a refusal with that many in flight."""


def after(events, state=AimdState()):  # noqa: B008
    for in_flight in events:
        state = after_success(state) if in_flight is None else after_refusal(state, in_flight)
    return state


def rounds(state, wanted, capacity, count):
    """In each, all calls that fit start together, and those past the capacity are refused."""
    answered = refused = 0
    for _ in range(count):
        sent = min(wanted, state.limit or wanted)
        taken = min(sent, capacity)
        state = after([*range(sent, taken, -1), *[None] * taken], state)
        answered, refused = answered + taken, refused + sent - taken
    return state, answered, refused


@given(EVENTS, st.integers(1, 300))
def test_a_refusal_cuts_by_a_share_an_answer_adds_at_most_one_and_one_call_always_fits(events, in_flight):
    state = after([1] * MIN_REFUSALS + events, AimdState(limit=200))
    assert 1 <= after_refusal(state, in_flight).limit <= min(state.limit, max(1, in_flight * 0.75))
    assert after_success(state).limit - state.limit in (0, 1)


def test_stray_refusals_set_no_limit_and_sustained_ones_do():
    assert after(([40] * (MIN_REFUSALS - 1) + [None] * CAUTIOUS_SUCCESSES) * 5).limit is None
    assert after([40, None] * MIN_REFUSALS).limit == 30


@given(st.integers(1, 60), st.integers(1, 300))
def test_it_settles_near_what_the_provider_takes_with_few_refusals(capacity, wanted):
    settled, _, _ = rounds(AimdState(), wanted, capacity, 5)
    _, answered, refused = rounds(settled, wanted, capacity, 100)
    assert refused <= 0.06 * answered
    assert answered >= 0.75 * 100 * min(capacity, wanted)


@given(EVENTS, st.integers(1, 60))
def test_it_recovers_from_anything_once_the_refusals_end(events, wanted):
    assert rounds(after(events), wanted, wanted, wanted + CAUTIOUS_SUCCESSES)[0].has_room(wanted - 1)


async def test_calls_wait_in_turn_and_one_that_gives_up_keeps_no_seat():
    limiter = AimdLimiter()
    limiter.state = AimdState(limit=1, refused_at=2)
    calls = [asyncio.create_task(limiter.enter(number)) for number in range(4)]
    await calls[0]
    calls[1].cancel()
    limiter.leave(1, "neither")
    limiter.leave(0, "answered")
    await calls[2]
    assert not calls[3].done()
    limiter.leave(2, "neither")
    await calls[3]


async def test_a_provider_that_takes_two_at_once_answers_all_and_refuses_few():
    def fault(number):
        in_flight = sum(call.usage is None for call in provider.calls) - len(refused)
        if in_flight <= 2:
            return Fault(stall_s=0.005)
        refused.append(number)
        return Fault(429, retry_after=0.001)

    async def converse(session):
        for _ in range(10):
            await session.complete(request_for("chat", session.model_name)[1])

    refused = []
    with MockProvider(SCRIPT, faults=fault) as provider:
        async with serving(environ=provider.environ) as rig:
            await asyncio.gather(*(converse(rig.session) for _ in range(20)))
    assert len(rig.session.exchanges) == 200
    assert len(refused) < 60


@pytest.mark.parametrize(("long_wait_s", "cause"), [(0, Cause.PROVIDER_FAILED), (999, None)])
async def test_a_harness_that_tires_of_a_rate_limit_is_not_blamed(monkeypatch, long_wait_s, cause):
    monkeypatch.setattr(pipeline, "_LONG_WAIT_S", long_wait_s)
    with MockProvider(SCRIPT) as provider:
        async with serving(environ=provider.environ) as rig:
            await rig.gateway._limiter.throttled(rig.session._pipeline.main.limiter_key, 999)
            call = asyncio.create_task(rig.complete())
            await until(lambda: rig.session.waited_s)
            call.cancel()
            await asyncio.wait([call])
    assert (rig.session.failure and rig.session.failure.cause) == cause
