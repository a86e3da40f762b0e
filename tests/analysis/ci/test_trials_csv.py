import csv
import io
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import sweeps
from tests.support.hostile_reports import AWKWARD
from tests.support.trial_results import arm, doing, graded
from windtunnel_analysis.build_report import build_report
from windtunnel_analysis.from_run import report as reporting
from windtunnel_analysis.from_run.report import StoredRun, csv_of
from windtunnel_analysis.report.blocks import one_line
from windtunnel_analysis.tables.analyze import analyze, analyze_file
from windtunnel_analysis.tables.exported import escape_formula, render_csv, unescape_formula
from windtunnel_analysis.tables.rows import tidy
from windtunnel_analysis.trials import CriterionFacts, Design, Observation, ScenarioFacts
from windtunnel_core.errors import InputError
from windtunnel_core.outcomes import Cause
from windtunnel_core.suite.decision import Decision

STORED_RUN = Path(__file__).parents[2] / "stored" / "format-1" / "run"
FORMULA = re.compile(r"""\s*"*[=+\-@＝＋－＠]""")
ONLY_OF_A_RUN = {"holds_for": True, "categories": True, "surfaces": True}
ONLY_OF_A_RUN |= {"criteria": {"__all__": {"calibration", "statement"}}, "stopped_early": {"baseline_arm"}}


def rows_of(data, **dialect):
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""), **dialect))


def findings(report):
    return [each.model_dump(exclude=ONLY_OF_A_RUN) for each in report.comparisons]


def exported(results, *, simulated=False, baseline="baseline", decision=None, **fields):
    profiles = dict.fromkeys((result.trial.profile for result in results), ())
    design = Design("demo", baseline, profiles, decision or Decision(), **fields)
    trials = [Observation.of(result) for result in results]
    return render_csv(trials, design, simulated=simulated), build_report(trials, design, simulated=simulated)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "trials.csv"

    def read(data, **options):
        path.write_bytes(data)
        return analyze_file(path, **options)

    return read


TRIALS = st.lists(st.text("PPPPFFFTUEI.", min_size=6, max_size=6), min_size=3, max_size=3)
DECISIONS = st.builds(
    Decision,
    goal=st.sampled_from(["pass_rate", "tokens", "duration", "corrections"]),
    min_lift=st.sampled_from([0.0, 0.05, 0.4]),
    max_token_ratio=st.sampled_from([None, 1.1]),
    scope=st.sampled_from(["tested", "general"]),
    stop_early=st.booleans(),
)


@settings(max_examples=40)
@given(
    arms=st.tuples(TRIALS, TRIALS | st.just(["PPPPPP"] * 3), TRIALS),
    decision=DECISIONS,
    marks=st.text("PPFU.", min_size=1, max_size=18),
    facts=st.builds(CriterionFacts, safety=st.booleans(), only_in=st.sampled_from([None, frozenset("a")])),
    stop=st.sampled_from([{}, {("builtin", "a"): 3}]),
    extended=st.integers(0, 2),
    simulated=st.booleans(),
)
def test_analyze_reads_back_the_same_findings(read, arms, decision, marks, facts, stop, extended, simulated):
    results = doing(arm("old", arms[0], tokens=[1000, 1400]), duration_s=[30.25, 1 / 3], corrections=[2, 1])
    results += graded(doing(arm("a", arms[1], tokens=[700, None, 0]), duration_s=[9, 11]), "tidy", marks)
    results += arm("b", arms[2], tokens=2500)
    if results[1].record and results[1].record.cause is Cause.TIMEOUT:
        results[1].record.cause = Cause.RESOURCE_LIMIT
    data, report = exported(
        results,
        simulated=simulated,
        baseline="old",
        decision=decision,
        corrections=2,
        scenarios={"s0": ScenarioFacts(criteria={"tidy": facts})},
        repeats=6,
        stopped_early=stop,
        continuations=extended,
    )
    again = read(data)
    assert findings(again) == findings(report)
    assert (again.trials, again.complete, again.simulated) == (report.trials, report.complete, simulated)
    assert analyze(rows_of(data)) == again


def test_a_stored_run_reads_back_the_same(read):
    report = reporting.report(STORED_RUN)
    data = StoredRun(STORED_RUN).csv()
    assert len(rows_of(data)) == report.trials.planned
    assert findings(read(data)) == findings(report) != []
    assert {row["simulated"] for row in rows_of(data)} == {"true"}


