"""Read an eval file or trigger set in any format, tell which it is, and convert it to a suite's fields."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from windtunnel_core.errors import InputError
from windtunnel_core.formats.csv_file import CsvTable
from windtunnel_core.formats.json_file import MAX_LENIENT_CHARACTERS, outline_json, parse_json
from windtunnel_core.formats.text import fold_key, read_text
from windtunnel_core.formats.validation import validate
from windtunnel_core.formats.yaml_file import (
    MAX_BYTES,
    MAX_DEPTH,
    MAX_VALUES,
    Document,
    MergedDocument,
    Origins,
    parse_yaml,
)
from windtunnel_core.importers import vocabulary as names
from windtunnel_core.importers.case_files import CaseFiles, skill_name_of
from windtunnel_core.importers.cases import IdAllocator, SkillUnderTest, prompt_of, scenario_of, usable_name
from windtunnel_core.importers.values import ImportNotes, SourceFields, SourceValue
from windtunnel_core.suite.fields import Section, Text
from windtunnel_core.suite.scenario import Scenario

_COLUMNS = set(map(fold_key, (*names.PROMPT, *names.GRADED, *names.FIRES, *names.SHOULD, *names.SHOULD_NOT)))


def read_document(path: Path) -> Document:
    text, name, suffix = read_text(path, max_bytes=MAX_BYTES), str(path), path.suffix.lower()
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError("it holds a NUL character", "save it as UTF-8 text, without that", name, line)
    if fenced := re.fullmatch(r"(\s*)```\w*(\n.*\n)```", text.rstrip(), re.DOTALL):  # copied from a chat
        text = fenced[1] + fenced[2]
    if not text.strip():
        return Document(name)
    if suffix in (".yaml", ".yml"):
        return parse_yaml(text, name)
    if suffix not in (".csv", ".tsv") and text.lstrip().startswith(("{", "[", "//", "/*")):
        return _json_document(text, name)
    table = CsvTable.find(name, io.StringIO(text).readlines(), _COLUMNS, fold_key)
    if len(_COLUMNS.intersection(table.columns)) > 1:
        return _table_document(table)
    if suffix in (".csv", ".tsv"):
        fix = "start it with a header such as: query,should_trigger"
        raise InputError("no row names a column of prompts and one of what is expected", fix, name, 1)
    return parse_yaml(text, name)


def _json_document(text: str, name: str) -> Document:
    """Several values in a row, as in JSON Lines, are a list."""
    outlines = outline_json(text, name, max_depth=MAX_DEPTH, max_values=MAX_VALUES)
    if len(outlines) == 1:
        return Document(name, parse_json(text, name), outlines[0].lines)
    values = []
    for start, end in pairwise([*(outline.start for outline in outlines), len(text)]):
        part = text[start:end].rstrip("\ufeff, \t\n")
        try:
            values.append(parse_json(part, name, lenient=len(text) <= MAX_LENIENT_CHARACTERS))
        except InputError as error:
            problem = error.problems[0]
            line = text.count("\n", 0, start) + (problem.line or 1)
            raise InputError(problem.what, problem.fix, name, line) from None
    lines = {(index, *at): line for index, each in enumerate(outlines) for at, line in each.lines.items()}
    return Document(name, values, lines)


def _table_document(table: CsvTable) -> Document:
    """Each row is a mapping, keyed by the header's titles."""
    titles, uses = [title.strip() for title in table.titles], Counter(table.columns)
    if twice := next((title for title in titles if title and uses[fold_key(title)] > 1), None):
        what = f"there are two `{twice[:80]}` columns"
        raise InputError(what, "remove or rename one", table.file, table.header_line)
    keys = [title or f"column {number}" for number, title in enumerate(titles, 1)]
    file = Document(table.file, [])
    for line, cells in table.rows():
        if not any(map(str.strip, cells)):
            continue
        file.lines[len(file.data),] = line
        file.data.append({key: cell.strip() for key, cell in zip(keys, cells, strict=False)})
        if len(file.data) * len(keys) > MAX_VALUES:
            raise InputError(f"it holds more than {MAX_VALUES:,} values", "split it", table.file, line)
    return file


