"""`pin`: make a failed trial a permanent scenario, from the store alone."""

import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from textwrap import indent
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from ruamel.yaml import YAML, events
from ruamel.yaml.scalarstring import walk_tree

from windtunnel_analysis.from_run.report import open_run
from windtunnel_analysis.from_run.trial_set import trial_set_of
from windtunnel_analysis.report.wording import listed
from windtunnel_core.errors import InputError
from windtunnel_core.files.credentials import is_credential_file
from windtunnel_core.files.tree import Tree, TreeEntry, write_tree
from windtunnel_core.formats.text import decode_text, text_encoding
from windtunnel_core.formats.validation import suggest
from windtunnel_core.formats.yaml_file import MAX_BYTES, parse_yaml
from windtunnel_core.outcomes import Outcome
from windtunnel_core.plan import Plan
from windtunnel_core.records import TrialResult
from windtunnel_core.results import results_of
from windtunnel_core.suite.environment import workspace_folder
from windtunnel_core.suite.fields import Name
from windtunnel_core.suite.scenario import Scenario
from windtunnel_core.suite_file import SuiteFile, load_suite, parse_suite

# MERGED suite_editing:
# Add a scenario to a suite's file. Text is only inserted, so comments, anchors and layout stay.


_LINE_END = re.compile(r"\r\n|\r|\n")
_NEEDS_ESCAPE = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def with_scenario(file: SuiteFile, scenario: dict[str, Any], comment: str) -> bytes:
    """The file's new content, in its own encoding. It is checked to be the old suite plus that scenario."""
    data = file.path.read_bytes()
    text, encoding = decode_text(data, keep_line_ends=True), text_encoding(data)
    newline = found[0] if (found := _LINE_END.search(text)) else "\n"
    old = parse_yaml(text, file.source.name).data
    others = old.get("scenarios") or []
    wanted = [old | {"scenarios": order} for order in ([*others, scenario], [scenario, *others])]
    for position, addition in _insertions(text, scenario, comment):
        edited = text[:position] + addition.replace("\n", newline) + text[position:]
        try:
            source = parse_yaml(edited, file.source.name)
        except InputError:
            continue
        if source.data in wanted and len(content := edited.encode(encoding)) <= MAX_BYTES:
            parse_suite(source, file.path)
            return content
    fix = "write `scenarios` as a plain list with no alias, in a suite that has room for one more"
    raise file.error(("scenarios",), "a scenario cannot be added without changing the rest", fix)


def _replace_file(path: Path, content: bytes) -> None:
    """All at once, so that a crash leaves the old file or the new."""
    path = path.resolve()
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(content)
        shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _insertions(text: str, scenario: dict[str, Any], comment: str) -> Iterator[tuple[int, str]]:
    """Places and wordings to try, the most readable first."""
    stream = list(YAML(typ="safe", pure=True).parse(text))
    top = next(index for index, event in enumerate(stream) if isinstance(event, events.MappingStartEvent))
    root = _node_events(stream, top)
    listed = _value_of(root, "scenarios")
    one_line = _NEEDS_ESCAPE.sub(
        lambda char: f"\\u{ord(char[0]):04x}", json.dumps(scenario, ensure_ascii=False)
    )
    items = [f"# {comment}\n{item}" for item in (_as_list_item(scenario), f"- {one_line}\n")]
    if listed is None and root[0].flow_style:
        yield root[0].end_mark.index, f'"scenarios": [{one_line}], '
    elif listed is None:
        for item in items:
            yield from _insertions_around(
                text, root, root[1].start_mark.index, "scenarios:\n" + indent(item, "  ")
            )
    elif len(listed) == 2:
        yield listed[0].end_mark.index, one_line
    elif len(listed) > 2 and listed[0].flow_style:
        yield _content_end(listed[:-1]), f",\n{' ' * listed[1].start_mark.column}{one_line}"
    elif len(listed) > 2:
        dashes = re.finditer(r"(?:^|(?<=[\r\n])) *-(?=\s)", text[: listed[1].start_mark.index])
        dash = [*dashes][-1]
        for item in items:
            yield from _insertions_around(text, listed, dash.start(), indent(item, dash[0][:-1]))


