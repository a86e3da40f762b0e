import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from windtunnel_core.files import tree as trees
from windtunnel_core.files.archive import pack, unpack
from windtunnel_core.files.changes import TreeChanges
from windtunnel_core.files.tree import FOLDER, TreeEntry, TreeTooLarge, read_tree, text_file, write_tree

NAMES = st.sampled_from(["a", "b", "c d", "é中", 'q"'])
TEXTS = st.lists(st.sampled_from([b"one\n", b"two\r\n", b"\xff", b"-- x\n", b"\n"]), max_size=5).map(b"".join)
FILES = st.builds(TreeEntry, st.just("file"), TEXTS, st.booleans()) | st.just(
    TreeEntry("link", b"../nowhere")
)


def trees_of(entries):
    def possible(tree):
        return {
            path: entry for path, entry in tree.items() if not any(p.startswith(path + "/") for p in tree)
        }

    paths = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
    return st.dictionaries(paths, entries, max_size=6).map(possible)


@given(trees_of(FILES | st.just(FOLDER)))
def test_a_tree_survives_the_disk_and_an_archive(tree):
    assert unpack(pack(tree)) == tree
    with tempfile.TemporaryDirectory() as folder:
        write_tree(folder, tree)
        assert read_tree(folder) == tree


@given(trees_of(FILES | st.just(FOLDER)), trees_of(FILES | st.just(FOLDER)))
def test_stored_changes_rebuild_the_final_workspace(before, after):
    assert TreeChanges.unpacked(TreeChanges.between(before, after).packed()).applied_to(before) == after


@settings(max_examples=40)
@given(st.dictionaries(NAMES, FILES), st.dictionaries(NAMES, FILES))
def test_git_applies_the_patch(before, after):
    with tempfile.TemporaryDirectory() as folder:
        write_tree(folder, before)
        patch = TreeChanges.between(before, after).patch(before)
        subprocess.run(
            ["git", "apply", "--allow-empty", "--whitespace=nowarn"], input=patch, cwd=folder, check=True
        )
        assert read_tree(folder) == after


def test_writing_never_follows_a_link(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    write_tree(
        tmp_path / "in",
        {"a": TreeEntry("link", bytes(outside)), "b": TreeEntry("link", bytes(outside / "b"))},
    )
    write_tree(tmp_path / "in", {"a/file": text_file("x"), "b": text_file("y")})
    assert list(outside.iterdir()) == []
    assert read_tree(tmp_path / "in") == {"a/file": text_file("x"), "b": text_file("y")}


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/../../x"])
def test_an_archive_cannot_name_a_path_outside(name):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    with pytest.raises(tarfile.TarError, match="outside"):
        unpack(buffer.getvalue())


def test_a_folder_past_the_limit_is_refused_before_it_is_read(tmp_path):
    with Path(tmp_path, "sparse").open("wb") as file:
        file.truncate(100 * trees.MAX_BYTES)
    with pytest.raises(TreeTooLarge, match="sparse"):
        read_tree(tmp_path)
