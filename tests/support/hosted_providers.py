"""Hosted providers on loopback, written from their SDKs and documentation and not from the gateway's code.

It serves Claude as Anthropic, Bedrock (InvokeModel and Converse), Vertex, Foundry and OpenRouter do, OpenAI's
models as OpenAI and Azure do, and Gemini as Google and Vertex do. Its Claude refuses what the real one
refuses, and caches only what is marked.
"""

import asyncio
import base64
import hashlib
import json
import re
import struct
import zlib
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from uuid import uuid4

from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.gateway_session import serving
from windtunnel_core.suite.target import ModelAccess

KEY = "sk-hosted-key-0123456789"
GOOGLE_TOKEN = "ya29.hosted-token"
CLAUDE_OUTPUT_LIMIT = 128_000
MODELS = {
    "anthropic": "anthropic/claude-sonnet-4-6",
    "bedrock": "bedrock/us.anthropic.claude-sonnet-4-6",
    "vertex": "vertex_ai/claude-sonnet-4-6",
    "foundry": "azure_ai/claude-sonnet-4-6",
    "openrouter": "openrouter/anthropic/claude-sonnet-4.6",
    "openai": "openai/gpt-4o",
    "azure": "azure/gpt-4o",
    "gemini": "gemini/gemini-3.5-flash",
    "vertex-gemini": "vertex_ai/gemini-3.5-flash",
}
_AZURE_HEAD = {"id": "", "object": "", "created": 0, "model": ""}
CLAUDE_HOSTS = ("anthropic", "bedrock", "vertex", "foundry", "openrouter")


@dataclass
class Turn:
    """What the model says, or how its provider fails."""

    text: str = ""
    thinking: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a tool's name and its arguments."""
    cut_short: bool = False
    error: tuple | None = None
    """A status and a body."""
    delay_s: float = 0
    usage: dict = field(default_factory=dict)
    """Counts that replace the usual ones. `hour` is the part of `write` that is kept for an hour."""
    before_end: object = None
    """Awaited before the last piece of text. It may return events to send in place of all the rest."""


@dataclass
class Received:
    path: str
    query: dict
    headers: dict
    body: dict
    usage: dict = field(default_factory=dict)
    hung_up: bool = False


class Refusal(Exception):
    """The request is one that the real provider answers with a 400."""