def _insertions_around(text: str, node: list[Any], start: int, lines: str) -> Iterator[tuple[int, str]]:
    """After a node or, where a line break would change its last text, before it."""
    end = _content_end(node)
    if text[end - 1] not in "\r\n":
        end = found.end() if (found := _LINE_END.search(text, end)) else len(text)
    # Comments that are indented further belong to the item above.
    margin = len(lines) - len(lines.lstrip(" "))
    if comments := re.compile(rf"( {{{margin + 1},}}#[^\r\n]*(\r\n|\r|\n|\Z))+").match(text, end):
        end = comments.end()
    gap = "\n" if re.search(r"\n\r?\n", text[start:end]) else ""
    yield end, ("" if text[end - 1] in "\r\n" else "\n") + gap + lines
    yield start, lines + gap


def _as_list_item(scenario: dict[str, Any]) -> str:
    yaml, written = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    item = [deepcopy(scenario)]
    walk_tree(item)  # text of several lines becomes a block
    yaml.dump(item, written)
    return re.sub(r"(?m)^  ", "", written.getvalue())


def _node_events(stream: list[Any], start: int) -> list[Any]:
    """The events of the value that starts there."""
    depth, end = 0, start
    while end == start or depth:
        depth += isinstance(stream[end], events.CollectionStartEvent)
        depth -= isinstance(stream[end], events.CollectionEndEvent)
        end += 1
    return stream[start:end]


def _value_of(mapping: list[Any], key: str) -> list[Any] | None:
    position = 1
    while position < len(mapping) - 1:
        value = _node_events(mapping, position + 1)
        if mapping[position].value == key:
            return value
        position += 1 + len(value)
    return None


def _content_end(node: list[Any]) -> int:
    """The end of a block has no text of its own, and lies past the comments that follow it."""
    written = (
        event
        for event in reversed(node)
        if event.end_mark.index > event.start_mark.index or isinstance(event, events.ScalarEvent)
    )
    return int(next(written).end_mark.index)


# MERGED pinning:
# `pin`: make a failed trial a permanent scenario, from the store alone.


PINNED_FOLDER = "pinned"


class PinResult(BaseModel):
    scenario: str
    trial: str
    suite: str
    folder: str | None
    """None for a scenario that has no files."""
    holdout: bool
    warnings: list[str]


def pin_trial(
    run: str | os.PathLike[str], trial: str, *, suite: str | os.PathLike[str] = ".", name: str | None = None
) -> PinResult:
    """The arguments are those of `windtunnel pin`. It changes nothing unless all of it can be done."""
    file = load_suite(Path(suite))
    store, current = open_run(run)
    plan, history = store.plan(current.suite), store.history()
    result = _failed_trial(
        results_of(plan, history, trial_set_of(plan, history).trials), trial, store.location
    )
    name = _free_name(file, result, name)
    fields, digests = _scenario_fields(plan, result.trial.scenario, name)
    failed = [criterion for criterion, grade in result.grades.items() if grade.passed is False]
    comment = (
        f"Pinned from trial {result.trial.id}, which failed {listed(failed) or 'at a limit or crashed'}."
    )
    trees = {path: store.input(digest) for path, digest in digests.items()}
    if any(map(_may_be_left_out, trees.get("workspace", {}).items())):
        fields["workspace"] = {"path": fields["workspace"], "include": ["**"]}
    edited = with_scenario(file, fields, comment)
    folder = file.folder / PINNED_FOLDER / name
    _write(file, edited, folder, trees)
    return PinResult(
        scenario=name,
        trial=result.trial.id,
        suite=str(file.path),
        folder=str(folder) if trees else None,
        holdout=plan.scenarios[result.trial.scenario].holdout,
        warnings=list(_pin_warnings(file, plan, plan.scenarios[result.trial.scenario], folder, trees)),
    )


def _may_be_left_out(file: tuple[str, TreeEntry]) -> bool:
    """A trial had these because they were committed, which they are not in their new place."""
    path, entry = file
    return path.endswith(".gitignore") or is_credential_file(path, lambda: entry.data)


