"""Turn a provider's refusal into the one thing to change."""

import re
from urllib.parse import urlsplit

from windtunnel_core.errors import AttemptError
from windtunnel_runner.gateway.providers import Route

SERVE_TOOLS = (
    "use a model that is trained to call tools. On a server of your own, turn tool calls on: `--jinja` and a "
    "chat template with tools for llama-server, `--enable-auto-tool-choice --tool-call-parser NAME` for vLLM"
)
_FIXES = {
    r"enable-auto-tool-choice": "restart vLLM with `--enable-auto-tool-choice --tool-call-parser NAME`",
    r"requires --jinja": "restart llama-server with `--jinja`",
    r"does not support tools": "use a model for which `ollama show` lists `tools`",
    r"No endpoints found that support tool": "use a model that OpenRouter lists with tool calling",
    r"model \S+ not found(, try pulling)?\W*$": "check the model's name; with Ollama, `ollama pull {name}`",
    r"on-demand throughput": "name an inference profile, such as bedrock/global.{name} or bedrock/us.{name}",
    r"use case details|have access to the model": "request access to the model in the Bedrock console",
    r"Unable to locate credentials|security token": (
        "log in to AWS, or export AWS_PROFILE or AWS_BEARER_TOKEN_BEDROCK"
    ),
    r"default credentials were not found": "run `gcloud auth application-default login`",
    r"Publisher Model": "enable the model in Vertex's Model Garden, and check `vertex_location` in `params`",
    r"DeploymentNotFound|deployment for this resource": "after the slash, write the name of your deployment",
    r"must be verified": "verify your organisation in OpenAI's settings, or use another model",
    r"only supported in v1/responses": "name the model as its provider does, so that it gets Responses",
    r"context[ _](size|length|window)": "serve the model with a context of at least 64,000 tokens",
}


def what_and_fix(error: AttemptError, route: Route) -> tuple[str, str]:
    """The failure in the provider's words, and the most exact fix that is known for it."""
    what, found, fix = error.detail.rpartition(" Fix: ")
    if not found:
        what, fix = error.detail, "try again, and check the provider's status"
    return what, _exact_fix(what, route) or fix.removesuffix(".")


def _exact_fix(what: str, route: Route) -> str | None:
    if fix := next((fix for pattern, fix in _FIXES.items() if re.search(pattern, what, re.I)), None):
        return fix.format(name=route.name)
    named = (name for name in route.access.params if re.search(rf"\b{re.escape(name)}\b", what))
    if re.search(r"answered 4(00|22)", what) and (name := next(named, None)):
        return f"remove `{name}` from `params`, or give it a value that the model takes"
    if route.base_url is None or route.public:
        return None
    url = urlsplit(route.base_url)
    if "no connection" in what or "Cannot connect" in what:
        return f"start the server at {url.netloc.rpartition('@')[2]}, or correct `base_url`"
    if "answered 404" in what and route.provider == "openai" and not url.path:
        return "add /v1 to the end of `base_url`, or of the provider's variable"
    return None
