"""Find the code blocks of a Markdown file, and check that each parses."""

import ast
import doctest
import json
import re
import shutil
import subprocess
import textwrap
import tomllib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from markdown_it import MarkdownIt
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from windtunnel_authoring.lint.findings import NotCheckable, SurfaceLog
from windtunnel_core.formats.json_file import outline_json, without_comments

MAX_BYTES = 2 << 20
MAX_BLOCK_CHARACTERS = 30_000

_LANGUAGES = {
    **dict.fromkeys(("sh", "bash", "shell", "console", "shell-session"), "sh"),
    **dict.fromkeys(("python", "python3", "py", "pycon"), "python"),
    **dict.fromkeys(("js", "javascript", "mjs"), "js"),
    **dict.fromkeys(("json", "jsonl", "ndjson"), "json"),
    **dict.fromkeys(("jsonc", "json5"), "json5"),
    "yaml": "yaml",
    "yml": "yaml",
    "toml": "toml",
}
_PLACEHOLDER = r"<[^\W\d][^<>\n]{0,80}(?<! )>"
_ABRIDGED = re.compile(rf"\.\.\.|…|\{{\{{ ?[\w.$-]|\{{%|{_PLACEHOLDER}")
_NOT_MEANT = "if it is not meant to, add `nolint` after its language"


@dataclass(frozen=True)
class CodeExample:
    """A fenced code block in a language that `lint` knows."""

    language: str
    line: int
    """The line of the opening fence."""
    code: str
    """Without prompts and output, but with its lines where they were."""
    may_run: bool


class _SyntaxProblem(Exception):
    """An example does not parse. The arguments are the line within the block, and what is wrong."""


def examples_in(text: str) -> list[CodeExample]:
    examples = []
    # Without HTML, so that a block inside <details> or a component is found too.
    text = re.sub(r"(?ms)^<!--.*?(?:-->|\Z)", lambda comment: "\n" * comment[0].count("\n"), text)
    for token in MarkdownIt("commonmark", {"html": False}).disable("inline").parse(text):
        tag, *words = re.findall(r"[\w-]+", token.info.lower()) or [""]
        if token.type == "fence" and token.map and tag in _LANGUAGES and "nolint" not in words:
            code = _without_prompts(tag, textwrap.dedent(token.content))
            if code.strip():
                examples.append(CodeExample(_LANGUAGES[tag], token.map[0] + 1, code, "norun" not in words))
    return examples


def _without_prompts(tag: str, code: str) -> str:
    """Keep only what was typed, if the code is a shell or Python session."""
    if _LANGUAGES[tag] == "python" and re.search(r"(?m)^>>> ", code):
        try:
            found = doctest.DocTestParser().get_examples(code)
        except ValueError:
            return code
        typed = ""
        for item in found:
            typed += "\n" * (item.lineno - typed.count("\n")) + item.source
        return typed
    if tag in ("console", "shell-session") or (_LANGUAGES[tag] == "sh" and re.search(r"(?m)^\$ ", code)):
        lines: list[str] = []
        for line in code.split("\n"):
            goes_on = bool(lines) and lines[-1].endswith(("\\", "|", "&&"))
            is_more = bool(lines and lines[-1]) and line.startswith("> ")
            lines.append(line[2:] if line.startswith("$ ") or is_more else line if goes_on else "")
        return "\n".join(lines)
    return code


def lint_syntax(example: CodeExample, log: SurfaceLog) -> bool:
    """Check that an example parses. Return False if it is wrong or too large. JavaScript is only run."""
    label = f"the {example.language} example"
    if len(example.code) > MAX_BLOCK_CHARACTERS:
        log.skip(example.line, label, f"it has more than {MAX_BLOCK_CHARACTERS:,} characters")
        return False
    try:
        if parse := _PARSERS.get(example.language):
            parse(example.code)
    except NotCheckable as error:
        log.skip(example.line, f"the syntax of {label}", str(error))
    except (RecursionError, MemoryError):
        log.skip(example.line, label, "it nests too deeply")
        return False
    except _SyntaxProblem as error:
        line, what = error.args
        lines = example.code.rstrip("\n").split("\n")
        line = min(max(line, 1), len(lines))
        if _ABRIDGED.search("\n".join(lines[max(line - 2, 0) : line + 1])):
            log.skip(example.line + line, label, "it is abridged, or holds a placeholder")
        else:
            fix = f"correct it; {_NOT_MEANT}"
            log.add(example.line + line, "example-syntax", f"{label} does not parse: {what}", fix)
        return False
    return True