class Hosted:
    """`turns` is a list whose last entry repeats, or a function of what was received."""

    def __init__(self, turns):
        self.turns = turns
        self.calls = []
        self.refusals = []
        self.url = None
        self._cached = set()
        self._thinking = {}

    def access(self, host, **params):
        """The model as a suite would name it, for a gateway whose variables are `environ`."""
        model, url, key = MODELS[host], self.url, "HOSTED_KEY"
        if host == "bedrock":
            key, params = None, params | {"aws_region_name": "us-east-1"}
            params |= {"aws_access_key_id": "AKIDEXAMPLE", "aws_secret_access_key": "example"}
        elif host.startswith("vertex"):
            key, params = None, params | {"vertex_project": "acme", "vertex_location": "us-east5"}
            params["vertex_credentials"] = _service_account(f"{url}/token")
        elif host in ("openai", "openrouter"):
            url += "/v1"
        return ModelAccess(model=model, base_url=url, key_env=key, params=params)

    @property
    def environ(self):
        return {"HOSTED_KEY": KEY}

    async def handle(self, http):
        if http.path == "/token":
            return web.json_response({"access_token": GOOGLE_TOKEN, "expires_in": 3600})
        api = next((api for pattern, api in _APIS.items() if re.search(pattern, http.path)), None)
        if api is None:
            return web.json_response({"error": {"message": f"No route {http.path}"}}, status=404)
        body = json.loads(await http.content.read())
        headers = {name.lower(): value for name, value in http.headers.items()}
        self.calls.append(call := Received(http.path, dict(http.query), headers, body))
        turns = self.turns
        turn = turns(call) if callable(turns) else turns[min(len(self.calls), len(turns)) - 1]
        try:
            await asyncio.sleep(turn.delay_s)
            if turn.error:
                return web.json_response(turn.error[1], status=turn.error[0])
            on_vertex, on_azure = "/publishers/" in http.path, http.path.startswith("/openai/")
            if on_vertex:
                _check_vertex(call)
            elif on_azure:
                _check_azure(call)
            ids = [f"toolu_{len(self.calls)}_{number}" for number in range(len(turn.calls))]
            call.usage = {"fresh": 100, "read": 2000, "write": 0, "output": 40}
            if "claude" in http.path + body.get("model", ""):
                call.usage = self._as_claude(call)
                self._thinking |= dict.fromkeys(ids[:1], turn.thinking)
            call.usage |= {kind: count for kind, count in turn.usage.items() if kind != "hour"}
            whole, events = api(turn, ids, call.usage)
            if on_vertex:
                events = _with_vertex_extras(events)
            elif on_azure and api is _chat:
                events = _with_azure_extras(events)
            if body.get("stream") or "stream" in http.path:
                return await _stream(http, events, turn)
            return web.json_response(whole)
        except Refusal as refusal:
            self.refusals.append(str(refusal))
            error = {"type": "invalid_request_error", "message": str(refusal)}
            return web.json_response({"type": "error", "error": error}, status=400)
        except asyncio.CancelledError:
            call.hung_up = True
            raise

    def _as_claude(self, call):
        body, blocks = call.body, _prompt_blocks(call.body)
        settings = body | body.get("inferenceConfig", {})
        if "temperature" in settings and settings.keys() & {"top_p", "topP"}:
            raise Refusal("`temperature` and `top_p` cannot both be specified for this model.")
        if output_limit(call) > CLAUDE_OUTPUT_LIMIT:
            raise Refusal(f"max_tokens: {output_limit(call)} > {CLAUDE_OUTPUT_LIMIT}")
        if sum(marked for _, marked in blocks) > 4:
            raise Refusal("A maximum of 4 blocks with cache_control may be provided.")
        history = body["messages"]
        ids = re.findall(r'"(?:id|toolUseId)": "([^"]+)"', json.dumps(_of_role(history, "assistant")))
        if len(ids) != len(set(ids)):
            raise Refusal("`tool_use` ids must be unique")
        for message in map(json.dumps, _of_role(history, "assistant")[-1:]):
            for call_id, thinking in self._thinking.items():
                wanted = (json.dumps(thinking), _signature(thinking))
                if thinking and call_id in message and [message.count(part) > 0 for part in wanted] != [1, 1]:
                    raise Refusal("Expected `thinking` or `redacted_thinking`, but found `tool_use`.")
        return self._cache(blocks) | {"output": 40}

    def _cache(self, blocks):
        """A mark writes its prefix of 1,024 tokens or more, and finds one written up to 20 blocks back."""
        prefix, tokens, prefixes, read, written = hashlib.sha256(), 0, [], 0, 0
        known = set(self._cached)
        for text, marked in blocks:
            prefix.update(text.encode())
            tokens += len(text) // 4 + 1
            prefixes.append((prefix.digest(), tokens))
            if marked and tokens >= 1024:
                read = max([read, *(size for digest, size in prefixes[-21:] if digest in known)])
                self._cached.add(prefix.digest())
                written = tokens
        return {"fresh": tokens - written, "read": read, "write": written - read}

    @property
    def claude_cost(self):
        """In US dollars, at Claude Sonnet's prices."""
        prices = {"fresh": 3, "read": 0.3, "write": 3.75, "output": 15}
        return sum(tokens * prices[kind] for c in self.calls for kind, tokens in c.usage.items()) / 1e6


@asynccontextmanager
async def hosting(turns):
    hosted = Hosted(turns)
    server = web.Server(hosted.handle, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.01)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    hosted.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield hosted
    finally:
        await runner.cleanup()


@asynccontextmanager
async def serving_hosted(host, turns, model=None, **options):
    """A gateway's rig and the provider behind it. `model` replaces the host's usual one."""
    async with hosting(turns) as hosted:
        access = hosted.access(host).model_copy(update={"model": model or MODELS[host]})
        async with serving(access, hosted.environ, **options) as rig:
            yield rig, hosted


def _check_vertex(call):
    # Google takes an access token, or a JWT that a service account has signed itself.
    if not call.headers.get("authorization", "").startswith((f"Bearer {GOOGLE_TOKEN}", "Bearer eyJ")):
        raise Refusal("Request had invalid authentication credentials.")
    if "/anthropic/" in call.path and call.body.get("anthropic_version") != "vertex-2023-10-16":
        raise Refusal("anthropic_version: Field required")
    if "/anthropic/" in call.path and "model" in call.body:
        raise Refusal("model: Extra inputs are not permitted")


def _check_azure(call):
    if call.headers.get("api-key") != KEY and call.headers.get("authorization") != f"Bearer {KEY}":
        raise Refusal("Access denied due to invalid subscription key or wrong API endpoint.")
    if "/v1/" not in call.path and "api-version" not in call.query:
        raise Refusal("Resource not found")
    if "max_tokens" in call.body and "gpt-4" not in call.body["model"]:  # any other one is a reasoning model
        raise Refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")


