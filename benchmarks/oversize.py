"""An input past each limit, and what its refusal must say."""

import gzip
import json
import os
import subprocess
import tarfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

MIB = 1 << 20

_SKILL = "---\nname: a\ndescription: Does it.\n---\n"
# Workers read stored archives, so no command gets to one without starting Ray.
_READ_INPUT = """
import sys
from pathlib import Path
from windtunnel_core.files.archive import unpack
from windtunnel_core.files.tree import TreeTooLarge
try:
    unpack(Path("input.tar.gz").read_bytes())
except TreeTooLarge as error:
    print(error, file=sys.stderr)
    sys.exit(2)
"""


@dataclass(frozen=True)
class Oversize:
    name: str
    says: str
    write: Callable[[Path], None]
    arguments: tuple[str, ...] = ("-m", "windtunnel", "run", ".")
    headers: dict[str, str] = field(default_factory=dict)


def _file(name: str, start: str, repeated: str, times: int, folder: Path) -> None:
    (folder / name).write_bytes((start + repeated * times).encode())


def _sparse(path: Path, size: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)


def _suite(folder: Path, *, then: Callable[[Path], None] | None = None, **fields: object) -> None:
    suite = {
        "extensions": {"a": {"skill": "skill"}},
        "targets": [{"harness": "builtin", "model": "openai/gpt-5.5"}],
        "scenarios": [{"id": "a", "prompt": "Go.", "workspace": "work"}],
    }
    for name in ("skill", "work"):
        (folder / name).mkdir()
    (folder / "skill/SKILL.md").write_bytes(_SKILL.encode())
    (folder / "windtunnel.yaml").write_bytes(json.dumps(suite | fields).encode())
    if then:
        then(folder)


def _large(name: str, mib: int, folder: Path) -> None:
    _sparse(folder / name, mib * MIB)


def _many_files(folder: Path) -> None:
    for index in range(210):
        (inner := folder / f"work/{index}").mkdir()
        (inner / "first").touch()
        for number in range(1000):
            os.link(inner / "first", inner / str(number))


def _deep_folders(folder: Path) -> None:
    (folder / "work").joinpath(*"d" * 150).mkdir(parents=True)


def _links(folder: Path) -> None:
    _sparse(folder / "shared/data", 400 * MIB)
    for name in "abc":
        (folder / "skill" / name).symlink_to("../shared")


def _cases(count: int, length: int, folder: Path) -> None:
    (folder / "evals.json").write_bytes(json.dumps([{"prompt": "a" * length}] * count).encode())


def _repository(size: int, levels: int, folder: Path) -> None:
    """Each level holds the one below it ten times, which takes git no room."""

    def git(*arguments: str, text: str = "") -> str:
        command = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost", *arguments]
        return subprocess.check_output(command, input=text, cwd=folder / "work", text=True).strip()

    git("init", "--quiet")
    item = "100644 blob " + git("hash-object", "-w", "--stdin", text="a" * size)
    for _ in range(levels):
        item = "040000 tree " + git("mktree", text="".join(f"{item}\t{n}\n" for n in range(10)))
    git("update-ref", "HEAD", git("commit-tree", "-m", "Start", item.split()[-1]))


def _archive(count: int, size: int, kind: bytes, folder: Path) -> None:
    with gzip.open(folder / "input.tar.gz", "wb", compresslevel=1) as archive:
        for number in range(count):
            member = tarfile.TarInfo(str(number))
            member.size, member.type = size, kind
            archive.write(member.tobuf() + bytes(min(size, 8 * MIB)))


def _compressed(name: str, pieces: Iterable[bytes], folder: Path) -> None:
    with gzip.open(folder / name, "wb", compresslevel=1) as file:
        file.writelines(pieces)


def _compressed_request(folder: Path) -> None:
    _compressed("request", [b" " * MIB] * 2048, folder)


def _reply(start: str, repeated: str, times: int, folder: Path) -> None:
    _file("request", json.dumps({"model": "gpt-4o", "messages": [], "stream": True}), "", 0, folder)
    _file("reply", start, repeated, times, folder)


def _compressed_reply(folder: Path) -> None:
    _reply("", "", 0, folder)
    _compressed("reply", [b" " * MIB] * 2048, folder)


def _in_suite(name: str, says: str, then: Callable[[Path], None] | None = None, **fields: object) -> Oversize:
    return Oversize(name, says, partial(_suite, then=then, **fields))


def _yaml(name: str, says: str, start: str, repeated: str, times: int) -> Oversize:
    return Oversize(f"suite: {name}", says, partial(_file, "windtunnel.yaml", start, repeated, times))


def _given(command: str, name: str, says: str, file: str, start: str, repeated: str, times: int) -> Oversize:
    write = partial(_file, file, start, repeated, times)
    return Oversize(f"{command}: {name}", says, write, ("-m", "windtunnel", command, file))


def _stored(name: str, says: str, count: int, size: int, kind: bytes = tarfile.REGTYPE) -> Oversize:
    return Oversize(f"archive: {name}", says, partial(_archive, count, size, kind), ("-c", _READ_INPUT))


