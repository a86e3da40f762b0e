"""MCP configurations, in every client's shape and as editors save them."""

import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.extension_trials import gathered, suite, trial_ids
from windtunnel_core.errors import InputError
from windtunnel_core.extensions.loadout import McpServer
from windtunnel_core.mcp_config import expand, read_config

SAMPLES = Path(__file__).parents[3] / "shared/samples"
ENTRY = '{"command": "node", "args": ["a.js", 1.10], "env": {"N": "é"}}'
LOCAL = McpServer("docs", "stdio", "node", ("a.js", "1.10"), {"N": "é"})
ROOT = "${CLAUDE_PLUGIN_ROOT}"


def servers(folder, text, name="mcp.json", files=None, **fields):
    suite(folder, {"docs": {"mcp": name, **fields}}, {name: text} | (files or {}))
    return gathered(folder).loadouts["docs"].mcp_servers


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mcp.json", f'{{"mcpServers": {{"docs": {ENTRY}}}}}'),
        ("mcp.json", f'{{"docs": {ENTRY}}}'),
        ("mcp.json", ENTRY),
        ("mcp.json", f'// ours\r\n{{"inputs": [], /* a, */ "servers": {{"docs": {ENTRY},}},}}'),
        ("settings.json", f'{{"editor.tabSize": 2, "mcp": {{"servers": {{"docs": {ENTRY}}}}}}}'),
        ("mcp.json", '{"MCPServers": {"docs": {"Command": "node a.js 1.10", "ENV": {"N": "é"}}}}'),
        ("opencode.json", '{"mcp": {"docs": {"type": "local", '
         '"command": ["node", "a.js", "1.10"], "environment": {"N": "é"}}}}'),
        ("config.toml", 'a = 1\n[mcp_servers.docs]\ncommand = "node"\nargs = ["a.js", 1.10]\nenv.N = "é"'),
        ("mcp.yaml", "mcpServers:\n- name: docs\n  command: node\n  args: [a.js, 1.10]\n  env: {N: é}"),
    ],
)  # fmt: skip
def test_every_shape_gives_the_same_server(tmp_path, name, text, encoding):
    assert servers(tmp_path, text.encode(encoding), name) == (LOCAL,)


@pytest.mark.parametrize(
    ("file", "entry", "transport"),
    [
        ("mcp.json", {"url": "https://a.test/mcp"}, "http"),
        ("mcp.json", {"url": "https://a.test/sse"}, "sse"),
        ("mcp.json", {"type": "streamable-http", "url": "https://a.test/sse"}, "http"),
        (".gemini/settings.json", {"httpUrl": "https://a.test/x"}, "http"),
        (".gemini/settings.json", {"url": "https://a.test/x"}, "sse"),
    ],
)
def test_a_remote_servers_transport_follows_its_client(file, entry, transport):
    assert read_config(json.dumps({"mcpServers": {"a": entry}}), file, "x").servers[0].transport == transport


@pytest.mark.parametrize("written", ["${KEY}", "${env:KEY}", "{env:KEY}", "$KEY", "${input:key}"])
def test_every_spelling_of_a_variable_is_stored_unexpanded(tmp_path, monkeypatch, written):
    monkeypatch.setenv("KEY", "its-real-value")
    assert servers(tmp_path, {"command": "x", "env": {"A": written}}, secrets=["KEY"])[0].env == {
        "A": "${KEY}"
    }


def test_codex_names_the_variable_of_its_token():
    text = '[mcp_servers.a]\nurl = "https://a.test"\nbearer_token_env_var = "KEY"'
    assert read_config(text, "config.toml", "x").servers[0].headers == {"Authorization": "Bearer ${KEY}"}


