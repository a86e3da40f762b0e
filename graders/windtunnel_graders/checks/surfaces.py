"""The `allowed_surfaces` criterion: the agent used nothing else."""

from windtunnel_core.grading import Evidence
from windtunnel_core.names import same_name
from windtunnel_core.shell import GLUE, Invocation, program_name
from windtunnel_core.skill_use import recorded_uses
from windtunnel_core.tool_calls import ParsedCall, parsed_calls
from windtunnel_graders import calls
from windtunnel_graders.checks.finding import Finding, met, unmet
from windtunnel_graders.patterns import CannotGrade
from windtunnel_graders.wording import listed

_WEB_TOOLS = {"webfetch", "websearch", "googlewebsearch", "fetch"}
_FILE_SEARCHES = {
    "glob",
    "grep",
    "ls",
    "list",
    "listdirectory",
    "grepsearch",
    "searchfilecontent",
    "readmanyfiles",
}
_HTTP_CLIENTS = {"curl", "wget", "http", "https", "invoke-webrequest", "invoke-restmethod"}
_FILTERS = {"jq", "head", "tail", "grep", "wc", "sort", "uniq", "cut", "tr"}
_MEANINGS = {"cli": ["shell"], "docs": ["read", "web"], "files": ["read", "write"]}


def allowed_surfaces(written: list[str], evidence: Evidence) -> Finding:
    allowed = {name for surface in written for name in _MEANINGS.get(surface.lower(), [surface.lower()])}
    made = parsed_calls(evidence.trajectory)
    loading = {use.call for use in recorded_uses(evidence.trajectory)}
    # A skill's file may be read by a path that only the call's result shows to be the skill's.
    made = [each for index, each in enumerate(made) if not (index in loading and calls.paths_read(each.call))]
    outside = [calls.described(each.call) for each in made if not _is_on(allowed, each)]
    if outside:
        return unmet(f"only {listed(written)} to be used", listed(outside))
    unread = [each.call for each in made if any(part.unread for part in each.commands)]
    if unread and "shell" not in allowed and unread[0].function_name.lower() not in allowed:
        raise CannotGrade(calls.unreadable(unread[0]))
    return met(f"kept to {listed(written)}")


def _is_on(allowed: set[str], parsed: ParsedCall) -> bool:
    call = parsed.call
    action, name = call.extra, calls.plain_name(call)
    # Holding a skill's loading against the agent would hold it against one arm only.
    if calls.only_reads_skills(call) or calls.is_bookkeeping(call) or calls.is_question(call):
        return True
    if action.kind in allowed or call.function_name.lower() in allowed:
        return True
    if action.kind != "mcp" and any(calls.is_named(call, surface) for surface in allowed):
        return True
    if action.kind == "mcp":
        server, tool = (action.server or "").lower(), (action.tool or "").lower()
        names = (f"mcp:{server}", f"mcp:{server}/{tool}", f"mcp__{server}__{tool}")
        return any(same_name(surface, each) for surface in allowed for each in names)
    if action.kind == "shell" or parsed.commands:
        readable = (part for part in parsed.commands if not part.unread)
        return "shell" in allowed or all(_runs_on(allowed, part) for part in readable)
    return ("web" in allowed and name in _WEB_TOOLS) or ("read" in allowed and name in _FILE_SEARCHES)


def _runs_on(allowed: set[str], part: Invocation) -> bool:
    """Where a harness has no tool for files or the web, the shell stands in for it."""
    programs = (part.program, part.module, *(program_name(words[0]) for words in part.wrappers))
    if any(f"cli:{program}" in allowed for program in programs):
        return True
    if part.program in _HTTP_CLIENTS:
        return "api" in allowed or "web" in allowed
    if part.edits or part.program in ("mkdir", "apply_patch"):
        plain = part.program in ("", "cat", "sed", "tee", "mkdir", "apply_patch") or part.program in GLUE
        return plain and "write" in allowed
    is_filter = part.piped and part.program in _FILTERS
    return part.program in GLUE or is_filter or (part.only_looks and "read" in allowed)
