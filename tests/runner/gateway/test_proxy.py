"""Every connection here goes to a server that the test itself started on loopback."""

import asyncio
import base64
import os
import shutil
import socket
import sys
from contextlib import asynccontextmanager
from ipaddress import ip_address

import pytest

from tests.support.gateway_session import SCRIPT, request_for, serving
from windtunnel_core.suite.environment import AllowedHosts
from windtunnel_runner.gateway.proxy import server as proxy
from windtunnel_runner.scripted.script import parse_script

BODY = b"1" * 40 + b"\trefs/heads/main\n"  # a page that git can read
PAGE = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)


@pytest.fixture
async def rig():
    async with serving("scripted/a.yaml", script=parse_script(SCRIPT, "a.yaml")) as rig:
        yield rig


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """Names under .test are on loopback, and no other is found."""
    asked = []

    async def resolve(destination):
        asked.append(destination.host)
        if destination.host.endswith(".test") or destination.host == "127.0.0.1":
            return [ip_address("127.0.0.1")]
        raise socket.gaierror("no such name")

    monkeypatch.setattr(proxy, "resolve", resolve)
    return asked


@asynccontextmanager
async def site():
    """Answers every request head, and keeps them."""
    heads = []

    async def serve(reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                heads.append(head.decode())
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n" if head.startswith(b"CONNECT") else PAGE)
        except (EOFError, ConnectionError):
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield server.sockets[0].getsockname()[1], heads


@asynccontextmanager
async def asking(rig, line, token=None, then=b""):
    login = base64.b64encode(f"windtunnel:{token or rig.session.token}".encode()).decode()
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    writer.write(f"{line} HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\n".encode() + then)
    try:
        yield int((await reader.readuntil(b"\r\n\r\n")).split()[1]), reader, writer
    finally:
        writer.close()


async def status_of(rig, line, token=None):
    async with asking(rig, line, token) as (status, _, _):
        return status


async def test_by_default_nothing_is_reached_or_even_looked_up(rig, lookups):
    async with site() as (port, heads):
        assert await status_of(rig, f"CONNECT site.test:{port}") == 403
        assert await status_of(rig, f"GET http://SITE.test.:{port}/") == 403
    assert (heads, lookups, rig.session.refused_hosts) == ([], [], [f"site.test:{port}"])


@pytest.mark.parametrize("network", ["open", AllowedHosts(allow=["*.test"])])
async def test_a_server_on_the_host_is_refused_unless_listed(rig, network):
    rig.session.network = network
    async with site() as (port, heads):
        assert await status_of(rig, f"GET http://127.0.0.1:{port}/") == 403
        assert await status_of(rig, f"CONNECT site.test:{port}") == 403
    assert heads == []


async def test_a_listed_host_gets_one_request_without_the_token(rig, lookups):
    rig.session.network = AllowedHosts(allow=["site.test"])
    async with site() as (port, heads):
        line = f"GET http://site.test:{port}/a?b=c"
        assert await status_of(rig, line, token="other") == 407
        async with asking(rig, line, then=b"GET /second HTTP/1.1\r\n\r\n") as (_, reader, writer):
            writer.write_eof()
            assert await reader.read() == BODY
    assert heads == [f"GET /a?b=c HTTP/1.1\r\nHost: site.test:{port}\r\nConnection: close\r\n\r\n"]
    assert lookups == ["site.test"]


async def test_a_new_policy_ends_only_the_tunnels_that_it_forbids(rig):
    rig.session.network = AllowedHosts(allow=["a.test", "b.test"])
    async with (
        site() as (port, _),
        asking(rig, f"CONNECT a.test:{port}") as (_, kept, to_kept),
        asking(rig, f"CONNECT b.test:{port}") as (_, ended, _),
    ):
        await status_of(rig, f"CONNECT c.test:{port}")
        rig.session.network = AllowedHosts(allow=["a.test"])
        assert (await ended.read(), rig.session.refused_hosts) == (b"", [])
        to_kept.write(b"GET / HTTP/1.1\r\n\r\n")
        assert await kept.readexactly(len(PAGE)) == PAGE
        await rig.session.close()
        assert await kept.read() == b""


async def test_the_workers_own_proxy_is_used_with_its_own_login():
    async with site() as (port, heads):
        environ = dict.fromkeys(["HTTPS_PROXY", "http_proxy"], f"http://me:pw@127.0.0.1:{port}")
        async with serving(environ=environ) as rig:
            rig.session.network = "open"
            assert await status_of(rig, "CONNECT outside.invalid:443") == 200
            assert await status_of(rig, "GET http://outside.invalid/a") == 200
            assert await status_of(rig, f"CONNECT site.test:{port}") == 403
    assert [head.split()[1] for head in heads] == ["outside.invalid:443", "http://outside.invalid:80/a"]
    assert all(head.count("Proxy-Authorization") == head.count("Basic bWU6cHc=") == 1 for head in heads)


async def test_an_unknown_name_and_a_malformed_request_are_explained(rig):
    rig.session.network = "open"
    assert await status_of(rig, "CONNECT nowhere.invalid:443") == 502
    for line in ("CONNECT a.test:99999", "GET ftp://a.test/", "GET nonsense"):
        assert await status_of(rig, line) == 400


async def test_a_client_that_ignores_no_proxy_still_reaches_the_model(rig):
    path, body = request_for("chat", "scripted")
    async with rig.post(path, json=body, proxy=rig.session.proxy_env(rig.url)["HTTP_PROXY"]) as response:
        assert response.status == 200


FETCH = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
CLIENTS = {
    "curl": ["curl", "-s"],
    "curl-tunnel": ["curl", "-s", "--proxytunnel"],
    "urllib": [sys.executable, "-c", FETCH],
    "git": ["git", "ls-remote"],
    "npm": ["npm", "ping", "--no-update-notifier", "--registry"],
    "pip": ["pip", "--disable-pip-version-check", "index", "versions", "a", "--trusted-host=site.test", "-i"],
}


@pytest.mark.slow
@pytest.mark.parametrize("client", CLIENTS)
async def test_real_clients_find_the_proxy_in_its_variables(rig, client, tmp_path):
    if not shutil.which(CLIENTS[client][0]):
        pytest.skip(f"{client} is not installed")
    rig.session.network = AllowedHosts(allow=["site.test"])
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    async with site() as (port, heads):
        command = [*CLIENTS[client], f"http://site.test:{port}/"]
        process = await asyncio.create_subprocess_exec(
            *command, env=env | rig.session.proxy_env(rig.url), cwd=tmp_path
        )
        await process.wait()
    assert heads
    assert process.returncode == 0 or client in ("npm", "pip")  # the page is no registry's
