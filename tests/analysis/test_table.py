import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from windtunnel_analysis.tables import analyze as table
from windtunnel_analysis.tables import file as table_file
from windtunnel_analysis.tables.analyze import analyze, analyze_file
from windtunnel_core.errors import InputError

DATA = Path(__file__).parents[3] / "shared" / "data"
HEADER = "scenario,profile,passed,tokens\n"
CLEAN = HEADER + "导出,baseline,0,1200\n导出,baseline,,\n导出,skill,1,2400\n"
ROWS = [
    {"scenario": "导出", "profile": "baseline", "passed": False, "tokens": 1200},
    {"scenario": "导出", "profile": "baseline", "passed": None},
    {"scenario": "导出", "profile": "skill", "passed": True, "tokens": 2400},
]


@pytest.fixture
def read(tmp_path):
    def read(content, name="results.csv", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return analyze_file(path, **options)

    return read


@pytest.mark.skipif(not DATA.is_dir(), reason="the published results are not beside the checkout")
def test_published_criteria_rates_are_reproduced():
    found = {each.target: each for each in analyze_file(DATA / "go-skills-results.csv").comparisons}
    published = list(csv.DictReader((DATA / "go-skills-published.csv").read_text("utf-8").splitlines()))
    assert len(published) == 26
    for row in published:
        comparison = found[row["target"]]
        assert round(comparison.baseline_criteria_rate * 100) == int(row["baseline_pct"])
        assert round(comparison.profile_criteria_rate * 100) == int(row["with_skill_pct"])
        assert sum(each.baseline.graded for each in comparison.criteria) == int(row["criteria"])


def test_a_row_is_a_trial_and_an_empty_result_is_ungraded():
    report = analyze(ROWS)
    (comparison,) = report.comparisons
    assert (report.trials.passed, report.trials.failed, report.trials.ungraded) == (1, 1, 1)
    assert (comparison.lift.estimate, comparison.token_ratio.estimate) == (1, 2)
    assert (report.complete, report.usable, comparison.baseline_criteria_rate) == (True, True, None)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1200", "1200,00"),
        "Results, by profile\n\n" + CLEAN.replace("\n", ",,\n,,,,,\n\n"),
        CLEAN.replace(HEADER, ' Scenario ,"PROFILE", Passed,tokens\n').replace(",skill", ", skill "),
        CLEAN.replace(",0,", ",FALSE,").replace(",1,", ",Yes,").replace(",,", ",NaN,N/A"),
        CLEAN.replace(",0,", ",fail,").replace(",1,", ",1.0,").replace("2400", '"2,400"'),
        CLEAN.replace("导出,skill", HEADER + "导出,skill"),
        "\n\n".join(map(json.dumps, ROWS)),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    assert read(content) == analyze(ROWS)


def test_cells_from_a_data_frame_read_like_plain_ones():
    cells = [(np.float64(0), np.int64(1200)), (float("nan"), np.nan), (np.True_, 2400.0)]
    rows = [
        row | {"passed": passed, "tokens": tokens} for row, (passed, tokens) in zip(ROWS, cells, strict=True)
    ]
    assert analyze(iter(rows)) == analyze(ROWS)


GRADES = "scenario,profile,criterion,passed,tokens\n"


def test_without_repeat_a_criterions_nth_row_is_the_nth_trial(read):
    rows = (
        "s,baseline,a,1,10\ns,baseline,a,1,30\ns,baseline,b,0,10\ns,baseline,b,1,\ns,x,a,1,40\ns,x,b,1,40\n"
    )
    report = read(GRADES + rows)
    (comparison,) = report.comparisons
    assert (report.trials.planned, comparison.baseline_rate, comparison.baseline_criteria_rate) == (
        3,
        0.5,
        0.75,
    )
    assert [each.tokens.mean for each in report.arms] == [20, 40]


def test_a_trial_that_lacks_a_criterion_does_not_pass(read):
    report = read(GRADES + "s,baseline,a,1\ns,baseline,b,0\ns,x,a,1\n")
    assert (report.trials.passed, report.trials.ungraded) == (0, 1)
    assert "line 4" in report.warnings[0]


def test_a_copied_row_is_not_more_evidence(read):
    report = read("scenario,profile,repeat,passed\n" + "s,baseline,1,0\ns,x,1.0,1\ns,x,1,1\n" * 10)
    assert report.trials.planned == 2
    assert "28 rows" in report.warnings[0]


@pytest.mark.parametrize("slip", ["CLI", "cli.", "ｃｌｉ"])
def test_a_mistyped_name_is_pointed_out(read, slip):
    report = read(f"target,scenario,profile,passed\ncli,s,baseline,0\ncli,s,x,1\n{slip},s,baseline,1\n")
    assert "look like one name" in report.warnings[0]
    assert f"Only the baseline has rows for {slip}" in report.warnings[1]


def test_the_baseline_can_be_named_in_any_case(read):
    assert read(CLEAN.replace("baseline", "Baseline")).comparisons[0].lift.estimate == 1
    assert read(CLEAN, baseline="skill").comparisons[0].lift.estimate == -1


@pytest.mark.parametrize("content", [HEADER, HEADER + "s,baseline,1\n", HEADER + "s,baseline,1\nt,x,1\n"])
def test_nothing_to_compare_is_not_usable(read, content):
    assert not read(content).usable


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("", None, "empty"),
        ("title\nscenario,profile,score\n", 2, "`passed`"),
        ("scenario,profile,passed,Passed\n", 1, "two `passed`"),
        (HEADER + "s,x,1\n", None, "--baseline"),
        (CLEAN + '"two\nlines",x,1\ns,x,0.5\n', 7, "'0.5'"),
        (CLEAN + ",x,1\n", 5, "`scenario`"),
        (CLEAN + "s,x,1,-5\n", 5, "'-5'"),
        (CLEAN + "s,x,1,inf\n", 5, "'inf'"),
        (CLEAN + "s,x,1,1.200\n", 5, "thousands"),
        (CLEAN + "s,x,1,1,200\n", 5, "5 cells"),
        (CLEAN + '"s,x,1\ns,x,1\n', 5, "quotes"),
        ("scenario,profile,repeat,passed\ns,baseline,1,1\ns,baseline,1,0\n", 3, "line 2"),
        ("target,scenario,profile,passed\nt,s,baseline,1\n,s,x,0\n", 3, "`target`"),
        (GRADES + "s,baseline,a,1,10\ns,baseline,b,1,20\n", 3, "same trial"),
        ('{"scenario": "s", "profile": "baseline", "pass": 1}', 1, "`passed`"),
        ('{"scenario": ["s"]}', 1, "several values"),
        (json.dumps(ROWS[0]) + "\n\n{broken", 3, "not JSON"),
        (json.dumps(ROWS[0]) + "\n[1]", 2, "not an object"),
        pytest.param('{"a":' * 200_000, 1, "too deeply", id="deep"),
    ],
)
def test_a_bad_table_is_refused_with_its_file_and_line(read, content, line, words):
    with pytest.raises(InputError) as refused:
        read(content)
    (problem,) = refused.value.problems
    assert (Path(problem.file).name, problem.line) == ("results.csv", line)
    assert words in str(problem)


def test_a_bad_row_in_python_is_refused_by_its_number():
    with pytest.raises(InputError, match="row 4: `passed` is 'maybe'"):
        analyze([*ROWS, ROWS[0] | {"passed": "maybe"}])


def test_tables_past_the_limits_are_refused(read, monkeypatch):
    with pytest.raises(InputError, match="more than 200 profiles"):
        analyze(ROWS[0] | {"profile": number} for number in range(10**9))
    monkeypatch.setattr(table, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="more than 2 rows"):
        read(CLEAN)
    monkeypatch.setattr(table_file, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="larger than"):
        read(CLEAN)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.sampled_from([*',,,\n\n";\0{01.e', "baseline", "s,x,1", "s,baseline,0,"]), max_size=14))
def test_any_text_gives_a_report_or_a_clear_error(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(CLEAN + "".join(pieces), encoding="utf-8")
    try:
        assert analyze_file(path).trials.planned >= 3
    except InputError as error:
        assert error.problems[0].line >= 5


def test_analyzing_rows_imports_nothing_slow():
    script = (
        f"import sys; from windtunnel_analysis.tables.analyze import analyze; analyze({ROWS * 2!a});"
        "assert not {'scipy.stats', 'pandas', 'rich.table'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
