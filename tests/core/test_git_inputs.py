"""Workspaces and extensions from git, and what a workspace leaves out."""

import os
import subprocess

import pytest

from tests.support.extension_trials import config, gathered, skill, suite, write
from windtunnel_core.errors import InputError
from windtunnel_core.files.tree import write_tree

SKILL = {"style": {"skill": "style"}}


def git(folder, *arguments):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *settings, *arguments], cwd=folder, check=True, capture_output=True).stdout


def commit(folder, files, tag):
    write(folder, files)
    git(folder, "init", "--quiet")
    git(folder, "add", "--all", "--force")
    git(folder, "commit", "--quiet", "--message", f"Make {tag}")
    git(folder, "tag", tag)


def workspace(folder, copy, out=None):
    found = gathered(folder, out)
    tree = found.inputs[found.plan.inputs.workspaces["task"]]
    write_tree(copy, tree)
    return sorted(path for path in tree if not path.startswith(".git/"))


def every_object(folder):
    return git(folder, "cat-file", "--batch-all-objects", "--batch")


@pytest.mark.parametrize("as_url", [False, True])
def test_a_workspace_has_the_history_up_to_its_revision_and_none_after(tmp_path, as_url):
    project = tmp_path / "project"
    for tag, text in (("v0", "the start"), ("v1", "the bug"), ("v2", "the fix")):
        commit(project, {"app.py": text, ".env.example": "KEY="}, tag)
    source = {"git": project.as_uri() if as_url else "../project", "rev": "v1"}
    folder = suite(tmp_path / "suite", SKILL, {"style/SKILL.md": skill()}, scenario={"workspace": source})
    assert workspace(folder, tmp_path / "copy") == [".env.example", "app.py"]
    assert git(tmp_path / "copy", "log", "--format=%s") == b"Make v1\nMake v0\n"
    assert b"the fix" not in every_object(tmp_path / "copy")
    assert git(tmp_path / "copy", "status", "--short") + git(tmp_path / "copy", "remote") == b""
    assert gathered(folder).plan.inputs == gathered(folder).plan.inputs


@pytest.mark.parametrize(
    "path", [".env", "api/.env.local", "checks/test.py", "style/notes.md", "windtunnel-runs/a/diff.patch"]
)
def test_nothing_secret_stays_in_the_history_even_if_it_was_deleted(tmp_path, path):
    project = tmp_path / "project"
    commit(project, {"app.py": "code", path: "the secret"}, "v0")
    (project / path).unlink()
    commit(project, {}, "v1")
    scenario = {"workspace": {"git": ".", "rev": "v1"}, "hidden": "checks"}
    suite(project, SKILL, {"style/SKILL.md": skill(), "checks/now.py": ""}, scenario=scenario)
    assert workspace(project, tmp_path / "copy") == ["app.py"]
    objects = every_object(tmp_path / "copy")
    assert b"code" in objects and b"the secret" not in objects


@pytest.mark.parametrize("is_repository", [False, True])
def test_a_workspace_leaves_out_the_suite_hidden_files_extensions_results_and_keys(tmp_path, is_repository):
    project = tmp_path / "project"
    private = ["checks/test.py", "srv/server.py", "RULES.md", "results/report.md"]
    files = dict.fromkeys(private, "the secret") | {"app.py": "code", "style/SKILL.md": skill()}
    extensions = SKILL | {"docs": {"mcp": "mcp.json", "root": "srv"}, "rules": {"instructions": "RULES.md"}}
    suite(
        project, extensions, files | {"mcp.json": config()}, scenario={"workspace": ".", "hidden": "checks"}
    )
    if is_repository:
        commit(project, {}, "v1")
    write(project, dict.fromkeys([".env", "api/.env"], "the secret"))
    kept = workspace(project, tmp_path / "copy", project / "results")
    assert [path for path in kept if path != "api"] == ["app.py"]
    assert not is_repository or b"the secret" not in every_object(tmp_path / "copy")


@pytest.mark.parametrize("elsewhere", [False, True])
def test_every_kind_comes_from_a_revision_without_what_is_private(tmp_path, elsewhere):
    def files(age):
        private = {f"{folder}/evals/a": "the secret" for folder in ("style", "srv", "kit")}
        return private | {
            "style/SKILL.md": skill(body=age),
            "text.md": age,
            "srv/mcp.json": config(args=[age]),
            "srv/checks/test.py": "the secret",
            "kit/skills/a/SKILL.md": skill("a", body=age),
            "kit/skills/a/evals/evals.json": "the secret",
            "bin/tool": f"#!/bin/sh\necho {age}",
        }

    project = tmp_path / "project"
    commit(project, files("vintage"), "v1")
    commit(project, files("modern"), "v2")
    kinds = {"skill": "style", "instructions": "text.md", "system_prompt": "text.md", "mcp": "srv/mcp.json"}
    kinds |= {"plugin": "kit", "files": "style", "bin": "bin"}
    origin = {"rev": "v1"} | ({"git": "../project"} if elsewhere else {})
    extensions = {kind: {kind: path, **origin} for kind, path in kinds.items()}
    extensions["mcp"]["root"] = "srv"
    folder = tmp_path / "suite" if elsewhere else project
    found = gathered(suite(folder, extensions, scenario={"hidden": "../project/srv/checks"}))
    for kind in kinds:
        content = b" ".join(entry.data for entry in found.inputs[found.plan.inputs.extensions[kind]].values())
        assert b"vintage" in content and b"modern" not in content and b"the secret" not in content, kind


def test_a_revisions_links_are_followed_only_inside_its_repository(tmp_path):
    project = write(tmp_path / "project", {"style/SKILL.md": skill(), "shared.md": "shared"})
    write(tmp_path, {"outside.md": "this machine's"})
    os.symlink("../shared.md", project / "style/shared.md")
    os.symlink(tmp_path / "outside.md", project / "style/outside.md")
    commit(project, {}, "v1")
    files = gathered(suite(project, {"old": {"skill": "style", "rev": "v1"}})).loadouts["old"].skills[0].files
    assert sorted(files) == ["SKILL.md", "shared.md"] and files["shared.md"].data == b"shared"


@pytest.mark.parametrize(
    ("extension", "expected"),
    [
        ({"skill": "style", "rev": "v9"}, "no revision 'v9'"),
        ({"skill": "new", "rev": "v1"}, "new does not exist at v1"),
    ],
)
def test_a_wrong_revision_or_path_is_named(tmp_path, extension, expected):
    commit(tmp_path, {"style/SKILL.md": skill()}, "v1")
    with pytest.raises(InputError, match=rf"windtunnel.yaml:\d+: extensions.old.skill: .*{expected}"):
        gathered(suite(tmp_path, {"old": extension}))
