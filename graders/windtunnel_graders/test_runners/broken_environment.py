"""Tell whether a command failed because of a broken environment or because of the agent's work."""

import posixpath
import re
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

from windtunnel_core.errors import AttemptError
from windtunnel_core.files.globs import any_covers
from windtunnel_core.grading import CannotGrade, Evidence
from windtunnel_core.sandbox_commands import CommandResult, run_command
from windtunnel_core.suite.criteria import Criterion
from windtunnel_graders.test_runners.attempt_files import TEST_FILE
from windtunnel_graders.test_runners.command_trace import CommandTrace
from windtunnel_graders.test_runners.settings import INTERPRETER, RUNNER_MODULES, RUNNERS
from windtunnel_graders.workspace import text_of

Rerun = Callable[[Evidence], Awaitable[CommandResult]]
"""Runs the criterion in another sandbox."""

_NOT_FOUND = 127
_MAX_PROBES = 10
_PROBE_TIMEOUT_S = 120
_SHELL_COMPLAINT = re.compile(
    r": ['‘]?([\w./+-]+)['’]?: (?:(?:[Cc]ommand )?not found|No such file or directory)\r?$"
    r"|The term '([\w.+-]+)' is not recognized|No such file or directory: '([\w.+-]+)'",
    re.M,
)
_CANNOT_START = re.compile(
    # The loader and the kernel
    r"error while loading shared libraries|symbol lookup error|Error (?:loading shared library|relocating)"
    r"|version `GLIBC\w*_[\d.]+' not found|cannot open shared object file|Library not loaded"
    r"|[Ee]xec format error|bad interpreter|cannot execute"
    # Interpreters and toolchains
    r"|Fatal Python error: (?:init_|Failed to import|config_|Py_Initialize)|is not allowed in NODE_OPTIONS"
    r"|compiled against a different Node\.js version|JAVA_HOME (?:is|environment)|cannot find GOROOT"
    r"|Error occurred during initialization of|rustup could not choose|toolchain .* is not installed"
    # A runner that lacks a plugin, or that npx would have to download
    r"|(?:pytest|__main__\.py): error: unrecognized arguments|Missing required plugins|npx canceled due to"
    r"|npm (?:ERR!|error) (?:code (?:ENOTFOUND|EAI_AGAIN|ECONNRE\w+|E40[37])|network)"
)
_MISSING_MODULE = re.compile(r"No module named '?(\w+)(?:'|\r?$)", re.M)
_MISSING_PACKAGE = re.compile(
    r"Cannot find (?:module|package) '(?:[^']*node_modules/)?((?:@[\w.-]+/)?\w[\w.-]*)"
)
TESTS_RAN = re.compile(
    r"AssertionError|^Ran \d+ test|\b\d+ (?:passed|failed|passing|failing)\b|^(?:--- )?FAIL|^not ok", re.M
)
_RUNNER_PARTS = RUNNERS | RUNNER_MODULES | {"pytest_asyncio", "pytest_cov", "pytest_mock"}
_COMMON_LIBRARIES = """hypothesis freezegun mock numpy pandas scipy requests httpx yaml jsonschema openpyxl
    lxml bs4 PIL docx pptx pypdf matplotlib sklearn torch pydantic flask django fastapi chai sinon"""
_MANIFEST = re.compile(
    r"(?:[\w-]+/)?(?:requirements[\w./-]*\.txt|pyproject\.toml|setup\.(?:py|cfg)|Pipfile|package\.json)"
)
_NO_OP_ARGUMENTS = {"node": "-e 0", "ruby": "-e 0", "perl": "-e 0", "java": "-version", "go": "version"}
_NO_OP_ARGUMENTS |= dict.fromkeys(("pytest", "npm", "cargo", "php", "make", "dotnet"), "--version")


@dataclass(frozen=True)
class _SuspectedFault:
    """A reason to think that the environment is broken, and a test of whether another sandbox has it too."""

    message: str
    occurs_in: Callable[[Evidence], Awaitable[bool]]


async def require_working_environment(
    criterion: Criterion, trace: CommandTrace, done: CommandResult, evidence: Evidence, rerun: Rerun
) -> str:
    """Raise `CannotGrade` for a fault that an untouched sandbox has too.

    For a fault that only the agent's sandbox has, it returns a line for the grade's explanation.
    """
    note = ""
    async for fault in _suspected_faults(criterion, trace, done, evidence, rerun):
        try:
            was_there = await evidence.in_untouched((criterion.id, fault.message), fault.occurs_in)
        except AttemptError as error:
            raise CannotGrade(f"{fault.message}; no fresh sandbox could show why: {error.detail}") from None
        if was_there:
            raise CannotGrade(f"the environment was broken before the agent started: {fault.message}")
        note = "The command can start in the untouched workspace, so the agent's changes broke it.\n"
    return note


