"""The `run` criterion: a command that must exit 0 in the final workspace."""

import re
import secrets

from windtunnel_core.files.tree import FOLDER, Tree, under
from windtunnel_core.grading import CannotGrade, Evidence
from windtunnel_core.sandbox_commands import CommandResult, run_command
from windtunnel_core.shell import invocations
from windtunnel_core.suite.criteria import HIDDEN_VARIABLE, Criterion
from windtunnel_core.suite.fields import command_for
from windtunnel_graders.checks.finding import Finding
from windtunnel_graders.test_runners.broken_environment import TESTS_RAN, require_working_environment
from windtunnel_graders.test_runners.command_trace import CommandTrace
from windtunnel_graders.test_runners.skipped_tests import why_tests_did_not_run

OUTPUT_BYTES = 8 << 10

_HIDDEN = re.compile(rf"\$(?:env:)?{HIDDEN_VARIABLE}\b|\$\{{(?:env:)?{HIDDEN_VARIABLE}\}}")
_CANNOT_OPEN = re.compile(
    r"No such file|not found|cannot open|Permission denied|bad interpreter|does not exist"
)


class HiddenFolder:
    """The scenario's hidden files, which are uploaded to the sandbox when they are first needed."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._path: str | None = None

    async def path(self) -> str:
        if self._path is None:
            self._path = await upload_to_random_folder(self._evidence, "hidden", self._evidence.hidden)
        return self._path


async def run(criterion: Criterion, trace: CommandTrace, evidence: Evidence, hidden: HiddenFolder) -> Finding:
    """Run the command. A failure that is the scenario's or the environment's raises `CannotGrade`."""

    async def rerun(other: Evidence) -> CommandResult:
        return await _execute(criterion, other, HiddenFolder(other))

    done = await _execute(criterion, evidence, hidden)
    if done.exit_code:
        _require_hidden_files(_command_text(criterion, evidence), done.output, evidence)
    note = await require_working_environment(criterion, trace, done, evidence, rerun)
    if done.exit_code is None:
        return Finding(
            False, f"expected exit code 0, but it ran past {criterion.timeout_s:g} s\n{done.output}"
        )
    if done.exit_code or note:
        return Finding(False, f"expected exit code 0, found {done.exit_code}\n{note}{done.output}")
    if shortfall := await why_tests_did_not_run(criterion, trace, done.output, evidence, rerun):
        return Finding(False, f"expected the tests to run, but {shortfall}\n{done.output}")
    return Finding(True, f"exit code 0\n{done.output}")


async def fails_untouched(criterion: Criterion, evidence: Evidence) -> bool:
    """Whether the command's tests already failed before the agent started."""

    async def fails(other: Evidence) -> bool:
        done = await _execute(criterion, other, HiddenFolder(other))
        return bool(done.exit_code and TESTS_RAN.search(done.output))

    return await evidence.in_untouched((criterion.id, "fails"), fails)


async def upload_to_random_folder(evidence: Evidence, purpose: str, files: Tree) -> str:
    """Upload files and return their folder, whose random name keeps the agent from planting files there."""
    name = f"{purpose}_{secrets.token_hex(6)}"
    await evidence.sandbox.upload(evidence.info.support, under(name, files) or {name: FOLDER})
    return f"{evidence.info.support}/{name}"


def _command_text(criterion: Criterion, evidence: Evidence) -> str:
    written = command_for(criterion.run or "", evidence.info.os)
    if written is None:
        raise CannotGrade(f"it has no command for {evidence.info.os}")
    return written


async def _execute(criterion: Criterion, evidence: Evidence, hidden: HiddenFolder) -> CommandResult:
    written, folder = _command_text(criterion, evidence), await hidden.path()
    done = await run_command(
        evidence.sandbox,
        _HIDDEN.sub(lambda _: folder, written),
        timeout_s=criterion.timeout_s,
        env={**evidence.env, HIDDEN_VARIABLE: folder},
        limit_bytes=OUTPUT_BYTES,
    )
    return CommandResult(done.exit_code, done.output.replace(folder, f"${HIDDEN_VARIABLE}"))


def _require_hidden_files(command: str, output: str, evidence: Evidence) -> None:
    """Raise `CannotGrade` if the command failed because a hidden file is missing or cannot be run."""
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
