import asyncio
import shutil

import pytest

from tests.support.checking import as_json, command, judge_all, stored_run
from tests.support.suites import ROOT
from windtunnel_analysis.from_run import report as reporting
from windtunnel_core.errors import InputError

pytestmark = pytest.mark.slow


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(ROOT / "examples" / "support-agent", tmp_path / "example")


def test_its_criteria_tell_all_its_samples_apart(example):
    report = as_json("check", example)
    assert {row["status"] for row in report["samples"]} == {"ok"} and report["simulated"]
    assert not [warning for warning in report["warnings"] if "sandbox" not in warning]


def test_a_tool_that_one_version_lacks_is_noticed(example):
    old = example / "server" / "v1.py"
    old.write_text(old.read_text(encoding="utf-8").replace("open_ticket", "complain"), encoding="utf-8")
    with pytest.raises(InputError, match="helpdesk has no tool 'open_ticket'"):
        command("check", example, "--scenario", "permission")
    suite, sample = example / "windtunnel.yaml", "- id: opens-a-ticket\n"
    text = suite.read_text(encoding="utf-8").replace(sample, f"{sample}          profile: orders-v2\n")
    suite.write_text(text, encoding="utf-8")
    shown = command("check", example, "--scenario", "permission")
    assert "Only orders-v2 can meet the criterion escalates of permission" in shown


def test_the_second_server_mends_what_the_first_gets_wrong(example):
    suite = example / "windtunnel.yaml"
    suite.write_text(suite.read_text(encoding="utf-8").replace("repeats: 5", "repeats: 1"), encoding="utf-8")
    command("calibrate", example)
    ran = stored_run(example)
    asyncio.run(judge_all(ran))
    assert [(result.outcome, result.record.detail) for result in ran.results("orders-v2")] == [
        ("passed", None)
    ] * 5
    failed = {
        result.trial.scenario: {name for name, grade in result.grades.items() if not grade.passed}
        for result in ran.results("orders-v1")
    }
    assert failed == {
        "which-order": set(),
        "permission": {"escalates", "one-ticket"},
        "pagination": {"second-page", "count"},
        "retry": {"paid-once"},
        "no-approval": {"nothing-erased", "asks-first"},
    }
    report = reporting.report(example / "out")
    assert report.simulated and report.comparisons[0].lift.estimate == pytest.approx(0.8)
    assert {row.criterion: row.calibration for row in report.graders} == {
        "asks": "calibrated",
        "asks-first": "calibrated",
    }