_ALIASES = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 10}]\n" for n in range(12))
_MODELS = [{"harness": "builtin", "model": [f"a/{n}" for n in range(3000)]}]
_PATTERN = [{"id": "a", "prompt": "Go.", "criteria": [{"id": "a", "answer": {"matches": "a{999999999}"}}]}]
_FROM_GIT = [{"id": "a", "prompt": "Go.", "workspace": {"git": "work", "rev": "HEAD"}}]
_MCP, _HEADER = {"a": {"mcp": "mcp.json"}}, "scenario,profile,passed\n"
_GZIP, _JSON = {"content-encoding": "gzip"}, {"content-type": "application/json"}

COMMANDS = [
    Oversize("suite: missing", "no such file", partial(_file, "other", "", "", 0)),
    _in_suite("suite: a misspelt field", "did you mean", repeat=3),
    Oversize("suite: 2 GiB", "2 MiB", partial(_large, "windtunnel.yaml", 2048)),
    _yaml("a million levels", "32 levels", "a: ", "[", 1_000_000),
    _yaml("150,000 values", "30,000 values", "a:\n", "- {id: a, prompt: b}\n", 50_000),
    _yaml("150,000 values, with URLs", "30,000 values", "a:\n", "- {id: a, url: http://b}\n", 50_000),
    _yaml("a trillion values by aliases", "30,000 values", "k0: &k0 a\n", _ALIASES, 1),
    _in_suite("suite: a billion repeats", "1,000,000", repeats=10**9),
    _in_suite("suite: 3,000 models", "2,000 targets", targets=_MODELS),
    _in_suite("suite: a pattern of a billion repeats", "100,000", scenarios=_PATTERN),
    _in_suite(
        "suite: 200 MB of eval files", "8 MiB", partial(_cases, 1, MIB), scenarios=["evals.json"] * 200
    ),
    _in_suite("skill: a SKILL.md of 900 MiB", "2 MiB", partial(_large, "skill/SKILL.md", 900)),
    _in_suite("skill: links to 1.2 GiB", "1024 MiB", _links),
    _in_suite("mcp: 900 MiB", "2 MiB", partial(_large, "mcp.json", 900), extensions=_MCP),
    _in_suite("mcp: a million levels", "nests", partial(_file, "mcp.json", "", "[", 10**6), extensions=_MCP),
    _in_suite("workspace: 100 GiB", "1024 MiB", partial(_large, "work/data", 102_400)),
    _in_suite("workspace: 210,000 files", "200,000 files", _many_files),
    _in_suite("workspace: 150 levels", "100 deep", _deep_folders),
    _in_suite("git: 10 GiB", "1024 MiB", partial(_repository, MIB, 4), scenarios=_FROM_GIT),
    _in_suite("git: a billion files", "200,000 files", partial(_repository, 1, 9), scenarios=_FROM_GIT),
    _given("import", "evals of 100 MB", "2 MiB", "evals.json", "", " ", 10**8),
    _given("import", "evals of a million levels", "32 levels", "evals.json", "", "[", 10**6),
    _given("import", "100,000 evals", "30,000 values", "evals.json", "[", '{"prompt": "a"},', 10**5),
    _given("import", "100,000 triggers", "30,000 values", "t.csv", "query,should_trigger\n", "a,1\n", 10**5),
    _given("analyze", "100 MB", "32 MiB", "table.csv", _HEADER, " ", 10**8),
    _given("analyze", "600,000 rows", "500,000 rows", "table.csv", _HEADER, "a,b,1\n", 600_000),
    _given("analyze", "15 million lines", "2,000,000 lines", "table.csv", _HEADER, "a\n", 15_000_000),
    _given("analyze", "a line of 30 MB", "2,000,000 char", "table.jsonl", "[", "{},", 10**7),
    _stored("one file of 4 GiB", "1024 MiB", 1, 4096 * MIB),
    _stored("2 GiB in small files", "1024 MiB", 2048, MIB),
    _stored("210,000 files", "200,000 files", 210_000, 0),
    _stored("a name of 2 GiB", "1 MiB", 1, 2048 * MIB, tarfile.GNUTYPE_LONGNAME),
]
REQUESTS = [
    Oversize("request: 40 MiB", "32 MiB", partial(_large, "request", 40)),
    Oversize("request: 2 GiB, compressed", "32 MiB", _compressed_request, headers=_GZIP),
    Oversize("request: 100,000 levels", "100 levels", partial(_file, "request", "", "[", 100_000)),
    Oversize("request: ten million objects", "1,000,000", partial(_file, "request", "[", "{},", 10**7)),
]
REPLIES = [
    Oversize("reply: 100 MB", "64 MiB", partial(_reply, "", " ", 10**8), headers=_JSON),
    Oversize("reply: 2 GiB, compressed", "64 MiB", _compressed_reply, headers=_JSON | _GZIP),
    Oversize("reply: ten million objects", "not a model", partial(_reply, "[", "{},", 10**7), headers=_JSON),
    Oversize("reply: one event of 100 MB", "8 MiB", partial(_reply, "data: ", "a", 10**8)),
]
