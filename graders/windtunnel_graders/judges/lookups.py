"""What a judge's tools do. They read a blinded view and nothing else: no disk, no network, no command."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import regex

from windtunnel_core.files.changes import is_noise
from windtunnel_core.files.globs import TooManyAlternatives, alternatives, covers
from windtunnel_graders.judges import facts
from windtunnel_graders.judges.facts import BadArgument
from windtunnel_graders.judges.overview import Exhibit
from windtunnel_graders.judges.view import View
from windtunnel_graders.patterns import MAX_VIOLATIONS, CannotGrade, search, violations

PAGE = 8000
_MAX_HITS = 1000
_SEARCH_S = 20
_AROUND = 100
_NOISE = "folders such as .git and node_modules are left out unless `path` names them"

Arguments = Mapping[str, Any]


def _text(arguments: Arguments, name: str, default: str | None = None) -> str:
    value = arguments.get(name)
    if value is None and default is not None:
        return default
    # As a JSON number, 1.10 has already become 1.1.
    if not isinstance(value, str) and type(value) is not int:
        raise BadArgument(f"Give `{name}` as a string, in quotes.")
    return str(value)


def _number(arguments: Arguments, name: str, default: int | None = None) -> int:
    value = default if arguments.get(name) is None else arguments[name]
    if not regex.fullmatch(r"[0-9]{1,12}(\.0)?", str(value)):
        raise BadArgument(f"Give `{name}` as a whole number.")
    return int(float(str(value)))


def _page(title: str, text: str, arguments: Arguments, rest: str | None = None) -> Exhibit:
    start = _number(arguments, "offset", 0)
    end = start + PAGE
    if start and start >= len(text):
        raise BadArgument(f"There are only {len(text)} characters.")
    more = f"{len(text) - end:,} more characters: call again with offset {end}." if len(text) > end else rest
    return Exhibit(title, text[start:end], more)


def _path(arguments: Arguments, name: str, default: str | None = None) -> str:
    return "/".join(part for part in _text(arguments, name, default).split("/") if part not in ("", "."))


def _files(view: View, arguments: Arguments) -> dict[str, str]:
    pattern = _path(arguments, "path", "") or "**"
    try:
        alternatives(pattern)
    except TooManyAlternatives as error:
        raise BadArgument(f"That path is too large: {error}.") from None
    return {
        name: path
        for name, path in view.paths.items()
        if covers(pattern, name) and (is_noise(pattern) or not is_noise(path))
    }


def list_files(view: View, arguments: Arguments) -> Exhibit:
    files = sorted(_files(view, arguments).items(), key=lambda item: item[1] not in view.changed)
    lines = (f"{name} ({view.changed[path]})" if path in view.changed else name for name, path in files)
    return _page(f"{len(files):,} files, changed ones first; {_NOISE}", "\n".join(lines), arguments)


def _file(view: View, arguments: Arguments, name: str, version: str = "final") -> str:
    path = view.paths.get(_path(arguments, name))
    tree = {"final": view.material.after, "original": view.material.before}.get(version)
    if path is not None and version == "diff":
        return view.diff(path)
    if tree is None and version != "diff":
        raise BadArgument("`version` is final, original or diff.")
    if path is None or tree is None or path not in tree:
        raise BadArgument("There is no such file in that version. Use a path as list_files gives it.")
    return view.file(path, tree)


def read_file(view: View, arguments: Arguments) -> Exhibit:
    return _page("The file", _file(view, arguments, "path", _text(arguments, "version", "final")), arguments)


def search_files(view: View, arguments: Arguments) -> Exhibit:
    after = view.material.after
    texts = (
        (name, view.file(path, after)) for name, path in _files(view, arguments).items() if path in after
    )
    return _search(f"Matching lines; {_NOISE}", texts, arguments)


def list_steps(view: View, arguments: Arguments) -> Exhibit:
    lines = (
        f"[{number}] {event.title}: {' '.join(view.mask(event.text, _AROUND).split())}"
        for number, event in enumerate(view.events, 1)
    )
    return _page("The start of each step; read_step gives all of one", "\n".join(lines), arguments)


def read_step(view: View, arguments: Arguments) -> Exhibit:
    number = _number(arguments, "step")
    if not 1 <= number <= len(view.events):
        raise BadArgument(f"The steps are 1 to {len(view.events)}.")
    return _page("The step", view.step(number), arguments)


def search_steps(view: View, arguments: Arguments) -> Exhibit:
    texts = ((f"step {number}", view.step(number)) for number in range(1, len(view.events) + 1))
    return _search("Matching lines", texts, arguments)


def read_service(view: View, arguments: Arguments) -> Exhibit:
    state = view.services.get(_text(arguments, "name"))
    if state is None:
        raise BadArgument("There is no such service.")
    return _page("The service's final state", view.mask(state), arguments)


def _search(title: str, texts: Iterable[tuple[str, str]], arguments: Arguments) -> Exhibit:
    pattern, deadline = _text(arguments, "pattern"), time.monotonic() + _SEARCH_S
    hits: list[str] = []
    rest = None
    for hit in _hits(pattern, texts):
        if len(hits) == _MAX_HITS or time.monotonic() > deadline:
            rest = "The search stopped before the end: narrow its pattern or path."
            break
        hits += [hit] if hit else []
    return _page(title, "\n".join(hits), arguments, rest)


def _hits(pattern: str, texts: Iterable[tuple[str, str]]) -> Iterator[str | None]:
    """None after each text, so that a search that finds nothing can be stopped too."""
    for name, text in texts:
        position = 0
        while position < len(text) and (found := search(pattern, text, ignore_case=True, start=position)):
            start = max(text.rfind("\n", 0, found.start()) + 1, found.start() - _AROUND)
            line = text[start : found.start() + 2 * _AROUND].partition("\n")[0]
            yield f"{name} (offset {start}): {line}"
            position = start + len(line) + (text[start + len(line) :][:1] in ("\n", ""))
        yield None


def compare_versions(view: View, arguments: Arguments) -> str:
    return facts.compare_versions(_text(arguments, "first"), _text(arguments, "second"))


def parse_date(view: View, arguments: Arguments) -> str:
    return facts.parse_date(_text(arguments, "date"), _text(arguments, "other", ""))


def validate_schema(view: View, arguments: Arguments) -> Exhibit | str:
    def document(inline: str, path: str) -> Any:
        given = _file(view, arguments, path) if arguments.get(path) else arguments.get(inline)
        if given is None:
            raise BadArgument(f"Give `{inline}` or `{path}`.")
        try:
            return json.loads(given) if isinstance(given, str) else given
        except (ValueError, RecursionError) as error:
            raise BadArgument(f"The {inline} is not JSON: {error}") from None

    value, schema = document("document", "path"), document("schema", "schema_path")
    try:
        errors = violations(value, schema)
    except CannotGrade:
        raise
    except Exception:  # jsonschema fails in many ways on what is not a schema
        raise BadArgument("That is not a usable JSON Schema. It cannot refer to other documents.") from None
    return Exhibit(f"Not valid. Up to {MAX_VIOLATIONS} reasons", "\n".join(errors)) if errors else "Valid."
