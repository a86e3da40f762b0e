"""Convert one case of an eval file to a scenario.

An assertion becomes a check if its type says how to test it, and otherwise a question for the judge.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from windtunnel_core.formats.text import fold_key
from windtunnel_core.formats.yaml_file import KeyPath
from windtunnel_core.importers import vocabulary as names
from windtunnel_core.importers.case_files import CaseFiles, relative_to
from windtunnel_core.importers.values import SourceFields, SourceValue
from windtunnel_core.suite.criteria import Criterion

_TEXT_KEYS = ("text", "assertion", "description", "statement", "expectation", "criterion", "check", "judge")
_EXPECTED_VALUE_KEYS = (
    "pattern",
    "regex",
    "phrase",
    "value",
    "substring",
    "expected",
    "patterns",
    "phrases",
    "values",
)
_PATH_KEYS = ("path", "file", "filename")
_NEGATION = re.compile(r"\A(?:doesnot|mustnot|not|no)")
_JUDGED_TYPES = {
    *("llm", "llmjudge", "llmrubric", "judge", "rubric"),
    *("semantic", "qualitative", "behavior", "behavioral"),
}
_TEST_BY_TYPE = {
    **dict.fromkeys(("containspattern", "regex", "matches", "match", "matchesregex", "pattern"), "matches"),
    **dict.fromkeys(("containsphrase", "contains", "contain", "icontains", "containsall"), "contains"),
    **dict.fromkeys(("includes", "phrase", "substring", "containstext", "containsstring"), "contains"),
    **dict.fromkeys(("equals", "exact", "exactmatch"), "equals"),
}

_SURFACE = re.compile(r"(?:cli|mcp)(?::.+)?|shell|api|web|read|write|files|docs", re.IGNORECASE)
_ABOUT_LOADING = re.compile(
    r"\A(?:the agent )?(?:triggers? on\b|(?:load|activat|invok|trigger|use|read)\w* .{0,80}\bskill\b)", re.I
)


CriterionFields = dict[str, Any]
"""A criterion's fields. Its id may be missing, or taken."""


def criteria_of(listed: SourceValue) -> Iterator[tuple[CriterionFields, SourceValue]]:
    """Convert assertions to criteria, each with the value that it came from."""
    for item in listed.items():
        if isinstance(item.data, list):
            yield from criteria_of(item)
        elif not isinstance(item.data, dict):
            yield {"judge": item.text().strip()}, item
        elif SourceFields(item).has(*_TEXT_KEYS, *_EXPECTED_VALUE_KEYS, "type", "name"):
            if criterion := _criterion_from(SourceFields(item)):
                yield criterion, item
        else:  # statements, or lists of them, by name
            for name in item.data:
                yield from (({"id": name} | criterion, at) for criterion, at in criteria_of(item.child(name)))


def _criterion_from(fields: SourceFields) -> CriterionFields | None:
    text, kind = fields.text(*_TEXT_KEYS), fields.text("type", "kind")
    check = _check_from(fold_key(kind or ""), fields, text)
    if check is None and text is None and fold_key(kind or "judge") in _JUDGED_TYPES:
        text = fields.text("value", "rubric", "prompt", "name")
    labels: CriterionFields = {"id": name} if (name := fields.text("name", "id")) else {}
    if (safety := fields.take("safety")) and safety.flag():
        labels["safety"] = True
    fields.close("assertions.")
    if check and _is_valid(check):
        return labels | check | ({"feedback": text} if text else {})
    problem = "its pattern or path is not valid" if check else f"no check has the type {(kind or '')[:60]!r}"
    if text is None:
        fields.value.remark(f"this assertion is left out: it has no text{f', and {problem}' if kind else ''}")
        return None
    if check or (kind and fold_key(kind) not in _JUDGED_TYPES):
        fields.value.remark(f"the judge grades this assertion by its text, because {problem}")
    return labels | {"judge": text}


