import pytest

from tests.support.linting import found, linted, rules, statuses
from tests.support.suites import ROOT

SAMPLES = ROOT.parent / "shared" / "samples"
GOOD = "---\nname: tidy\ndescription: Tidies exports.\n---\nKeep the columns.\n"
SAVED = [
    lambda text: text.encode(),
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
]


@pytest.mark.parametrize("save", SAVED)
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (GOOD, []),
        ("Keep the columns.\n", [(1, "front-matter")]),
        (GOOD.replace("tidy", "Tidy Up"), [(2, "skill-name")]),
        (GOOD.replace("tidy", "neat"), [(2, "skill-folder")]),
        (GOOD.replace("Tidies exports.", ""), [(3, "skill-description")]),
        (GOOD.replace("Tidies", "x" * 1100), [(3, "skill-description")]),
        (GOOD.replace("Tidies", "Use when: tidying"), [(3, "front-matter-yaml")]),
        (GOOD.replace("Tidies", "Posts to #sales the"), [(3, "front-matter-value")]),
        (GOOD.replace("s.\n---", "s.\nargument-hint: [file]\n---"), [(4, "front-matter-value")]),
        (GOOD.replace("Keep the columns.", ""), [(4, "skill-body")]),
    ],
)
def test_a_skill_is_linted_with_no_configuration_however_it_was_saved(tmp_path, save, text, expected):
    report = linted(tmp_path, {"tidy/SKILL.md": save(text)}, extensions={"tidy": {"skill": "tidy"}})
    assert found(report) == [("SKILL.md", *item) for item in expected]


def test_each_part_of_a_plugin_is_held_to_its_own_rules(tmp_path):
    files = {
        ".claude-plugin/plugin.json": '{\n"name": "my kit",\n"skills": "./more",\n"agents": "./gone.md"}',
        "skills/tidy/SKILL.md": GOOD,
        "more/tidy/SKILL.md": GOOD,
        "commands/plain.md": "Do it.",
        "commands/hinted.md": "---\nargument-hint: [number] [priority]\n---\nDo it.",
        "agents/helper.md": "---\nname: helper\n---\nHelp.",
        "hooks/hooks.json": '{\n"hooks": {]}',
    }
    files = {f"kit/{path}": text for path, text in files.items()}
    assert found(linted(tmp_path, files, extensions={"kit": {"plugin": "kit"}})) == [
        ("plugin.json", 2, "plugin-manifest"),
        ("plugin.json", 4, "plugin-manifest"),
        ("hooks.json", 2, "unreadable"),
        ("SKILL.md", 1, "skill-duplicate"),
        ("helper.md", 1, "skill-description"),
    ]


def test_an_extension_that_cannot_be_read_does_not_hide_the_others(tmp_path):
    files = {"mcp.json": '{\n"mcpServers": {]', "laid/.agents/skills/a/SKILL.md": "Text."}
    report = linted(tmp_path, files, extensions={"one": {"mcp": "mcp.json"}, "two": {"files": "laid"}})
    assert found(report) == [("mcp.json", 2, "extension"), ("SKILL.md", 1, "front-matter")]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the real samples are not here")
def test_real_files_get_only_the_findings_that_they_deserve(tmp_path):
    deserved = {
        "crlf": [],
        "tools-list": [],
        "hint-parses-as-list": ["front-matter-value"],
        "invalid-yaml-colon": ["front-matter-yaml"],
        "no-frontmatter": ["front-matter"],
    }
    for name, expected in deserved.items():
        path = str(SAMPLES / "skills" / f"{name}.md")
        assert rules(linted(tmp_path, skills=path, docs=path, ignore="skill-folder")) == expected
    servers = {path.stem: {"mcp": str(path)} for path in (SAMPLES / "mcp").iterdir()}
    report = linted(tmp_path, extensions=servers, options={"run": False, "offline": True})
    assert "failed" not in statuses(report)
    assert len(report.not_checked) == len(servers)
