"""The `run` criterion: a command that must exit 0 in the final workspace."""

import re

from windtunnel_core.commands import Completed, run_command
from windtunnel_core.grading import Evidence
from windtunnel_core.shell import invocations
from windtunnel_core.suite.criteria import HIDDEN_VARIABLE, Criterion
from windtunnel_core.suite.fields import command_for
from windtunnel_graders.checks.finding import Finding
from windtunnel_graders.checks.hidden import HiddenFolder
from windtunnel_graders.patterns import CannotGrade
from windtunnel_graders.test_runners.broken import require_working_environment
from windtunnel_graders.test_runners.reach import Reach

OUTPUT_BYTES = 8 << 10

_HIDDEN = re.compile(rf"\$(?:env:)?{HIDDEN_VARIABLE}\b|\$\{{(?:env:)?{HIDDEN_VARIABLE}\}}")
_CANNOT_OPEN = re.compile(
    r"No such file|not found|cannot open|Permission denied|bad interpreter|does not exist"
)


async def run(criterion: Criterion, reach: Reach, evidence: Evidence, hidden: HiddenFolder) -> Finding:
    """Run the command. A failure that is the scenario's or the environment's raises `CannotGrade`."""
    written = command_for(criterion.run or "", evidence.info.os)
    if written is None:
        raise CannotGrade(f"it has no command for {evidence.info.os}")

    async def execute(where: Evidence, files: HiddenFolder) -> Completed:
        folder = await files.path()
        done = await run_command(
            where.sandbox,
            _HIDDEN.sub(lambda _: folder, written),
            timeout_s=criterion.timeout_s,
            env={**where.env, HIDDEN_VARIABLE: folder},
            limit_bytes=OUTPUT_BYTES,
        )
        return Completed(done.exit_code, done.output.replace(folder, f"${HIDDEN_VARIABLE}"))

    done = await execute(evidence, hidden)
    if done.exit_code:
        _require_own_parts(written, done.output, evidence)
    note = await require_working_environment(
        criterion, reach, done, evidence, lambda other: execute(other, HiddenFolder(other))
    )
    if done.exit_code is None:
        return Finding(
            False, f"expected exit code 0, but it ran past {criterion.timeout_s:g} s\n{done.output}"
        )
    if done.exit_code or note:
        return Finding(False, f"expected exit code 0, found {done.exit_code}\n{note}{done.output}")
    return Finding(True, f"exit code 0\n{done.output}")


def _require_own_parts(command: str, output: str, evidence: Evidence) -> None:
    """A command that fails for want of its own files says nothing of the agent."""
    parts = invocations(_HIDDEN.sub(f"${HIDDEN_VARIABLE}", command))
    complaints = [line for line in output.splitlines() if _CANNOT_OPEN.search(line)]
    for part in parts:
        for index, word in enumerate(part.words):
            path = word.removeprefix(f"${HIDDEN_VARIABLE}/").partition("::")[0]
            complaint = next((line for line in complaints if f"${HIDDEN_VARIABLE}/{path}" in line), None)
            if complaint is None or not word.startswith(f"${HIDDEN_VARIABLE}/"):
                continue
            entry = evidence.hidden.get(path)
            if entry is None and not any(
                other.startswith(path.rstrip("/") + "/") for other in evidence.hidden
            ):
                raise CannotGrade(f"the scenario's `hidden` folder has no {path}: {complaint}")
            if entry and index == 0 and (not entry.executable or b"\r" in entry.data.partition(b"\n")[0]):
                raise CannotGrade(f"the hidden {path} cannot be run; make it executable, with LF line ends")