def _failed_trial(results: Sequence[TrialResult], asked: str, location: str) -> TrialResult:
    failed = [item for item in results if item.outcome == Outcome.FAILED and item.trial.stage != "trigger"]
    scenarios = dict.fromkeys(item.trial.scenario for item in failed)
    if not failed:
        raise InputError("no trial of a scenario failed in this run", "name another run", location)
    if asked in scenarios:
        return next(item for item in failed if item.trial.scenario == asked)
    if any(item.trial.scenario == asked for item in results):
        raise InputError(f"no trial of {asked} failed", suggest("", scenarios), location)
    found = [item for item in results if asked and item.trial.id.startswith(asked.lower())]
    if not found:
        raise InputError(f"there is no trial or scenario {asked!r}", suggest(asked, scenarios), location)
    if len(found) > 1:
        ids = listed([item.trial.id for item in found])
        raise InputError(f"{asked!r} is the start of several trials: {ids}", "give more of the id", location)
    (result,) = found
    if result.trial.stage == "trigger":
        raise InputError(f"{result.trial.id} is a trigger prompt's trial", "list it in `triggers`", location)
    if result.outcome != Outcome.FAILED:
        what = f"the outcome of {result.trial.id} is `{result.outcome}`, not `failed`"
        raise InputError(what, suggest("", scenarios), location)
    return result


def _free_name(file: SuiteFile, result: TrialResult, asked: str | None) -> str:
    taken, own = {scenario.id for scenario in file.suite.scenarios}, result.trial.scenario
    name = asked or (f"{own[:70]}-{result.trial.id[:6]}" if own in taken else own)
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError:
        fix = "use up to 80 letters, digits, '-', '_' and '.'"
        raise InputError(f"--as: {name[:100]!r} is not a usable name", fix) from None
    if name in taken:
        raise InputError(f"it already has a scenario {name}", "choose another id with --as", file.path)
    return name


def _scenario_fields(plan: Plan, original: str, name: str) -> tuple[dict[str, Any], dict[str, str]]:
    """With the digest of each folder that it needs, by its path under the scenario's own."""
    fields = plan.scenarios[original].essentials(without={"samples"})
    fields["id"] = name
    digests = {}
    for field, stored in (("workspace", plan.inputs.workspaces), ("hidden", plan.inputs.hidden)):
        if original in stored:
            digests[field], fields[field] = stored[original], f"{PINNED_FOLDER}/{name}/{field}"
    for service, digest in plan.inputs.services.get(original, {}).items():
        digests[f"services/{service}"] = digest
        fields["services"][service]["root"] = f"{PINNED_FOLDER}/{name}/services/{service}"
    return fields, digests


def _write(file: SuiteFile, edited: bytes, folder: Path, trees: dict[str, Tree]) -> None:
    if trees and os.path.lexists(folder):
        raise InputError("it already exists", "move it, or choose another id with --as", folder)
    made = False
    try:
        if trees:
            folder.mkdir(parents=True)
            made = True
        for path, tree in trees.items():
            write_tree(folder / path, tree)
        _replace_file(file.path, edited)
    except OSError as error:
        if made:
            shutil.rmtree(folder, ignore_errors=True)
        what = f"cannot write it: {error.strerror}"
        raise InputError(
            what, "make room for it, and make it writable", error.filename or file.path
        ) from None


def _pin_warnings(
    file: SuiteFile, plan: Plan, original: Scenario, folder: Path, trees: dict[str, Tree]
) -> Iterator[str]:
    if any(path.startswith(".git/") for path in trees.get("workspace", {})):
        yield (
            "Its workspace is a repository, whose files git will not commit inside yours. "
            "Delete its .git folder unless the task needs the history."
        )
    around = [
        item.id
        for item in file.suite.scenarios
        if trees and (path := workspace_folder(item.workspace)) and file.locate(path) in folder.parents
    ]
    if around:
        yield f"Its files lie in the workspace of {listed(around)}, and so change it. Move them out."
    if original.holdout:
        yield "It is held out, as the original is, so it runs only with --holdout."
    if twins := [
        item.id
        for item in file.suite.scenarios
        if (item.prompt, item.workspace) == (original.prompt, original.workspace)
    ]:
        yield f"It has the same prompt and workspace as {listed(twins)}, so that task weighs more in a lift."
    if any(original.samples.placed()):
        yield "Its samples were left out, since a run does not store their files."
    if plan.suite.limits != file.suite.limits:
        yield "The trial ran under other `limits` than this suite has."
