"""The provider is asked for the suite's model, with tools that it accepts, whatever the harness is."""

import asyncio
import json
import re
import shutil
from types import SimpleNamespace

import pytest
from jsonschema import Draft202012Validator

from tests.provider import MockProvider
from tests.support.gateway_session import serving
from tests.support.harness_conformance import SIDE_JOBS
from tests.support.harness_launch import started
from tests.support.provider_replies import chat_call, chat_reply, in_turn, server_of
from windtunnel_core.conversation import ToolDefinition
from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.environment import AllowedHosts
from windtunnel_core.suite.target import Target
from windtunnel_runner.harnesses.builtin_mcp import McpTools, portable_schema
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem

TEXT = {"type": "string"}


def needs(program):
    problem = bubblewrap_problem() or (None if shutil.which(program) else f"{program} is not installed")
    return lambda test: pytest.mark.slow(pytest.mark.skipif(bool(problem), reason=str(problem))(test))


def calling(call):
    return json.dumps({"steps": [{"when": {"prompt": "Delegate it."}, "call": call}]})


async def test_the_first_call_with_tools_shows_the_name_that_stands_for_the_main_model():
    with MockProvider() as provider:
        async with serving("openai/old", provider.environ, helper_models=["small"]) as rig:
            rig.session.expect_substitution()
            statuses = [(await rig.ask(model="small", extra={"tools": []}))[0]]
            statuses += [(await rig.ask(model=name))[0] for name in ("new", "small", "new", "old", "other")]
    assert statuses == [200, 200, 200, 200, 200, 403]
    assert [call.body["model"] for call in provider.calls] == ["small", "old", "small", "old", "old"]


@needs("gemini")
@pytest.mark.parametrize(
    ("model", "helpers"),
    [("gemini-3.1-flash-lite", []), ("gemini-3.5-flash", ["gemini-3.8-flash"])],
    ids=["alone", "beside-its-successor"],
)
async def test_gemini_cli_is_served_the_suites_models_though_it_asks_for_newer_ones(model, helpers):
    target = Target(harness="gemini", model=f"gemini/{model}", helper_models=helpers)
    with MockProvider(calling(SIDE_JOBS["gemini"])) as provider:
        async with started(target, provider) as rig:
            await rig.install(Loadout(), {})
            ending = await rig.ask("Delegate it.")
    assert ending.cause == Cause.FINISHED, ending
    assert rig.session.first_request.model != model
    assert [call.request.model for call in provider.calls] == [model, *(helpers or [model]), model]


@needs("claude")
async def test_claude_codes_web_fetch_needs_no_host_but_the_pages_own():
    visits = []

    def visited(reader, writer):
        visits.append(writer.get_extra_info("sockname"))
        writer.close()

    async with await asyncio.start_server(visited, "127.0.0.2", 0) as site:
        address = "{}:{}".format(*site.sockets[0].getsockname())
        fetch = {"name": "WebFetch", "arguments": {"url": f"https://{address}/", "prompt": "Read it."}}
        with MockProvider(calling(fetch)) as provider:
            async with started(
                Target(harness="claude-code", model="anthropic/claude-sonnet-4-6"), provider
            ) as rig:
                rig.session.network = AllowedHosts(allow=[address])
                await rig.install(Loadout(), {})
                await rig.ask("Delegate it.")
    assert rig.session.refused_hosts == []
    assert visits, rig.context.log.text()[-2000:]


def assert_accepted(schema):
    """The checks that OpenAI, Anthropic and Google name in their refusals."""
    Draft202012Validator.check_schema(schema)
    assert schema["type"] == "object"
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not", "$ref"}
    parts = [schema]
    while parts:
        part = parts.pop()
        if isinstance(part, dict):
            assert part.get("type") != "array" or "items" in part
            assert part.get("type") != "object" or set(part.get("required", ())) <= part["properties"].keys()
        parts += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()