async def is_on_path(program: str, evidence: Evidence) -> bool:
    """Whether a command can find this program."""
    windows = evidence.info.os == "windows"
    probe = f"Get-Command '{program}' -ErrorAction Stop" if windows else f"command -v {shlex.quote(program)}"
    return (await _probe(probe, evidence)).exit_code == 0


async def _suspected_faults(
    criterion: Criterion, trace: CommandTrace, done: CommandResult, evidence: Evidence, rerun: Rerun
) -> AsyncIterator[_SuspectedFault]:
    def is_agent_file(program: str) -> bool:
        return "/" in program and any_covers(criterion.use_agent_files, posixpath.normpath(program))

    for program in list(dict.fromkeys(_possibly_missing_programs(trace, done, evidence)))[:_MAX_PROBES]:
        if not is_agent_file(program) and not await is_on_path(program, evidence):
            yield _missing_program(program)
    if not done.exit_code:
        return
    for fault in _missing_libraries(trace, done.output, evidence):
        yield fault
    if not criterion.use_agent_files:  # with them, the task may be to make the project importable
        for fault in _project_not_importable(trace, done.output, evidence, rerun):
            yield fault
    for line in done.output.splitlines():
        if (found := _CANNOT_START.search(line)) and not _is_about_project(line, evidence):
            yield _SuspectedFault(_brief(line), partial(_prints, found[0], rerun))
            break
    may_not_have_started = evidence.info.os != "windows" and not TESTS_RAN.search(done.output)
    script = _start_interpreters(trace, is_agent_file) if may_not_have_started else ""
    if script and (tried := await _probe(script, evidence)).exit_code:
        yield _SuspectedFault(_brief(tried.output), partial(_fails, script))


def _possibly_missing_programs(trace: CommandTrace, done: CommandResult, evidence: Evidence) -> Iterator[str]:
    """The programs that may be missing, except any that the agent was to write or that only its code runs."""
    complaints = {name for found in _SHELL_COMPLAINT.findall(done.output) for name in found}
    # The complaint may have been redirected away, and `!` turns the failure into a pass.
    is_silent = done.exit_code == _NOT_FOUND or (
        done.exit_code == 0 and trace.command.lstrip().startswith("!")
    )
    for part in trace.parts:
        word = part.words[0]
        is_tool = part.program in RUNNERS or bool(INTERPRETER.fullmatch(part.program))
        if "/" in word:
            # The prompt may ask the agent to make the folder, as in "set up a venv".
            is_asked_for = posixpath.normpath(word).split("/")[0].strip(".") in evidence.scenario.prompt
            if is_tool and word in complaints and (word.startswith("/") or not is_asked_for):
                yield word
        elif part in trace.authored and re.fullmatch(r"\w[\w.+-]*", word):
            if word in complaints or (is_silent and not complaints):
                yield word
        elif word in complaints and (is_tool or _is_declared(word, evidence)):
            yield word
    # A script's first line, or a Python function, may name the missing program.
    yield from (name for name in sorted(complaints) if INTERPRETER.fullmatch(name) and trace.parts)
    yield from sorted(complaints & trace.spawned & RUNNERS)


def _missing_program(program: str) -> _SuspectedFault:
    async def occurs_in(evidence: Evidence) -> bool:
        is_installed = any(path.endswith((f"/.bin/{program}", f"/bin/{program}")) for path in evidence.before)
        return not is_installed and not await is_on_path(program, evidence)

    where = "in" if "/" in program else "on PATH in"
    return _SuspectedFault(
        f"`{program}` is not {where} the sandbox; install it, or add it in `setup`", occurs_in
    )


def _missing_libraries(trace: CommandTrace, output: str, evidence: Evidence) -> Iterator[_SuspectedFault]:
    """Faults for a missing runner or dependency. Any other missing module may be the agent's to write."""
    python = next((part.words for part in trace.parts if part.program.startswith("python")), ["python3"])
    python = [python[0], *(word for word in python[1:3] if word in ("-S", "-I", "-s"))]
    probes = {name: [*python, "-c", f"import {name}"] for name in _MISSING_MODULE.findall(output)}
    for name in _MISSING_PACKAGE.findall(output):
        probes[name] = ["node", "-e", f"require.resolve('{name}')"]
    for name, probe in list(probes.items())[:_MAX_PROBES]:
        if name in _RUNNER_PARTS or _is_lacking_dependency(name, trace, evidence):
            command = ("& " if evidence.info.os == "windows" else "") + shlex.join(probe)
            message = f"`{name}` is not installed in the sandbox; add it in `setup`"
            yield _SuspectedFault(message, partial(_fails, command))


