import asyncio
import threading

import aiohttp
import pytest

from tests.provider import KEY, Fault, MockProvider
from tests.support.gateway_session import APIS, MODELS, SCRIPT, reply_in, request_for, serving, until
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.decision import Budget
from windtunnel_runner.gateway.provider_errors import ProviderError
from windtunnel_runner.gateway.rate_limit import LocalRateLimiter
from windtunnel_runner.gateway.retries import RetryPolicy

every_protocol = pytest.mark.parametrize("protocol", APIS)


@every_protocol
async def test_a_passing_failure_is_retried_out_of_the_harness_sight(protocol):
    plan = {1: Fault(429, retry_after=0.2), 2: Fault(503, stall_s=0.1), 3: Fault(error_after=0)}
    with MockProvider(SCRIPT, faults=plan) as provider:
        async with serving(MODELS[protocol], provider.environ, max_turns=1) as rig:
            status, _ = await rig.ask(protocol, True)
    assert (status, len(provider.calls), len(rig.session.exchanges)) == (200, 4, 1)
    assert rig.session.waited_s >= 0.29
    assert rig.session.spend.tokens == provider.usage.total
    assert rig.session.failure is None
    assert not rig.session.stopped.done()


async def test_retries_are_bounded_and_then_the_attempt_stops():
    with MockProvider(SCRIPT, faults=lambda _: Fault(500, "It broke")) as provider:
        async with serving(environ=provider.environ) as rig:
            for _ in range(2):
                with pytest.raises(AttemptError, match=r"answered 500 \(3 tries\): It broke. Fix: "):
                    await rig.complete()
    assert len(provider.calls) == 3
    assert rig.session.stopped.result().cause == Cause.PROVIDER_FAILED
    assert rig.session.first_request.messages[1].text == "Fix it."


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        (Fault(401, f"Incorrect API key: {KEY}"), "OPENAI_API_KEY"),
        (Fault(403), "OPENAI_API_KEY"),
        (Fault(404), "model's name"),
        (Fault(307, headers={"Location": "/elsewhere"}), "base_url"),
    ],
)
async def test_a_refusal_stops_the_attempt_at_once(fault, fix):
    with MockProvider(SCRIPT, faults={1: fault}) as provider:
        async with serving(environ=provider.environ) as rig:
            _, content = await rig.ask()
    error = rig.session.stopped.result()
    cause = Cause.KEY_REFUSED if fault.status == 401 else Cause.PROVIDER_REFUSED
    assert (error.cause, len(provider.calls)) == (cause, 1)
    assert fix in error.detail
    assert KEY not in error.detail + content.decode()


async def test_a_400_goes_to_the_harness_and_is_forgotten_after_a_success():
    with MockProvider(SCRIPT, faults={1: Fault(400, f"No thinking for {KEY}")}) as provider:
        async with serving(MODELS["messages"], provider.environ) as rig:
            status, content = await rig.ask("messages")
            assert (status, rig.session.failure.cause) == (400, Cause.PROVIDER_REFUSED)
            assert b"No thinking for [redacted]" in content
            await rig.ask("messages")
    assert rig.session.failure is None
    assert not rig.session.stopped.done()


async def test_a_full_context_is_the_agents_failure_only_after_it_has_worked():
    overflow = Fault(400, "This model's maximum context length is 8192 tokens.")
    with MockProvider(SCRIPT, faults={1: overflow, 3: overflow}) as provider:
        async with serving(environ=provider.environ) as rig:
            causes = []
            for _ in range(3):
                await rig.ask()
                causes.append(rig.session.failure and rig.session.failure.cause)
    assert causes == [Cause.PROVIDER_REFUSED, None, Cause.CONTEXT_LIMIT]


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
@pytest.mark.parametrize("broken", [{"cut": True}, {"error_after": 1, "message": f"Overloaded: {KEY}"}])
async def test_a_broken_stream_looks_broken_and_the_next_is_retried_out_of_sight(protocol, broken):
    pause = threading.Event()
    with MockProvider(SCRIPT, faults=dict.fromkeys((1, 2, 3), Fault(**broken, pause=pause))) as provider:
        async with serving(MODELS[protocol], provider.environ) as rig:
            path, body = request_for(protocol, rig.session.model_name, True)
            async with rig.post(path, json=body) as response:
                pause.set()
                with pytest.raises(aiohttp.ClientPayloadError):
                    async for line in response.content:
                        assert KEY.encode() not in line
            assert rig.session.failure.cause == Cause.PROVIDER_FAILED
            _, content = await rig.ask(protocol, True)
    assert reply_in(protocol, content, True).tool_calls == rig.session.exchanges[0].reply.tool_calls
    assert (len(provider.calls), rig.session.spend.unmetered_calls, rig.session.failure) == (4, 3, None)