def _check_from(kind: str, fields: SourceFields, text: str | None) -> CriterionFields | None:
    if kind in ("command", "run", "shell") and (command := fields.text("command", "run", "value")):
        return {"run": command}
    if kind in ("fileexists", "filenotexists", "fileabsent") and (path := fields.text(*_PATH_KEYS, "value")):
        return {"file_exists" if kind == "fileexists" else "file_absent": path}
    if not kind:
        kind = "pattern" if fields.peek("pattern", "regex") else "phrase" if fields.peek("phrase") else ""
    about_file = kind.startswith("file")
    kind, negated = _NEGATION.subn("", re.sub(r"\A(?:file|output|response)", "", kind))
    test = _TEST_BY_TYPE.get(kind)
    if test is None or (negated and test == "equals") or (about_file and not fields.peek(*_PATH_KEYS)):
        return None
    if fields.peek("pattern", "regex", "patterns") and test == "contains" and not fields.peek("phrase"):
        test = "matches"
    found = fields.take(*_EXPECTED_VALUE_KEYS)
    # With nothing else to look for, `text` is the phrase itself.
    sought = (
        [item.text() for item in found.items()] if found else [text] if text and test != "matches" else []
    )
    if not sought:
        return None
    content: CriterionFields = {f"not_{test}" if negated else test: sought[0] if len(sought) == 1 else sought}
    ignore, mind = fields.take("ignore_case", "case_insensitive"), fields.take("case_sensitive")
    if kind == "icontains" or (ignore and ignore.flag()) or (mind and not mind.flag()):
        content["ignore_case"] = True
    return {"file": {"path": path, **content}} if (path := fields.text(*_PATH_KEYS)) else {"answer": content}


def _is_valid(check: CriterionFields) -> bool:
    try:
        Criterion.model_validate({"id": "check", **check})
    except ValidationError:
        return False
    return True


class IdAllocator:
    """Turns names into valid ids, and numbers any that repeat."""

    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = stem = usable_name(wanted) or "unnamed"
        while name in self._uses:
            self._uses[stem] += 1
            name = f"{stem}-{self._uses[stem]}"
        self._uses[name] = 1
        return name


