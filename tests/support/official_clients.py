"""Call the gateway with each protocol's official client library, and say what the client read."""

import json
from dataclasses import dataclass, field

import anthropic
import openai
from google import genai
from openai.lib.streaming.chat import ChatCompletionStreamState

from tests.support.gateway_session import request_for

CLIENT_ERRORS = (anthropic.APIError, openai.APIError, genai.errors.APIError)


@dataclass
class Seen:
    """A reply as a client put it together. `usage` is the prompt, its cached part, and the output."""

    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    stop: str | None = None
    usage: tuple | None = None


async def read_with_client(rig, protocol, stream, on_token=lambda: None):
    """`on_token` is called for each piece of text that a stream delivers."""
    body = request_for(protocol, rig.session.model_name)[1]
    body.pop("stream", None)
    return await _READERS[protocol](rig, body, stream, on_token)


async def _messages(rig, body, stream, on_token):
    async with anthropic.AsyncAnthropic(base_url=rig.url, api_key=rig.session.token, max_retries=0) as client:
        if stream:
            async with client.messages.stream(**body) as events:
                async for _ in events.text_stream:
                    on_token()
                message = await events.get_final_message()
        else:
            message = await client.messages.create(**body)
    blocks, usage = message.content, message.usage
    read = usage.cache_read_input_tokens or 0
    return Seen(
        "".join(block.text for block in blocks if block.type == "text"),
        "".join(block.thinking for block in blocks if block.type == "thinking"),
        [(block.name, block.input) for block in blocks if block.type == "tool_use"],
        message.stop_reason,
        (usage.input_tokens + read + (usage.cache_creation_input_tokens or 0), read, usage.output_tokens),
    )


def _openai(rig):
    return openai.AsyncOpenAI(base_url=f"{rig.url}/v1", api_key=rig.session.token, max_retries=0)


async def _chat(rig, body, stream, on_token):
    async with _openai(rig) as client:
        if stream:
            state = ChatCompletionStreamState()
            options = {"stream": True, "stream_options": {"include_usage": True}}
            async for chunk in await client.chat.completions.create(**body, **options):
                if any(event.type == "content.delta" and event.delta for event in state.handle_chunk(chunk)):
                    on_token()
            completion = state.current_completion_snapshot
        else:
            completion = await client.chat.completions.create(**body)
    choice, usage = completion.choices[0], completion.usage
    details = usage.prompt_tokens_details
    calls = [call.function for call in choice.message.tool_calls or ()]
    return Seen(
        choice.message.content or "",
        getattr(choice.message, "reasoning_content", None) or "",
        [(call.name, json.loads(call.arguments)) for call in calls],
        choice.finish_reason,
        (usage.prompt_tokens, details and details.cached_tokens, usage.completion_tokens),
    )


async def _responses(rig, body, stream, on_token):
    deltas = []
    async with _openai(rig) as client:
        if stream:
            async with client.responses.stream(**body) as events:
                async for event in events:
                    if event.type == "response.output_text.delta":
                        deltas.append(event.delta)
                        on_token()
                    elif event.type in ("response.completed", "response.incomplete"):
                        response = event.response
            assert "".join(deltas) == response.output_text
        else:
            response = await client.responses.create(**body)
    items, usage = response.output, response.usage
    thoughts = [item.summary or item.content or () for item in items if item.type == "reasoning"]
    return Seen(
        response.output_text,
        "".join(part.text for parts in thoughts for part in parts),
        [(item.name, json.loads(item.arguments)) for item in items if item.type == "function_call"],
        response.status,
        (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens),
    )


async def _gemini(rig, body, stream, on_token):
    options = {"base_url": rig.url, "retry_options": {"attempts": 1}}
    config = {"system_instruction": body["systemInstruction"], "tools": body["tools"]}
    request = {"model": rig.session.model_name, "contents": body["contents"], "config": config}
    seen = Seen()

    def take(response):
        for candidate in response.candidates or ():
            seen.stop = candidate.finish_reason or seen.stop
            for part in candidate.content.parts or ():
                if part.function_call:
                    seen.calls.append((part.function_call.name, part.function_call.args))
                elif part.thought:
                    seen.reasoning += part.text
                elif part.text:
                    seen.text += part.text
                    on_token()
        if (usage := response.usage_metadata) and usage.prompt_token_count:
            output = (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0)
            seen.usage = (usage.prompt_token_count, usage.cached_content_token_count or 0, output)

    async with genai.Client(vertexai=False, api_key=rig.session.token, http_options=options).aio as client:
        if stream:
            async for response in await client.models.generate_content_stream(**request):
                take(response)
        else:
            take(await client.models.generate_content(**request))
    return seen


_READERS = {"messages": _messages, "chat": _chat, "responses": _responses, "gemini": _gemini}
