"""A translated call streams, and the official clients read it as they read the whole reply."""

import asyncio

import pytest

from tests.gateway.clients import read_with_client
from tests.gateway.hosted import MODELS, Turn, hosting
from tests.gateway.rig import WIRES, serving

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*`ReadOnly` qualifier")]

PASSED_THROUGH = {("chat", "openai"), ("messages", "anthropic"), ("gemini", "gemini")}
PAIRS = [(ours, host) for ours in WIRES for host in MODELS if (ours, host) not in PASSED_THROUGH]
every_pair = pytest.mark.parametrize(("protocol", "host"), PAIRS)

TEXT = "I will list the files, 你好 🙂, and then stop."
THINKING = "The user wants a fix.\nLook around first."
CALLS = [("bash", {"command": 'ls "a b" 你好'}), ("bash", {}), ("bash", {"command": "pwd"})]


@every_pair
@pytest.mark.parametrize(
    "turn",
    [Turn(TEXT, THINKING, CALLS), Turn(TEXT), Turn(TEXT, cut_short=True)],
    ids=["calls", "text", "cut"],
)
async def test_a_stream_reads_as_the_whole_reply_and_starts_before_the_provider_ends(protocol, host, turn):
    first_token = asyncio.Event()

    async def wait_for_the_client():
        await asyncio.wait_for(first_token.wait(), 30)

    async with hosting([Turn(**vars(turn) | {"before_end": wait_for_the_client})]) as hosted:
        async with serving(hosted.access(host), hosted.environ) as rig:
            whole = await read_with_client(rig, protocol, stream=False)
            first_token.clear()
            streamed = await read_with_client(rig, protocol, stream=True, on_token=first_token.set)
    assert streamed == whole
    assert (whole.text, whole.reasoning, whole.calls) == (turn.text, turn.thinking, turn.calls)
    assert turn.cut_short == (whole.stop in ("max_tokens", "length", "incomplete", "MAX_TOKENS"))
    usage = hosted.calls[-1].usage
    assert whole.usage == (usage["fresh"] + usage["read"] + usage["write"], usage["read"], usage["output"])
    assert len(hosted.calls) == 2
    for reply in (exchange.reply for exchange in rig.session.exchanges):
        assert (reply.usage.prompt, reply.usage.cache_read, reply.usage.output) == whole.usage
        assert (reply.text, reply.reasoning, len(reply.tool_calls)) == (
            turn.text,
            turn.thinking,
            len(turn.calls),
        )
