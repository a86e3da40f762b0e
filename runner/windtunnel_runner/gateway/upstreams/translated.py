"""Send a call through LiteLLM, to a provider that speaks another protocol or that a cloud hosts."""

import asyncio
import copy
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import replace
from typing import Any, cast

from windtunnel_runner.gateway.call import ModelCall, UpstreamAnswer
from windtunnel_runner.gateway.delivery import ReplySize
from windtunnel_runner.gateway.prices import model_entry
from windtunnel_runner.gateway.prompt_cache import with_cache_marks, without_cache_marks
from windtunnel_runner.gateway.protocols import chat
from windtunnel_runner.gateway.protocols.base import Json, dump_json, sse_event
from windtunnel_runner.gateway.protocols.endpoints import context_full_error, merge_fields, protocol_params
from windtunnel_runner.gateway.provider_errors import ErrorKind, ProviderError
from windtunnel_runner.gateway.providers import Route, is_claude, is_claude_on_a_cloud, load_litellm
from windtunnel_runner.gateway.upstreams.gemini_bridge import chat_request, gemini_events, gemini_reply
from windtunnel_runner.gateway.upstreams.litellm_hooks import (
    LiteLlmHooks,
    ProviderTap,
    SendRequest,
    as_json,
    hooked,
    hooked_litellm,
)
from windtunnel_runner.gateway.upstreams.translation_memory import TranslationMemory

# LiteLLM takes its own settings, such as where to send the key, among a request's fields.
# Only these fields are therefore taken from the harness.
_FORWARDED_FIELDS = {
    "chat": "messages tools tool_choice parallel_tool_calls temperature top_p max_tokens stop seed "
    "max_completion_tokens response_format reasoning_effort verbosity frequency_penalty presence_penalty",
    "messages": "messages system tools tool_choice max_tokens temperature top_p top_k stop_sequences "
    "thinking output_config",
    "responses": "input instructions tools tool_choice parallel_tool_calls temperature top_p "
    "max_output_tokens reasoning text include store prompt_cache_key",
    "gemini": "contents systemInstruction tools toolConfig generationConfig",
}
_CLAUDE_FIELDS = "cache_control compaction context_management metadata output_format safeguards"
"""Further fields of Messages, which only Claude has a use for."""
_OUTPUT_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_CLAUDE_OUTPUT_TOKENS = 32_000
"""For a model that the table lacks. Every Claude model since version 4 can write this much."""

_OLLAMA_MODEL = {
    "litellm_provider": "ollama_chat",
    "mode": "chat",
    "supports_function_calling": True,
    "input_cost_per_token": 0,
    "output_cost_per_token": 0,
}


@asynccontextmanager
async def send_translated(
    route: Route,
    call: ModelCall,
    memory: TranslationMemory,
    silence_s: float,
    stand_in: SendRequest | None = None,
) -> AsyncIterator[UpstreamAnswer]:
    """Make one try at a call. Leaving the context hangs up on the provider."""
    tap = ProviderTap(stream=call.request.stream, stand_in=stand_in)
    translation = _Translation(_for_litellm(route), call, memory, silence_s, tap)
    async with hooked(translation.hooks):
        with memory.thinking.watching(translation.claude_pieces):
            reply, original = await translation.start(), translation.hooks.tap.reply
            if not call.request.stream:
                yield UpstreamAnswer(translation.whole(reply), translated=True, original=original)
                return
            async with aclosing(translation.events(reply)) as events:
                content = memory.call_ids.rename_in_stream(events) if translation.may_repeat_ids else events
                yield UpstreamAnswer(content, translated=True, original=original)


