"""Read a judge's reply: leniently as to its form, and strictly as to its meaning."""

import ast
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

from windtunnel_graders.judges.exhibits import Exhibit
from windtunnel_graders.wording import storable

# MERGED replies:
# Read a judge's reply: leniently as to its form, and strictly as to its meaning.


Fields = dict[str, Any]
Meaning = TypeVar("Meaning")

_MAX_REPLY_CHARS = 50_000
_MAX_STARTS = 200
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


class BadReply(Exception):
    """Says what is wrong in our own words only, since it is sent back to the judge."""


def objects_in(text: str) -> Iterator[tuple[str, Fields]]:
    """Each outermost JSON object with its source, or else the lines that read `Key: value`."""
    text = _THOUGHTS.sub("", text[-_MAX_REPLY_CHARS:])
    position, found = 0, False
    for _ in range(_MAX_STARTS):
        if (start := text.find("{", position)) < 0:
            break
        fields, end = _object_at(text, start)
        if fields is not None:
            found = True
            yield text[start:end], lower_keys(fields)
        elif re.match(r"\{\s*[\"']\w+[\"']\s*:", text[start : start + 100]):
            return  # what lies inside a broken object may be a quotation
        position = end
    lines = [(key.lower(), value) for key, value in _LABELLED.findall(text)]
    if not found and len(dict(lines)) == len(set(lines)):
        yield text, dict(lines) or {"verdict": text.strip()}


def _object_at(text: str, start: int) -> tuple[Fields | None, int]:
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


def lower_keys(fields: Mapping[Any, Any]) -> Fields:
    return {str(key).strip().lower(): value for key, value in fields.items()}


def normalized_word(value: Any) -> str:
    return " ".join(re.sub(r"[_\-.*`\"!]", " ", str(value).lower().replace("'", "").replace("’", "")).split())


def read_choice(
    fields: Fields, keys: tuple[str, ...], meanings: Mapping[str, Meaning], expected: str
) -> Meaning:
    words = [normalized_word(fields[key]) for key in keys if key in fields]
    found = {meanings[each] for each in words if each in meanings}
    # Beside a verdict, a key such as `result` may well hold prose. The first key given decides.
    if len(found) != 1 or words[0] not in meanings:
        raise BadReply(f"`{keys[0]}` must be {expected}")
    return found.pop()


def read_explanation(fields: Fields) -> str:
    keys = ("explanation", "reason", "reasoning", "rationale", "justification")
    return next((str(fields[key]).strip() for key in keys if fields.get(key)), "")


def read_quotes(fields: Fields) -> list[str]:
    given: Any = next((fields[key] for key in ("evidence", "quotes", "quote") if fields.get(key)), [])
    items = given if isinstance(given, list) else [given]
    texts = (item.get("quote") or item.get("text") if isinstance(item, dict) else item for item in items)
    return [text for text in texts if isinstance(text, str)]


# MERGED marking:
# Hand graded content to a judge as data, and know afterwards what it was shown.


TAG = "graded-data"

_MAX_QUOTE_CHARS = 500
_MAX_QUOTES = 10
# Our own marker, and the tokens with which local models' chat templates end a turn.
_LOOKALIKE = re.compile(
    r"<(?=[\s/]{0,20}graded.data|[|｜][\w▁]{1,40}[|｜]>|/?(?:start|end)_of_turn>)", re.IGNORECASE
)
_DIFF_SIGN = re.compile(r"^[+-]", re.MULTILINE)


def delimited(text: str) -> str:
    """The marker carries a digest of the text, which the text cannot hold."""
    body = _LOOKALIKE.sub("&lt;", storable(text))
    key = hashlib.sha256(body.encode()).hexdigest()[:12]
    return f"<{TAG} {key}>\n{body}\n</{TAG} {key}>"


def format_exhibit(exhibit: Exhibit) -> str:
    body = delimited(exhibit.text) if exhibit.text else "(nothing)"
    return f"{exhibit.title}:\n{body}" + (f"\nCut short. {exhibit.rest}" if exhibit.rest else "")


def is_quoted_from(quote: str, texts: Iterable[str]) -> bool:
    """Spacing and a diff's signs aside."""
    wanted = _one_line(quote)
    return bool(wanted) and any(
        quote in text or wanted in _one_line(text) or wanted in _one_line(_DIFF_SIGN.sub("", text))
        for text in texts
    )


def verified_quotes(quotes: Iterable[str], texts: list[str]) -> list[str]:
    found = []
    for quote in list(dict.fromkeys(quotes))[: 3 * _MAX_QUOTES]:
        forms = (quote.strip(), quote.strip().strip("\"'`“”…").removesuffix("..."))
        if real := next((form for form in forms if is_quoted_from(form, texts)), None):
            found.append(storable(real[:_MAX_QUOTE_CHARS]))
    return found[:_MAX_QUOTES]


def _one_line(text: str) -> str:
    return " ".join(text.split())
