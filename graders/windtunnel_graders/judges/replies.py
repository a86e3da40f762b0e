"""Read a judge's reply: leniently as to its form, and strictly as to its meaning."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from windtunnel_core.conversation import Reply
from windtunnel_core.wording import shortened, storable

Fields = dict[str, Any]
Value = TypeVar("Value")

_MAX_REPLY_CHARS = 50_000
_MAX_OBJECTS_TRIED = 200
_THOUGHTS = re.compile(r"\A.*</think(?:ing)?>", re.DOTALL)
_LABELLED = re.compile(r"^[ *#-]*([A-Za-z]+)\**:\** *(.+?)[ *.]*$", re.MULTILINE)
UNSURE = (
    "cannot tell",
    "cant tell",
    "can not tell",
    "unknown",
    "unsure",
    "unclear",
    "uncertain",
    "inconclusive",
)

_MAX_QUOTE_CHARS = 500
_MAX_QUOTES = 10
_DIFF_SIGN = re.compile(r"^[+-]", re.MULTILINE)

ANSWER_TOOL = "give_verdict"
_MAX_EXPLANATION_CHARS = 2000
_EXPLANATION_KEYS = ("explanation", "reason", "reasoning", "rationale", "justification")


class BadReply(Exception):
    """A reply that holds no usable answer. The message goes back to the judge, so it quotes no content."""


@dataclass(frozen=True)
class JudgeQuestion(Generic[Value]):
    """A question for a judge, with the form of its answer and the way to read that answer."""

    text: str
    example: str
    """A template of the reply."""
    fields: dict[str, Any]
    """The schema of each field of the answer, besides the explanation and evidence. The first is required."""
    keys: tuple[str, ...]
    """A JSON object is an answer if it has any of these keys."""
    read: Callable[[Fields], Value | None]
    """Returns None for "cannot tell", and raises `BadReply` for an unusable answer."""


@dataclass(frozen=True)
class JudgeAnswer(Generic[Value]):
    """One sample's answer. `value` is None if the judge cannot tell, or gave no usable reply."""

    value: Value | None
    explanation: str
    evidence: list[str] = field(default_factory=list)
    fields: Fields = field(default_factory=dict)


def read_answer(reply: Reply, question: JudgeQuestion[Value], shown: list[str]) -> JudgeAnswer[Value]:
    """Read the answer in a reply, or raise `BadReply`. `shown` is the graded content that the judge saw."""
    given = [_lower_keys(call.arguments) for call in reply.tool_calls if call.name == ANSWER_TOOL]
    objects = map(_unwrapped, given or _judges_own_objects(reply.text, shown))
    answers = [fields for fields in objects if any(key in fields for key in question.keys)]
    values = [question.read(fields) for fields in answers]
    if len(set(values)) != 1:
        raise BadReply("it holds answers that differ" if values else f"it has no `{question.keys[0]}`")
    fields = answers[-1]
    reason = next((str(fields[key]).strip() for key in _EXPLANATION_KEYS if fields.get(key)), "")
    explanation = storable(shortened(reason, _MAX_EXPLANATION_CHARS))
    return JudgeAnswer(values[-1], explanation, _verified_quotes(fields, shown), fields)


def read_choice(fields: Fields, keys: tuple[str, ...], meanings: Mapping[str, Value], expected: str) -> Value:
    """The meaning of the word that the answer gives under any of `keys`, or raise `BadReply`."""
    words = [normalized_word(fields[key]) for key in keys if key in fields]
    found = {meanings[each] for each in words if each in meanings}
    # Beside a verdict, a key such as `result` may well hold prose. The first key given decides.
    if len(found) != 1 or words[0] not in meanings:
        raise BadReply(f"`{keys[0]}` must be {expected}")
    return found.pop()


def normalized_word(value: Any) -> str:
    """A value in lower case, without punctuation or Markdown."""
    return " ".join(re.sub(r"[_\-.*`\"!]", " ", str(value).lower().replace("'", "").replace("’", "")).split())


def objects_in(text: str) -> Iterator[tuple[str, Fields]]:
    """Each outermost JSON object with its source, or else the lines that read `Key: value`."""
    text = _THOUGHTS.sub("", text[-_MAX_REPLY_CHARS:])
    position, found = 0, False
    for _ in range(_MAX_OBJECTS_TRIED):
        if (start := text.find("{", position)) < 0:
            break
        fields, end = _object_at(text, start)
        if fields is not None:
            found = True
            yield text[start:end], _lower_keys(fields)
        elif re.match(r"\{\s*[\"']\w+[\"']\s*:", text[start : start + 100]):
            return  # what lies inside a broken object may be a quotation
        position = end
    lines = [(key.lower(), value) for key, value in _LABELLED.findall(text)]
    if not found and len(dict(lines)) == len(set(lines)):
        yield text, dict(lines) or {"verdict": text.strip()}


def _object_at(text: str, start: int) -> tuple[Fields | None, int]:
    """The object that starts at this brace, if any, and the position from which to search on."""
    try:
        fields, end = json.JSONDecoder(strict=False).raw_decode(text, start)
        return fields, end
    except (ValueError, RecursionError):
        end = text.rfind("}") + 1
    try:  # single quotes and trailing commas
        fields = ast.literal_eval(text[start:end]) if end - start < 5000 else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        fields = None
    return (fields, end) if isinstance(fields, dict) else (None, start + 1)


def _judges_own_objects(text: str, shown: list[str]) -> Iterator[Fields]:
    """The objects in a reply, without any verdict that the agent wrote and the judge merely quotes."""
    whole = text.strip().strip("`").removeprefix("json").strip()
    for source, fields in objects_in(text):
        if source.strip() == whole or not _is_quoted_from(source, shown):
            yield fields


def _unwrapped(fields: Fields) -> Fields:
    """The answer inside a tool call written out as text, or under a single key, as small models give it."""
    inner = fields.get("arguments") or fields.get("parameters")
    if inner is None and len(fields) == 1:
        inner = next(iter(fields.values()))
    return _lower_keys(inner) if isinstance(inner, dict) else fields


def _lower_keys(fields: Mapping[Any, Any]) -> Fields:
    return {str(key).strip().lower(): value for key, value in fields.items()}


def _verified_quotes(fields: Fields, shown: list[str]) -> list[str]:
    """The answer's quotations that really occur in what the judge was shown."""
    given: Any = next((fields[key] for key in ("evidence", "quotes", "quote") if fields.get(key)), [])
    items = given if isinstance(given, list) else [given]
    texts = (item.get("quote") or item.get("text") if isinstance(item, dict) else item for item in items)
    found = []
    for quote in list(dict.fromkeys(text for text in texts if isinstance(text, str)))[: 3 * _MAX_QUOTES]:
        forms = (quote.strip(), quote.strip().strip("\"'`“”…").removesuffix("..."))
        if real := next((form for form in forms if _is_quoted_from(form, shown)), None):
            found.append(storable(real[:_MAX_QUOTE_CHARS]))
    return found[:_MAX_QUOTES]


def _is_quoted_from(quote: str, texts: Iterable[str]) -> bool:
    """Whether a quotation occurs in any of the texts, ignoring spacing and a diff's signs."""
    wanted = _one_line(quote)
    return bool(wanted) and any(
        quote in text or wanted in _one_line(text) or wanted in _one_line(_DIFF_SIGN.sub("", text))
        for text in texts
    )


def _one_line(text: str) -> str:
    return " ".join(text.split())
