"""Notice that Ollama dropped part of a prompt.

Where other servers refuse a prompt that does not fit their context, Ollama leaves out its older messages and
answers with a 200. The only sign is a token count that is too low for what was sent. Without the model's
tokenizer there is only a lower bound to compare it with, so a small cut may show only in a later call.
"""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import urlsplit

from windtunnel_core.conversation import Exchange, Message, Reply, Request
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_runner.gateway.providers import Route

_OLLAMA_PORT = 11434
_MIN_CONTEXT_TOKENS = 2048
"""Of Ollama's defaults, in tokens. A shorter prompt is never cut."""
_WORD = re.compile(r"\w+")


def is_ollama(route: Route, reply: Reply) -> bool:
    """Whether Ollama gave this reply, under its own provider name or through its compatible APIs."""
    on_its_port = urlsplit(route.base_url or "").netloc.endswith(f":{_OLLAMA_PORT}")
    return route.provider.startswith("ollama") or on_its_port or reply.fingerprint == "fp_ollama"


def truncation_error(route: Route, exchange: Exchange, earlier: Sequence[Exchange]) -> AttemptError | None:
    """The error that ends the attempt, if the model did not read all of this exchange's prompt."""
    usage = exchange.reply.usage
    if usage is None or not is_ollama(route, exchange.reply):
        return None
    sent = max(min_tokens(exchange.request), _continued_tokens(exchange, earlier[-1]) if earlier else 0)
    if usage.prompt >= sent or sent <= _MIN_CONTEXT_TOKENS:
        return None
    what = f"Ollama read {usage.prompt:,} tokens of a prompt of over {sent:,}, and dropped the rest"
    fix = "start Ollama with a larger context, such as OLLAMA_CONTEXT_LENGTH=64000"
    return AttemptError(Cause.PROVIDER_REFUSED, f"{exchange.model}: {what}. Fix: {fix}.")


def min_tokens(request: Request) -> int:
    """A lower bound on the request's size under any tokenizer: one token for each word."""
    plain = (t for t in request.tools if not (t.namespace or t.deferred or t.hosted or t.free_form))
    return _count_words(request.messages) + sum(len(_WORD.findall(tool.description)) for tool in plain)


def _continued_tokens(exchange: Exchange, last: Exchange) -> int:
    """A tighter bound for a call that only adds tool results to the last, whose size the server counted."""
    before, now = last.request, exchange.request
    added = now.messages[len(before.messages) :]
    is_continued = now.messages[: len(before.messages)] == before.messages and now.tools == before.tools
    # At a new user message, chat templates leave out the reasoning that the last count included.
    if not (is_continued and last.reply.usage and last.model == exchange.model) or any(
        message.role == "user" for message in added
    ):
        return 0
    return last.reply.usage.prompt + _count_words(added)


def _count_words(messages: Iterable[Message]) -> int:
    # A chat template may rightly leave out some of the model's own earlier text.
    return sum(len(_WORD.findall(message.text)) for message in messages if message.role != "assistant")