class _Translation:
    """One try at a translated call."""

    def __init__(
        self, route: Route, call: ModelCall, memory: TranslationMemory, silence_s: float, tap: ProviderTap
    ) -> None:
        self._route, self._call, self._memory, self._silence_s = route, call, memory, silence_s
        self._litellm = hooked_litellm()
        self._protocol = call.endpoint.api.NAME
        self._is_claude = is_claude(route.access.model)
        self._is_native = self._protocol == "messages" and is_claude_on_a_cloud(route.access.model)
        """A Messages call to Claude on a cloud, which needs no change of protocol."""
        is_vertex_gemini = route.access.model.startswith("vertex_ai/gemini")
        self._is_bridged = self._protocol == "gemini" and not is_vertex_gemini
        """A Gemini call that `gemini_bridge` carries as Chat Completions."""
        self.may_repeat_ids = self._protocol == "messages" and not self._is_native
        self._tap = tap
        self.hooks = LiteLlmHooks(self._tap, self._edit_chat_request)

    async def start(self) -> Any:
        """Send the request. The result is LiteLLM's reply, or its stream."""
        with self._as_provider_errors():
            arguments = self._arguments()
            if self._protocol == "chat" or self._is_bridged:
                usage = {"stream_options": {"include_usage": True}} if self._call.request.stream else {}
                return await self._litellm.acompletion(**usage | arguments)
            if self._protocol == "messages":
                return await self._litellm.anthropic.messages.acreate(**arguments)
            if self._protocol == "responses":
                as_chat = self._is_claude or self._route.provider == "openai"
                return await self._litellm.aresponses(**arguments, use_chat_completions_api=as_chat)
            from litellm.google_genai import agenerate_content, agenerate_content_stream

            generate = agenerate_content_stream if arguments.pop("stream") else agenerate_content
            return await generate(config=arguments.pop("generationConfig", None), **arguments)

    def whole(self, reply: Any) -> bytes:
        """The reply that `start` gave, in the caller's protocol."""
        with self._as_provider_errors():
            body = as_json(reply)
            if self._is_bridged:
                body = gemini_reply(chat.parse_reply(body), self._call.request)
            elif self.may_repeat_ids:
                self._memory.call_ids.rename_in_reply(body)
            ReplySize(events=False).add(content := dump_json(body))
        return content

    async def events(self, stream: Any) -> AsyncGenerator[bytes, None]:
        """The stream that `start` gave, in the caller's protocol."""
        size = ReplySize(events=True)
        try:
            with self._as_provider_errors():
                async for piece in self._framed(stream):
                    if not self._tap.used:
                        size.add(piece)
                    # After a failure, LiteLLM may go on to end the stream as if the reply were whole.
                    if self._tap.error:
                        break
                    yield piece
                if self._tap.error:
                    raise self._tap.error
        finally:
            if close := getattr(stream, "aclose", None):
                await _cancellable(close(), within_s=0.1)

    async def _framed(self, stream: Any) -> AsyncIterator[bytes]:
        if self._is_bridged:
            stream = gemini_events((as_json(chunk) async for chunk in stream), self._call.request)
        elif self._is_native:
            stream = _cancellable_reads(stream)
        async for chunk in stream:
            if isinstance(chunk, bytes | str):
                yield chunk.encode() if isinstance(chunk, str) else chunk
            else:
                data = as_json(chunk)
                yield sse_event(data, named="type" in data)
        if self._protocol == "chat":
            yield b"data: [DONE]\n\n"

    def _arguments(self) -> Json:
        route, call = self._route, self._call
        names = f"{_FORWARDED_FIELDS[self._protocol]} {_CLAUDE_FIELDS if self._is_native else ''}".split()
        # LiteLLM edits what it is given, which the record and the next try share.
        fields = copy.deepcopy({name: call.body[name] for name in names if name in call.body})
        if self._is_bridged:
            fields = chat_request(fields, call.request, route.access.model)
        if self._is_native and (betas := call.headers.get("anthropic-beta")):
            fields["extra_headers"] = {"anthropic-beta": betas}  # LiteLLM gives each cloud its own names
        if self._is_claude and fields.get("temperature") is not None:
            fields.pop("top_p", None)  # Claude refuses the two together
        # LiteLLM's arguments have the names of Chat Completions, except where it calls the API of the caller.
        params = route.access.params
        if not self._is_bridged and self._protocol != "chat":
            params = protocol_params(self._protocol, route.name, params)
        settings = {"num_retries": 0, "max_retries": 0, "timeout": self._silence_s}
        fields = merge_fields(self._with_output_limit(fields), params)
        arguments = fields | _address(route) | settings | {"stream": call.request.stream}
        return {name: value for name, value in arguments.items() if value is not None}

    def _with_output_limit(self, fields: Json) -> Json:
        """Ask for no more output than the model has, and for all of Claude's, which Bedrock caps at 4,096."""
        limit = model_entry(self._route.access.model).get("max_output_tokens")
        if asked := [name for name in _OUTPUT_FIELDS if isinstance(fields.get(name), int)]:
            return fields | {name: min(fields[name], limit) for name in asked if limit}
        if not self._is_claude or self._route.access.params.keys() & _OUTPUT_FIELDS:
            return fields
        name = "max_output_tokens" if self._protocol == "responses" else "max_tokens"
        return fields | {name: limit or _CLAUDE_OUTPUT_TOKENS}

    def _edit_chat_request(self, fields: Json) -> Json:
        """Fit a Chat Completions request to its model, where LiteLLM does not."""
        if self._is_claude:
            history = self._memory.thinking.restored([as_json(message) for message in fields["messages"]])
            return fields | {"messages": with_cache_marks(history)}
        if self._route.provider.startswith(("gemini", "vertex_ai")):
            # For a mark, LiteLLM creates a cache at Google, which is billed apart from any call's usage.
            return fields | {"messages": without_cache_marks(list(map(as_json, fields["messages"])))}
        # A deployment's own name does not show a reasoning model, which refuses `max_tokens`.
        is_unknown_deployment = self._route.provider == "azure" and not model_entry(self._route.access.model)
        if is_unknown_deployment and (limit := fields.get("max_tokens")):
            return fields | {"max_tokens": None, "max_completion_tokens": limit}
        return fields

    def claude_pieces(self) -> list[Json]:
        """Claude's reply so far, as a Chat Completions message or a stream's deltas."""
        pieces: list[Json] = []
        for completion in self.hooks.completions if self._is_claude else ():
            if hasattr(completion, "chunks"):
                chunks = [as_json(chunk) for chunk in completion.chunks]
                pieces += [choice.get("delta") or {} for chunk in chunks for choice in chunk["choices"]]
            else:
                pieces += [choice["message"] for choice in as_json(completion)["choices"]]
        return pieces

    @contextmanager
    def _as_provider_errors(self) -> Iterator[None]:
        """Turn any error into a `ProviderError` whose text is an error of the caller's protocol."""
        try:
            yield
        except Exception as raised:  # LiteLLM's errors have no common class
            error = self._tap.error or _provider_error_behind(raised)
            api, error.text = self._call.endpoint.api, self._route.redact(error.text)
            if error.kind == ErrorKind.CONTEXT_FULL:
                error.status, body = 400, context_full_error(api, error.message)
            else:
                status = error.status or (400 if error.for_the_harness else 502)
                body = api.render_error(status, error.message)
            error.text = dump_json(body).decode()
            raise error from None