def branch(kind, field):
    return {"properties": {"kind": {"const": kind}, field: TEXT}, "required": ["kind", field]}


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        (None, {}, []),
        ({"type": "object"}, {}, []),
        ({"type": "object", "properties": None, "required": None}, {}, []),
        ({"properties": {"tags": {"type": "array"}}}, {"tags": [1, "a"]}, {"tags": 1}),
        ({"properties": {"headers": {"type": "object"}}}, {"headers": {"a": 1}}, {"headers": 1}),
        ({"properties": {"a": TEXT}, "required": ["a", "gone"]}, {"a": "x"}, {}),
        ({"oneOf": [branch("id", "id"), branch("url", "url")]}, {"kind": "url", "url": "x"}, {"url": "x"}),
        ({"allOf": [branch("id", "id"), {"properties": {"n": TEXT}}]}, {"kind": "id", "id": "x"}, {"n": "x"}),
        (
            {"$ref": "#/$defs/Node", "$defs": {"Node": {"properties": {"next": {"$ref": "#/$defs/Node"}}}}},
            {"next": {"next": {}}},
            [],
        ),
        ({"anyOf": [{"$ref": "#/$defs/A"}], "$defs": {"A": {"anyOf": [{"$ref": "#/$defs/A"}]}}}, {}, []),
        ({"properties": {"at": {"type": "array", "items": [TEXT, TEXT]}}}, {"at": ["a", "b"]}, {"at": [1]}),
        (
            {"properties": {"n": {"minimum": 0, "exclusiveMinimum": True, "required": True}}},
            {"n": 1},
            {"n": 0},
        ),
    ],
)
def test_a_schema_is_rewritten_so_that_providers_accept_it(schema, valid, invalid):
    before = json.dumps(schema)
    portable = portable_schema(schema)
    assert_accepted(portable)
    assert Draft202012Validator(portable).is_valid(valid)
    assert not Draft202012Validator(portable).is_valid(invalid)
    assert json.dumps(schema) == before


def test_a_schema_that_is_accepted_stays_as_it_is():
    properties = {"required": TEXT, "items": {"type": "array", "items": TEXT, "default": None}}
    schema = {
        "type": "object",
        "properties": properties,
        "required": ["items"],
        "additionalProperties": False,
    }
    assert portable_schema(schema) == schema


def connection(*tools):
    async def call(tool, arguments):
        return True, json.dumps([tool, arguments])

    return SimpleNamespace(server=SimpleNamespace(name="graph"), tools=tools, instructions="", call=call)


async def test_claude_gets_argument_names_that_it_accepts_and_the_server_gets_its_own():
    names = ["$top", "_top", "filter[name]", "x" * 70]
    schema = {"type": "object", "properties": dict.fromkeys(names, TEXT), "required": names}
    server = connection(ToolDefinition("users.list", "", schema))
    tools = McpTools([server], "bedrock/us.anthropic.claude-sonnet-4-6")
    function = tools.definitions[0]["function"]
    shown = function["parameters"]["required"]
    assert all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in shown) and function["description"]
    _, result = await tools.call(function["name"], dict(zip(shown, names, strict=True)))
    assert json.loads(result) == ["users.list", dict(zip(names, names, strict=True))]
    assert McpTools([server], "openai/gpt-5.5").definitions[0]["function"]["parameters"] == schema


def test_the_order_of_a_servers_tools_does_not_change_the_prompt():
    tools = [ToolDefinition(name, "Does it.") for name in ("b", "a.x", "a_x")]
    assert McpTools([connection(*tools)]).definitions == McpTools([connection(*tools[::-1])]).definitions


@needs("claude")
async def test_claude_code_shows_the_model_every_result_where_its_server_repeats_a_call_id():
    calls = [chat_call("Bash", {"command": f"echo {word}$((1+1))"}, id="call_0") for word in "ABC"]
    answers = in_turn(*(chat_reply(tool_calls=[call]) for call in calls), chat_reply("Done."))
    async with server_of(answers) as server:
        target = Target(id="target", harness="claude-code", model="hosted_vllm/qwen3", base_url=server.url)
        async with started(target, SimpleNamespace(environ={})) as rig:
            await rig.install(Loadout(), {})
            ending = await rig.ask("Do the task.")
    history = server.calls[-1][1]["messages"]
    assert ending.cause == Cause.FINISHED, ending
    assert [message["content"] for message in history if message["role"] == "tool"] == ["A2", "B2", "C2"]
