"""Read a reply for what servers of open models leave unsaid: its reasoning, and a prompt that was cut."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from windtunnel_core.conversation import Exchange, Message, Reply, Request
from windtunnel_core.errors import AttemptError
from windtunnel_core.outcomes import Cause
from windtunnel_runner.gateway.providers import Route

_OLLAMA_PORT = 11434
_MIN_CONTEXT_TOKENS = 2048
"""The smallest of Ollama's default contexts. A shorter prompt is never cut."""
_WORD = re.compile(r"\w+")

_REASONING_TAG_NAMES = "think|thinking|thought|seed:think"
_REASONING_TAG = re.compile(
    rf"(?P<open><(?:{_REASONING_TAG_NAMES})>|\[THINK\]|◁think▷)"
    rf"|(?P<close></(?:{_REASONING_TAG_NAMES})>|\[/THINK\]|◁/think▷)|```"
)
# An answer that only mentions the closing tag has a space or punctuation after it.
_ENDS_REASONING = re.compile(r"[ \t]*(\r?\n|\Z)|[\w{\[*#]|```")


def split_reasoning(reply: Reply) -> Reply:
    """Move what stands between `<think>` tags, or their like, from the reply's text to its reasoning.

    Tags inside a sentence or a code block are part of the answer.
    """
    text, answer, thoughts = reply.text, list[str](), list[str]()
    start, is_thinking, in_code, is_first = 0, False, False, True
    for tag in _REASONING_TAG.finditer(text):
        if is_thinking:
            if tag["close"]:
                thoughts.append(text[start : tag.start()])
                start, is_thinking = tag.end(), False
        elif tag[0] == "```":
            in_code = not in_code
        elif tag["open"]:
            is_first = False
            if not in_code and _opens_reasoning(text, start, tag):
                answer.append(text[start : tag.start()])
                start, is_thinking = tag.end(), True
        # Some chat templates write the opening tag themselves, so that the reply has only the closing one.
        elif is_first and not in_code and _ENDS_REASONING.match(text, tag.end()):
            thoughts.append(text[: tag.start()])
            start, is_first = tag.end(), False
    (thoughts if is_thinking else answer).append(text[start:])
    if not thoughts:
        return reply
    reasoning = "\n".join(filter(None, map(str.strip, [reply.reasoning, *thoughts])))
    return replace(reply, text="".join(answer).strip(), reasoning=reasoning)


def _opens_reasoning(text: str, start: int, tag: re.Match[str]) -> bool:
    """Whether the tag starts a line, or follows earlier reasoning that ended at `start`."""
    before = text[max(start, tag.start() - 20) : tag.start()]
    return not before.strip() or before.endswith("\n")


def is_ollama(route: Route, reply: Reply) -> bool:
    """Whether Ollama gave this reply, under its own provider name or through its compatible APIs."""
    on_its_port = urlsplit(route.base_url or "").netloc.endswith(f":{_OLLAMA_PORT}")
    return route.provider.startswith("ollama") or on_its_port or reply.fingerprint == "fp_ollama"


def truncation_error(route: Route, exchange: Exchange, earlier: Sequence[Exchange]) -> AttemptError | None:
    """The error that ends the attempt, if Ollama dropped part of this exchange's prompt.

    Other servers refuse a prompt that does not fit their context. Ollama leaves out its older messages and
    answers with a 200, and the only sign is a token count that is too low. Without the model's tokenizer
    there is only a lower bound to compare that with, so a small cut may show only in a later call.
    """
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
    """A tighter bound, for a call that only adds tool results to the last call, whose size is known."""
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
