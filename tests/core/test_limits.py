import gzip
import io
import json
import subprocess
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from tests.support.suites import scenario, write_files, write_suite
from windtunnel_core.errors import InputError
from windtunnel_core.files import archive, git, tree
from windtunnel_core.files.archive import pack, unpack
from windtunnel_core.files.tree import TreeTooLarge, text_file
from windtunnel_core.formats.yaml_file import parse_yaml
from windtunnel_core.importers import references
from windtunnel_core.inputs import left_out
from windtunnel_core.inputs.gather import gather
from windtunnel_core.suite_file import load_suite


def refusal(folder, **fields):
    with pytest.raises(InputError) as raised:
        gather(load_suite(write_suite(folder, **fields)))
    (problem,) = raised.value.problems
    assert problem.file.endswith("windtunnel.yaml") and problem.line > 1 and problem.fix
    return problem.what


def never(*arguments, **options):
    raise AssertionError("it was read")


def matching(pattern):
    return [scenario(criteria=[{"id": "a", "answer": {"matches": pattern}}])]


@pytest.mark.parametrize("pattern", ["a{200000}", "((a{60}){60}b){60,}", "(" * 18 + "a" + ")+" * 18])
def test_a_pattern_that_unrolls_too_far_is_refused(tmp_path, pattern):
    assert "repeats written out" in refusal(tmp_path, scenarios=matching(pattern))


@pytest.mark.parametrize("pattern", [r"a\{200000}", "[a{200000}]", r"(\d{1,999999}-){3}\w+", "a{999}b{999}"])
def test_a_pattern_that_only_looks_large_is_read(tmp_path, pattern):
    assert load_suite(write_suite(tmp_path, scenarios=matching(pattern))).suite.scenarios


@pytest.mark.parametrize(
    ("models", "arguments", "what"), [(2001, 0, "2,000 targets"), (200, 200, "30,000 values")]
)
def test_a_list_of_models_cannot_multiply_a_suite_past_its_limits(tmp_path, models, arguments, what):
    target = {"harness": "builtin", "model": [f"a/{n}" for n in range(models)], "args": ["x"] * arguments}
    assert what in refusal(tmp_path, targets=[target])


def test_imported_files_are_measured_together_before_any_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(references, "MAX_TOTAL_BYTES", 100)
    what = refusal(tmp_path, scenarios=[{"from": "e.json"}] * 2, files={"e.json": "{" * 60})
    assert "scenarios[1].from: the files that the suite names hold more than" in what


def test_shared_fields_count_once_for_each_imported_case(tmp_path):
    cases = [{"prompt": str(n)} for n in range(400)]
    entry = {"from": "e.json", "setup": ["true"] * 1000}
    assert "300,000 values" in refusal(tmp_path, scenarios=[entry], files={"e.json": cases})


@settings(derandomize=True, max_examples=150)
@given(
    st.text("aé:? /", min_size=1, max_size=8), st.sampled_from(["k: [x{}]", "k: {{a: x{}}}", "x{}: 'x{}'"])
)
def test_colons_and_question_marks_read_as_in_the_reference_parser(text, template):
    document = template.format(text, text)
    try:
        expected = YAML(typ="safe", pure=True).load(document)
    except Exception:
        with pytest.raises(InputError):
            parse_yaml(document, "a.yaml")
    else:
        assert parse_yaml(document, "a.yaml").data == expected


@pytest.mark.parametrize(
    ("extension", "path"), [({"instructions": "big.md"}, "big.md"), ({"skill": "big"}, "big/SKILL.md")]
)
def test_a_large_text_file_is_refused_unread(tmp_path, monkeypatch, extension, path):
    monkeypatch.setattr(left_out, "read_listed", never)
    what = refusal(tmp_path, extensions={"a": extension}, files={path: " " * (3 << 20)})
    assert f"{path} is larger than 2 MiB" in what


def test_what_links_bring_counts_towards_their_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "MAX_BYTES", 1000)
    write_files(tmp_path, {"shared/file": "x" * 400, "laid/own": ""})
    for name in "abc":
        (tmp_path / "laid" / name).symlink_to("../shared")
    assert "too large" in refusal(tmp_path, extensions={"a": {"files": "laid"}})


def test_laid_files_count_towards_their_workspace(tmp_path, monkeypatch):
    monkeypatch.setattr(tree, "MAX_BYTES", 1000)
    laid = scenario(workspace="work", files={"b": "part", "c": "part"})
    what = refusal(tmp_path, scenarios=[laid], files={"work/a": "x" * 400, "part": "x" * 400})
    assert "files.c: it is too large" in what


def repository(folder, files):
    write_files(folder, files)
    identity = ("-c", "user.name=Test", "-c", "user.email=test@localhost")
    for arguments in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "Start")):
        subprocess.run(["git", *arguments], cwd=folder, check=True)


def test_a_git_revision_is_measured_before_it_is_checked_out(tmp_path, monkeypatch):
    repository(tmp_path / "project", {"data/large": "x" * 2000, "AGENTS.md": "Be brief."})
    monkeypatch.setattr(tree, "MAX_BYTES", 1000)
    part = {"a": {"instructions": "AGENTS.md", "git": "project", "rev": "HEAD"}}
    assert gather(load_suite(write_suite(tmp_path, extensions=part))).loadouts["a"].instructions
    monkeypatch.setattr(git, "_initialise", never)
    whole = scenario(workspace={"git": "project", "rev": "HEAD"})
    assert "passed at data/large" in refusal(tmp_path, scenarios=[whole])


def test_history_counts_towards_its_workspace(tmp_path, monkeypatch):
    repository(tmp_path / "project", {f"file{n}": "" for n in range(25)})
    monkeypatch.setattr(tree, "MAX_ENTRIES", 30)
    assert "more than 30 files" in refusal(tmp_path, scenarios=[scenario(workspace="project")])


@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 5000), ("MAX_ENTRIES", 9)])
@pytest.mark.parametrize("compress", [True, False])
def test_an_archive_is_measured_before_any_of_it_is_kept(monkeypatch, limit, value, compress):
    packed = pack({f"{'long' * 30}/{n}": text_file("x" * 600) for n in range(10)}, compress=compress)
    assert len(unpack(packed)) == 10
    monkeypatch.setattr(tree, limit, value)
    monkeypatch.setattr(archive, "_read_members", never)
    with pytest.raises(TreeTooLarge):
        unpack(packed)


def test_an_archives_long_name_is_not_read():
    header = tarfile.TarInfo("name")
    header.type, header.size = tarfile.GNUTYPE_LONGNAME, 2 << 30
    with pytest.raises(TreeTooLarge, match="name or attributes"):
        unpack(gzip.compress(header.tobuf()))


def test_each_hard_link_counts_as_a_copy(monkeypatch):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as members:
        first, link = tarfile.TarInfo("a"), tarfile.TarInfo("b")
        first.size, link.type, link.linkname = 600, tarfile.LNKTYPE, "a"
        members.addfile(first, io.BytesIO(bytes(600)))
        members.addfile(link)
    assert unpack(buffer.getvalue())["b"].data == bytes(600)
    monkeypatch.setattr(tree, "MAX_BYTES", 1000)
    with pytest.raises(TreeTooLarge):
        unpack(buffer.getvalue())


def test_an_archive_that_is_cut_short_is_unreadable():
    packed = pack({"a": text_file(json.dumps(list(range(2000))))})
    with pytest.raises(tarfile.TarError):
        unpack(packed[: len(packed) // 2])
