import sys
from dataclasses import replace

import pytest

from tests.support.grading import PROMPT, say, shell, trajectory, tree
from windtunnel_core.errors import AttemptError
from windtunnel_core.files.tree import text_file
from windtunnel_core.grading import Evidence
from windtunnel_core.outcomes import Cause
from windtunnel_core.sandbox import SandboxSpec
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.scenario import Scenario
from windtunnel_graders.grade import grade
from windtunnel_runner.sandboxes import open_kind

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")

WORKSPACE = tree({"app.py": "def total():\n    return 3\n", "broken.py": "def (", "own.sh": "no-such-tool"})


@pytest.fixture
async def evidence():
    kind = open_kind("process")
    sandbox = kind.create(SandboxSpec(run="graders", name="checks"))
    info = await sandbox.start()
    await sandbox.upload(info.workspace, WORKSPACE)
    made = trajectory(shell("pytest", "3 passed"), say("好了 🙂"))
    yield Evidence(Scenario(id="s", prompt=PROMPT), {}, WORKSPACE, made, {}, sandbox, info, {"MODE": "x"})
    await sandbox.stop()
    await kind.close()


async def graded(evidence, hidden=None, **kind):
    return (await grade({"k": Criterion(id="c", **kind)}, replace(evidence, hidden=tree(hidden))))["k"]


HIDDEN = {
    "good.sh": text_file("#!/bin/sh\ntest $MODE = x -a -f app.py", executable=True),
    "needs.sh": "no-such-tool --check",
    "test_x.py": "order = 1",
}


@pytest.mark.parametrize(
    ("command", "passed", "words"),
    [
        ("$WINDTUNNEL_HIDDEN/good.sh", True, ""),
        ("test -f '${WINDTUNNEL_HIDDEN}/needs.sh' -a ! -e needs.sh", True, ""),
        ("echo oops; exit 3", False, "expected exit code 0, found 3\noops"),
        ("no-such-tool", None, "`no-such-tool` is not on PATH"),
        ("cd . && no-such-tool 2>/dev/null", None, "no-such-tool"),
        ("no-such-tool | cat", None, "no-such-tool"),
        ("! no-such-tool 2>/dev/null", None, "no-such-tool"),
        ("! grep -q TODO app.py", True, ""),
        ("sh $WINDTUNNEL_HIDDEN/needs.sh", None, "no-such-tool"),
        ("./never-written.sh", False, "found 127"),
        ("echo 'LookupError: order: not found'; false", False, "found 1"),
        ("sh $WINDTUNNEL_HIDDEN/typo.sh", None, "has no typo.sh"),
        ("$WINDTUNNEL_HIDDEN/needs.sh", None, "make it executable"),
        ("python3 -S -m pytest", None, "`pytest` is not installed"),
        ("python3 -m never_written", False, "No module named"),
        ({"windows": "dir"}, None, "no command for"),
    ],
)
async def test_commands(evidence, command, passed, words):
    result = await graded(evidence, HIDDEN, run=command)
    assert result.passed is passed, result.explanation
    assert words in result.explanation


async def test_a_program_that_only_the_agents_code_needs_is_its_failure(evidence):
    assert (await graded(evidence, {"notes.txt": "no-such-tool"}, run="sh own.sh")).passed is False


async def test_a_command_that_runs_too_long_fails(evidence):
    result = await graded(evidence, run="sleep 600", timeout_s=0.2)
    assert result.passed is False
    assert "ran past 0.2 s" in result.explanation


async def test_earlier_commands_run_again_and_later_ones_do_not(evidence):
    kinds = [{"run": "touch built"}, {"judge": "x"}, {"run": "test -f built"}, {"run": "touch late"}]
    scenario = Scenario(id="s", prompt="p", criteria=[{"id": i, **kind} for i, kind in enumerate(kinds)])
    asked = {"judged": scenario.criteria[1], "tests": scenario.criteria[2]}
    grades = await grade(asked, replace(evidence, scenario=scenario))
    assert {key: each.passed for key, each in grades.items()} == {"tests": True}
    assert "late" not in await evidence.sandbox.download(evidence.info.workspace)


async def test_a_check_of_files_leaves_the_sandbox_alone(evidence):
    criteria = [{"id": "a", "run": "touch built"}, {"id": "b", "file_exists": "app.py"}]
    scenario = Scenario(id="s", prompt="p", criteria=criteria)
    grades = await grade(
        {"b": scenario.criteria[1]}, replace(evidence, scenario=scenario, hidden=tree(HIDDEN))
    )
    assert grades["b"].passed
    assert "built" not in await evidence.sandbox.download(evidence.info.workspace)
    assert not any("hidden" in path for path in await evidence.sandbox.download(evidence.info.support))


async def test_a_lost_sandbox_is_ungraded(evidence):
    class Lost:
        async def upload(self, *_):
            raise AttemptError(Cause.EVICTED, "the pod is gone")

    result = await graded(replace(evidence, sandbox=Lost()), run="true")
    assert (result.passed, result.explanation) == (None, "the pod is gone")


@pytest.mark.parametrize(
    ("body", "passed", "words"),
    [
        ("import app; print('x' * 200_000); return app.total() == 3", True, ""),
        ("return a.calls[0].result == '3 passed' and a.calls[0].kind == 'shell', a.answer", True, "好了 🙂"),
        (
            "import shared; return a.changes['app.py'] == shared.HOW and len(a.trajectory['steps']) == 2",
            True,
            "",
        ),
        ("return False, 'expected 4, found 3'", False, "expected 4, found 3"),
        ("assert 1 == 2, 'rows differ'", False, "rows differ"),
        ("import broken", False, "SyntaxError"),
        ("from app import missing", False, "ImportError"),
        ("open('report.csv')", False, "FileNotFoundError"),
        ("return undefined", None, "NameError"),
        ("open(a.hidden / 'typo')", None, "FileNotFoundError"),
        ("return 'no'", None, "return True, False"),
        ("pass", None, "returned None"),
        ("import os; os._exit(0)", None, "no result"),
    ],
)
async def test_functions(evidence, body, passed, words):
    hidden = {"c.py": f"def check(a):\n    {body}\n", "shared.py": "HOW = 'added'"}
    result = await graded(evidence, hidden, python="c.py:check")
    assert result.passed is passed, result.explanation
    assert words in result.explanation


async def test_a_function_that_is_not_there_is_ungraded(evidence):
    results = [await graded(evidence, {"c.py": ""}, python=name) for name in ("c.py:check", "d.py:check")]
    assert [result.passed for result in results] == [None, None]
