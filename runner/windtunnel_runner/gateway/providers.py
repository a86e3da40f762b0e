"""Find where a model is served and with which key, and check both before a run.

OpenAI, Anthropic and Gemini are called directly. LiteLLM is imported only for other providers.
"""

import hashlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from urllib.parse import unquote, urlsplit

from windtunnel_core.errors import InputError
from windtunnel_core.formats.validation import suggest
from windtunnel_core.suite.target import ModelAccess
from windtunnel_runner.gateway.proxy.policy import outbound_proxy

_INTERLEAVED_THINKING = "interleaved-thinking-2025-05-14"
NO_KEY_ADVICE = (
    "Subscription logins and editors' accounts are not used. What works is an API key, Bedrock, Vertex, "
    "Azure, or a company gateway or local server as `base_url`"
)
"""What to tell someone who has no key, and may expect their agent's own login to do."""
_CLAUDE_CLOUDS = ("bedrock", "bedrock_mantle", "vertex_ai", "azure_ai")
_VARIABLE_PREFIXES = {"bedrock": ("AWS",), "sagemaker": ("AWS",), "vertex": ("VERTEX", "GOOGLE")}
_SECRET_NAME = re.compile(r"(_KEY|_KEY_ID|_TOKEN|_SECRET|_PASSWORD|_TOKEN_BEDROCK|VERTEXAI_CREDENTIALS)$")


@dataclass(frozen=True)
class _Provider:
    public_url: str
    url_variables: tuple[str, ...]
    key_variables: tuple[str, ...]
    protocols: tuple[str, ...]


_DIRECT_PROVIDERS = {
    "openai": _Provider(
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        ("OPENAI_API_KEY",),
        ("chat", "responses"),
    ),
    "anthropic": _Provider(
        "https://api.anthropic.com/v1",
        ("ANTHROPIC_API_BASE", "ANTHROPIC_BASE_URL"),
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        ("messages",),
    ),
    "gemini": _Provider(
        "https://generativelanguage.googleapis.com/v1beta",
        ("GEMINI_API_BASE",),
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        ("gemini",),
    ),
}


@dataclass(frozen=True)
class Route:
    """A model with its address and key looked up."""

    access: ModelAccess
    provider: str
    name: str
    """The model's name without the provider."""
    base_url: str | None = None
    key_variable: str | None = None
    key: str | None = field(default=None, repr=False)
    protocols: tuple[str, ...] = ()
    """The protocols whose calls pass through untranslated."""
    public: bool = False
    """Whether `base_url` is the provider's own public API."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    proxy: str | None = field(default=None, repr=False)
    """The worker's own proxy, for calls that pass through."""
    limiter_key: str = ""
    """A digest of the provider, address and key. Calls with the same digest share a rate limit."""

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "[redacted]")
        return text


def route_to(model: ModelAccess, environ: Mapping[str, str]) -> Route:
    """Look up a model's address and key in the suite and the worker's variables."""
    provider, _, name = model.model.partition("/")
    if model.script_path is not None:
        return Route(model, provider, "scripted", limiter_key=provider)
    direct = _DIRECT_PROVIDERS.get(provider)
    variables = (model.key_env,) if model.key_env else direct.key_variables if direct else ()
    variable = next((v for v in variables if environ.get(v, "").strip()), next(iter(variables), None))
    key = environ.get(variable or "", "").strip() or None
    url, public = model.base_url, False
    if direct:
        url = url or next(filter(None, map(environ.get, direct.url_variables)), direct.public_url)
        url = _with_version(provider, url.strip().rstrip("/"))
        public = _host(url) == _host(direct.public_url)
    secrets = [key, _password(url), *(() if direct else _provider_secrets(provider, environ))]
    longest_first = tuple(sorted({secret for secret in secrets if secret}, key=len, reverse=True))
    protocols = direct.protocols if direct else ()
    proxy = outbound_proxy(url, environ) if url and _host(url) else None
    digest = hashlib.sha256(f"{provider}\0{url}\0{key}".encode(errors="replace")).hexdigest()[:32]
    return Route(model, provider, name, url, variable, key, protocols, public, longest_first, proxy, digest)


def helper_access(model: ModelAccess, helper: str) -> ModelAccess:
    """A helper model's access. It shares the main model's address and key, unless its provider differs."""
    provider = model.model.partition("/")[0]
    name = helper if "/" in helper else f"{provider}/{helper}"
    if name.partition("/")[0] != provider:
        return ModelAccess(model=name)
    # These say where the model is, whereas other parameters may not suit a second model.
    params = {k: v for k, v in model.params.items() if k.startswith(("aws_", "vertex_", "api_version"))}
    return model.model_copy(update={"model": name, "params": params, "price": None})


def is_claude(model: str) -> bool:
    """Whether PROVIDER/NAME is a Claude model, on any provider."""
    return model.startswith("anthropic/") or "claude" in model.lower()


