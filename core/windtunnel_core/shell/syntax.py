"""Parse shell text with tree-sitter-bash, corrected where it differs from bash, and expand its words.

The grammar is given a stand-in of the same length as the text, so that a node's offsets are the text's own.
"""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise

import bracex
import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_CHARACTERS = 200_000
MAX_REPAIRS = 100
"""The most corrections to one parse. Each here-document takes one."""
_MAX_CLOSINGS = 30

_HEREDOC = re.compile(r"""(?<!<)<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\])++)""")
_REST_OF_LINE = re.compile(r"""(?:[ \t]\#[^\n]*|\\.|'[^']*'|"(?:[^"\\]|\\.)*+"|[^\n])*+""", re.DOTALL)
_SUBSTITUTION = re.compile(r"\\.|`((?:[^`\\]|\\.)*+)`|\$\(", re.DOTALL)
_NEWLINE = re.compile(r"(?<!\\)(?<!\\\r)\n")
_ONE_LINE = ("command", "declaration_command", "unset_command", "file_redirect", "redirected_statement")

MAX_EXPANSIONS = 100

_PARAMETER = re.compile(r"\$(\w+|[@*])|\$\{(\w+|[@*])(\[[@*]\])?(?::?[-=]([\w./~-]*))?\}")
_WINDOWS_PATH = re.compile(r"(?:[A-Za-z]:|\.{1,2}|~|:\w+)\\\w.*|[\w.-]*(?:\\[\w.-]+)+\.\w+")
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution")


class TooComplex(Exception):
    """A command is past a limit of size or nesting."""


@dataclass(frozen=True)
class Heredoc:
    """A here-document's text."""

    body: str
    expands: bool
    """Its delimiter has no quotes, so the shell runs the substitutions in it."""


@dataclass(frozen=True)
class ParsedShell:
    """Parsed shell text. In the tree, a here-document is a plain `<` redirection."""

    text: str
    root: Node
    heredocs: dict[int, Heredoc]
    """By the offset of the operator."""

    def source(self, node: Node) -> str:
        """The text of a node, as it was written."""
        return self.text[node.start_byte : node.end_byte]


def parse(text: str) -> ParsedShell:
    """Parse any text. A syntax error is left in the tree, as `root.has_error`."""
    if len(text) > MAX_CHARACTERS:
        raise TooComplex
    stand_in = _ascii(text)
    heredocs: dict[int, Heredoc] = {}
    next_bodies: dict[int, int] = {}
    for _ in range(MAX_REPAIRS):
        root = _tree(stand_in)
        if operator := _first_heredoc(root, stand_in):
            stand_in, heredocs[operator.start()] = _lift_heredoc(text, stand_in, operator, next_bodies)
        elif (separated := _with_separators(root, stand_in)) != stand_in:
            stand_in = separated
        else:
            return ParsedShell(text, root, heredocs)
    raise TooComplex


def substitutions(text: str) -> Iterator[str]:
    """The commands in `$(…)` and in backticks, in text where quotes mean nothing, as in a here-document."""
    position = 0
    while found := _SUBSTITUTION.search(text, position):
        position = found.end()
        if found[1] is not None:
            yield re.sub(r"\\([`$\\])", r"\1", found[1])
        elif found[0] == "$(" and not text.startswith("(", position):
            ends = (position + each.start() for each in re.finditer(r"\)", text[position:]))
            whole = (end for end in islice(ends, _MAX_CLOSINGS) if _is_whole(text[position:end]))
            end = next(whole, len(text))
            yield text[position:end]
            position = end


def _is_whole(command: str) -> bool:
    return not _tree(_ascii(command)).has_error


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def _tree(stand_in: str) -> Node:
    return Parser(_language()).parse(stand_in.encode()).root_node


def _ascii(text: str) -> str:
    """One byte for each character, and no brace expansion, which the grammar can take for a block."""
    plain = re.sub(r"[^\x01-\x7f]", "%", text)
    return re.sub(r"(?<!\$)\{([\w./-]*,[\w./,-]*)\}", r"%\1%", plain)


def _first_heredoc(root: Node, stand_in: str) -> re.Match[str] | None:
    """`<<` may also be a shift, or be quoted."""
    for found in _HEREDOC.finditer(stand_in):
        token = root.descendant_for_byte_range(found.start(), found.start() + 2)
        if (
            token
            and token.type in ("<<", "<<-")
            and token.parent
            and token.parent.type != "binary_expression"
        ):
            return found
    return None


def _lift_heredoc(
    text: str, stand_in: str, operator: re.Match[str], next_bodies: dict[int, int]
) -> tuple[str, Heredoc]:
    """The grammar ends a body at any line that starts like the delimiter, and misreads the opening line.

    `next_bodies` has, for the end of each opening line, where a further body of that line would start.
    """
    written = text[operator.start(2) : operator.end(2)]
    delimiter = re.sub(r"""['"\\]""", "", written)
    rest = _REST_OF_LINE.match(text, operator.end())
    line_end = rest.end() if rest else len(text)
    start = min(next_bodies.get(line_end, line_end) + 1, len(text))
    indent = r"\t*" if operator[1] else ""
    last_line = re.compile(rf"^{indent}{re.escape(delimiter)}(?:\r?$|(?=\)))", re.M).search(text, start)
    body_end, end = last_line.span() if last_line else (len(text), len(text))
    next_bodies[line_end] = end
    redirection = "<x".ljust(len(operator[0]))
    before = stand_in[: operator.start()] + redirection + stand_in[operator.end() : start]
    return before.ljust(end) + stand_in[end:], Heredoc(text[start:body_end], expands=written == delimiter)