def _with_vertex_extras(events):
    """Vertex adds an event of its own to Claude's stream, and usage without counts to Gemini's."""
    if events[-1] == {"type": "message_stop"}:
        own = {"type": "vertex_event", "usage": {"input_tokens": 7, "output_tokens": 1}}
        return [own, events[0], {"type": "ping"}, *events[1:]]
    traffic = {"usageMetadata": {"trafficType": "ON_DEMAND"}}
    return [event if event is _LAST_TEXT else traffic | event for event in events]


def azure_annotation(finish_reason=None):
    """A verdict of Azure's asynchronous content filter, which is a choice with no delta."""
    offsets = {"check_offset": 7, "start_offset": 0, "end_offset": 7}
    results = {"violence": {"filtered": bool(finish_reason), "severity": "high" if finish_reason else "safe"}}
    choice = {"content_filter_results": results, "content_filter_offsets": offsets}
    return _AZURE_HEAD | {"choices": [choice | {"index": 0, "finish_reason": finish_reason}]}


def _with_azure_extras(events):
    """Azure opens with its filter's verdict on the prompt, and annotates the reply even after its end."""
    prompt = {"choices": [], "prompt_filter_results": [{"prompt_index": 0, "content_filter_results": {}}]}
    *pieces, finish, usage, done = events
    return [_AZURE_HEAD | prompt, *pieces, azure_annotation(), finish, azure_annotation(), usage, done]


