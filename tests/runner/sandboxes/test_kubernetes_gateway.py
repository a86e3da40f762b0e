"""How pods reach the gateway, and how a harness gets into a scenario's image."""

import asyncio
import hashlib
import json
import os
import random

import pytest
from aiohttp import web

from tests.support.kubernetes_cluster import BUSYBOX, DEBIAN, HARNESSES, InNamespace, require_images, spec
from tests.support.sandbox_contract import Greeter, fetch, output, run, streams
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_core.sandbox import HarnessProgram
from windtunnel_core.suite.environment import Platform
from windtunnel_runner.sandboxes.remote import relay

pytestmark = [pytest.mark.cluster, pytest.mark.soak]

CLAUDE = HarnessProgram("claude-code", "claude", "npm install -g @anthropic-ai/claude-code")
BIG = random.Random(0).randbytes(12 << 20)
# One client never reads its answer, while eight others each send and fetch megabytes.
TRAFFIC = """
import concurrent.futures, hashlib, os, socket, sys, urllib.request as r
url = sys.argv[1]
idle = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
idle.sendall(b"GET /big HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n")
def echo(_):
    data = os.urandom(2 << 20)
    return r.urlopen(url + "/echo", data).read() == data
print(all(concurrent.futures.ThreadPoolExecutor(8).map(echo, range(8))))
print(hashlib.sha256(r.urlopen(url + "/big").read()).hexdigest())
"""


async def answer(request):
    if request.path == "/big":
        return web.Response(body=BIG)
    body = await request.content.read()
    if request.path != "/v1/messages":
        return web.Response(body=body or b"hello")
    message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": []}
    usage = {"input_tokens": 1, "output_tokens": 1}
    events = [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {
            "type": "content_block_delta",
            "index": 0,
            "delta": {"type": "text_delta", "text": "scripted reply"},
        },
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return web.Response(text=text, content_type="text/event-stream")


class TestDirect(InNamespace):
    @pytest.fixture
    def settings(self):
        return {"gateway_host": os.environ["TESTCLUSTER_HOST_IP"], "gateway_ports": range(21870, 21872)}

    async def test_each_pod_has_its_own_port_of_the_range_until_it_stops(self, kind, namespace):
        first, second = sandboxes = [kind.create(spec(gateway=Greeter)) for _ in range(2)]
        mine, theirs = [
            info.gateway_url for info in await asyncio.gather(*(each.start() for each in sandboxes))
        ]
        assert {mine[-5:], theirs[-5:]} == {"21870", "21871"}
        assert (await run(first, fetch(f"{theirs}/"))).exit_code not in (0, None)
        await first.stop(keep_files=True)
        assert await output(first, fetch(f"{mine}/x")) == "hello /x"
        with pytest.raises(AttemptError, match="GATEWAY_PORTS"):
            await kind.create(spec(gateway=Greeter)).start()
        await second.stop()
        assert (await kind.create(spec(gateway=Greeter)).start()).gateway_url == theirs


class TestWithHarnessImage(InNamespace):
    @pytest.fixture
    def settings(self):
        require_images(DEBIAN, HARNESSES)
        return {"image": DEBIAN, "harness_image": HARNESSES}

    @pytest.mark.parametrize("program", ["python3", relay.COPIED_NODE])
    async def test_the_relay_carries_many_streams_and_comes_back_when_killed(
        self, kind, program, monkeypatch
    ):
        monkeypatch.setattr(relay, "RELAY_PROGRAMS", [program])
        harness = None if program == "python3" else CLAUDE
        sandbox = kind.create(spec(gateway=web.Server(answer), harness=harness))
        url = (await sandbox.start()).gateway_url
        said = await output(sandbox, ["python3", "-c", TRAFFIC, url])
        assert said.split() == ["True", hashlib.sha256(BIG).hexdigest()]
        assert await sandbox.stop(keep_files=True) is False
        await output(sandbox, ["pkill", "-9", "-f", f"^{program}"])
        assert await output(sandbox, f"until curl -s {url}; do sleep 0.1; done") == "hello"

    @pytest.mark.slow
    async def test_the_real_claude_code_reaches_its_model_through_the_relay(self, kind, monkeypatch):
        monkeypatch.setattr(relay, "RELAY_PROGRAMS", [relay.COPIED_NODE])
        sandbox = kind.create(spec(gateway=web.Server(answer), harness=CLAUDE))
        info = await sandbox.start()
        assert await sandbox.download(info.home) == await sandbox.download(info.temp) == {}
        env = {
            "ANTHROPIC_BASE_URL": info.gateway_url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        process = await sandbox.exec(["claude", "-p", "--dangerously-skip-permissions", "hi"], env=env)
        assert (await streams(process))[0].strip() == b"scripted reply"
        assert await output(sandbox, "ls /opt/windtunnel/harnesses") == "claude-code\n"
        assert (await run(sandbox, "touch /opt/windtunnel/x")).exit_code == 1

    async def test_an_image_that_cannot_run_the_harness_is_refused_by_name(self, kind, namespace):
        with pytest.raises(AttemptError, match=f"{BUSYBOX} cannot run claude-code") as caught:
            await kind.create(spec(harness=CLAUDE, platform=Platform(image=BUSYBOX))).start()
        assert caught.value.cause == Cause.IMAGE_UNAVAILABLE
        assert namespace.pods() == []

    async def test_a_harness_that_neither_image_has_is_named(self, kind):
        with pytest.raises(AttemptError, match=f"{DEBIAN} has no `other`.*{HARNESSES}.*get-other"):
            await kind.create(spec(harness=HarnessProgram("other", "other", "get-other"))).start()
