"""Where Bedrock, Vertex and Azure differ on the wire from the makers of their models."""

import pytest

from tests.support.gateway_session import APIS
from tests.support.hosted_providers import (
    CLAUDE_HOSTS,
    CLAUDE_OUTPUT_LIMIT,
    Turn,
    azure_annotation,
    output_limit,
    serving_hosted,
)
from tests.support.official_clients import read_with_client
from windtunnel_core.outcomes import Cause
from windtunnel_runner.gateway.prices import price_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*(`ReadOnly` qualifier|Pydantic serializer)"),
]


@pytest.mark.parametrize("protocol", ["messages", "chat"])  # the others cannot ask for one
@pytest.mark.parametrize("host", ["anthropic", "bedrock", "vertex", "foundry"])
async def test_an_hour_long_cache_write_costs_twice_the_input_price(protocol, host):
    usage = {"fresh": 10, "read": 0, "write": 5000, "hour": 3000, "output": 40}
    async with serving_hosted(host, [Turn("Done.", usage=usage)]) as (rig, hosted):
        for stream in (False, True):
            await rig.ask(protocol, stream)
    price = price_of(hosted.access(host))
    cost = ((10 + 1.25 * 2000 + 2 * 3000) * price.input + 40 * price.output) / 1e6
    assert [exchange.cost_usd for exchange in rig.session.exchanges] == pytest.approx([cost, cost])


@pytest.mark.parametrize("protocol", ["chat", "responses", "gemini"])
@pytest.mark.parametrize("host", CLAUDE_HOSTS)
async def test_claude_may_write_all_that_it_can_where_the_harness_names_no_limit(protocol, host):
    async with serving_hosted(host, [Turn("Done.")]) as (rig, hosted):
        assert (await rig.ask(protocol))[0] == 200
    # The table lacks this model as OpenRouter names it.
    assert output_limit(hosted.calls[0]) >= (32_000 if host == "openrouter" else 64_000)


@pytest.mark.parametrize("host", ["bedrock", "vertex", "foundry", "azure"])
async def test_a_harness_that_asks_for_too_much_output_gets_the_models_limit(host):
    async with serving_hosted(host, [Turn("Done.")]) as (rig, hosted):
        assert (await rig.ask("messages", extra={"max_tokens": 500_000}))[0] == 200
    assert 16_000 < output_limit(hosted.calls[0]) <= (16_384 if host == "azure" else CLAUDE_OUTPUT_LIMIT)


@pytest.mark.parametrize("protocol", APIS)
@pytest.mark.parametrize("deployment", ["gpt-5.1", "team-coder"])
async def test_a_reasoning_model_on_azure_gets_its_output_limit_whatever_its_name(protocol, deployment):
    limit = {
        "responses": {"max_output_tokens": 100},
        "gemini": {"generationConfig": {"maxOutputTokens": 100}},
    }.get(protocol, {"max_tokens": 100})
    async with serving_hosted("azure", [Turn("Done.")], f"azure/{deployment}") as (rig, hosted):
        status, content = await rig.ask(protocol, extra=limit)
    assert (status, hosted.refusals) == (200, []), content
    assert output_limit(hosted.calls[0]) == 100


@pytest.mark.parametrize("protocol", ["chat", "messages", "gemini"])
async def test_azures_filter_stopping_a_stream_is_a_refusal(protocol):
    async def blocked():
        return [azure_annotation("content_filter"), "[DONE]"]

    async with serving_hosted("azure", [Turn("Here is how to do it.", before_end=blocked)]) as (rig, hosted):
        await read_with_client(rig, protocol, stream=True)
    (exchange,) = rig.session.exchanges
    assert (exchange.reply.usage, len(hosted.calls)) == (None, 1)
    assert rig.session.failure.cause == Cause.CONTENT_REFUSED
