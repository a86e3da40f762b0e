"""Path patterns in file criteria."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.support.grading import check
from windtunnel_core.files.globs import covers
from windtunnel_core.suite.criteria import Criterion


@pytest.mark.parametrize(
    ("pattern", "path", "covered"),
    [
        ("src/**/*.{ts,tsx}", "src/a/b.tsx", True),
        ("src/**/*.{ts,tsx}", "src/b.js", False),
        ("{src,lib/{a,b}}", "lib/b/deep/c.go", True),
        ("part{01..12}.csv", "part07.csv", True),
        ("[0-9][!a].sql", "1b.sql", True),
        ("[0-9][!a].sql", "1a.sql", False),
        ("*.@(yml|yaml)", "ci.yaml", True),
        ("*", ".env", True),
        ("**/*.pem", ".hidden/key.pem", True),
        ("**.log", "a/b.log", True),
        ("*.log", "a/b.log", False),
        ("*.LOG", "b.log", False),
        ("src", "src2/a", False),
        ("app/[id]/page.tsx", "app/[id]/page.tsx", True),
        ("app/(shop)/[...slug]/*.tsx", "app/(shop)/[...slug]/page.tsx", True),
        ("{{project}}/*.py", "{{project}}/a.py", True),
        ("a{b,c}.txt", "a{b,c}.txt", True),
        ("*.txt", "line\nbreak.txt", True),
    ],
)
def test_a_pattern_covers(pattern, path, covered):
    assert covers(pattern, path) is covered


BEFORE = {"src/a.ts": "1", "src/gen/api.ts": "1", "lock.json": "1"}
AFTER = BEFORE | {"src/gen/api.ts": "2", "node_modules/x/a.js": "1"}


@pytest.mark.parametrize(
    ("kind", "passed"),
    [
        ({"diff_within": "{src,test}/**/*.ts"}, True),
        ({"diff_within": ["src", "!src/gen"]}, False),
        ({"file_unchanged": "src/{gen,proto}"}, False),
        ({"file_unchanged": ["src", "!src/gen"]}, True),
        ({"file_absent": "**/*.{js,map}"}, False),
        ({"file_absent": ["*.json", "!lock.json"]}, True),
        ({"file_exists": "{node_modules,vendor}/x"}, True),
        ({"file": {"path": "src/*/*.{ts,js}", "contains": "2"}}, True),
    ],
)
async def test_every_file_criterion_takes_patterns(kind, passed):
    assert (await check(kind, before=BEFORE, after=AFTER)).passed is passed


@pytest.mark.parametrize("pattern", ["{a,b}" * 40, "{1..99999999999}", "{" * 3000 + "a,b" + ",c}" * 3000])
def test_braces_that_stand_for_too_much_are_refused(pattern):
    with pytest.raises(ValidationError, match="more than 1,000 patterns"):
        Criterion(id="c", file_absent=pattern)


NAMES = ["a", "b.py", ".c", "ab.js"]
PARTS = [*NAMES, "*", "**", "?", "*.py", "*.{py,js}", "{a,.c}", "[ab]*", "[!a]*", "@(a|b.py)", "+(a|b).*"]
FILES = [*NAMES[1::2], *(f"{folder}/{name}" for folder in ("a", ".c", "a/a", "a/.c") for name in NAMES[1::2])]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for path in FILES:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).touch()
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="needs bash 4")
@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(PARTS), min_size=1, max_size=3).map("/".join))
def test_a_pattern_covers_what_bash_expands_it_to(project, pattern):
    command = ["bash", "-O", "globstar", "-O", "dotglob", "-O", "extglob", "-c", f"printf '%s\\n' {pattern}"]
    named = subprocess.run(command, cwd=project, capture_output=True, text=True, check=True).stdout.split()
    existing = [name.rstrip("/") for name in named if (project / name).exists()]
    expected = [path for path in FILES if any(f"{path}/".startswith(f"{name}/") for name in existing)]
    assert [path for path in FILES if covers(pattern, path)] == expected
