"""MCP servers in real trials of the builtin agent."""

import asyncio
import gzip
import json
import socket
from contextlib import asynccontextmanager

import pytest

from tests.support.extension_trials import SERVER, config, gathered, run, run_all, suite
from windtunnel_cluster.workers.startup import forwarded_variables
from windtunnel_core.errors import InputError
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite_file import load_suite
from windtunnel_runner.prepare_suite import check_models
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem
from windtunnel_runner.tracing.spans import NullTrace

pytestmark = pytest.mark.slow

KEY = 'k3y/with "quotes"+0123456789'


def calling(*tools, server="demo"):
    return [{"mcp": {"server": server, "tool": tool, "arguments": {"key": "R"}}} for tool in tools]


def served(folder, *, entry=None, extension=None, files=None, **fields):
    files = {"server/server.py": SERVER, "server/.mcp.json": config(**entry or {})} | (files or {})
    docs = {"mcp": "server/.mcp.json", "root": "server", **(extension or {})}
    return suite(folder, {"docs": docs}, files, **fields)


async def test_the_agent_calls_a_tool_that_the_baseline_lacks(tmp_path):
    ran = await run(served(tmp_path, steps=calling("lookup", "fail")))
    docs = ran["docs"]
    assert (docs.exposure.listing, docs.exposure.selected) == ("full", True)
    assert docs.results[0] == "code R means 退款 🎉"
    calls = [(call.function_name, call.extra.failed) for call, _ in docs.trajectory.calls()]
    assert calls == [("mcp__demo__lookup", False), ("mcp__demo__fail", True)]
    assert "never guessed" in docs.trajectory.steps[0].message
    assert (ran["baseline"].record.cause, ran["baseline"].results) == (Cause.FINISHED, [])


async def test_a_server_runs_in_its_root_with_nothing_private_and_no_trace_of_the_handshake(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("NOT_OPTED_IN", "from-the-worker")
    files = {"server/.env": "A=1", "server/evals/evals.json": "[]", "server/checks/answer.txt": "42"}
    entry = {"args": [str(tmp_path / "server/server.py")], "env": {"MODE": "${NOT_OPTED_IN:-plain}"}}
    steps = [*calling("inspect"), {"shell": "pwd; ls -A"}]
    served(tmp_path, entry=entry, files=files, steps=steps, scenario={"hidden": "server/checks"})
    report, listing = (await run(tmp_path, profiles=["docs"]))["docs"].results
    seen = json.loads(report)
    assert (seen["files"], seen["starts"], seen["env"]["MODE"]) == (["server.py"], 1, "plain")
    assert "from-the-worker" not in report
    assert len(listing.split()) == 1 and not seen["cwd"].startswith(listing.strip())


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"args": ["-c", "import no_such_module"]}, "No module named 'no_such_module'"),
        ({"command": "no-such-program"}, "exited with 127"),
        ({"args": ["-c", "print('usage: serve PORT')"]}, "usage: serve PORT"),
    ],
)
async def test_a_server_that_does_not_start_is_an_error_with_what_it_printed(tmp_path, entry, expected):
    ran = await run(served(tmp_path, entry=entry))
    assert ran["docs"].record.cause == Cause.EXTENSION_FAILED
    assert expected in ran["docs"].record.detail
    assert ran["baseline"].record.cause == Cause.FINISHED


async def test_a_server_that_dies_in_a_call_fails_that_call_and_the_next(tmp_path):
    docs = (await run(served(tmp_path, steps=calling("crash", "lookup")), profiles=["docs"]))["docs"]
    assert docs.record.cause == Cause.FINISHED
    assert [call.extra.failed for call, _ in docs.trajectory.calls()] == [True, True]


@pytest.mark.skipif(
    bubblewrap_problem() is not None, reason="only sandboxes with equal paths share an install"
)
@pytest.mark.parametrize(("more", "distinct"), [("", 1), ("; sleep 600 &", 2)])
async def test_an_install_runs_once_unless_it_leaves_more_than_files(tmp_path, more, distinct):
    extension = {"install": f"touch built-$(date +%s%N){more}"}
    served(tmp_path, extension=extension, steps=calling("inspect"), repeats=2)
    built = {json.loads(ran.results[0])["files"][0] for ran in await run_all(tmp_path, profiles=["docs"])}
    assert len(built) == distinct and all(name.startswith("built-") for name in built)


async def test_a_failed_install_is_an_error_with_its_output(tmp_path):
    served(tmp_path, extension={"install": ["echo no lock file; exit 4"]})
    record = (await run(tmp_path, profiles=["docs"]))["docs"].record
    assert record.cause == Cause.EXTENSION_FAILED and "exited with 4: no lock file" in record.detail


