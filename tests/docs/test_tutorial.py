"""Every command in the tutorial is run as it is written, with no key, and prints what the page shows."""

import pytest

from tests.support.markdown import blocks
from tests.support.suites import ROOT, write_files
from tests.support.terminal import Terminal, copy_checkout
from windtunnel_core.formats.yaml_file import parse_yaml, read_yaml

TUTORIAL = ROOT / "docs" / "tutorial.md"


@pytest.mark.slow
def test_the_tutorial_reaches_its_verdict_with_no_key(tmp_path):
    terminal = Terminal(copy_checkout(tmp_path / "checkout"), tmp_path / "home")
    terminal.follow(TUTORIAL)
    folder = terminal.home / "windtunnel-tutorial"
    (shown,) = (text for language, text in blocks(TUTORIAL) if language == "yaml")
    assert parse_yaml(shown, TUTORIAL.name).data == read_yaml(folder / "windtunnel.yaml").data
    assert (folder / "windtunnel-runs" / "release-style" / "report.html").exists()
    assert "keeps-history" in terminal.viewed


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```sh\ntrue\nno-such-program  # new\n```", "`no-such-program` exited with 127"),
        ("```sh\nexport WORD=one\necho $WORD\n```\n```text\ntwo\n```", "another output than:\n *one"),
        ("```bash\ntrue\n```", "no test reads"),
    ],
)
def test_a_page_with_a_wrong_command_or_output_fails(tmp_path, text, complaint):
    write_files(tmp_path, {"page.md": text})
    with pytest.raises(AssertionError, match=complaint):
        Terminal(tmp_path, tmp_path / "home").follow(tmp_path / "page.md")
