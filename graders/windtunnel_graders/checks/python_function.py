"""The `python` criterion: a user's function from the hidden folder, called in the sandbox."""

import json
import secrets
from functools import cache
from importlib.resources import files
from typing import Literal

from windtunnel_core.files.tree import TreeEntry, text_file
from windtunnel_core.grading import CannotGrade, Evidence
from windtunnel_core.sandbox_commands import CommandResult, run_command
from windtunnel_core.suite.criteria import HIDDEN_VARIABLE, Criterion
from windtunnel_graders.checks.finding import Finding
from windtunnel_graders.checks.run_command import OUTPUT_BYTES, HiddenFolder, upload_to_random_folder
from windtunnel_graders.test_runners.broken_environment import is_on_path, require_working_environment
from windtunnel_graders.test_runners.command_trace import CommandTrace
from windtunnel_graders.wording import listed
from windtunnel_graders.workspace import own_changes

_Result = Literal["passed", "failed", "undecided"]


async def python(
    criterion: Criterion, trace: CommandTrace, evidence: Evidence, hidden: HiddenFolder
) -> Finding:
    """Call the function. A failure that is the function's own or the environment's raises `CannotGrade`."""
    path, _, function = (criterion.python or "").rpartition(":")
    if path not in evidence.hidden:
        known = listed([name for name in evidence.hidden if name.endswith(".py")])
        raise CannotGrade(f"the scenario's `hidden` folder has no {path}; its Python files: {known}")

    async def call_afresh(other: Evidence) -> CommandResult:
        return (await _call(criterion, other, HiddenFolder(other)))[0]

    async def gives_result(other: Evidence) -> bool:
        return (await _call(criterion, other, HiddenFolder(other)))[1] is not None

    done, result = await _call(criterion, evidence, hidden)
    if result is None and done.exit_code is None:
        return Finding(False, f"expected {function} to return, but it ran past {criterion.timeout_s:g} s")
    if result is None:
        ending = f"exited with {done.exit_code} and no result"
        if await evidence.in_untouched((criterion.id, "result"), gives_result):
            return Finding(
                False, f"expected {function} to return, but the agent's code {ending}\n{done.output}"
            )
        raise CannotGrade(f"{criterion.python} {ending}, also in the untouched workspace\n{done.output}")
    if result == "undecided":
        raise CannotGrade(done.output)
    if result == "passed":
        return Finding(True, done.output)
    note = await require_working_environment(criterion, trace, done, evidence, call_afresh)
    return Finding(False, note + done.output)


async def _call(
    criterion: Criterion, evidence: Evidence, hidden_files: HiddenFolder
) -> tuple[CommandResult, _Result | None]:
    """Run the function. Returns its output, with exit code 1 unless it passed, and its result if any."""
    path, _, function = (criterion.python or "").rpartition(":")
    interpreter, hidden = await _interpreter(evidence), await hidden_files.path()
    mark = f"result-{secrets.token_hex(8)} "
    request = {
        "file": path,
        "function": function,
        "mark": mark,
        "prompt": evidence.scenario.prompt,
        "answer": evidence.trajectory.answer,
        "services": dict(evidence.services),
        "changes": own_changes(evidence.before, evidence.after),
    }
    parts = {
        "call.py": _program(),
        "request.json": text_file(json.dumps(request)),
        "trajectory.json": TreeEntry("file", evidence.trajectory.encoded()),
    }
    folder = await upload_to_random_folder(evidence, "function", parts)
    done = await run_command(
        evidence.sandbox,
        [interpreter, "-B", f"{folder}/call.py"],
        timeout_s=criterion.timeout_s,
        env={**evidence.env, HIDDEN_VARIABLE: hidden},
        limit_bytes=8 * OUTPUT_BYTES,
    )
    printed, found, result = done.output.replace(hidden, f"${HIDDEN_VARIABLE}").rpartition(mark)
    if not found:
        return CommandResult(done.exit_code, result[-OUTPUT_BYTES:]), None
    passed, explanation = json.JSONDecoder().raw_decode(result)[0]
    said = CommandResult(0 if passed else 1, f"{explanation}\n{printed[-OUTPUT_BYTES:]}")
    return said, "passed" if passed else "undecided" if passed is None else "failed"


async def _interpreter(evidence: Evidence) -> str:
    # On Windows `python3` is often only a link to the Microsoft Store.
    for name in ("python", "py") if evidence.info.os == "windows" else ("python3", "python"):
        if await is_on_path(name, evidence):
            return name
    raise CannotGrade("`python3` is not on PATH in the sandbox; install it, or add it in `setup`")


@cache
def _program() -> TreeEntry:
    return TreeEntry("file", files(__package__).joinpath("python_function_program.py").read_bytes())
