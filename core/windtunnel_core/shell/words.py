"""Turn the words of a parsed command into the arguments that a program would get."""

import codecs
import re
from collections.abc import Callable, Iterable
from contextlib import suppress

import bracex
from tree_sitter import Node

from windtunnel_core.shell.syntax import MAX_CHARACTERS, Script, TooComplex, substitutions

MAX_EXPANSIONS = 100

Variables = dict[str, list[str]]
"""Values that the text itself has set. A scalar is a list of one, and `@` holds the positional parameters."""

_PARAMETER = re.compile(r"\$(\w+|[@*])|\$\{(\w+|[@*])(\[[@*]\])?(?::?[-=]([\w./~-]*))?\}")
_WINDOWS_PATH = re.compile(r"(?:[A-Za-z]:|\.{1,2}|~|:\w+)\\\w.*|[\w.-]*(?:\\[\w.-]+)+\.\w+")
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution")


class Expander:
    """Expands the words of one script. The callbacks read a substitution, and give any known output."""

    def __init__(
        self,
        script: Script,
        variables: Variables,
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
    """With backslash escapes read as `printf` and `$'…'` read them."""

    def character(escape: re.Match[str]) -> str:
        return codecs.decode(escape[0], "unicode_escape")

    return re.sub(
        r"""\\(?:[abfnrtv\\'"]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3]?[0-7]{1,2})""", character, text
    )


def _in_double_quotes(text: str) -> str:
    return re.sub(r'\\([$`"\\])|\\\n', lambda escape: escape[1] or "", text)