def test_trials_of_sweeps_and_triggers_are_listed_but_not_compared(read, tmp_path):
    triggers = {"extension": "word", "should": ["Write answer.txt"], "should_not": ["Plan"]}
    suite = sweeps.write_sweep(tmp_path, triggers=triggers, profiles={"baseline": [], "ours": ["word"]})
    plan, history, _ = sweeps.run(sweeps.planned(suite), sweeps.beside("a"))
    data = csv_of(plan, history)
    assert {row["stage"] for row in rows_of(data)} == {"main", "trigger", "composition"}
    assert "a b c d word" in {row["extensions"] for row in rows_of(data)}
    assert findings(read(data)) == findings(reporting.report_of(plan, history, None))
    assert "of triggers and sweeps" in read(data).warnings[0]


def test_what_is_unknown_is_empty():
    rows = rows_of(exported(arm("baseline", ["PFTUEI."], tokens=[5, 0, *[None] * 5]))[0])
    assert [row["passed"] for row in rows] == ["1", "0", "0", "", "", "", ""]
    assert [row["tokens"] for row in rows] == ["5", "0", "", "", "", "", ""]
    assert (rows[0]["failed_tool_calls"], rows[-1]["turns"], rows[-1]["outcome"]) == ("", "", "pending")


@settings(max_examples=80)
@given(AWKWARD.map(tidy).filter(lambda text: text == one_line(text) and text))
def test_a_formula_stays_text_and_reads_back(read, text):
    results = arm(text, {text: "PFE"}, target=text, detail=text) + arm("other", {text: "PPP"}, target=text)
    data, report = exported(graded(results, text, "PF"), baseline=text)
    for separator in ",;":
        cells = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), delimiter=separator)
        assert not [cell for row in cells for cell in row if FORMULA.match(cell)]
    assert findings(read(data)) == findings(report)


@given(st.text("=-';\" a"))
def test_the_mark_on_a_formula_can_always_be_undone(cell):
    assert unescape_formula(escape_formula(cell)) == cell


def test_another_tools_columns_and_apostrophes_are_left_alone():
    row = {"scenario": "'=1", "passed": 1, "stage": "x", "outcome": "?", "grades": "A", "windtunnel": "0.1"}
    report = analyze([row | {"profile": "baseline"}, row | {"profile": "skill"}])
    assert report.comparisons[0].scenarios[0].scenario == "'=1"


def saved(rows, encoding="utf-8", **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode(encoding)


@pytest.fixture
def rows():
    return rows_of(exported(arm("baseline", ["FFFP"]) + arm("skill", ["PPPP"]), simulated=True)[0])


def test_it_reads_the_same_after_a_spreadsheet_has_saved_it(read, rows):
    changed = [row | {"simulated": "TRUE", "duration_s": "30,0"} for row in reversed(rows)]
    assert findings(read(saved(changed, "utf-16", delimiter=";"))) == findings(analyze(rows))


def test_an_edited_result_and_another_baseline_are_honoured(rows):
    rows[0]["passed"] = "yes"
    assert analyze(rows).comparisons[0].baseline_rate == 0.5
    assert analyze(rows, baseline="skill").comparisons[0].lift.estimate == -0.5


def test_without_its_last_column_it_is_still_labelled_simulated(rows):
    report = analyze([row | {"windtunnel": ""} for row in rows])
    assert (report.simulated, report.comparisons[0].lift.estimate) == (True, 0.75)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"grades": "{"}, "`grades` is not as"),
        ({"duration_s": "nan s"}, "`duration_s` is not as"),
        ({"started_at": ""}, "`started_at` is not as"),
        ({"turns": ""}, "`turns` is not as"),
        ({"windtunnel": '{"format":2}'}, "`windtunnel` is not as"),
        ({"windtunnel": '{"format":1,"run":{"baseline":"skill"}}'}, "different decision settings"),
        ({"windtunnel": ""}, "only some of the rows"),
        ({"repeat": "1"}, "contradicts line 2"),
    ],
)
def test_a_damaged_row_is_refused_with_its_line(read, rows, change, words):
    rows[1] |= change
    with pytest.raises(InputError, match=words) as refused:
        read(saved(rows))
    assert refused.value.problems[0].line == 3
