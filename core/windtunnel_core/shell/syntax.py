"""Parse shell text with tree-sitter-bash, and correct the places where its grammar differs from bash.

The grammar is given a stand-in of the same length as the text, so that a node's offsets are the text's own.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import islice, pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

MAX_CHARACTERS = 200_000
MAX_REPAIRS = 100
"""Each here-document takes one."""
_MAX_CLOSINGS = 30

_HEREDOC = re.compile(r"""(?<!<)<<(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\])++)""")
_REST_OF_LINE = re.compile(r"""(?:[ \t]\#[^\n]*|\\.|'[^']*'|"(?:[^"\\]|\\.)*+"|[^\n])*+""", re.DOTALL)
_SUBSTITUTION = re.compile(r"\\.|`((?:[^`\\]|\\.)*+)`|\$\(", re.DOTALL)
_NEWLINE = re.compile(r"(?<!\\)(?<!\\\r)\n")
_ONE_LINE = ("command", "declaration_command", "unset_command", "file_redirect", "redirected_statement")


class TooComplex(Exception):
    """A command is past a limit of size or nesting."""


@dataclass(frozen=True)
class Heredoc:
    """A here-document's text."""

    body: str
    expands: bool
    """Its delimiter has no quotes, so the shell runs the substitutions in it."""


@dataclass(frozen=True)
class Script:
    """Parsed shell text. In the tree, a here-document is a plain `<` redirection."""

    text: str
    root: Node
    heredocs: dict[int, Heredoc]
    """By the offset of the operator."""

    def source(self, node: Node) -> str:
        """The text of a node, as it was written."""
        return self.text[node.start_byte : node.end_byte]


def parse(text: str) -> Script:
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
            return Script(text, root, heredocs)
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
