"""The single files that a scenario lays over its workspace."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from windtunnel_core.inputs.selection import Reason, is_uncommitted_credential, recognised
from windtunnel_core.inputs.sources import Input, Source
from windtunnel_core.tree import Entry, SizeMeter, Tree, ancestry, text_file, tree_digest, under

_FIXTURES = re.compile(r"evals?|tests?(?:[-_]?\w+)?|fixtures?|inputs?", re.IGNORECASE)


def with_files(source: Source, index: int, workspace: Input, shipped: Mapping[Path, Tree]) -> Input:
    """`shipped` holds the files of each extension, by its folder. The baseline must not get those."""
    file, scenario = source.file, source.file.suite.scenarios[index]
    laid: Tree = {}
    meter = SizeMeter()
    with replace(source, place=("scenarios", index, "workspace")).blamed():
        for path, entry in workspace.tree.items():
            meter.add(path, len(entry.data))
    for path, written in scenario.files.items():
        own = replace(source, place=("scenarios", index, "files", path), left_out={})
        if not isinstance(written, str):
            laid[path] = text_file(written.text)
            continue
        location = file.locate(written)
        _refuse_withheld(own, written, location)
        if _is_part_of_extension(location, shipped):
            if location.name in scenario.prompt:
                what = f"{written} is a part of the extension, so the baseline cannot have it for this task"
                raise file.error(own.place, what, "if it is the task's input, move it to `evals/files`")
            source.left_out[path] = Reason.EXTENSION
            continue
        found = own.read(written)
        source.left_out.update(under(path, own.left_out))
        added = {path: found} if isinstance(found, Entry) else under(path, found)
        with own.blamed():
            for name, entry in added.items():
                meter.add(name, len(entry.data))
        laid |= added
    # Files that are laid one by one may add up to a skill's folder.
    copies = {path: why for path, why in recognised(laid, source.rules).items() if why == Reason.EXTENSION}
    source.left_out.update(copies)
    laid = {path: entry for path, entry in laid.items() if copies.keys().isdisjoint(ancestry(path))}
    folders = {folder for path in laid for folder in ancestry(path)[:-1]}
    kept = {
        path: entry
        for path, entry in workspace.tree.items()
        if path not in folders and not any(path[:end] in laid for end, char in enumerate(path) if char == "/")
    }
    # The bytes of a workspace's history vary, so its digest stands in for it.
    return Input(tree_digest(laid | {"": text_file(workspace.digest)}), kept | laid)


def _refuse_withheld(source: Source, written: str, location: Path) -> None:
    withheld = source.rules.withheld
    is_answer = any(withheld.get(folder) in (Reason.ANSWERS, Reason.RESULTS) for folder in location.parents)
    if location in withheld or is_answer or (location.exists() and is_uncommitted_credential(location)):
        what = f"{written} holds answers, keys or an extension, which no workspace may"
        raise source.file.error(
            source.place, what, "remove it, or name a copy of the part that the agent needs"
        )


def _is_part_of_extension(location: Path, shipped: Mapping[Path, Tree]) -> bool:
    """A skill's test fixtures are installed with it, and are still no part of what it teaches."""
    for folder, files in shipped.items():
        if folder in location.parents:
            inner = location.relative_to(folder)
            is_shipped = any(inner.as_posix() in ancestry(path) for path in files)
            if is_shipped and not any(map(_FIXTURES.fullmatch, inner.parts[:-1] or inner.parts)):
                return True
    return False