def _with_separators(root: Node, stand_in: str) -> str:
    """After a long pipeline or before a backslash, the grammar can take the next line for more arguments."""
    if "\n" not in stand_in:
        return stand_in
    characters, nodes = list(stand_in), [root]
    while nodes:
        node = nodes.pop()
        nodes += node.children
        if node.type not in _ONE_LINE:
            continue
        for left, right in pairwise(child for child in node.children if child.type != "comment"):
            gap = re.compile(r"(?:\s|\\\r?\n|\#[^\n]*)*").match(stand_in, left.end_byte)
            if gap and right.end_byte > gap.end() and _NEWLINE.search(gap[0]):
                characters[gap.start() : gap.end()] = ";".ljust(len(gap[0]))
    return "".join(characters)


ShellVariables = dict[str, list[str]]
"""Values that the text itself has set. A scalar is a list of one, and `@` holds the positional parameters."""


class Expander:
    """Expands the words of one script. The callbacks read a substitution, and give any known output."""

    def __init__(
        self,
        script: ParsedShell,
        variables: ShellVariables,
        read_node: Callable[[Node], str | None],
        read_text: Callable[[str], str | None],
    ) -> None:
        self._script, self._variables = script, variables
        self._read_node, self._read_text = read_node, read_text

    def arguments(self, nodes: Iterable[Node]) -> list[str]:
        """The arguments that these words become."""
        words: list[str] = []
        end = None
        for node in nodes:
            fields = self._fields(node)
            gap = self._script.text[end : node.start_byte] if end is not None else " "
            if words and fields and not gap.replace("\\\n", ""):  # one word, continued on the next line
                words[-1] += fields.pop(0)
            words += fields
            end = node.end_byte
        return words

    def text(self, node: Node) -> str:
        """A word's value where the shell does not split it, as in an assignment."""
        value = " ".join(self._values(node))
        if len(value) > MAX_CHARACTERS:
            raise TooComplex
        return value

    def heredoc(self, body: str) -> str:
        """The text of a here-document that expands. Its substitutions are read, and left as written."""
        for command in substitutions(body):
            self._read_text(command)
        return re.sub(r"\\([$`\\])", r"\1", body)

    def _fields(self, node: Node) -> list[str]:
        source = self._script.source(node)
        if node.type in ("word", "concatenation") and re.fullmatch(r"""[^'"$`\\]*\{[^'"$`\\]*""", source):
            with suppress(bracex.ExpansionLimitException, OverflowError, ValueError):
                return [word for word in bracex.expand(source, limit=MAX_EXPANSIONS) if word]
        values = self._values(node)
        if node.type in _EXPANSIONS and values != [source]:
            return [field for value in values for field in value.split()]
        return values

    def _values(self, node: Node) -> list[str]:
        """One value, but for an array or `$@`."""
        source = self._script.source(node)
        match node.type:
            case "raw_string":
                return [source[1:-1]]
            case "ansi_c_string":
                return [unescaped(source[2:-1])]
            case "string":
                return self._quoted(node)
            case "concatenation" | "translated_string" | "variable_assignment":
                parts = node.named_children if node.type == "translated_string" else node.children
                return ["".join(map(self.text, parts))]
            case "array":
                return self.arguments(child for child in node.named_children if child.type != "comment")
            case "command_substitution" | "process_substitution":
                if source.lstrip().startswith("`"):
                    output = [self._read_text(command) for command in substitutions(source)][-1:]
                else:
                    output = [self._read_node(node)]
                return [source if not output or output[0] is None else output[0].rstrip("\n")]
            case "simple_expansion" | "expansion" if found := _PARAMETER.fullmatch(source.lstrip()):
                known = self._parameter(found)
                return [source] if known is None else known
            case "word":
                return [source if _WINDOWS_PATH.fullmatch(source) else re.sub(r"(?s)\\(.)", r"\1", source)]
        for command in substitutions(source):
            self._read_text(command)
        return [source]

    def _quoted(self, node: Node) -> list[str]:
        text, position = self._script.text, node.start_byte + 1
        inner = [child for child in node.named_children if child.type != "string_content"]
        if len(inner) == 1 and self._script.source(node) == f'"{self._script.source(inner[0])}"':
            return self._values(inner[0])
        pieces = []
        for child in inner:
            source = self._script.source(child)
            start = child.end_byte - len(source.lstrip())  # the grammar gives it the space before it
            pieces += [_in_double_quotes(text[position:start]), self.text(child).lstrip()]
            position = child.end_byte
        return ["".join([*pieces, _in_double_quotes(text[position : node.end_byte - 1])])]

    def _parameter(self, found: re.Match[str]) -> list[str] | None:
        name, default = found[1] or found[2], found[4]
        if name.isdecimal() and len(name) < 4 and int(name) and "@" in self._variables:
            return self._variables["@"][int(name) - 1 : int(name)] or [default or ""]
        values = self._variables.get(name.replace("*", "@"))
        if values is None:
            return [default] if default else None
        return list(values if found[3] or name in "@*" else values[:1])


def unescaped(text: str) -> str:
    """Expand backslash escapes as `printf` and `$'…'` do."""

    def character(escape: re.Match[str]) -> str:
        return codecs.decode(escape[0], "unicode_escape")

    return re.sub(
        r"""\\(?:[abfnrtv\\'"]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3]?[0-7]{1,2})""", character, text
    )


def _in_double_quotes(text: str) -> str:
    return re.sub(r'\\([$`"\\])|\\\n', lambda escape: escape[1] or "", text)
