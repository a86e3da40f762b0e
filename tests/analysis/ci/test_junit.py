from xml.etree import ElementTree

import pytest
from hypothesis import given, settings

from tests.support.hostile_reports import ALIKE, AWKWARD, HELPS, HURTS, across, named
from tests.support.trial_results import arm, report_of
from windtunnel_analysis.report.junit import render_junit

COMPLETE = "every trial has a result"


def parsed(xml):
    root = ElementTree.fromstring(xml.encode())
    for element in (root, *root):
        counts = {"tests": "testcase", "failures": "failure", "errors": "error"}
        for attribute, tag in (counts | ({} if element is root else {"skipped": "skipped"})).items():
            assert int(element.get(attribute)) == len(list(element.iter(tag)))
    return root


def states(report, fail_on="revert"):
    cases = parsed(render_junit(report, fail_on)).iter("testcase")
    return {case.get("name"): case[0].tag.replace("system-out", "passed") for case in cases}


def test_a_baseline_that_always_fails_leaves_everything_green():
    found = states(across(HELPS), "inconclusive")
    assert found == dict.fromkeys(
        ["verdict", *(f"s{n} does not regress" for n in range(3)), COMPLETE], "passed"
    )


@pytest.mark.parametrize(
    ("trials", "fail_on", "state"),
    [(HURTS, "revert", "failure"), (ALIKE, "revert", "skipped"), (ALIKE, "inconclusive", "failure")],
)
def test_a_verdict_fails_as_the_gate_does(trials, fail_on, state):
    assert states(across(trials), fail_on)["verdict"] == state


def test_only_a_scenario_that_regressed_beyond_noise_fails():
    found = states(
        report_of(arm("baseline", ["P" * 8, "PPPP", "FFFF"]) + arm("skill", ["F" * 8, "PPPF", "FFFF"]))
    )
    assert [found[f"s{n} does not regress"] for n in range(3)] == ["failure", "passed", "passed"]


@pytest.mark.parametrize("fail_on", ["revert", "inconclusive"])
@pytest.mark.parametrize("broken", ["EEEEEEEE", "PEEEEEEE", "UUUUUUUU", "PUUUUUUU", "P.......", "PIIIIIII"])
def test_trials_without_a_result_are_never_a_failure(broken, fail_on):
    found = states(across(("PPPPPPPP", broken)), fail_on)
    assert "failure" not in found.values()
    assert found[COMPLETE] in ("error", "skipped")
    assert found["verdict"] != "passed"


def test_cases_are_distinct_and_labelled_simulated():
    root = parsed(render_junit(across(HELPS, HURTS, simulated=True)))
    cases = [(case.get("classname"), case.get("name")) for case in root.iter("testcase")]
    assert len(set(cases)) == len(cases) == 9
    assert all(classname.endswith("(simulated)") for classname, _ in cases)
    assert "(simulated)" not in render_junit(across(HELPS))


@settings(max_examples=100)
@given(AWKWARD)
def test_any_text_stays_text(text):
    def shape(root):
        return [(element.tag, sorted(element.attrib)) for element in root.iter()]

    xml = render_junit(named(text))
    assert shape(parsed(xml)) == shape(parsed(render_junit(named("plain"))))
    assert "[[ATTACHMENT|" not in xml


def test_markup_is_kept_and_what_xml_forbids_is_spelled_out():
    root = parsed(render_junit(named('<a b="c">&amp;]]>\0\x1b\ud800\uffff导🎉')))
    assert root.get("name") == r'<a b="c">&amp;]]>\x00\x1b\ud800\uffff导🎉'
