"""The `script_run` criterion: a skill's script was run, and not just read or mentioned."""

import re

from windtunnel_core.globs import covers
from windtunnel_core.grading import Evidence
from windtunnel_core.names import name_key
from windtunnel_core.shell import joined_path
from windtunnel_core.skill_use import recorded_uses
from windtunnel_core.suite.tool_use import SkillScript
from windtunnel_core.tool_calls import parsed_calls
from windtunnel_graders.calls import described, unreadable
from windtunnel_graders.checks.finding import Finding, met, unmet
from windtunnel_graders.patterns import CannotGrade
from windtunnel_graders.wording import listed

_NEVER_STARTED = re.compile(r"No such file|can't open file|Permission denied|not found|Cannot find module")


def script_run(wanted: SkillScript, evidence: Evidence) -> Finding:
    """Passes if a shell command ran the script from the skill's folder."""
    name = wanted.path.rpartition("/")[2]
    keys = {name_key(wanted.skill)}
    for use in recorded_uses(evidence.trajectory):
        own = set(map(name_key, use.names))
        keys |= own if name_key(wanted.skill) in own else set()
    mentions, unread = [], []
    for parsed in parsed_calls(evidence.trajectory):
        call = parsed.call
        failed_to_start = call.extra.failed is not False and _never_started(name, parsed.result)
        for part in () if failed_to_start else parsed.commands:
            path = joined_path(part.folder, part.script or "").lstrip("/")
            # A file of the same name in the workspace is not the skill's.
            is_skills = not keys.isdisjoint(map(name_key, path.split("/")[:-1]))
            if part.script and is_skills and covers(f"**/{wanted.path}", path):
                return met(f"ran it: {described(call)}")
            if name in (part.unread or ""):
                unread.append(call)
        if name in (call.extra.subject or ""):
            mentions.append(described(call))
    if unread:
        raise CannotGrade(unreadable(unread[0]))
    found = f"only calls that name it: {listed(mentions)}" if mentions else "no call that names it"
    return unmet(f"{wanted.path} of the skill {wanted.skill} to be run", found)


def _never_started(name: str, result: str | None) -> bool:
    return any(name in line and _NEVER_STARTED.search(line) for line in (result or "").splitlines())
