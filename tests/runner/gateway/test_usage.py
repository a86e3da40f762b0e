import pytest

from tests.provider import Fault, MockProvider
from tests.support.gateway_session import APIS, MODELS, SCRIPT, reply_in, serving
from windtunnel_core.suite.target import ModelAccess, Price
from windtunnel_core.usage import Spend, Usage
from windtunnel_runner.scripted.script import parse_script

every_protocol = pytest.mark.parametrize("protocol", APIS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@every_protocol
@streamed_or_not
async def test_equal_work_gives_equal_buckets(protocol, stream):
    written = 0 if protocol == "gemini" else 300  # Gemini reports no cache writes
    usage = Usage(input=100, cache_read=2000, cache_write=written, output=40)
    with MockProvider(SCRIPT, faults={1: Fault(usage=usage)}) as provider:
        async with serving(MODELS[protocol], provider.environ) as rig:
            status, content = await rig.ask(protocol, stream)
    assert status == 200
    (exchange,) = rig.session.exchanges
    assert exchange.reply == reply_in(protocol, content, stream)
    assert exchange.reply.usage == usage
    assert exchange.reply.tool_calls[0].arguments == {"command": "echo 你好 🙂"}
    assert (exchange.model, exchange.translated) == (MODELS[protocol], False)
    assert rig.session.spend.tokens == usage.total


@every_protocol
@streamed_or_not
async def test_missing_usage_is_unknown_and_not_zero(protocol, stream):
    with MockProvider(SCRIPT, faults={1: Fault(no_usage=True)}) as provider:
        async with serving(MODELS[protocol], provider.environ) as rig:
            await rig.ask(protocol, stream)
    (exchange,) = rig.session.exchanges
    assert (exchange.reply.usage, exchange.cost_usd) == (None, None)
    assert rig.session.spend == Spend(unmetered_calls=1)


async def test_a_script_answers_alike_in_every_protocol_and_to_any_name():
    async with serving("scripted/a.yaml", script=parse_script(SCRIPT, "a.yaml")) as rig:
        replies = [
            reply_in(protocol, (await rig.ask(protocol, stream, model="anything"))[1], stream)
            for protocol in APIS
            for stream in (False, True)
        ]
        replies.append(await rig.complete())
    assert rig.session.model_name == "scripted"
    assert replies[0].usage.input > 10
    assert all((r.usage, r.tool_calls) == (replies[0].usage, replies[0].tool_calls) for r in replies)
    assert rig.session.spend == Spend(tokens=9 * replies[0].usage.total, unpriced_calls=9)


async def test_each_bucket_is_priced_at_its_own_rate():
    usage = Usage(input=1000, cache_read=2000, cache_write=3000, output=4000)
    model = ModelAccess(model="openai/local", price=Price(input=1, output=10, cache_read=0))
    seen = []
    with MockProvider(SCRIPT, faults={1: Fault(usage=usage)}) as provider:
        async with serving(model, provider.environ, on_exchange=seen.append) as rig:
            await rig.complete()
    assert rig.session.spend.usd == pytest.approx(0.001 + 0 + 0.003 + 0.04)
    assert seen == rig.session.exchanges


async def test_requests_share_the_history_that_they_repeat():
    async with serving("scripted/a.yaml", script=parse_script(SCRIPT, "a.yaml")) as rig:
        await rig.ask()
        await rig.ask()
    first, second = (exchange.request for exchange in rig.session.exchanges)
    assert first.messages[1] is second.messages[1]
    assert first.tools[0] is second.tools[0]
