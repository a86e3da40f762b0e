"""Read a Makefile's recipes, and restore the parts that decide how its tests run."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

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
    """A rule with its recipe, a variable or another line of a Makefile."""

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

    A target that the old Makefile lacks is the agent's work, and stays.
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
    """Whether a target runs checks. A file such as `test_main.o` is only built."""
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