def test_a_default_stands_in_for_a_missing_value_and_values_are_not_expanded_again():
    assert expand("${A:-x} ${B:-${C}} ${D:-}.", {"A": "${C}", "C": "c"}) == "${C} c ."


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "no MCP server"),
        ('{"mcpServers": {}}', "no MCP server"),
        ('{"name": "a-package", "scripts": {"start": "x"}}', "no MCP server"),
        ('{"mcpServers": {"a": {"command": "x", "disabled": true}}}', "every server in it is disabled"),
        ('{"mcpServers": {\n"a": {"args": []}}}', r"mcp.json:2: server 'a': it has no `command` or `url`"),
        ('{"mcpServers": {\n\n"a": {"command" "x"}}}', r"mcp.json:3: not valid JSON"),
        ('{"a": {"command": "x"}, "a": {"command": "y"}}', "'a' appears twice"),
        ('{"a": {"type": "ws", "url": "ws://a.test"}}', "transport 'ws' is not supported"),
        ('{"a": {"url": "a.test/mcp"}}', "not an HTTP address"),
        ('{"a": {"command": "x", "args": ["${HOSTNAME}"]}}', r"(?s)yaml:\d+: .*add `secrets: \[HOSTNAME\]`"),
        pytest.param("[" * 50_000, "nests too deeply", id="deep"),
    ],
)
def test_a_bad_configuration_is_refused_with_its_cause(tmp_path, text, expected):
    with pytest.raises(InputError, match=expected):
        servers(tmp_path, text)


def test_what_is_not_carried_over_is_named(tmp_path):
    entry = {
        "command": "x",
        "args": ["a.js"],
        "excludeTools": ["drop"],
        "env": {"API_KEY": "0123456789abcdef"},
    }
    servers(tmp_path, {"my docs": entry}, files={"a.js": ""})
    warnings = " ".join(gathered(tmp_path).plan.warnings)
    assert all(word in warnings for word in ("excludeTools", "my-docs", "looks like a key", "set `root`"))


def test_paths_into_the_root_follow_it_and_others_mean_the_trials_workspace(tmp_path):
    args = [
        f"{tmp_path}/srv/a.js",
        f"{tmp_path}/srv2",
        "${workspaceFolder}/srv/b.js",
        "${workspaceFolder}/db",
    ]
    text = {"servers": {"docs": {"command": "node", "args": args}}}
    (server,) = servers(tmp_path, text, ".vscode/mcp.json", {"srv/a.js": ""}, root="srv")
    assert server.args == (f"{ROOT}/a.js", f"{tmp_path}/srv2", f"{ROOT}/b.js", "${workspaceFolder}/db")
    assert server.cwd == ROOT


def test_a_trials_id_follows_content_and_never_a_path(tmp_path):
    def ids(folder, code="one", **fields):
        text = {"command": "node", "args": [str(tmp_path / folder / "srv/a.js")]}
        servers(tmp_path / folder, text, "srv/mcp.json", {"srv/a.js": code}, root="srv", **fields)
        return trial_ids(tmp_path / folder)

    first = ids("here")
    assert ids("elsewhere") == first
    for changed in (ids("a", code="two"), ids("b", install="npm ci"), ids("c", secrets=["KEY"])):
        assert changed["docs"] != first["docs"] and changed["baseline"] == first["baseline"]
    assert ids("d", hosts=["a.test"])["baseline"] != first["baseline"]


KEYS = st.sampled_from(["mcpServers", "mcp", "a", "command", "args", "env", "url", "type", "headers", "cwd"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=8) | st.just("http://a.test"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=10,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(VALUES)
def test_any_document_gives_servers_or_a_message(document):
    try:
        found = read_config(json.dumps(document), "mcp.json", "docs").servers
    except InputError as error:
        assert error.problems[0].file == "mcp.json"
    else:
        assert found and all(server.command or server.url for server in found)


def samples(folder):
    return pytest.mark.parametrize("path", sorted(SAMPLES.glob(f"{folder}/*")), ids=lambda path: path.name)


@samples("mcp")
def test_a_public_configuration_loads(tmp_path, path):
    (server,) = servers(tmp_path, path.read_bytes(), f"server/{path.name}")
    assert (server.command or server.url) in path.read_text(encoding="utf-8")


@samples("skills")
def test_a_public_skill_loads_with_its_original_bytes(tmp_path, path):
    suite(tmp_path, {"it": {"skill": "it"}}, {"it/SKILL.md": path.read_bytes()})
    found = gathered(tmp_path)
    (skill,) = found.loadouts["it"].skills
    assert skill.files["SKILL.md"].data == path.read_bytes() and skill.body.strip()
    assert skill.description or "no front matter" in found.plan.warnings[0]
