from windtunnel_core.extensions.loadout import Loadout
from windtunnel_core.files.tree import TreeEntry, text_file
from windtunnel_runner.harnesses.cli_config import instruction_files


def test_instructions_follow_the_projects_own_behind_a_link_in_a_folder():
    workspace = {
        ".claude/CLAUDE.md": TreeEntry("link", b"../docs/rules.md"),
        "docs/rules.md": text_file("Own."),
    }
    files = instruction_files(
        Loadout(instructions=("Added.",)), workspace, ["CLAUDE.md", ".claude/CLAUDE.md"]
    )
    assert files == {".claude/CLAUDE.md": text_file("Own.\n\nAdded.\n")}
