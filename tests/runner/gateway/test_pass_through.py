import asyncio
import json
import threading

import aiohttp
import pytest

from tests.provider import KEY, Fault, MockProvider
from tests.support.gateway_session import APIS, MODELS, SCRIPT, request_for, serving, until
from windtunnel_core.suite.target import ModelAccess
from windtunnel_runner.gateway.pipeline import SessionAccess
from windtunnel_runner.gateway.rate_limit import LocalRateLimiter


@pytest.mark.parametrize("protocol", APIS)
async def test_bytes_and_feature_headers_pass_but_credentials_do_not(protocol):
    with MockProvider(SCRIPT) as provider:
        async with serving(MODELS[protocol], provider.environ) as rig:
            path, body = request_for(protocol, rig.session.model_name)
            raw = json.dumps(body | {"novelty": 1}, indent=3).encode()
            headers = {"anthropic-beta": "a,b", "cookie": "mine", "x-api-key": "mine", "api-key": "mine"}
            async with rig.post(path, headers, data=raw) as response:
                assert response.status == 200
    (call,) = provider.calls
    assert (call.raw, call.path, call.headers["anthropic-beta"]) == (raw, path, "a,b")
    assert "mine" not in str(call.headers)
    assert rig.session.token not in str(call.headers)


async def test_a_stream_arrives_before_it_ends_and_leaving_it_leaves_a_gap_in_the_spend():
    with MockProvider(SCRIPT, faults={1: Fault(pause=threading.Event())}) as provider:
        async with serving(MODELS["messages"], provider.environ) as rig:
            path, body = request_for("messages", rig.session.model_name, True)
            async with rig.post(path, json=body) as response:
                assert await response.content.readline() == b"event: message_start\n"
            await until(lambda: rig.session.spend.unmetered_calls == 1)
    assert rig.session.failure is None


async def test_params_are_laid_over_the_request():
    params = {"temperature": 0, "max_tokens": None, "metadata": {"b": 2}}
    with MockProvider(SCRIPT) as provider:
        async with serving(ModelAccess(model=MODELS["chat"], params=params), provider.environ) as rig:
            await rig.ask(extra={"temperature": 1, "max_tokens": 5, "metadata": {"a": 1}})
        model = ModelAccess(model=MODELS["gemini"], params={"top_p": 0.5})
        async with serving(model, provider.environ) as rig:
            await rig.ask("gemini", extra={"generationConfig": {"topK": 3}})
    chat, gemini = (call.body for call in provider.calls)
    assert (chat["temperature"], chat["metadata"], "max_tokens" in chat) == (0, {"a": 1, "b": 2}, False)
    assert gemini["generationConfig"] == {"topK": 3, "topP": 0.5}


async def test_a_token_works_only_in_its_own_session_and_only_until_it_closes():
    with MockProvider(SCRIPT) as provider:
        async with serving(environ=provider.environ) as rig:
            other = rig.gateway.session(SessionAccess(ModelAccess(model=MODELS["chat"])))
            for key in (other.token, KEY, "", "é"):
                assert (await rig.ask(headers={"authorization": f"Bearer {key}"}))[0] == 401
            assert (await rig.ask())[0] == 200
            await rig.session.close()
            with pytest.raises(aiohttp.ClientError):
                await rig.ask()
    assert len(provider.calls) == 1


@pytest.mark.parametrize("protocol", APIS)
async def test_a_token_works_only_for_its_own_models(protocol):
    with MockProvider(SCRIPT) as provider:
        async with serving(MODELS[protocol], provider.environ, helper_models=["small"]) as rig:
            assert (await rig.ask(protocol, model="dearer"))[0] == 403
            assert "`helper_models`" in rig.session.failure.detail
            assert (await rig.ask(protocol, model="small"))[0] == 200
            assert (await rig.ask(protocol, model=MODELS[protocol]))[0] == 200
    assert [call.request.model for call in provider.calls] == ["small", rig.session.model_name]


async def test_side_calls_are_answered_and_are_no_turns():
    with MockProvider(SCRIPT) as provider:
        async with serving(MODELS["messages"], provider.environ) as rig:
            name = rig.session.model_name
            async with rig.post(
                "/v1/messages/count_tokens", json=request_for("messages", name)[1]
            ) as counted:
                assert (await counted.json())["counted_by"] == "provider"
            path = f"/v1beta/models/{name}:countTokens"
            async with rig.post(path, json=request_for("gemini", name)[1]) as estimated:
                assert (await estimated.json())["totalTokens"] > 10
            async with rig.client.head(f"{rig.url}/api/hello") as hello, rig.post("/v1/files") as files:
                assert (hello.status, files.status) == (200, 404)
    assert (rig.session.exchanges, rig.session.first_request) == ([], None)


@pytest.mark.parametrize("raw", [b"", b"[]", b"{}", b'{"messages": [3]}', b"\xff", b"[" * 100_000], ids=len)
async def test_a_malformed_request_gets_a_400(raw):
    with MockProvider(SCRIPT) as provider:
        async with serving(environ=provider.environ) as rig, rig.post("/v1/messages", data=raw) as response:
            assert response.status == 400


async def test_the_limiter_hears_of_every_call_and_429_but_never_of_the_key():
    heard = []

    class Limiter(LocalRateLimiter):
        async def acquire(self, key, requests_per_minute):
            heard.append((key, requests_per_minute))
            await asyncio.sleep(0.05)

        async def throttled(self, key, seconds):
            heard.append((key, seconds))

    model = ModelAccess(model=MODELS["chat"], requests_per_minute=30)
    with MockProvider(SCRIPT, faults={1: Fault(429, retry_after=0.01)}) as provider:
        async with serving(model, provider.environ, limiter=Limiter()) as rig:
            await rig.complete()
    assert [value for _, value in heard] == [30, 0.01, 30]
    assert KEY not in str(heard)
    assert rig.session.waited_s >= 0.1