def is_claude_on_a_cloud(model: str) -> bool:
    """Whether a cloud serves the model over its own form of Anthropic's Messages API."""
    return model.partition("/")[0] in _CLAUDE_CLOUDS and is_claude(model)


def check_access(model: ModelAccess, environ: Mapping[str, str]) -> None:
    """Raise `InputError` if no call to this model could work. Nothing is sent to the provider."""
    route = route_to(model, environ)
    if model.script_path is not None:
        return
    if not route.name:
        what = f"the model {model.model!r} is not written as PROVIDER/NAME"
        raise InputError(what, "write, for example, openai/gpt-5.5 or anthropic/claude-sonnet-4-6")
    if route.base_url is not None and not _host(route.base_url):
        what = f"the base URL of {model.model} is not an HTTP address"
        raise InputError(what, "make `base_url`, or the provider's variable, like http://127.0.0.1:8080/v1")
    if route.key is None and (route.public or model.key_env):
        raise _missing_key(model.model, str(route.key_variable))
    if route.key is not None and not (route.key.isascii() and route.key.isprintable()):
        what = f"{route.key_variable} holds a line break or a character that no key has"
        raise InputError(what, "copy the key again")
    if route.provider not in _DIRECT_PROVIDERS:
        _check_with_litellm(route, environ)


def _check_with_litellm(route: Route, environ: Mapping[str, str]) -> None:
    litellm, model = load_litellm(), route.access.model
    known = [str(getattr(provider, "value", provider)) for provider in litellm.provider_list]
    if route.provider not in known:
        what = f"{model} names the unknown provider {route.provider!r}"
        raise InputError(what, suggest(route.provider, [*_DIRECT_PROVIDERS, "scripted", *known]))
    # The clouds also take roles and identities, which no variable shows.
    if route.key or route.base_url or route.provider.startswith((*_VARIABLE_PREFIXES, "azure")):
        return
    variable = f"{route.provider.upper()}_API_KEY"
    if environ.get(variable) or environ.get(f"{route.provider.upper()}_API_BASE"):
        return
    # Asking LiteLLM about a provider that logs in through a browser would start that login.
    if route.provider in ("github_copilot", "chatgpt"):
        raise InputError(f"{model} needs a subscription login", f"use another provider. {NO_KEY_ADVICE}")
    wanted = litellm.validate_environment(model)["missing_keys"]
    if missing := [name for name in wanted if name.endswith("_KEY") and not environ.get(name)]:
        raise _missing_key(model, missing[0])


def _missing_key(model: str, variable: str) -> InputError:
    fix = f"export {variable}, or name another variable with `key_env`. {NO_KEY_ADVICE}"
    return InputError(f"{model} needs a key, and {variable} is not set", fix)


@cache
def load_litellm() -> Any:
    """Import LiteLLM, which takes seconds, and set it up to contact nobody and retry nothing."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    # In its default mode it reads a .env file into the worker's variables.
    os.environ["LITELLM_MODE"] = "PRODUCTION"
    # It would fetch an image's URL from the worker, past the scenario's network policy.
    os.environ["MAX_IMAGE_URL_DOWNLOAD_SIZE_MB"] = "0"
    warnings.filterwarnings("ignore", message=".*`ReadOnly` qualifier")
    warnings.filterwarnings("ignore", message="Pydantic serializer warnings")  # for its own log of a stream
    import litellm
    from litellm.anthropic_beta_headers_manager import reload_beta_headers_config

    # It warns on every call of each parameter that it drops.
    logging.getLogger("LiteLLM").setLevel(logging.ERROR)
    # It would end a stream that repeats a token, which is the model's doing and no provider's error.
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize
    litellm.drop_params = True
    litellm.suppress_debug_info = True
    litellm.use_chat_completions_url_for_anthropic_messages = True
    # Its table drops this beta for Bedrock, which takes it. Without it, Claude 4.5 thinks only once a turn.
    betas: Any = reload_beta_headers_config()
    betas["bedrock"][_INTERLEAVED_THINKING] = _INTERLEAVED_THINKING
    return litellm


def _with_version(provider: str, url: str) -> str:
    """Add the API's version, which Anthropic's and Google's base URLs omit and OpenAI's include."""
    url = url.removesuffix("/messages") if provider == "anthropic" else url
    if provider == "openai" or re.search(r"/v1(beta|alpha)?$", url):
        return url
    return url + ("/v1" if provider == "anthropic" else "/v1beta")


def _host(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        return parts.hostname if parts.scheme in ("http", "https") and parts.port != 0 else None
    except ValueError:
        return None


def _password(url: str | None) -> str | None:
    return unquote(urlsplit(url).password or "") if url and _host(url) else None


def _provider_secrets(provider: str, environ: Mapping[str, str]) -> list[str]:
    """The secrets that LiteLLM finds by itself, in variables whose names start with the provider's."""
    family = provider.partition("_")[0]
    prefixes = _VARIABLE_PREFIXES.get(family, (family.upper(),))
    return [v for name, v in environ.items() if name.startswith(prefixes) and _SECRET_NAME.search(name)]