async def _cancellable_reads(stream: AsyncIterator[Any]) -> AsyncIterator[Any]:
    while (chunk := await _cancellable(anext(stream, None))) is not None:
        yield chunk


async def _cancellable(step: Awaitable[Any], within_s: float | None = None) -> Any:
    """Await a step of LiteLLM's stream, and cancel it until it stops.

    When first cancelled or closed, it goes on reading a Bedrock stream to its end, for up to ten minutes.
    """
    task = asyncio.ensure_future(step)
    try:
        done, _ = await asyncio.wait([task], timeout=within_s)
        return task.result() if done else None
    finally:
        while task.cancel():
            await asyncio.wait([task], timeout=0.01)


def _address(route: Route) -> Json:
    url, key = route.base_url, route.key
    if route.protocols:
        # Without a key LiteLLM refuses, or sends one that it finds in the worker's variables.
        key = key or "none"
    if route.provider == "anthropic" and url:
        url = url.removesuffix("/v1")
    return {"model": route.access.model, "api_base": url, "api_key": key}


def _provider_error_behind(error: BaseException) -> ProviderError:
    """The provider's error, as far as one of LiteLLM's exceptions still holds it."""
    if isinstance(error, ProviderError):
        return error
    text = str(getattr(error, "message", error)).partition("\nTraceback")[0]
    status, headers = None, None
    # LiteLLM wraps errors in others that change the status, so the innermost one is the provider's.
    for link in _exception_chain(error):
        response = getattr(link, "response", None)
        code = getattr(link, "status_code", None) or getattr(response, "status_code", None)
        if isinstance(code, int) and code >= 300:
            status, headers = code, getattr(response, "headers", None) or headers
            with suppress(AttributeError, RuntimeError):
                text = cast(Any, response).text or text
    return ProviderError(status, text, headers)


def _exception_chain(error: BaseException) -> list[BaseException]:
    links = [error]
    while (inner := links[-1].__cause__ or links[-1].__context__) and inner not in links:
        links.append(inner)
    return links


def _for_litellm(route: Route) -> Route:
    """Override the defaults of Ollama's and OpenRouter's routes that would change what an agent is shown."""
    if route.provider in ("ollama", "ollama_chat"):
        return _on_ollamas_chat_api(route)
    return _without_compression(route) if route.provider == "openrouter" else route


def _on_ollamas_chat_api(route: Route) -> Route:
    """Avoid `ollama/`, under which LiteLLM pastes the tools into the prompt and forces JSON replies."""
    model = f"ollama_chat/{route.name}"
    # LiteLLM asks Ollama about a model that its table lacks, with a call that blocks the worker's event loop.
    load_litellm().model_cost.setdefault(model, dict(_OLLAMA_MODEL))
    return replace(route, provider="ollama_chat", access=route.access.model_copy(update={"model": model}))


def _without_compression(route: Route) -> Route:
    """Stop OpenRouter from silently cutting the middle out of a prompt that is too long for the model."""
    params = route.access.params
    extra = params.get("extra_body") or {}
    if not isinstance(extra, dict) or (params | extra).keys() & {"plugins", "transforms"}:
        return route
    extra = extra | {"plugins": [{"id": "context-compression", "enabled": False}]}
    return replace(route, access=route.access.model_copy(update={"params": params | {"extra_body": extra}}))