def _as_json_documents(code: str) -> str:
    """Manuals also show comments, and a few members of an object without its braces."""
    bare = without_comments(code)
    return "{" + bare.rstrip().removesuffix(",") + "}" if re.match(r'\s*"[^"\n]*"\s*:', bare) else bare


def _parse_json(code: str) -> None:
    """An example may hold several documents in a row."""
    bare = _as_json_documents(code)
    decoder, end = json.JSONDecoder(), 0
    try:
        while start := re.compile(r"[^\s,]").search(bare, end):
            end = decoder.raw_decode(bare, start.start())[1]
    except json.JSONDecodeError as error:
        raise _SyntaxProblem(error.lineno, error.msg) from None
    except ValueError as error:
        raise _SyntaxProblem(1, str(error)) from None


def _parse_json5(code: str) -> None:
    import json5

    bare = _as_json_documents(code)
    for start, end in pairwise([*(outline.start for outline in outline_json(bare, "")), len(bare)]):
        document = bare[start:end].rstrip(", \t\n")
        _, problem, offset = json5.parse(document or "null")
        if problem:
            raise _SyntaxProblem(bare.count("\n", 0, start + (offset or 0)) + 1, problem.partition(" ")[2])


def _parse_yaml(code: str) -> None:
    try:
        for _ in YAML(typ="safe", pure=True).parse(code):
            pass
    except (YAMLError, AssertionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        raise _SyntaxProblem(
            mark.line + 1 if mark else 1, getattr(error, "problem", None) or str(error)
        ) from None


def _parse_toml(code: str) -> None:
    try:
        tomllib.loads(code)
    except ValueError as error:
        if re.match("Cannot (overwrite|declare)", str(error)):
            raise NotCheckable("it sets a key twice, as when it shows two ways") from None
        what, _, place = str(error).partition(" (at ")
        line = re.match(r"line (\d+)", place)
        raise _SyntaxProblem(int(line[1]) if line else code.count("\n"), what) from None


def _parse_python(code: str) -> None:
    if code.rstrip().endswith(":") and re.search(r"(?m)^(async def|def|class) ", code):
        code = code.rstrip() + " pass"  # a signature alone
    with warnings.catch_warnings(action="ignore"):
        try:
            ast.parse(re.sub(r"(?m)^[%!]\w.*", "pass", code))  # a notebook's own commands
        except (SyntaxError, ValueError) as error:
            raise _SyntaxProblem(
                getattr(error, "lineno", None) or 1, getattr(error, "msg", str(error))
            ) from None


def _parse_shell(code: str) -> None:
    if (bash := shutil.which("bash")) is None:
        raise NotCheckable("bash is not installed")
    text = re.sub(rf"(?<!<){_PLACEHOLDER}", "word", code).encode(errors="replace")
    try:
        # With -n it only reads, and with no variables it has no start-up file.
        command = [bash, "--norc", "-n", "-O", "extglob"]
        done = subprocess.run(command, input=text, env={}, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NotCheckable(f"bash does not run: {error}") from None
    if done.returncode:
        said = re.search(r"line (\d+): (?!warning)(.*)", done.stderr.decode(errors="replace"))
        if said:
            raise _SyntaxProblem(int(said[1]), said[2])
        raise NotCheckable(f"bash exited with {done.returncode}")


_PARSERS: dict[str, Callable[[str], None]] = {
    "json": _parse_json,
    "json5": _parse_json5,
    "yaml": _parse_yaml,
    "toml": _parse_toml,
    "python": _parse_python,
    "sh": _parse_shell,
}