def _project_not_importable(
    trace: CommandTrace, output: str, evidence: Evidence, rerun: Rerun
) -> Iterator[_SuspectedFault]:
    """Faults for a module of the project that its tests cannot find, as when only the host installed it."""
    if not trace.programs & {"pytest", "unittest"}:
        return
    for name in list(dict.fromkeys(_MISSING_MODULE.findall(output)))[:_MAX_PROBES]:
        own, imports = re.compile(rf"(?:src/|lib/)?{name}(?:/.*)?\.py"), rf"(?:import|from|,) {name}\b"
        tests = (text_of(entry.data) for path, entry in evidence.before.items() if TEST_FILE.search(path))
        is_tested = any(re.search(imports, text) for text in chain([trace.hidden_text], tests))
        if is_tested and any(map(own.fullmatch, evidence.before)):
            message = f"the tests cannot import `{name}`; install it in `setup`, or set PYTHONPATH in `env`"
            yield _SuspectedFault(message, partial(_prints, f"No module named '{name}'", rerun))


def _is_lacking_dependency(name: str, trace: CommandTrace, evidence: Evidence) -> bool:
    """Whether the scenario needs this library, never had it, and gave the agent no way to install it."""
    word = re.escape(name)
    own = re.compile(rf"(?:^|^src/|-packages/|node_modules/){word}(?:\.py$|/)")
    if evidence.scenario.network != "none" or any(map(own.search, evidence.before | evidence.outside_before)):
        return False
    if name not in _COMMON_LIBRARIES.split():
        return _is_declared(name, evidence)
    sources = (text_of(e.data) for path, e in evidence.before.items() if _is_own_source(path))
    imports = re.compile(rf"""(?:import|from|require\()\s*['"]?{word}\b""")
    return any(map(imports.search, chain((trace.command, trace.hidden_text), sources)))


def _is_own_source(path: str) -> bool:
    return path.endswith((".py", "js", ".ts")) and not re.search("node_modules/|-packages/", path)


def _is_declared(name: str, evidence: Evidence) -> bool:
    """Whether the project lists it as a dependency, and not as its own name."""
    start = r"""(?<!name = )(?<!name=)(?<!"name": )(?:^\s*|["'])(?:py|python-)?"""
    version = r"""\s*(?:[<>~!\[;"']|==|= ["{][\^~>*\dv]|$)"""
    line = re.compile(start + re.escape(name).replace("_", "[-_]") + version, re.I | re.M)
    manifests = (entry for path, entry in evidence.before.items() if _MANIFEST.fullmatch(path))
    return any(line.search(text_of(entry.data)) for entry in manifests)


async def _prints(sign: str, rerun: Rerun, evidence: Evidence) -> bool:
    return sign in (await rerun(evidence)).output


def _is_about_project(line: str, evidence: Evidence) -> bool:
    """Whether an error names a program of the project, which the agent may have been asked to fix."""
    paths = re.findall(rf"(?:(?<![\w.])\.|{re.escape(evidence.info.workspace)})/\S+", line)
    return any(not re.search(r"venv|node_modules|site-packages", path) for path in paths)


def _start_interpreters(trace: CommandTrace, is_agent_file: Callable[[str], bool]) -> str:
    """A script that fails if an interpreter which the criterion needs is there and cannot start."""
    programs = [part.words[0] for part in trace.parts if re.fullmatch(r"[\w./+-]+", part.words[0])]
    lines = []
    for program in dict.fromkeys(programs):
        name = posixpath.basename(program)
        arguments = "-c pass" if re.fullmatch(r"python[\d.]*", name) else _NO_OP_ARGUMENTS.get(name)
        if arguments and not is_agent_file(program):
            start = f"{program} {arguments}"
            failure = f'echo "\\`{start}\\` exits with $?: $said"; exit 1'
            lines.append(
                f"if command -v {program} >/dev/null; then said=$({start} 2>&1) || {{ {failure}; }}; fi"
            )
    return "\n".join(lines)


async def _fails(command: str, evidence: Evidence) -> bool:
    return (await _probe(command, evidence)).exit_code != 0


async def _probe(command: str, evidence: Evidence) -> CommandResult:
    done = await run_command(evidence.sandbox, command, timeout_s=_PROBE_TIMEOUT_S, env=evidence.env)
    if done.exit_code is None:
        raise CannotGrade(f"the sandbox did not answer `{command}` in time")
    return done


def _brief(output: str) -> str:
    text = " ".join(output.split())
    return text if len(text) <= 300 else f"{text[:100]} … {text[-200:]}"