_EXAMPLE = '{"evals": [{"prompt": "…", "assertions": ["…"]}]}, or [{"query": "…", "should_trigger": true}]'
_FIRES = (*names.FIRES, "expected")

_TriggerPrompts = Iterator[tuple[str, bool, SourceValue]]


class EmptyEvalFile(InputError):
    """An eval file holds no case and no prompt."""


@dataclass(frozen=True)
class ImportedEvals:
    """An eval file or trigger set, converted to a suite's fields."""

    fields: dict[str, Any]
    """Either `scenarios` or `triggers`."""
    origins: Origins
    notes: list[str]
    """What could not be carried over."""
    skill: str | None
    """The skill that the file tests, where that is known."""

    @property
    def needs_judge(self) -> bool:
        return any(
            "judge" in item for case in self.fields.get("scenarios", ()) for item in case.get("criteria", ())
        )


class _TriggerFields(Section):
    extension: Text | None = None
    should: list[Text]
    should_not: list[Text]


class _Converted(Section):
    scenarios: list[Scenario] = []
    triggers: _TriggerFields | None = None


def import_file(
    path: Path, base: Path, *, skill: Path | None = None, as_triggers: bool = False
) -> ImportedEvals:
    """Convert an eval file or trigger set, with paths relative to `base`.

    `as_triggers` takes only the prompts of the cases that say whether the skill should fire.
    """
    if path.is_dir() or path.name.lower() == "skill.md":
        fix = "name the file of cases, such as evals/evals.json, or let `windtunnel init` find it"
        raise InputError("it is neither an eval file nor a trigger set", fix, path)
    file = read_document(path)
    root = SourceValue(file.data, (), file, ImportNotes())
    if not (root.is_blank or isinstance(root.data, dict | list)):
        raise root.error("it is neither an eval file nor a trigger set", f"write {_EXAMPLE}")
    wrapper, items = _split_wrapper(root)
    defaults = SourceFields(found) if wrapper and (found := wrapper.take("defaults")) else None
    cases = [SourceFields(item, defaults) for item in items]
    lists = [wrapper] if wrapper and _holds_lists(wrapper) else []
    if not wrapper and cases and all(map(_holds_lists, cases)):  # a table with a column for each list
        lists, cases = cases, []
    if as_triggers and lists:  # one file with both: its cases are scenarios
        cases = [case for case in cases if case.has(*names.FIRES)]
    tested = _skill_under_test(wrapper, cases, CaseFiles.of(path, base, skill))
    fields: dict[str, Any] = {}
    origins: Origins = {}
    if as_triggers or not cases or _are_trigger_prompts(cases):
        triggers = _trigger_set(_prompts(lists, cases), origins)
        if not any(triggers.values()):
            raise EmptyEvalFile(
                "it is empty: it holds no case and no prompt", f"add some, as in {_EXAMPLE}", path, 1
            )
        fields["triggers"] = ({"extension": tested.name} if tested.name else {}) | triggers
    else:
        fields["scenarios"], ids = [], IdAllocator()
        for index, case in enumerate(cases):
            scenario, lines = scenario_of(case, index + 1, ids, tested)
            fields["scenarios"].append(scenario)
            origins |= {
                ("scenarios", index, *key_path): (file.name, line) for key_path, line in lines.items()
            }
    if wrapper:
        wrapper.take_all(*names.BOOKKEEPING)
        wrapper.close()
    if defaults:
        defaults.close("defaults.")
    validate(_Converted, MergedDocument(file.name, fields, origins=origins))
    return ImportedEvals(fields, origins, root.notes.lines(file.name), tested.name)


