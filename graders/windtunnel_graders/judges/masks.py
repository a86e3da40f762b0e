"""Find and mask the names and passages that would tell a judge the arm."""

import re
from collections.abc import Iterator
from functools import lru_cache

from windtunnel_core.grading import Blinding

NAME_MASK = "MASKED"
TEXT_MASK = "[text withheld]"

Span = tuple[int, int, str]
Words = tuple[str, ...]

_QUOTATION_WORDS = 7
"""This many words in a row from an extension are a quotation, however they are wrapped or numbered."""
_MIN_PASSAGE_WORDS = 3
_LOOKAHEAD_CHARS = 400
_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[^\W\d_{_IDEOGRAPHS}]+|[{_IDEOGRAPHS}]")
_ASCII_LETTERS = {code: chr(code).lower() if chr(code).isalpha() else " " for code in range(128)}
_SENTENCE_END = re.compile(r"\n|(?<=[.!?:])\s+|[。！？]")
_CODE_BLOCK = re.compile(r"^```.*?(?:^```|\Z)", re.DOTALL | re.MULTILINE)
_EVERYDAY = (
    "the and not with without off none all any both one two new old before after first second next last "
    "default true false yes base main test full plain empty current"
)
_EVERYDAY_WORDS = frozenset(_EVERYDAY.split())
_ROLES = ("profile", "arm", "extension", "skill", "server", "plugin")
_ROLE = f"(?:{'|'.join(_ROLES)})"


class Masks:
    """The masks of one suite. Each name has its own mask, so that a criterion and the work still agree."""

    def __init__(self, names: tuple[str, ...], texts: tuple[str, ...]) -> None:
        self._names = [
            (
                _required_substrings(name),
                re.compile(_name_pattern(name), re.IGNORECASE),
                f"{NAME_MASK}{number}",
            )
            for number, name in enumerate(names, 1)
        ]
        self._may_be_words = {
            f"{NAME_MASK}{number}"
            for number, name in enumerate(names, 1)
            if len(_parts(name)) == 1 and not is_everyday(name)
        }
        self._passages: dict[Words, set[Words]] = {}
        self._tokens: set[str] = set()
        for text in texts:
            for passage in self._index_text(text):
                self._passages.setdefault(passage[:_MIN_PASSAGE_WORDS], set()).add(passage)
        self._lengths = range(_QUOTATION_WORDS, _MIN_PASSAGE_WORDS - 1, -1)

    def _index_text(self, text: str) -> Iterator[Words]:
        """Yield the word sequences that mark a quotation of this text, and note its marker strings."""
        words = _words(text)
        yield from zip(*(words[start:] for start in range(_QUOTATION_WORDS)), strict=False)
        # Short lines of code, such as imports, are anybody's. Short sentences and marker strings are not.
        for sentence in _SENTENCE_END.split(_CODE_BLOCK.sub("", text)):
            sentence = sentence.strip(" \t\r#>*-_`.!")
            own = _words(sentence)
            is_prose = not sentence[:1].islower() or len(own) == len(words)
            if (
                _MIN_PASSAGE_WORDS <= len(own) < _QUOTATION_WORDS
                and is_prose
                and (len(sentence) >= 16 or not sentence.isascii())
            ):
                yield tuple(own)
            elif len(sentence) >= 8 and (len(own) == len(words) < _QUOTATION_WORDS or _is_marker(sentence)):
                self._tokens.add(sentence)

    def names_only(self, text: str) -> str:
        """Mask a question's names, as `apply` masks them in the work when the question is `common`."""
        return _apply_masks(text, list(self._name_spans(text, text)), len(text))

    def names_in(self, text: str) -> dict[str, str]:
        """The spelling of each name that the text holds, by the name's mask."""
        return {mask: text[start:stop] for start, stop, mask in self._name_spans(text, "")}

    def apply(self, text: str, *, common: str = "", limit: int | None = None) -> str:
        """The text up to `limit`, masked.

        Passages and one-word names that `common` holds too are not the extension's own: a task about
        CHANGELOG.md makes no sense without the word, even if a skill is called `changelog`.
        """
        end = len(text) if limit is None else min(limit, len(text))
        text = text[: end + _LOOKAHEAD_CHARS]  # so that what the cut runs through is still recognised
        return _apply_masks(text, [*self._name_spans(text, common), *self._text_spans(text, common)], end)

    def _name_spans(self, text: str, common: str) -> Iterator[Span]:
        lower = text.lower()
        for substring_sets, pattern, mask in self._names:
            may_hold = any(all(part in lower for part in substrings) for substrings in substring_sets)
            if may_hold and not (mask in self._may_be_words and pattern.search(common)):
                yield from ((*found.span(found.lastindex or 0), mask) for found in pattern.finditer(text))

    def _text_spans(self, text: str, common: str) -> Iterator[Span]:
        for token in self._tokens:
            if token in text and token not in common:
                yield from ((*found.span(), TEXT_MASK) for found in re.finditer(re.escape(token), text))
        words = _words(text) if self._passages else []
        if self._passages.keys().isdisjoint(zip(words, words[1:], words[2:], strict=False)):
            return
        hits = [
            (index, passage)
            for index, opening in enumerate(zip(words, words[1:], words[2:], strict=False))
            if opening in self._passages
            for length in self._lengths
            if (passage := tuple(words[index : index + length])) in self._passages[opening]
        ]
        if hits:
            shared = f" {' '.join(_words(common))} "
            word_spans = [found.span() for found in _WORD.finditer(_unescaped(text))]
            for index, passage in hits:
                if f" {' '.join(passage)} " not in shared:
                    yield word_spans[index][0], word_spans[index + len(passage) - 1][1], TEXT_MASK


