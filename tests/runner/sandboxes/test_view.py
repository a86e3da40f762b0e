"""What a local trial sees of the toolchains on PATH, and of what lies around them."""

import shutil
import venv

import pytest

from tests.support.host_contract import output_in_new_kind, program, put_on_path, write
from windtunnel_core.sandbox import HarnessProgram
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem

pytestmark = pytest.mark.skipif(bubblewrap_problem() is not None, reason="needs a working bubblewrap")


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write(tmp_path / "home/.claude/skills/namesake/SKILL.md", "SECRET")
    return tmp_path / "home"


@pytest.fixture
def seen(tmp_path, home):
    """Runs a command, and then names every file marked SECRET that the trial can read."""

    async def seen(command, private=(), **spec):
        search = f"grep -rls SECRET {tmp_path}; :"
        return (await output_in_new_kind("local", f"{command}; {search}", private, **spec)).split()

    return seen


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


async def test_program_folders_in_the_home_expose_nothing_else_of_it(home, seen, monkeypatch):
    folders = [home / "bin", home / ".local/bin", home / ".cargo/bin"]
    for number, folder in enumerate(folders):
        program(folder / f"tool{number}", f"echo {number}")
    for path in (".local/share/keyrings/login", ".local/lib/node_modules/npm/x", ".cargo/credentials.toml"):
        write(home / path, "SECRET")
    link(home / "bin/notes", write(home / "notes.txt", "SECRET"))
    link(home / "bin/everything", home)
    put_on_path(monkeypatch, *folders, home)
    assert await seen("tool0; tool1; tool2") == ["0", "1", "2"]


async def test_a_native_cli_linked_from_the_home_brings_only_itself(home, seen, monkeypatch):
    link(home / ".local/bin/claude", program(home / ".local/share/claude/versions/2.0.1", "echo native"))
    write(home / ".local/share/claude/history", "SECRET")
    put_on_path(monkeypatch, home / ".local/bin")
    assert await seen("claude", harness=HarnessProgram("claude-code", "claude", "")) == ["native"]


@pytest.mark.parametrize(
    ("prefix", "sign"),
    [(".nvm/versions/node/v22.1.0", "include/node/node.h"), ("miniconda3", "conda-meta/history")],
)
async def test_an_installation_in_the_home_comes_whole(home, seen, monkeypatch, prefix, sign):
    write(home / prefix / sign, "")
    write(home / prefix / ".condarc", "SECRET")
    program(home / prefix / "bin/tool", f"cat {write(home / prefix / 'share/data', 'whole')}")
    put_on_path(monkeypatch, home / prefix / "bin")
    assert await seen("tool") == ["whole"]


async def test_a_tool_linked_from_its_own_virtualenv_works(home, seen, monkeypatch):
    environment = home / ".local/share/pipx/venvs/tool"
    venv.create(environment, symlinks=True)
    tool = write(environment / "bin/tool", f"#!{environment}/bin/python\nprint('pipx')", 0o755)
    link(home / ".local/bin/tool", tool)
    put_on_path(monkeypatch, home / ".local/bin")
    assert await seen("tool") == ["pipx"]


async def test_a_project_on_the_path_is_not_exposed(tmp_path, seen, monkeypatch):
    project = tmp_path / "project"
    write(project / ".env", "SECRET")
    program(project / "bin/own", "echo own")
    monkeypatch.chdir(project)
    put_on_path(monkeypatch, ".", "", "bin", project, project / "bin")
    assert await seen("own") == ["own"]


async def test_a_virtualenv_made_in_the_projects_own_folder_leaves_it_hidden(tmp_path, seen, monkeypatch):
    venv.create(tmp_path / "project", symlinks=True)
    write(tmp_path / "project/checks/test.py", "SECRET")
    put_on_path(monkeypatch, tmp_path / "project/bin")
    assert await seen("python -c 'import sys; print(sys.prefix)'") == [str(tmp_path / "project")]


async def test_a_private_folder_inside_a_shown_one_is_hidden_but_its_toolchain_works(
    tmp_path, seen, monkeypatch
):
    prefix = tmp_path / "conda"
    suite, modules = prefix / "src/app", prefix / "src/app/node_modules"
    write(prefix / "conda-meta/history", "")
    program(prefix / "bin/outer", "echo outer")
    program(modules / "cli/main", f"cat {write(modules / 'dependency/data', 'inner')}")
    link(modules / ".bin/inner", "../cli/main")
    program(suite / "plugin/bin/extension", "echo SECRET")
    hidden = [write(suite / "windtunnel.yaml", "SECRET"), write(prefix / "AGENTS.md", "SECRET")]
    hidden.append(write(modules / "skill/SKILL.md", "SECRET").parent)
    link(tmp_path / "shortcut", suite)
    put_on_path(monkeypatch, prefix / "bin", modules / ".bin", suite / "plugin/bin")
    private = [tmp_path / "shortcut", prefix / "results-not-made-yet", *hidden[1:]]
    assert await seen("outer; inner", private) == ["outer", "inner"]
    assert len(await seen(":")) == 4


async def test_a_harness_in_the_suite_folder_brings_only_itself(tmp_path, seen, monkeypatch):
    program(tmp_path / "suite/agent", "echo agent")
    write(tmp_path / "suite/checks/test.py", "SECRET")
    put_on_path(monkeypatch, tmp_path / "suite")
    harness = HarnessProgram("command", "agent", "")
    assert await seen("agent", [tmp_path / "suite"], harness=harness) == ["agent"]


async def test_toolchains_are_read_only_and_leave_the_trials_folders_empty(home, seen, monkeypatch):
    program(home / "bin/tool", ":")
    put_on_path(monkeypatch, home / "bin")
    command = f'touch {home}/bin/new 2>/dev/null || echo refused; find . "$HOME" "$TMPDIR" -mindepth 1'
    assert await seen(command) == ["refused"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("claude"), reason="needs Claude Code on PATH")
async def test_the_real_claude_code_starts():
    harness = HarnessProgram("claude-code", "claude", "")
    assert "Claude Code" in await output_in_new_kind("local", ["claude", "--version"], harness=harness)
