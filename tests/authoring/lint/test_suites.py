import pytest

from tests.support.checking import as_json, command
from tests.support.linting import found, linted, statuses
from tests.support.suites import ROOT, SKILL, plan_of, write_files
from windtunnel_authoring.lint.command import lint_suite
from windtunnel_authoring.lint.findings import RULES
from windtunnel_core.errors import InputError


def test_listing_surfaces_changes_nothing_that_a_run_stores(tmp_path):
    plain = plan_of(tmp_path).model_dump_json()
    assert plan_of(tmp_path, lint={"docs": "README.md", "ignore": "skill-folder"}).model_dump_json() == plain


@pytest.mark.parametrize(
    ("lint", "said"),
    [
        ({}, "nothing to lint"),
        ({"docs": "absent.md"}, r"lint.docs\[0\]: absent.md does not exist"),
        ({"docs": "**/*.rst"}, "matches nothing"),
        ({"schemas": "."}, "is a folder"),
        ({"opnapi": "a.json"}, "did you mean `openapi`"),
        ({"ignore": "skill-foldr"}, "did you mean `skill-folder`"),
        ({"scenario": "one"}, "there is no scenario 'one'"),
        ({"scenario": "one", "setup": ["true"]}, "has its own `setup`"),
        ({"redirects": [{"url": "example.com/old"}]}, "not an HTTP address"),
        ({"llms_txt": "http://[broken"}, "not an HTTP address"),
        ({"commands": [{"help": "a", "error": "b"}]}, "exactly one of"),
        ({"commands": [{"help": "a", "fields": "b"}]}, "help is not JSON"),
        ({"docs": {"path": "a.md", "run": "ruby"}}, "'ruby' is not allowed"),
    ],
)
def test_a_mistake_in_the_suite_is_bad_input(tmp_path, lint, said):
    with pytest.raises(InputError, match=said):
        linted(tmp_path, **lint)


def test_a_suite_that_could_be_run_is_held_to_all_its_rules(tmp_path):
    write_files(tmp_path, {"windtunnel.yaml": "repeats: 3\nlint: {docs: a.md}\n", "a.md": ""})
    with pytest.raises(InputError, match="targets: this field is required"):
        lint_suite(tmp_path)


def test_errors_fail_the_command_and_warnings_do_only_when_strict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"windtunnel.yaml": "Lint:\n  Skills: skills/*\n", "skills/word/SKILL.md": SKILL})
    assert "skills/word/SKILL.md:2: warning [skill-folder]" in command("lint", ".")
    assert as_json("lint", ".", "--strict", code=1)["findings"][0]["fix"] == "rename one of them"
    write_files(tmp_path, {"skills/bare/SKILL.md": "Just text.", "skills/README.md": "Our skills."})
    assert "2 surfaces: 0 ok, 1 with warnings, 1 failed" in command("lint", ".", code=1)


def test_an_ignored_rule_is_not_reported_but_never_passes_an_unread_file(tmp_path):
    files = {"word/SKILL.md": SKILL, "a.json": "{"}
    report = linted(tmp_path, files, skills="word", schemas="a.json", ignore=["skill-folder", "unreadable"])
    assert (found(report), statuses(report), report.complete) == ([], ["ok", "not_checked"], False)


def test_the_manual_lists_every_rule_with_its_severity():
    page = (ROOT / "docs/reference/lint.md").read_text(encoding="utf-8")
    rows = [line.split("|") for line in page.splitlines()]
    named = {
        rule.strip(" `"): row[2].strip()
        for row in rows
        if row[2:] and row[2].strip() in ("error", "warning")
        for rule in row[1].split(",")
    }
    assert named == RULES
