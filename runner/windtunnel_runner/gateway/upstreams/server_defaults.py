"""Override the defaults of Ollama's and OpenRouter's routes that would change what an agent is shown."""

from dataclasses import replace

from windtunnel_runner.gateway.providers import Route, load_litellm

_OLLAMA_MODEL = {
    "litellm_provider": "ollama_chat",
    "mode": "chat",
    "supports_function_calling": True,
    "input_cost_per_token": 0,
    "output_cost_per_token": 0,
}


def for_litellm(route: Route) -> Route:
    """The route as LiteLLM should be given it."""
    if route.provider in ("ollama", "ollama_chat"):
        return _on_ollamas_chat_api(route)
    return _without_compression(route) if route.provider == "openrouter" else route


def _on_ollamas_chat_api(route: Route) -> Route:
    """Under `ollama/`, LiteLLM pastes the tools into the prompt and forces every reply to be JSON."""
    model = f"ollama_chat/{route.name}"
    # LiteLLM asks Ollama about a model that its table lacks, with a call that blocks the worker's event loop.
    load_litellm().model_cost.setdefault(model, dict(_OLLAMA_MODEL))
    return replace(route, provider="ollama_chat", access=route.access.model_copy(update={"model": model}))


def _without_compression(route: Route) -> Route:
    """For a model with a small context, OpenRouter silently cuts the middle out of a long prompt."""
    params = route.access.params
    extra = params.get("extra_body") or {}
    if not isinstance(extra, dict) or (params | extra).keys() & {"plugins", "transforms"}:
        return route
    extra = extra | {"plugins": [{"id": "context-compression", "enabled": False}]}
    return replace(route, access=route.access.model_copy(update={"params": params | {"extra_body": extra}}))
