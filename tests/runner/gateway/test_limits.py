import asyncio
import gzip
import io
import json
import zlib

import pytest

from tests.provider import Fault, MockProvider
from tests.support.gateway_session import SCRIPT, request_for, serving, until
from windtunnel_core.conversation import Message, Request, ToolCall
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_runner.gateway import delivery, ledger, server
from windtunnel_runner.gateway.protocols import base

PATH, BODY = request_for("chat", "gpt-4o")


async def answer_to(data, headers=None):
    with MockProvider(SCRIPT) as provider:
        async with serving(environ=provider.environ) as rig, rig.post(PATH, headers, data=data) as response:
            return response.status, await response.text()


async def test_an_oversized_request_is_refused_however_it_is_sent(monkeypatch):
    async def in_chunks():
        yield b" " * 2000

    monkeypatch.setattr(server, "MAX_REQUEST_BYTES", 1000)
    assert (await answer_to(io.BytesIO(b" " * 2000)))[0] == 413
    assert (await answer_to(in_chunks()))[0] == 413
    assert (await answer_to(gzip.compress(b" " * 2000), {"content-encoding": "gzip"}))[0] == 413


@pytest.mark.parametrize(
    ("encoding", "compress", "status"),
    [("gzip", gzip.compress, 200), ("Deflate", zlib.compress, 200), ("gzip", bytes, 400), ("br", bytes, 415)],
)
async def test_a_compressed_request_is_read_or_explained(encoding, compress, status):
    data = compress(json.dumps(BODY).encode())
    assert (await answer_to(data, {"content-encoding": encoding}))[0] == status


@pytest.mark.parametrize(
    ("value", "what"),
    [("[" * 150 + "]" * 150, "100 levels"), ("[" + "0," * 1_000_000 + "0]", "1,000,000 commas")],
    ids=["deep", "wide"],
)
async def test_json_past_a_limit_is_refused_by_name(value, what):
    status, text = await answer_to(io.BytesIO(f'{{"messages": [], "metadata": {value}}}'.encode()))
    assert status == 400 and what in text


def test_json_may_nest_up_to_the_limit_and_brackets_in_text_are_no_nesting():
    def nested(levels):
        return ('{"a":' * levels + json.dumps("[" * 200) + "}" * levels).encode()

    assert base.load_json(nested(base.MAX_DEPTH))
    for levels in (base.MAX_DEPTH + 1, 300, 100_000):
        with pytest.raises(base.JsonTooLarge):
            base.load_json(nested(levels))


def test_half_an_emoji_a_bad_byte_and_a_byte_order_mark_are_read_and_written():
    assert base.load_json(b'\xef\xbb\xbf{"a": "x\\ud83d \xff"}') == {"a": "x? \ufffd"}
    assert base.dump_json({"a": "\ud83d é"}) == '{"a":"? é"}'.encode()


async def test_open_requests_share_a_limit_and_give_it_back(monkeypatch):
    monkeypatch.setattr(server, "MAX_HELD_BYTES", len(json.dumps(BODY)) + 10)
    with MockProvider(SCRIPT, faults={1: Fault(stall_s=600)}) as provider:
        async with serving(environ=provider.environ) as rig:
            first = asyncio.create_task(rig.ask())
            await until(lambda: provider.calls)
            assert (await rig.ask())[0] == 429
            first.cancel()
            await until(lambda: rig.session.spend.unmetered_calls)
            assert (await rig.ask())[0] == 200


async def test_a_conversation_past_the_limit_ends_the_attempt(monkeypatch):
    monkeypatch.setattr(ledger, "MAX_CONVERSATION_CHARACTERS", 5000)
    with MockProvider(SCRIPT) as provider:
        async with serving(environ=provider.environ) as rig:
            same = {"messages": [{"role": "user", "content": "a" * 3000}]}
            assert [(await rig.ask(extra=same))[0] for _ in range(3)] == [200] * 3
            assert (await rig.ask(extra={"messages": [{"role": "user", "content": "b" * 3000}]}))[0] == 400
            assert rig.session.stopped.result().cause == Cause.RESOURCE_LIMIT
            with pytest.raises(AttemptError, match="5,000 characters"):
                await rig.complete()
            assert len(provider.calls) == 3


def test_history_is_kept_once_even_where_calls_share_an_id():
    def request():
        return Request("m", [Message("assistant", "", (ToolCall("ls", "ls", {"n": n}),)) for n in range(3)])

    book = ledger.Ledger(lambda _: None)
    first = book.note_request(request())
    book.note_request(Request("m", [Message("user", "Give it a title.")]))
    second = book.note_request(request())
    assert first == request()
    assert all(one is other for one, other in zip(first.messages, second.messages, strict=True))


@pytest.mark.parametrize(("limit", "stream"), [("MAX_REPLY_BYTES", False), ("MAX_EVENT_BYTES", True)])
async def test_an_oversized_reply_is_the_providers_failure(monkeypatch, limit, stream):
    monkeypatch.setattr(delivery, limit, 1000)
    with MockProvider(json.dumps({"steps": [{"say": "a" * 1_500_000}]})) as provider:
        async with serving(environ=provider.environ) as rig:
            assert (await rig.ask(stream=stream))[0] == 400
            assert rig.session.failure.cause == Cause.PROVIDER_FAILED
            assert "is over" in rig.session.failure.detail
