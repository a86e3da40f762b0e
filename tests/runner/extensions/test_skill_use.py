"""Criteria, the funnel and triggers agree on whether a skill was used."""

import pytest

from tests.support import grading
from tests.support.extension_trials import BODY, run, skill, suite
from windtunnel_core.extensions.skill import read_skill
from windtunnel_core.extensions.skill_use import KnownSkills, skill_uses
from windtunnel_core.files.tree import text_file
from windtunnel_core.results import can_meet
from windtunnel_core.suite.criteria import Criterion

HOME = "~/.agents/skills"
OTHER_BODY = "Pack light for every trip.\nBook trains before planes.\n"
FILES = {
    "style/SKILL.md": skill(),
    "project/.agents/skills/style-guide/SKILL.md": skill("style-guide", "For trips.", OTHER_BODY),
}


def known(text, folder="style"):
    return read_skill(folder, {"SKILL.md": text_file(text)})


@pytest.mark.parametrize(
    ("step", "is_used"),
    [
        ({"skill": "style"}, True),
        ({"shell": f"cd {HOME}/style && sed -n 1,99p SKILL.md"}, True),
        ({"shell": f"find {HOME} -name '*.md' -exec cat {{}} +"}, True),
        ({"shell": f"python3 -c 'import sys; print(open(sys.argv[1]).read())' {HOME}/style/SKILL.md"}, True),
        ({"shell": f"wc -l {HOME}/style/SKILL.md"}, False),
        ({"shell": f"cat {HOME}/style/SKILL.md > /dev/null"}, False),
        ({"skill": "style-guide"}, False),
        ({"shell": "cat .agents/skills/style-guide/SKILL.md"}, False),
    ],
)
async def test_a_criterion_and_the_record_agree(tmp_path, step, is_used):
    scenario = {"workspace": "project", "criteria": [{"id": "used", "tool_called": {"skill": "style"}}]}
    suite(tmp_path, {"it": {"skill": "style"}}, FILES, steps=[step], scenario=scenario)
    ran = (await run(tmp_path, profiles=["it"]))["it"]
    assert len(ran.results) == 1
    assert [ran.grades[0].passed, ran.exposure.selected, "style" in ran.record.used] == [is_used] * 3


async def test_a_supplied_skill_meets_a_criterion_that_asks_for_it(tmp_path):
    scenario = {"criteria": [{"id": "used", "tool_called": {"skill": "style"}}]}
    suite(tmp_path, {"it": {"skill": "style", "supply": True}}, FILES, scenario=scenario)
    ran = (await run(tmp_path, profiles=["it"]))["it"]
    assert (ran.grades[0].passed, ran.exposure.selected) == (True, True)


@pytest.mark.parametrize(
    ("path", "text", "used"),
    [
        ("old/style/SKILL.md", skill("style", "Rules for money, of old.", "Always round amounts down."), []),
        ("old/style/SKILL.md", skill(body=BODY + OTHER_BODY), []),
        ("skills/guide/SKILL.md", skill("guide", "For trips.", BODY + OTHER_BODY), ["guide"]),
    ],
)
def test_reading_a_namesake_or_a_skill_that_quotes_it_is_no_use_of_it(path, text, used):
    skills = KnownSkills([known(skill())], project=[known(text, path.split("/")[1])])
    uses = skill_uses(grading.trajectory(grading.shell(f"cat {path}", text)), skills)
    assert [use.name for use in uses] == used


def test_a_skill_did_not_load_if_the_harness_served_its_namesake():
    skills = KnownSkills([known(skill())], project=[known(skill(body=OTHER_BODY))])
    for body, loaded in ((BODY, True), (OTHER_BODY, False)):
        uses = skill_uses(grading.trajectory(grading.skill("style", body)), skills)
        assert [use.loaded for use in uses] == [loaded]


@pytest.mark.parametrize(
    "match",
    [
        {"skill": "House Rules"},
        {"skill": "kit:house_rules"},
        {"name": "skill", "matches": "rules"},
        {"name": "mcp__acme_books__look_up"},
        {"server": "plugin_kit_acme.books"},
    ],
)
def test_no_spelling_makes_the_baseline_fail_for_what_it_lacks(match):
    criterion = Criterion(id="c", tool_called=match)
    offered = ["skill:house-rules", "mcp:acme.books", "mcp:acme.books/look.up"]
    assert can_meet(criterion, offered, offered)
    assert not can_meet(criterion, ["skill:house", "mcp:acme"], offered)


@pytest.mark.parametrize(("then", "is_loaded"), [([], False), ([{"skill": "style"}], True)])
async def test_a_failed_load_is_a_choice_but_no_use(tmp_path, then, is_loaded):
    scenario = {"criteria": [{"id": "used", "tool_called": {"skill": "style"}}]}
    steps = [{"shell": "cat ~/skills/style/SKILL.md"}, *then]
    suite(tmp_path, {"it": {"skill": "style"}}, FILES, steps=steps, scenario=scenario)
    ran = (await run(tmp_path, profiles=["it"]))["it"]
    assert ran.exposure.selected
    assert (ran.grades[0].passed, ran.exposure.load_failed) == (is_loaded, not is_loaded)