def _split_wrapper(root: SourceValue) -> tuple[SourceFields | None, list[SourceValue]]:
    """Return the mapping around the cases, if there is one, and the cases."""
    if root.is_blank or isinstance(root.data, list):
        return None, root.items()
    fields = SourceFields(root)
    lists = [name for name in names.CASES_OR_PROMPTS if _is_collection(fields.peek(name))]
    if fields.peek(*names.PROMPT) and not set(lists) & set(names.CASES):
        return None, [root]
    if not (lists or fields.has(*names.CASES_OR_PROMPTS) or _holds_lists(fields)):
        known = ", ".join(f"`{key[:40]}`" for key in list(root.data)[:8])
        raise root.error(f"it has no list of cases and no prompt, only {known}", f"write {_EXAMPLE}")
    items: list[SourceValue] = []
    for listed in fields.take_all(*lists):
        if isinstance(listed.data, list) or SourceFields(listed).peek(*names.PROMPT):
            items += listed.items()
        elif _holds_lists(SourceFields(listed)):
            items.append(listed)
        else:  # cases by their id
            by_id = (listed.child(key) for key in listed.data)
            items += [_with_id(case) for case in by_id if not case.is_blank]
    return fields, items


def _with_id(case: SourceValue) -> SourceValue:
    if SourceFields(case).has("id"):
        return case
    return SourceValue({"id": case.key_path[-1], **case.data}, case.key_path, case.file, case.notes)


def _is_collection(value: SourceValue | None) -> bool:
    return value is not None and isinstance(value.data, dict | list)


def _holds_lists(fields: SourceFields) -> bool:
    return fields.has(*names.SHOULD, *names.SHOULD_NOT) and not fields.has(*names.PROMPT)


def _are_trigger_prompts(cases: list[SourceFields]) -> bool:
    def says_if_it_fires(case: SourceFields) -> bool:
        if case.has("query") and (expected := case.peek("expected")):
            return expected.as_flag() is not None
        return case.has(*names.FIRES) or _holds_lists(case)

    graded = [name for name in names.GRADED if name != "expected"]
    return any(map(says_if_it_fires, cases)) and not any(case.peek(*graded) for case in cases)


def _skill_under_test(
    wrapper: SourceFields | None, cases: list[SourceFields], case_files: CaseFiles
) -> SkillUnderTest:
    declared = wrapper.peek(*names.SKILL) if wrapper else None
    written = wrapper.text(*names.SKILL) if wrapper and not _is_collection(declared) else None
    known = [
        name for name in (skill_name_of(case_files.skill) if case_files.skill else None, written) if name
    ]
    if not known:
        expected = (case.peek("expected_skill") for case in cases)
        counts = Counter(item.text().strip() for listed in expected if listed for item in listed.items())
        known = [name for name, _ in counts.most_common(1)]
    return SkillUnderTest(usable_name(known[0]) or None if known else None, frozenset(known), case_files)


def _prompts(lists: list[SourceFields], cases: list[SourceFields]) -> _TriggerPrompts:
    for fields in lists:
        yield from _listed_prompts(fields)
    for case in cases:
        if _holds_lists(case):
            yield from _listed_prompts(case)
        else:
            prompt, flag = prompt_of(case), case.take(*_FIRES)
            if flag is None:
                fix = "give it `should_trigger`, as true or false"
                raise case.value.error("it does not say whether the prompt should trigger", fix)
            yield prompt, flag.flag(), case.value
        case.close()


def _listed_prompts(fields: SourceFields) -> _TriggerPrompts:
    for should, spellings in ((True, names.SHOULD), (False, names.SHOULD_NOT)):
        for item in (item for listed in fields.take_all(*spellings) for item in listed.items()):
            if isinstance(item.data, dict):
                entry = SourceFields(item)
                yield entry.text("text") or prompt_of(entry), should, item
                entry.close()
            elif item.as_flag() is None:
                yield item.text().strip(), should, item
            else:
                raise fields.value.error("this case has no prompt", "give it `query` or `prompt`")


def _trigger_set(prompts: _TriggerPrompts, origins: Origins) -> dict[str, list[str]]:
    triggers: dict[str, list[str]] = {"should": [], "should_not": []}
    seen: dict[str, tuple[bool, int]] = {}
    for prompt, should, value in prompts:
        if prompt not in seen:
            seen[prompt], field = (should, value.line), "should" if should else "should_not"
            origins["triggers", field, len(triggers[field])] = value.file.name, value.line
            triggers[field].append(prompt)
        elif seen[prompt][0] == should:
            value.remark(f"this prompt is already on line {seen[prompt][1]}, and is kept once")
        else:
            raise value.error(
                f"line {seen[prompt][1]} says the opposite of this prompt", "remove one of the two"
            )
    return triggers