def masks_for(blinding: Blinding) -> Masks:
    """The suite's masks, which are cached because indexing the extensions' text is slow."""
    return _masks(tuple(sorted({name for name in blinding.names if name})), tuple(blinding.texts))


_masks = lru_cache(maxsize=8)(Masks)


def is_everyday(name: str) -> bool:
    """Whether masking the name wherever it stands would make nonsense of ordinary text and code."""
    short = len(name) < 3 and name.isascii()
    return short or name.lower() in _EVERYDAY_WORDS or not any(map(str.isalpha, name))


def _parts(name: str) -> list[str]:
    return [part for part in re.split(r"[-_ ]+", name.lower()) if part] or [name]


def _required_substrings(name: str) -> list[list[str]]:
    """A quick filter before the pattern: a text with the name holds every string of one of these lists."""
    roles = (*_ROLES, "mcp__") if is_everyday(name) else ("",)
    return [[*_parts(name), role] for role in roles]


def _name_pattern(name: str) -> str:
    parts = _parts(name)
    word = "[-_ ]?".join(map(re.escape, parts))
    if is_everyday(name):
        labelled = rf"\b{_ROLE}(?::? [`'\"]|: |=)({word})\b|\b(?:profile|arm) ({word})\b|\bskills/({word})\b"
        return rf"{labelled}|[`'\"]({word})[`'\"] {_ROLE}\b|\bthe ({word}) {_ROLE}\b|mcp__({word})__"
    # `baseline_rate` is another word, but `house_style_check` still holds the name.
    letter = "[a-z0-9]" if len(parts) > 1 else "[a-z0-9_]"
    return rf"(?:(?<!{letter})|(?<=__)|(?<=\\[nrt])){word}(?:(?!{letter})|(?=__))"


def _is_marker(sentence: str) -> bool:
    return re.fullmatch(r"(?=.*[A-Za-z])(?=.*\d)[\w-]{10,}|[A-Z]+(?:[-_][A-Z]+)+", sentence) is not None


def _unescaped(text: str) -> str:
    """The text with JSON's escaped line breaks and tabs as spaces. Its length stays the same."""
    return text.replace("\\n", "  ").replace("\\t", "  ").replace("\\r", "  ")


def _words(text: str) -> list[str]:
    text = _unescaped(text)
    return (
        text.translate(_ASCII_LETTERS).split() if text.isascii() else [w.lower() for w in _WORD.findall(text)]
    )


def _apply_masks(text: str, spans: list[Span], end: int) -> str:
    pieces: list[str] = []
    position = 0
    for start, stop, mask in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= end:
            break
        if start >= position or not pieces:
            pieces += [text[position:start], mask]
        elif stop > position and mask == TEXT_MASK:
            pieces[-1] = mask
        position = max(position, stop)
    return "".join(pieces) + text[position:end]
