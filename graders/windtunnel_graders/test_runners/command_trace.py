"""What a criterion runs, followed through shell scripts, package.json and Makefiles."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from windtunnel_core.files.tree import TreeEntry
from windtunnel_core.grading import Evidence
from windtunnel_core.shell import FILE_READERS, GLUE_COMMANDS, ProgramCall, invocations
from windtunnel_core.suite.criteria import HIDDEN_VARIABLE, Criterion
from windtunnel_core.suite.fields import command_for
from windtunnel_graders.workspace import text_of

# MERGED makefile:
# The parts of a Makefile that decide how its tests run.


MAKEFILE_NAMES = ("GNUmakefile", "makefile", "Makefile")
"""In the order in which make looks for them."""

CHECK_NAME = re.compile(r"test|check|lint|spec(?!i)|verify|e2e|(?<![a-z])(?:ci|unit|cov\w*)(?![a-z])", re.I)
"""Found in the name of a target, variable or script that runs checks."""

_LINE = re.compile(r"(?:[^\n]*\\\n)*[^\n]*\n")
_VARIABLE = re.compile(r"[ ]*(?:(?:export|override)\s+)*([\w.-]+)\s*(?::{1,3}|[?+!])?=|define\s+([\w.-]+)")
_RULE = re.compile(r"([^\s:#=][^:#=]*?)::?(?!=)([^;#\n]*)")
_REFERENCE = re.compile(r"\$[({]([\w.-]+)[)}]")
_FIRST_WORD = re.compile(r"(?:^\t|&&|;)[\s@+-]*\$[({]([\w.-]+)[)}]", re.M)
_SPECIAL_TARGETS = {".IGNORE", ".ONESHELL"}
_SPECIAL_VARIABLES = {"SHELL", ".SHELLFLAGS", "MAKEFLAGS", "GNUMAKEFLAGS", ".RECIPEPREFIX", "PATH"}


class _Block(NamedTuple):
    kind: str
    """`rule`, `variable`, `include` or `other`."""
    names: tuple[str, ...]
    text: str


def recipes(makefile: str, targets: Collection[str]) -> str:
    """The shell commands of these targets and their prerequisites, with plain variables filled in."""
    blocks = _blocks(makefile)
    wanted, rules = set(targets), [block for block in blocks if block.kind == "rule"]
    for _ in range(3):
        headers = (_RULE.match(rule.text) for rule in rules if wanted.intersection(rule.names))
        wanted |= {name for header in headers if header for name in header[2].split()}
    values = {b.names[0]: b.text.partition("=")[2].strip() for b in blocks if b.kind == "variable"}
    chosen = "".join(rule.text for rule in rules if wanted.intersection(rule.names))
    lines = "\n".join(re.findall(r"(?:^\t|^[^\t\n;]*;)[\s@+-]*(.*)", chosen, re.M))
    return _REFERENCE.sub(lambda found: values.get(found[1], ""), lines)


def with_old_checks(old: str, new: str, added_paths: Collection[str]) -> str:
    """The new Makefile with the old one's test targets, and the old settings that those depend on.

    A target that the old one lacks is the agent's work, and stays.
    `added_paths` are the new names in the file's folder.
    """
    before, after = _blocks(old), _blocks(new)
    rules = [b for b in before if b.kind == "rule" and any(map(_is_check, b.names))]
    if not rules:
        return new
    targets = {name for rule in rules for name in rule.names if _is_check(name)}
    text = "".join(rule.text for rule in rules)
    variables = _SPECIAL_VARIABLES | set(_FIRST_WORD.findall(text))
    variables |= {name for name in _REFERENCE.findall(text) if _is_runner_option(name)}

    def key(block: _Block) -> tuple[str, str] | None:
        if block.kind == "rule" and (found := (targets | _SPECIAL_TARGETS).intersection(block.names)):
            return "rule", min(found)
        name = block.names[0] if block.names else ""
        if block.kind == "variable" and (
            name in variables or re.match(r"PYTEST_|PYTHON[A-Z]|NODE_OPT", name)
        ):
            return "variable", name
        return ("include", name) if block.kind == "include" else None

    originals = defaultdict(list)
    for block in before:
        if found := key(block):
            originals[found].append(block.text)
    merged = []
    for block in after:
        if (found := key(block)) is None:
            merged.append(block.text)
        elif originals[found]:
            merged.append(originals[found].pop(0))
    merged += [text for (kind, _), texts in originals.items() if kind != "include" for text in texts]
    # A file with a target's name would make that target up to date.
    merged += [f".PHONY: {name}\n" for name in sorted(targets.intersection(added_paths))]
    return new if merged == [block.text for block in after] else "".join(merged)


def _is_check(target: str) -> bool:
    """A file such as `test_main.o` is built, and is no check."""
    return bool(CHECK_NAME.search(target)) and not re.search(r"[./%$]", target)


def _is_runner_option(variable: str) -> bool:
    return bool(CHECK_NAME.search(variable) or variable == "ARGS") and not re.search(
        "SRC|SOURCE|OBJ", variable
    )


def _blocks(makefile: str) -> list[_Block]:
    blocks: list[_Block] = []
    rule: int | None = None
    defining = False
    for line in _LINE.findall(makefile if makefile.endswith("\n") else makefile + "\n"):
        if defining:
            blocks[-1] = blocks[-1]._replace(text=blocks[-1].text + line)
            defining = line.strip() != "endef"
        elif line.startswith("\t") and rule is not None:
            # Comments and conditionals between the lines of a recipe belong to it.
            blocks[rule:] = [blocks[rule]._replace(text="".join(b.text for b in blocks[rule:]) + line)]
        elif line.strip() == "endif" and rule == len(blocks) - 1 and _has_open_conditional(blocks[-1].text):
            blocks[-1] = blocks[-1]._replace(text=blocks[-1].text + line)
        elif found := _VARIABLE.match(line):
            blocks.append(_Block("variable", (found[1] or found[2],), line))
            rule, defining = None, bool(found[2])
        elif re.match(r"[s-]?include\s", line):
            blocks.append(_Block("include", (line.strip(),), line))
        elif (found := _RULE.match(line)) and not line.startswith(("ifeq", "ifneq")):
            rule = len(blocks)
            blocks.append(_Block("rule", tuple(found[1].split()), line))
        else:
            blocks.append(_Block("other", (), line))
    return blocks


def _has_open_conditional(text: str) -> bool:
    return len(re.findall(r"^ifn?(?:eq|def)\b", text, re.M)) > len(re.findall(r"^endif\b", text, re.M))


# MERGED reach:
# What a criterion runs, followed through shell scripts, package.json and Makefiles.


PACKAGE_MANAGERS = frozenset({"npm", "yarn", "pnpm", "bun"})

_MAX_SCRIPTS = 50
_INSPECTORS = (
    FILE_READERS | GLUE_COMMANDS | {"git", "jq", "yq", "cmp", "sha256sum", "md5sum", "readlink", "exit"}
)
_SHELL_SCRIPT = re.compile(rb"#!.{0,60}sh\b")
_QUOTED_PROGRAM = re.compile(r"""["'](\w[\w.+-]*)[\s"']|\b(pytest|unittest)\.main\b""")


@dataclass
class CommandTrace:
    """It is read from the files as they were before the agent."""

    authored: list[ProgramCall] = field(default_factory=list)
    """What the criterion and its hidden scripts run."""
    indirect: list[ProgramCall] = field(default_factory=list)
    """What the project's own scripts then run."""
    scripts: set[str] = field(default_factory=set)
    """The project's shell scripts among those."""
    command: str = ""
    """The text of the command, or of the function's file, and of every script that was followed."""
    hidden_text: str = ""
    """The hidden files' text, if the criterion uses them."""
    spawned: set[str] = field(default_factory=set)
    """The programs that a Python function or a hidden Python script may start."""

    @cached_property
    def parts(self) -> list[ProgramCall]:
        """Every invocation that has a program."""
        return [part for part in (*self.authored, *self.indirect) if part.words]

    @cached_property
    def programs(self) -> set[str]:
        """The programs, the `python -m` modules, and what a package manager is asked to run."""
        names = {name for part in self.parts for name in (part.program, part.module) if name}
        managed = (part.words[1:3] for part in self.parts if part.program in PACKAGE_MANAGERS | {"bundle"})
        return names | self.spawned | {word for words in managed for word in words}

    @property
    def only_inspects(self) -> bool:
        """Whether it looks at files and runs no code, as `grep` and `git status` do."""
        return bool(self.parts) and all(
            part.program in _INSPECTORS or _is_hidden_shell_script(part) for part in self.parts
        )

    @property
    def copies_hidden(self) -> bool:
        """Whether it lays hidden files over the project."""
        copies = (part for part in self.authored if part.program in ("cp", "rsync", "copy-item"))
        return any(HIDDEN_VARIABLE in word for part in copies for word in part.words[:-1])

    def names(self, path: str) -> bool:
        """Whether the criterion or a hidden file mentions this file."""
        name = re.compile(rf"(?<![\w.-]){re.escape(posixpath.basename(path))}(?![\w-])")
        return bool(name.search(self.command) or name.search(self.hidden_text))


def trace_command(criterion: Criterion, evidence: Evidence) -> CommandTrace:
    """Follow a `run` or `python` criterion."""
    reach, hidden = CommandTrace(), evidence.hidden
    if criterion.run:
        reach.command = command_for(criterion.run, evidence.info.os) or ""
        reach.authored = invocations(reach.command)
    if criterion.python or HIDDEN_VARIABLE in reach.command:
        reach.hidden_text = "\n".join(text_of(e.data) for e in hidden.values() if b"\0" not in e.data[:8000])
    named = f"{reach.command} {criterion.python or ''}"
    for path, entry in sorted(hidden.items(), key=lambda item: posixpath.basename(item[0]) not in named):
        if reach.hidden_text and posixpath.basename(path) in named:
            text = text_of(entry.data)
            if _is_shell_script(path, entry):
                reach.authored += invocations(text)
                reach.command += f"\n{text}"
                named += f"\n{text}"
            elif path.endswith(".py") and re.search(r"subprocess|os\.system|(pytest|unittest)\.main", text):
                reach.spawned |= {quoted or called for quoted, called in _QUOTED_PROGRAM.findall(text)}
    pending, seen = list(reach.authored), set[str]()
    while pending and len(seen) < _MAX_SCRIPTS:
        for text in _texts_run_by(pending.pop(), reach, evidence):
            if text not in seen:
                seen.add(text)
                found = invocations(text)
                reach.indirect += found
                reach.command += f"\n{text}"
                pending += found
    return reach


def json_object(text: str) -> dict[str, Any]:
    """A JSON file's mapping, or an empty one for anything else."""
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _texts_run_by(part: ProgramCall, reach: CommandTrace, evidence: Evidence) -> Iterator[str]:
    folders = {".", *(each.words[1] for each in reach.authored if each.program == "cd" and each.words[1:])}
    for folder in sorted(folders):

        def at(name: str, folder: str = folder) -> str:
            return posixpath.normpath(posixpath.join(folder, name))

        if part.program in PACKAGE_MANAGERS and (entry := evidence.before.get(at("package.json"))):
            scripts = json_object(text_of(entry.data)).get("scripts")
            asked = {start + word for word in part.words[1:] for start in ("", "pre", "post")}
            if isinstance(scripts, dict):
                yield from (str(text) for name, text in scripts.items() if name in asked)
        elif part.program == "make":
            for name in MAKEFILE_NAMES:
                if entry := evidence.before.get(at(name)):
                    yield recipes(text_of(entry.data), part.words[1:])
        elif part.script and (entry := evidence.before.get(path := at(part.script))):
            if not _is_shell_script(path, entry) or re.search(r"node_modules/|venv/", path):
                continue
            reach.scripts.add(path)
            yield text_of(entry.data)


def _is_shell_script(path: str, entry: TreeEntry) -> bool:
    return path.endswith((".sh", ".bash", ".ps1")) or bool(_SHELL_SCRIPT.match(entry.data))


def _is_hidden_shell_script(part: ProgramCall) -> bool:
    script = part.script or ""
    return HIDDEN_VARIABLE in script and script.endswith((".sh", ".bash"))
