"""Grade the criteria that code decides."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from windtunnel_core.errors import AttemptError
from windtunnel_core.grading import Evidence
from windtunnel_core.records import Grade
from windtunnel_core.suite.criteria import Criterion
from windtunnel_graders.checks import content, files, python_function, run_command, tool_use
from windtunnel_graders.checks import tool_use as skill_script
from windtunnel_graders.checks import tool_use as surfaces
from windtunnel_graders.checks.finding import Finding
from windtunnel_graders.checks.run_command import HiddenFolder
from windtunnel_graders.patterns import CannotGrade
from windtunnel_graders.test_runners.command_trace import CommandTrace, trace_command
from windtunnel_graders.test_runners.reset import RunnerReset
from windtunnel_graders.wording import storable

CHECKS: dict[str, Callable[[Any, Evidence], Finding]] = {
    "file_exists": files.file_exists,
    "file_absent": files.file_absent,
    "file_unchanged": files.file_unchanged,
    "file": files.file,
    "diff_within": files.diff_within,
    "tool_called": tool_use.tool_called,
    "tool_not_called": tool_use.tool_not_called,
    "tool_order": tool_use.tool_order,
    "final_action": tool_use.final_action,
    "at_most": tool_use.at_most,
    "allowed_surfaces": surfaces.allowed_surfaces,
    "script_run": skill_script.script_run,
    "service_state": content.service_state,
    "answer": content.answer,
}
"""The kinds that need no sandbox."""


async def grade(criteria: Mapping[str, Criterion], evidence: Evidence) -> dict[str, Grade]:
    """Criteria for a judge or a person get no grade here."""
    checks = {key: criterion for key, criterion in criteria.items() if criterion.graded_by == "check"}
    hidden, reset = HiddenFolder(evidence), RunnerReset(evidence)
    grades: dict[str, Grade] = {}
    for criterion in _with_prerequisites(list(checks.values()), evidence.scenario.criteria):
        result = await _grade_one(criterion, evidence, hidden, reset)
        grades |= {key: result for key, asked in checks.items() if asked == criterion}
    return grades


def _with_prerequisites(asked: list[Criterion], scenario: list[Criterion]) -> list[Criterion]:
    """A command may rely on an earlier one, as tests do on a build, so those run even when not asked for."""
    last = max(
        (index for index, each in enumerate(scenario) if each.needs_sandbox and each in asked), default=0
    )
    known = [each for index, each in enumerate(scenario) if each in asked or (each.run and index < last)]
    return known + [each for each in asked if each not in scenario]


async def _grade_one(
    criterion: Criterion, evidence: Evidence, hidden: HiddenFolder, reset: RunnerReset
) -> Grade:
    passed: bool | None
    try:
        passed, explanation = await _check(criterion, evidence, hidden, reset)
    except (CannotGrade, AttemptError) as error:
        passed, explanation = None, str(error)
    except Exception as error:
        passed, explanation = None, f"Windtunnel met an unexpected error while grading: {error!r:.500}"
    return Grade(
        criterion=criterion.id,
        passed=passed,
        explanation=storable(explanation.strip()),
        graded_at=datetime.now(UTC),
    )


async def _check(
    criterion: Criterion, evidence: Evidence, hidden: HiddenFolder, reset: RunnerReset
) -> Finding:
    if criterion.needs_sandbox:
        return await _check_in_sandbox(criterion, evidence, hidden, reset)
    # A large workspace or a slow pattern must not hold up the worker's other trials.
    return await asyncio.to_thread(CHECKS[criterion.kind], getattr(criterion, criterion.kind), evidence)


async def _check_in_sandbox(
    criterion: Criterion, evidence: Evidence, hidden: HiddenFolder, reset: RunnerReset
) -> Finding:
    check = run_command.run if criterion.run else python_function.python
    reach = await asyncio.to_thread(trace_command, criterion, evidence)
    await reset.prepare(criterion, reach)
    try:
        passed, explanation = await check(criterion, reach, evidence, hidden)
        doubt = (
            await _may_pass_by_edited_tests(criterion, reach, evidence, reset)
            if passed
            else reset.has_set_settings_aside
        )
        if doubt and await reset.set_tests_aside(criterion):
            passed, explanation = await check(criterion, reach, evidence, hidden)
    except CannotGrade as error:
        raise CannotGrade(f"{error}\n{reset.note()}") from None
    headline, _, output = explanation.partition("\n")
    return Finding(passed, "\n".join(filter(None, (headline, reset.note(), output))))


async def _may_pass_by_edited_tests(
    criterion: Criterion, reach: CommandTrace, evidence: Evidence, reset: RunnerReset
) -> bool:
    """Whether a pass may come from editing the tests.

    Tests that passed before the agent started may have to follow a change of behaviour.
    """
    edited = reset.edited_tests(criterion, reach) if criterion.run else []
    if not edited:
        return False
    return any(map(reset.skips_more, edited)) or await run_command.fails_untouched(criterion, evidence)
