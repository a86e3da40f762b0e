"""A call that waits gets headers and keep-alives, and an error after them still reaches the client."""

import asyncio
import json

import aiohttp
import pytest

from tests.provider import Fault, MockProvider
from tests.support.gateway_session import APIS, MODELS, SCRIPT, request_for, serving, until
from tests.support.official_clients import CLIENT_ERRORS, read_with_client
from windtunnel_runner.gateway import server

every_protocol = pytest.mark.parametrize("protocol", APIS)
TOO_LONG = "prompt is too long: 210000 tokens > 200000 maximum"


@pytest.fixture(autouse=True)
def short_silences(monkeypatch):
    monkeypatch.setattr(server, "KEEP_ALIVE_S", 0.02)
    monkeypatch.setattr(server, "WHOLE_KEEP_ALIVE_S", 0.02)


@every_protocol
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    "fault", [Fault(stall_s=600), Fault(429, retry_after=200)], ids=["slow", "throttled"]
)
async def test_a_waiting_call_gets_headers_and_keep_alives(protocol, stream, fault):
    with MockProvider(SCRIPT, faults={1: fault}) as provider:
        async with serving(MODELS[protocol], provider.environ) as rig:
            path, body = request_for(protocol, rig.session.model_name, stream)
            async with rig.post(path, json=body) as response:
                assert response.status == 200
                for _ in range(3):
                    assert await response.content.readany()
            assert rig.session.exchanges == []


@every_protocol
@pytest.mark.parametrize("stream", [True, False])
async def test_official_clients_read_past_keep_alives(protocol, stream):
    with MockProvider(SCRIPT, faults={1: Fault(429, retry_after=0.1), 2: Fault(stall_s=0.1)}) as provider:
        async with serving(MODELS[protocol], provider.environ) as rig:
            seen = await read_with_client(rig, protocol, stream)
    assert seen.calls == [("bash", {"command": "echo 你好 🙂"})]
    assert len(provider.calls) == 2


@every_protocol
async def test_official_clients_raise_an_error_that_comes_after_the_headers(protocol):
    with MockProvider(SCRIPT, faults={1: Fault(400, TOO_LONG, stall_s=0.2)}) as provider:
        async with serving(MODELS[protocol], provider.environ) as rig:
            with pytest.raises(CLIENT_ERRORS, match=TOO_LONG):
                await read_with_client(rig, protocol, stream=True)


@every_protocol
async def test_a_late_error_breaks_a_whole_reply_and_the_next_try_gets_its_status(protocol):
    with MockProvider(SCRIPT, faults={1: Fault(400, TOO_LONG, stall_s=0.2)}) as provider:
        async with serving(MODELS[protocol], provider.environ) as rig:
            with pytest.raises(aiohttp.ClientPayloadError):
                await rig.ask(protocol)
            status, content = await rig.ask(protocol)
            assert (status, json.loads(content)["error"]["message"]) == (400, TOO_LONG)
            assert len(provider.calls) == 1
            assert (await rig.ask(protocol))[0] == 200


async def test_a_call_that_the_harness_abandons_is_cancelled_and_counted():
    with MockProvider(SCRIPT, faults={1: Fault(stall_s=600)}) as provider:
        async with serving(environ=provider.environ) as rig:
            call = asyncio.create_task(rig.ask(stream=True))
            await until(lambda: provider.calls)
            call.cancel()
            await until(lambda: rig.session.spend.unmetered_calls == 1)
            assert rig.session.unanswered_s == 0
