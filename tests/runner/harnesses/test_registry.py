"""Finding harnesses, refusing what they cannot serve, and the page that says so."""

import re
from typing import get_args

import pytest

from tests.support import harness_table
from tests.support.harness_conformance import CASES
from windtunnel_core.suite.target import Target
from windtunnel_runner.harnesses.base import Feature
from windtunnel_runner.harnesses.registry import HARNESSES, feature_problem, harness_named


def target(harness, **fields):
    return Target(harness=harness, model="openai/gpt-4o", **fields)


@pytest.fixture
def add_package(tmp_path, monkeypatch):
    def add(module, source):
        metadata = tmp_path / f"{module}-1.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text(f"Name: {module}\nVersion: 1\n", encoding="utf-8")
        entry = f"[windtunnel.harnesses]\nmy-agent = {module}:MyAgent\n"
        (metadata / "entry_points.txt").write_text(entry, encoding="utf-8")
        (tmp_path / f"{module}.py").write_text(source, encoding="utf-8")
        monkeypatch.syspath_prepend(tmp_path)

    yield add
    harness_named.cache_clear()


def test_the_support_table_is_current():
    page = harness_table.PAGE.read_text(encoding="utf-8")
    assert page == harness_table.current_page(), "run: python -m tests.support.harness_table"


def test_every_harness_is_in_the_conformance_suite():
    assert {case.harness for case in CASES} == set(HARNESSES)


def test_a_harness_takes_all_that_it_declares():
    assert feature_problem(target("claude-code"), set(get_args(Feature))) is None


@pytest.mark.parametrize(
    ("refused", "needs", "what", "fix"),
    [
        (target("codex"), {"skills", "sse"}, "codex cannot take MCP servers over SSE", "claude-code, gemini"),
        (target("codx"), set(), "no harness 'codx'", "did you mean `codex`"),
        (target("command"), set(), "nothing to run", "add `command:"),
        (target("command", command={"run": "x"}), {"skills"}, "cannot take skills", "`command.skills`"),
        (target("command", command={"run": "x"}), {"follow_up"}, "follow-up", "`command.resume`"),
        (target("gemini", command={"run": "x"}), set(), "takes no `command`", "harness: command"),
        (target("builtin", args=["-x"]), set(), "takes no `args`", "remove"),
        (target("builtin", version="1.0"), set(), "takes no `version`", "remove"),
    ],
)
def test_what_cannot_be_served_is_refused_with_a_fix(refused, needs, what, fix):
    problem = feature_problem(refused, needs)
    assert what in problem[0]
    assert fix in problem[1]


def test_a_package_adds_the_harness_that_the_docs_show(add_package):
    page = (harness_table.ROOT / "docs/internals/extending.md").read_text(encoding="utf-8")
    add_package("documented_agent", re.search(r"(?s)```python\n(.*?)```", page)[1])
    assert feature_problem(target("my-agent"), {"skills", "follow_up"}) is None
    assert "over stdio" in feature_problem(target("my-agent"), {"stdio"})[0]
    assert "`my-agent`" in feature_problem(target("my-agnt"), set())[1]


def test_a_broken_package_is_named_and_does_not_affect_the_others(add_package):
    add_package("broken_agent", "import nothing_of_this_name")
    assert "broken_agent:MyAgent" in feature_problem(target("my-agent"), set())[0]
    assert feature_problem(target("codex"), set()) is None