async def test_a_silent_or_absent_provider_fails_off_the_agents_clock():
    retries = RetryPolicy(backoff_s=(0.001,), reply_silence_s=0.1)
    with MockProvider(SCRIPT, faults=lambda _: Fault(stall_s=600)) as provider:
        async with serving(environ=provider.environ, retries=retries) as rig:
            with pytest.raises(AttemptError, match="stopped sending"):
                await rig.complete()
    assert rig.session.waited_s >= 0.19 and rig.session.spend.unmetered_calls == 2
    async with serving(environ=provider.environ, retries=retries) as rig:
        with pytest.raises(AttemptError, match="no connection"):
            await rig.complete()
    assert rig.session.spend.unmetered_calls == 0


async def test_a_wait_counts_while_it_lasts_and_closing_ends_it():
    with MockProvider(SCRIPT, faults={1: Fault(429, retry_after=200)}) as provider:
        async with serving(environ=provider.environ) as rig:
            call = asyncio.create_task(rig.complete())
            await until(lambda: rig.session.failure)
            before = rig.session.waited_s
            await until(lambda: rig.session.waited_s > before + 0.05)
            await rig.session.close()
            with pytest.raises(AttemptError) as raised:
                await call
    assert raised.value.cause == Cause.INTERRUPTED


@pytest.mark.parametrize(
    ("limit", "answered", "cause"),
    [({"max_turns": 2}, 2, Cause.TURN_LIMIT), ({"budget": Budget(tokens=1)}, 1, Cause.OVER_BUDGET)],
)
async def test_a_limit_stops_only_the_call_after_it(limit, answered, cause):
    with MockProvider(SCRIPT) as provider:
        async with serving(environ=provider.environ, **limit) as rig:
            for _ in range(answered):
                await rig.complete()
            assert not rig.session.stopped.done()
            assert (await rig.ask())[0] == 400
    assert (rig.session.stopped.result().cause, len(provider.calls)) == (cause, answered)


async def test_parallel_calls_cannot_pass_the_turn_limit():
    with MockProvider(SCRIPT) as provider:
        async with serving(environ=provider.environ, max_turns=3) as rig:
            await asyncio.gather(*(rig.ask() for _ in range(8)))
    assert len(provider.calls) == 3


async def test_an_unexpected_error_stops_the_attempt_as_ours():
    class Lost(LocalRateLimiter):
        async def acquire(self, key, requests_per_minute):
            raise ConnectionError("the limiter is gone")

    with MockProvider(SCRIPT) as provider:
        async with serving(environ=provider.environ, limiter=Lost()) as rig:
            assert (await rig.ask())[0] == 400
    assert rig.session.stopped.result().cause == Cause.UNKNOWN


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "<!DOCTYPE html><html><style>p{}</style><title>Q&amp;A is down</title>",
            'an HTML page, "Q&A is down"',
        ),
        ("<html>\n<body><h1 id=a>502 Bad Gateway</h1></body></html>", 'an HTML page, "502 Bad Gateway"'),
        ("<html><script>redirect()</script></html>", "an HTML page"),
        ("unexpected <html> in the prompt", "unexpected <html> in the prompt"),
    ],
)
def test_an_error_page_is_named_by_its_title(body, message):
    assert ProviderError(502, body).message == message
