"""A session on a loopback port, as a sandbox would serve it, and a client for each protocol."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from windtunnel_core.suite.target import ModelAccess
from windtunnel_runner.gateway.ledger import SpendMeter
from windtunnel_runner.gateway.pipeline import SessionAccess
from windtunnel_runner.gateway.protocols import chat, gemini, messages, responses
from windtunnel_runner.gateway.protocols.base import load_json
from windtunnel_runner.gateway.retries import RetryPolicy
from windtunnel_runner.gateway.session import Gateway, Session

APIS = {api.NAME: api for api in (chat, responses, messages, gemini)}
MODELS = {
    "chat": "openai/gpt-4o",
    "responses": "openai/gpt-4o",
    "messages": "anthropic/claude-sonnet-4-6",
    "gemini": "gemini/gemini-2.5-pro",
}
SCRIPT = "steps: [{shell: echo 你好 🙂}, {say: Finished.}]"
QUICK = RetryPolicy(backoff_s=(0.001, 0.001), outage_backoff_s=())
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


def request_for(protocol, model, stream=False, prompt="Fix it."):
    """The path and body of the same request in each protocol."""
    tool, user = {"name": "bash", "description": "Run it."}, {"role": "user", "content": prompt}
    function, common = {**tool, "parameters": SCHEMA}, {"model": model, "stream": stream}
    if protocol == "chat":
        history = [{"role": "system", "content": "Be brief."}, user]
        tools = [{"type": "function", "function": function}]
        return "/v1/chat/completions", {**common, "messages": history, "tools": tools}
    if protocol == "responses":
        tools = [{"type": "function", **function}]
        return "/v1/responses", {**common, "instructions": "Be brief.", "input": [user], "tools": tools}
    if protocol == "messages":
        body = {"system": "Be brief.", "messages": [user], "tools": [{**tool, "input_schema": SCHEMA}]}
        return "/v1/messages?beta=true", {**common, **body, "max_tokens": 100}
    return f"/v1beta/models/{model}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}", {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [{"role": "user", "parts": [{"text": prompt}]}],
        "tools": [{"functionDeclarations": [function]}],
    }


def reply_in(protocol, content, stream):
    if not stream:
        return APIS[protocol].parse_reply(load_json(content))
    reader = APIS[protocol].read_stream()
    reader.feed(content)
    assert reader.complete
    return reader.reply()


@dataclass
class Rig:
    gateway: Gateway
    session: Session
    port: int
    client: aiohttp.ClientSession

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def post(self, path, headers=None, **options):
        headers = {"authorization": f"Bearer {self.session.token}", **(headers or {})}
        return self.client.post(self.url + path, headers=headers, **options)

    async def ask(self, protocol="chat", stream=False, *, model=None, headers=None, extra=None):
        path, body = request_for(protocol, model or self.session.model_name, stream)
        async with self.post(path, headers, json=body | (extra or {})) as response:
            return response.status, await response.read()

    async def complete(self):
        return await self.session.complete(request_for("chat", self.session.model_name)[1])


@asynccontextmanager
async def serving(model="openai/gpt-4o", environ=None, *, retries=QUICK, limiter=None, budget=None, **access):
    gateway = Gateway(limiter, environ or {}, retries, SpendMeter(budget))
    session = gateway.session(
        SessionAccess(ModelAccess(model=model) if isinstance(model, str) else model, **access)
    )
    server = await asyncio.get_running_loop().create_server(session.connection, "127.0.0.1", 0)
    try:
        async with aiohttp.ClientSession() as client:
            yield Rig(gateway, session, server.sockets[0].getsockname()[1], client)
    finally:
        server.close()
        await gateway.close()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)