def output_limit(call):
    """The most tokens that a request lets the model write. Without a number, Bedrock allows 4,096."""
    settings = call.body | call.body.get("inferenceConfig", {}) | call.body.get("generationConfig", {})
    names = ("max_tokens", "maxTokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
    return next((settings[name] for name in names if name in settings), 4096)


def _of_role(history, role):
    return [message for message in history if message["role"] == role]


def _signature(thinking):
    return hashlib.sha256(thinking.encode()).hexdigest()


def _prompt_blocks(body):
    """Each block of the prompt in Claude's order, as its text and whether it ends with a cache mark."""
    contents = [body.get("tools") or body.get("toolConfig", {}).get("tools"), body.get("system")]
    for message in body["messages"]:
        contents += [message.get("content"), message.get("tool_calls")]
    blocks = []
    for content in filter(None, contents):
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if "cachePoint" in block:
                blocks[-1][1] = True
            else:
                text = json.dumps({k: v for k, v in block.items() if k != "cache_control"}, sort_keys=True)
                blocks.append([text, "cache_control" in block])
    return blocks


@cache
def _private_key():
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


def _service_account(token_url):
    account = {"type": "service_account", "project_id": "acme", "client_email": "trials@acme.example"}
    return json.dumps(account | {"private_key": _private_key(), "token_uri": token_url})


def _pieces(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


_LAST_TEXT = object()


def _text_events(turn, event_of):
    events = [event_of(piece) for piece in _pieces(turn.text)]
    return [*events[:-1], _LAST_TEXT, *events[-1:]]


def _messages(turn, ids, usage):
    blocks, streams = [], []
    if turn.thinking:
        signature = _signature(turn.thinking)
        blocks.append({"type": "thinking", "thinking": turn.thinking, "signature": signature})
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in _pieces(turn.thinking)]
        deltas.append({"type": "signature_delta", "signature": signature})
        streams.append(({"thinking": "", "signature": ""}, deltas))
    if turn.text:
        blocks.append({"type": "text", "text": turn.text})
        streams.append(({"text": ""}, _text_events(turn, lambda text: {"type": "text_delta", "text": text})))
    for call_id, (name, arguments) in zip(ids, turn.calls, strict=True):
        blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
        pieces = ["", *_pieces(json.dumps(arguments))] if arguments else [""]
        streams.append(({"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]))
    counts = {
        "input_tokens": usage["fresh"],
        "cache_read_input_tokens": usage["read"],
        "cache_creation_input_tokens": usage["write"],
        "output_tokens": usage["output"],
    }
    if hour := turn.usage.get("hour"):
        lifetimes = {"ephemeral_5m_input_tokens": usage["write"] - hour, "ephemeral_1h_input_tokens": hour}
        counts["cache_creation"] = lifetimes
    reason = "max_tokens" if turn.cut_short else "tool_use" if ids else "end_turn"
    stop = {"stop_reason": reason, "stop_sequence": None}
    message = {
        "id": f"msg_{uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-6",
    }
    opening = message | {"content": [], "stop_reason": None, "usage": counts | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}]
    for index, (block, (empty, deltas)) in enumerate(zip(blocks, streams, strict=True)):
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [
            d if d is _LAST_TEXT else {"type": "content_block_delta", "index": index, "delta": d}
            for d in deltas
        ]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": usage["output"]}})
    return message | stop | {"content": blocks, "usage": counts}, [*events, {"type": "message_stop"}]


def _converse(turn, ids, usage):
    blocks, events = [], [("messageStart", {"role": "assistant"})]

    def delta(value):
        return "contentBlockDelta", {"contentBlockIndex": len(blocks), "delta": value}

    def end(block):
        events.append(("contentBlockStop", {"contentBlockIndex": len(blocks)}))
        blocks.append(block)

    if turn.thinking:
        signature = {"signature": _signature(turn.thinking)}
        events += [delta({"reasoningContent": {"text": piece}}) for piece in _pieces(turn.thinking)]
        events.append(delta({"reasoningContent": signature}))
        end({"reasoningContent": {"reasoningText": {"text": turn.thinking} | signature}})
    if turn.text:
        events += _text_events(turn, lambda text: delta({"text": text}))
        end({"text": turn.text})
    for call_id, (name, arguments) in zip(ids, turn.calls, strict=True):
        use = {"toolUseId": call_id, "name": name}
        events.append(("contentBlockStart", {"contentBlockIndex": len(blocks), "start": {"toolUse": use}}))
        pieces = _pieces(json.dumps(arguments)) if arguments else [""]
        events += [delta({"toolUse": {"input": piece}}) for piece in pieces]
        end({"toolUse": use | {"input": arguments}})
    counts = {
        "inputTokens": usage["fresh"],
        "cacheReadInputTokens": usage["read"],
        "cacheWriteInputTokens": usage["write"],
        "outputTokens": usage["output"],
        "totalTokens": sum(usage.values()),
    }
    if hour := turn.usage.get("hour"):
        lifetimes = {"1h": hour, "5m": usage["write"] - hour}
        counts["cacheDetails"] = [{"ttl": ttl, "inputTokens": tokens} for ttl, tokens in lifetimes.items()]
    stop = {"stopReason": "max_tokens" if turn.cut_short else "tool_use" if ids else "end_turn"}
    metadata = {"usage": counts, "metrics": {"latencyMs": 5}}
    whole = {"output": {"message": {"role": "assistant", "content": blocks}}} | stop | metadata
    return whole, [*events, ("messageStop", stop), ("metadata", metadata)]


def _chat(turn, ids, usage):
    """With reasoning as OpenRouter adds it."""
    head = {"id": f"chatcmpl-{uuid4().hex}", "created": 1, "model": "gpt-4o"}

    def chunk(delta, reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return head | {"object": "chat.completion.chunk", "choices": [choice]}

    def reasoning(text, **signature):
        detail = {"type": "reasoning.text", "text": text, "format": "anthropic-claude-v1", "index": 0}
        return {"reasoning": text or None, "reasoning_details": [detail | signature]}

    message, events = {"role": "assistant", "content": turn.text or None}, [chunk({"role": "assistant"})]
    if turn.thinking:
        message |= reasoning(turn.thinking, signature=_signature(turn.thinking))
        events += [chunk(reasoning(piece)) for piece in _pieces(turn.thinking)]
        events.append(chunk(reasoning("", signature=_signature(turn.thinking))))
    events += _text_events(turn, lambda text: chunk({"content": text}))
    for index, (name, arguments) in enumerate(turn.calls):
        call, text = {"id": ids[index], "type": "function"}, json.dumps(arguments)
        message.setdefault("tool_calls", []).append(call | {"function": {"name": name, "arguments": text}})
        pieces = [call | {"function": {"name": name, "arguments": ""}}]
        pieces += [{"function": {"arguments": piece}} for piece in _pieces(text)]
        events += [chunk({"tool_calls": [piece | {"index": index}]}) for piece in pieces]
    counts = {
        "prompt_tokens": sum(usage.values()) - usage["output"],
        "completion_tokens": usage["output"],
        "total_tokens": sum(usage.values()),
        "prompt_tokens_details": {"cached_tokens": usage["read"], "cache_write_tokens": usage["write"]},
    }
    reason = "length" if turn.cut_short else "tool_calls" if ids else "stop"
    events += [chunk({}, reason), chunk({}) | {"choices": [], "usage": counts}, "[DONE]"]
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return head | {"object": "chat.completion", "choices": [choice], "usage": counts}, events


def _responses(turn, ids, usage):
    items, events = [], []

    def add(item, empty, middle):
        place = {"output_index": len(items)}
        events.append({"type": "response.output_item.added", "item": item | empty} | place)
        events.extend(e if e is _LAST_TEXT else e | place | {"item_id": item["id"]} for e in middle)
        events.append({"type": "response.output_item.done", "item": item} | place)
        items.append(item)

    if turn.thinking:
        summary = [{"type": "summary_text", "text": turn.thinking}]
        delta = {"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": turn.thinking}
        add({"type": "reasoning", "id": "rs_1", "summary": summary}, {"summary": []}, [delta])
    if turn.text:
        part, at = {"type": "output_text", "text": turn.text, "annotations": []}, {"content_index": 0}
        middle = [{"type": "response.content_part.added", "part": part | {"text": ""}} | at]
        delta = {"type": "response.output_text.delta", "logprobs": []} | at
        middle += _text_events(turn, lambda text: delta | {"delta": text})
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        add(message | {"content": [part]}, {"content": []}, middle)
    for call_id, (name, arguments) in zip(ids, turn.calls, strict=True):
        call = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
        delta = {"type": "response.function_call_arguments.delta", "delta": json.dumps(arguments)}
        add(call | {"arguments": json.dumps(arguments)}, {"arguments": ""}, [delta])
    counts = {
        "input_tokens": usage["fresh"] + usage["read"],
        "input_tokens_details": {"cached_tokens": usage["read"]},
        "output_tokens": usage["output"],
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": sum(usage.values()),
    }
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-4o"}
    whole = head | {
        "status": "incomplete" if turn.cut_short else "completed",
        "output": items,
        "usage": counts,
    }
    whole["incomplete_details"] = {"reason": "max_output_tokens"} if turn.cut_short else None
    opening = {"type": "response.created", "response": head | {"status": "in_progress", "output": []}}
    events = [opening, *events, {"type": f"response.{whole['status']}", "response": whole}]
    return whole, [e if e is _LAST_TEXT else e | {"sequence_number": n} for n, e in enumerate(events)]


def _gemini(turn, ids, usage):
    def response(*parts, **ending):
        return {"candidates": [{"index": 0, "content": {"role": "model", "parts": list(parts)}} | ending]}

    thoughts = [{"text": turn.thinking, "thought": True}] if turn.thinking else []
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in turn.calls]
    counts = {
        "promptTokenCount": usage["fresh"] + usage["read"],
        "cachedContentTokenCount": usage["read"],
        "candidatesTokenCount": usage["output"] - 10,
        "thoughtsTokenCount": 10,
        "totalTokenCount": sum(usage.values()),
    }
    ending, metadata = {"finishReason": "MAX_TOKENS" if turn.cut_short else "STOP"}, {"usageMetadata": counts}
    events = [*map(response, thoughts), *_text_events(turn, lambda text: response({"text": text}))]
    events.append(response(*calls or [{"text": ""}], **ending) | metadata)
    return response(*thoughts, {"text": turn.text}, *calls, **ending) | metadata, events


_APIS = {
    r"^(/anthropic)?/v1/messages$|^/model/.+/invoke(-with-response-stream)?$": _messages,
    r"^/v1/projects/acme/locations/us-east5/publishers/anthropic/models/.+:(streamR|r)awPredict$": _messages,
    r"^/model/.+/converse(-stream)?$": _converse,
    r"^(/v1|/openai/v1|/openai/deployments/[^/]+)/chat/completions$": _chat,
    r"^/openai(/v1)?/responses$": _responses,
    r"/models/[^/]+:(streamG|g)enerateContent$": _gemini,
}


async def _stream(http, events, turn):
    on_bedrock = http.path.startswith("/model/")
    kind = "application/vnd.amazon.eventstream" if on_bedrock else "text/event-stream"
    response = web.StreamResponse(headers={"content-type": kind})
    await response.prepare(http)
    frame = _aws_frame if on_bedrock else _server_sent
    for event in events:
        if event is not _LAST_TEXT:
            await response.write(frame(event))
        elif turn.before_end and (instead := await turn.before_end()) is not None:
            await response.write(b"".join(map(frame, instead)))
            break
    return response


def _server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def _aws_frame(event):
    """One message of AWS's binary event stream. InvokeModel wraps the model's own event in a chunk."""
    if isinstance(event, dict):
        event = "chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}
    kind = "exception" if event[0].endswith("Exception") else "event"
    fields = {f":{kind}-type": event[0], ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps(event[1]).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))
