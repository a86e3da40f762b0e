import difflib
import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from windtunnel_core.files import changes
from windtunnel_core.files.changes import TreeChanges
from windtunnel_core.files.tree import text_file

TEXTS = st.lists(st.integers(0, 30), max_size=40).map(lambda lines: "\n".join(map(str, lines)))


def test_any_pair_of_files_gives_a_patch_that_git_applies(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "_MAX_GAP_SIZE", 6)

    @settings(derandomize=True, max_examples=60, deadline=None)
    @given(TEXTS, TEXTS)
    def check(old, new):
        before = {"a": text_file(old)}
        patch = TreeChanges.between(before, {"a": text_file(new)}).patch(before)
        (tmp_path / "a").write_bytes(old.encode())
        subprocess.run(["git", "apply", "--allow-empty"], input=patch, cwd=tmp_path, check=True)
        assert (tmp_path / "a").read_bytes() == new.encode()

    check()


def test_scattered_edits_read_as_in_difflib():
    old = [f"line {n}\n" if n % 5 else "\n" for n in range(400)]
    new = ["first\n", *old[:21], "changed\n", *old[22:203], *old[207:]]
    expected = "".join(list(difflib.unified_diff(old, new))[2:])
    assert b"".join(changes.hunks("".join(old).encode(), "".join(new).encode())).decode() == expected


def test_a_large_file_with_every_other_line_changed_keeps_the_rest():
    old, new = ("".join(f"{n}{mark * (n % 2)}\n" for n in range(20_000)).encode() for mark in "ab")
    marks = [line[:1] for line in changes.hunks(old, new)]
    assert [marks.count(mark) for mark in (b" ", b"-", b"+")] == [10_000] * 3
