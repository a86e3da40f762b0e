"""Lay a model's `params` over a request, under the names that the provider's protocol has for them."""

import re
from typing import Any

from windtunnel_runner.gateway.protocols.json_text import Json
from windtunnel_runner.gateway.providers import Route

# From the Chat Completions name to the field's path. An empty path is a setting that the protocol lacks.
_RENAMED: dict[str, dict[str, tuple[str, ...]]] = {
    "gemini": {
        "temperature": ("generationConfig", "temperature"),
        "seed": ("generationConfig", "seed"),
        "top_p": ("generationConfig", "topP"),
        "top_k": ("generationConfig", "topK"),
        "max_tokens": ("generationConfig", "maxOutputTokens"),
    },
    "responses": {
        "max_tokens": ("max_output_tokens",),
        "max_completion_tokens": ("max_output_tokens",),
        "reasoning_effort": ("reasoning", "effort"),
        "verbosity": ("text", "verbosity"),
        "seed": (),
    },
}
_OPENAI_REASONING_MODEL = re.compile(r"o\d|gpt-([5-9]|\d\d(?!-))")


def protocol_params(route: Route, protocol: str) -> Json:
    """The route's `params`, as fields of a request in `protocol`."""
    params: Json = dict(route.access.params)
    if protocol == "chat" and params.get("max_tokens") and _OPENAI_REASONING_MODEL.match(route.name):
        return {"max_completion_tokens": params["max_tokens"]} | params | {"max_tokens": None}
    for name, path in _RENAMED.get(protocol, {}).items():
        if name in params:
            value = params.pop(name)
            params = _with_field(params, path, value) if path else params
    return params


def _with_field(fields: Any, path: tuple[str, ...], value: Any) -> Json:
    known: Json = fields if isinstance(fields, dict) else {}
    return known | {path[0]: _with_field(known.get(path[0]), path[1:], value) if path[1:] else value}


def laid_over(body: Any, changes: Json) -> Json:
    """`body` with `changes` applied. Mappings are merged, and a null removes its field."""
    merged = dict(body) if isinstance(body, dict) else {}
    for name, value in changes.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = laid_over(merged.get(name), value) if isinstance(value, dict) else value
    return merged