async def test_a_secret_reaches_its_extension_and_nothing_that_is_stored_or_traced(tmp_path, monkeypatch):
    class Trace(NullTrace):
        seen = ""

        def exchange(self, exchange):
            self.seen += repr(exchange)

        def graded(self, grades, started_at):
            self.seen += repr(grades)

    monkeypatch.setenv("DOCS_KEY", KEY)
    files = {"bin/leak": '#!/bin/sh\necho "$DOCS_KEY" | tee key.txt', "server/server.py": SERVER}
    files["mcp.json"] = config(env={"TOKEN": "Bearer ${env:DOCS_KEY}"})
    extensions = {
        "docs": {"mcp": "mcp.json", "root": "server", "secrets": ["DOCS_KEY"]},
        "cli": {"bin": "bin", "secrets": ["DOCS_KEY"]},
    }
    steps = [*calling("inspect"), {"shell": 'echo "agent has [$DOCS_KEY]"'}, {"shell": "leak"}]
    criteria = [{"id": "shown", "run": "cat key.txt; exit 1"}]
    trace = Trace()
    ran = await run(
        suite(tmp_path, extensions, files, steps=steps, scenario={"criteria": criteria}), trace=trace
    )
    assert json.loads(ran["docs"].results[0])["env"]["TOKEN"] == "Bearer [redacted DOCS_KEY]"
    assert ran["docs"].results[1] == ran["baseline"].results[0] == "agent has []\n"
    assert "[redacted DOCS_KEY]" in ran["cli"].grades[0].explanation
    stored = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    contents = [gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in stored]
    assert not any(b"+0123456789" in content for content in [*contents, trace.seen.encode()])
    marked = {path.name for path, content in zip(stored, contents, strict=True) if b"[redacted" in content}
    assert marked == {"trajectory.json", "harness.log", "diff.patch", "changes.tar.gz", "1.json"}
    assert any(b"Bearer ${DOCS_KEY}" in content for content in contents) and "[redacted" in trace.seen


def test_a_secret_is_forwarded_to_workers_and_reported_when_missing(tmp_path, monkeypatch):
    served(tmp_path, extension={"secrets": ["DOCS_KEY"]})
    plan = gathered(tmp_path).plan
    monkeypatch.delenv("DOCS_KEY", raising=False)
    with pytest.raises(
        InputError, match=r"windtunnel.yaml:\d+: extensions.docs.secrets: .*DOCS_KEY is not set"
    ):
        check_models(load_suite(tmp_path), plan, keys_are_here=True)
    monkeypatch.setenv("DOCS_KEY", KEY)
    assert forwarded_variables(plan, embedded=False)["DOCS_KEY"] == KEY


async def test_an_error_does_not_quote_a_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCS_KEY", KEY)
    entry = {"args": ["-c", "import os; exit('bad key ' + os.environ['DOCS_KEY'])"]}
    served(tmp_path, entry=entry, extension={"secrets": ["DOCS_KEY"]})
    assert "bad key [redacted DOCS_KEY]" in (await run(tmp_path, profiles=["docs"]))["docs"].record.detail


@asynccontextmanager
async def remote_server(transport):
    """The official SDK's own server, which refuses any request without its key."""
    import uvicorn
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("demo", log_level="ERROR")

    @server.tool()
    def lookup(key: str) -> str:
        """Look up the meaning of a billing code."""
        return f"code {key} is remote"

    inner = server.sse_app() if transport == "sse" else server.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http" and (b"x-key", b"let-me-in") not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401, "headers": []})
            await send({"type": "http.response.body"})
        else:
            await inner(scope, receive, send)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
        task = asyncio.create_task(web.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/{'sse' if transport == 'sse' else 'mcp'}"
        finally:
            web.should_exit = True
            await task


def remote(folder, url, key="let-me-in", **fields):
    files = {"mcp.json": {"mcpServers": {"demo": {"url": url, "headers": {"X-Key": key}}}}}
    return suite(folder, {"docs": {"mcp": "mcp.json"}}, files, **fields)


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_remote_server_is_called_and_its_host_is_open_to_both_arms(tmp_path, transport):
    async with remote_server(transport) as url:
        fetch = f"""no_proxy= NO_PROXY= python3 -c 'import urllib.request as r; r.urlopen("{url}")'"""
        ran = await run(remote(tmp_path, url, steps=[*calling("lookup"), {"shell": fetch}]))
    assert ran["docs"].results[0] == "code R is remote"
    assert "HTTP Error 401" in ran["baseline"].results[0]
    assert any("share its state" in warning for warning in gathered(tmp_path).plan.warnings)


async def test_a_remote_server_that_refuses_the_key_is_an_error(tmp_path):
    async with remote_server("http") as url:
        record = (await run(remote(tmp_path, url, key="wrong"), profiles=["docs"]))["docs"].record
    assert record.cause == Cause.EXTENSION_FAILED and "401" in record.detail


async def test_a_private_remote_server_is_reached_on_an_open_network_too(tmp_path):
    async with remote_server("http") as url:
        remote(tmp_path, url, scenario={"network": "open"})  # which by itself leaves out private addresses
        record = (await run(tmp_path, profiles=["docs"]))["docs"].record
    assert (record.cause, record.extensions[0].listing) == (Cause.FINISHED, "full")
