"""Read from a test runner's output whether it ran any test."""

import re

from windtunnel_core.grading import Evidence
from windtunnel_graders.test_runners.reach import Reach
from windtunnel_graders.workspace import text_of

_RUNNERS = frozenset({"pytest", "py.test", "unittest", "jest", "vitest", "mocha"})
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_UNITTEST = re.compile(r"^Ran (\d+) tests? in .*\s+(?:OK \(skipped=(\d+))?", re.M)
_OTHERS = re.compile(
    r"\b[1-9]\d* (?:passed|failed|errors?|(?:/\d+ )?tests? collected)\b.* in \d"  # pytest
    r"|^\s*Tests:? .*\b[1-9]\d* (?:passed|failed)"  # Jest and Vitest
    r"|^\s*[1-9]\d* (?:passing|failing)\b",  # Mocha
    re.M,
)
_DIVERTS_OUTPUT = re.compile(r">(?!&)|(?<!\|)\|(?!\|)|\$\(|`")
_NODE_FILE_PASSED = re.compile(r"^(?:ok \d+ -|✔) (?:\S*/)?([^\s/]+\.[cm]?[jt]s)(?: \([\d.]+ms\))?\r?$", re.M)
_NODE_TEST = re.compile(r"""["']node:test["'].*^(?:await )?(?:test|it|describe)\(""", re.M | re.S)


def prints_summary(reach: Reach) -> bool:
    """Whether the command runs a runner that is known here, and lets its output through."""
    return bool(reach.programs & _RUNNERS) and not _DIVERTS_OUTPUT.search(reach.command)


def ran_tests(output: str) -> bool:
    """Whether a summary counts a test that was not skipped."""
    text = _COLOUR.sub("", output)
    counts = _UNITTEST.findall(text)
    return any(int(ran) > int(skipped or 0) for ran, skipped in counts) or bool(_OTHERS.search(text))


def node_file_without_tests(output: str, evidence: Evidence) -> str | None:
    """A file whose tests never ran. `node --test` reports such a file as one test that passed."""
    names = set(_NODE_FILE_PASSED.findall(_COLOUR.sub("", output)))
    for path, entry in (evidence.after | evidence.hidden).items() if names else ():
        if path.rpartition("/")[2] in names and _NODE_TEST.search(text_of(entry.data)):
            return path
    return None