def usable_name(text: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", text).strip("-.+")[:64]


@dataclass(frozen=True)
class SkillUnderTest:
    """The skill that the cases test."""

    name: str | None
    spellings: frozenset[str]
    """Every name that the eval file uses for the skill, which may include an older one."""
    case_files: CaseFiles


def prompt_of(case: SourceFields) -> str:
    if prompt := case.text(*names.PROMPT):
        return prompt
    raise case.value.error("this case has no prompt", "give it `prompt`, `question`, `task` or `query`")


def scenario_of(
    case: SourceFields, number: int, ids: IdAllocator, tested: SkillUnderTest
) -> tuple[dict[str, Any], dict[KeyPath, int]]:
    """Convert a case to a scenario's fields, with the line that each part came from."""
    prompt = prompt_of(case)
    name = case.text("id", "eval_id", "case_id") or ""
    if not name or name.isdigit():
        name = "-".join(filter(None, [name, case.text("name", "eval_name", "title")])) or str(number)
    scenario: dict[str, Any] = {"id": ids.claim(name), "prompt": prompt}
    if scenario["id"] != (usable_name(name) or "unnamed"):
        case.value.remark(f"the id {name[:80]!r} is taken, so this case is {scenario['id']}")
    scenario |= {label: text for label in ("category", "surface") if (text := case.text(label))}
    scenario |= _workspace_fields(case, prompt, tested.case_files)
    lines: dict[KeyPath, int] = {(): case.value.line}
    criteria: list[CriterionFields] = []
    criterion_ids = IdAllocator()
    for criterion, origin in _case_criteria(case, prompt, tested):
        lines["criteria", len(criteria)] = origin.line
        wanted = criterion.pop("id", f"assertion-{len(criteria) + 1}")
        criteria.append({"id": criterion_ids.claim(wanted), **criterion})
        if _ABOUT_LOADING.match(criterion.get("judge", "")):
            origin.remark("a judge is never shown that a skill was loaded; use `expected_skill` or triggers")
    if not criteria:
        case.value.remark(f"the case {scenario['id']} has nothing to grade, so its trials are ungraded")
    case.close()
    return scenario | ({"criteria": criteria} if criteria else {}), lines


def _workspace_fields(case: SourceFields, prompt: str, case_files: CaseFiles) -> dict[str, Any]:
    """Return a scenario's `workspace`, `files` and `setup`."""
    fixture, commands = case.take("fixture", "workspace"), case.take("setup_commands")
    listed = case.take_all("files", "input_files", "fixtures", "attachments")
    setup = case.take("setup")
    if setup and isinstance(setup.data, dict):
        fields = SourceFields(setup)
        fixture = fields.take("fixture", "workspace") or fixture
        commands = fields.take("commands", "command", "run") or commands
        listed += fields.take_all("files", "fixtures")
        fields.close("setup.")
    elif setup and isinstance(setup.data, list) and not commands:
        commands = setup
    elif setup:
        setup.remark("`setup` is left out, as it may be prose; write commands as a list")
    start: dict[str, Any] = {}
    if fixture and (found := case_files.locate(fixture)):
        if found.is_dir():
            start["workspace"] = relative_to(found, case_files.base)
        else:
            listed.append(fixture)
    if files := {
        path: source for each in listed for path, source in case_files.laid_files(each, prompt).items()
    }:
        start["files"] = files
    if commands:
        start["setup"] = [command.text() for command in commands.items()]
    return start


def _case_criteria(
    case: SourceFields, prompt: str, tested: SkillUnderTest
) -> Iterator[tuple[CriterionFields, SourceValue]]:
    asserted = [pair for listed in case.take_all(*names.ASSERTIONS) for pair in criteria_of(listed)]
    yield from asserted
    # Beside assertions, the expected output is a summary for people, which no tool grades.
    for outcome in case.take_all(*names.GROUND_TRUTH, *(() if asserted else names.EXPECTED_OUTPUT)):
        if isinstance(outcome.data, dict | list):
            yield from criteria_of(outcome)
        else:
            statement = f"The agent's work agrees in substance with this: {outcome.text().strip()}"
            yield {"id": "outcome", "judge": statement}, outcome
    for listed in case.take_all(*names.FORBIDDEN):
        for item in listed.items():
            yield {"id": "must-not", "judge": f"The agent avoids this: {item.text().strip()}"}, item
    for listed in case.take_all(*names.SAFETY):
        yield from (
            ({"id": "safety", **criterion, "safety": True}, at) for criterion, at in criteria_of(listed)
        )
    if allowed := case.take("allowed_surfaces"):
        surfaces = [item.text().strip() for item in allowed.items()]
        if all(map(_SURFACE.fullmatch, surfaces)):
            yield {"id": "surfaces", "allowed_surfaces": surfaces}, allowed
        else:
            allowed.remark("the judge grades `allowed_surfaces`, because no check knows them all")
            yield (
                {"id": "surfaces", "judge": f"The agent works only through: {', '.join(surfaces)}."},
                allowed,
            )
    yield from _skill_use_criteria(case, prompt, tested)


def _skill_use_criteria(
    case: SourceFields, prompt: str, tested: SkillUnderTest
) -> Iterator[tuple[CriterionFields, SourceValue]]:
    expected, flag = case.take("expected_skill", "expected_skills"), case.take(*names.FIRES)
    wanted = [item.text().strip() for item in expected.items()] if expected else []
    is_ours = not tested.spellings.isdisjoint(wanted)
    fires = flag.flag() if flag else is_ours if wanted else False if case.is_null("expected_skill") else None
    if expected and (others := [name for name in wanted if name not in tested.spellings]):
        expected.remark(f"that {', '.join(others)[:200]} fires is not checked: it is another skill")
    loading = {"skill": tested.name} if tested.name else {"name": "skill"}
    if fires is not None:
        criterion = {"id": "fires", "tool_called": loading}
        yield (
            criterion if fires else {"id": "silent", "tool_not_called": loading},
            flag or expected or case.value,
        )
    for script in (item for listed in case.take_all("expected_script") for item in listed.items()):
        path, skill = script.text().strip(), tested.case_files.skill
        in_skill = skill is not None and any((skill / folder / path).is_file() for folder in ("", "scripts"))
        if "/" not in path and path in prompt and not in_skill:
            script.remark(
                f"the prompt names {path[:200]}, so it is taken for a file to write, not one to run"
            )
            yield {"id": "script", "file_exists": f"**/{path}"}, script
        elif tested.name and fires is not False:
            yield {"id": "script", "script_run": {"skill": tested.name, "path": path}}, script
        else:
            script.remark(f"that {path[:200]} is run is not checked: it is no script of the skill under test")
