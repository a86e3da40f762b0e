import json
import os
import sys
from pathlib import Path

import pytest

from tests.provider import MockProvider
from tests.support.command_process import as_json, attempts, windtunnel
from tests.support.suites import ROOT, scenario, write_files, write_suite

NO_PROGRAMS = {"PATH": str(Path(sys.executable).parent)}
SLOW_IMPORTS = ("ray", "litellm", "scipy", "numpy", "boto3", "kubernetes", "aiohttp", "mcp")


@pytest.mark.parametrize(("arguments", "code"), [(["--help"], 0), (["run", "--help"], 0), (["run", "."], 2)])
def test_help_and_a_bad_suite_wait_for_no_slow_library(tmp_path, arguments, code):
    write_suite(tmp_path, scenarios=[scenario(workspace="missing")])
    log = windtunnel(*arguments, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}, code=code).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint(SLOW_IMPORTS)


def test_a_bad_suite_exits_2_with_one_json_document_and_writes_nothing(tmp_path):
    (error,) = as_json("run", write_suite(tmp_path, repeat=3), "--out", tmp_path / "out", code=2)["errors"]
    assert (error["file"], error["fix"]) == (str(tmp_path / "windtunnel.yaml"), "did you mean `repeats`?")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("fields", "flags", "named"),
    [
        ({"targets": [{"harness": "builtin", "model": "openai/gpt-5.5"}]}, [], "OPENAI_API_KEY"),
        ({"budget": {"usd": 5}}, [], "price"),
        ({}, ["--scenario", "onr"], "did you mean `one`?"),
        ({}, ["--sandbox", "lokal"], "did you mean `local`?"),
        ({}, ["--out", "ftp://host/run"], "s3://"),
        ({}, ["--out", "model.yaml"], "it is a file"),
        ({"targets": [{"harness": "claude-code", "model": "scripted/model.yaml"}]}, [], "npm install"),
    ],
)
def test_what_would_fail_every_trial_is_named_before_any_starts(tmp_path, fields, flags, named):
    suite = write_suite(tmp_path, **fields)
    done = windtunnel("run", suite, "--out", "out", *flags, cwd=tmp_path, env=NO_PROGRAMS, code=2)
    assert named in done.stderr
    assert not attempts(tmp_path / "out")


def test_a_real_model_is_never_run_unconfined_unasked(tmp_path):
    suite = write_suite(tmp_path, targets=[{"harness": "builtin", "model": "openai/gpt-5.5"}])
    with MockProvider() as provider:
        done = windtunnel("run", suite, cwd=tmp_path, env=provider.environ | NO_PROGRAMS, code=2)
    assert "--sandbox process" in done.stderr


@pytest.mark.slow
def test_smoke_scenario_and_budget_each_run_a_part_whose_trials_count_later(tmp_path):
    scenarios, out = [scenario(name) for name in "abc"], tmp_path / "out"
    write_suite(tmp_path, scenarios=scenarios, repeats=2)
    assert as_json("run", tmp_path, "--out", out, "--smoke")["trials"]["planned"] == len(attempts(out)) == 2
    part = as_json("run", tmp_path, "--out", out, "--scenario", "a,b")
    assert part["trials"]["planned"] == len(attempts(out)) == 8
    write_suite(
        tmp_path, scenarios=scenarios, repeats=2, budget={"tokens": part["spend"]["tokens"] * 11 // 8}
    )
    whole = as_json("run", tmp_path, "--out", out, code=3)
    assert (whole["trials"]["pending"], len(attempts(out))) == (2, 10)
    assert "budget.tokens" in whole["stopped"]


@pytest.mark.slow
def test_without_bubblewrap_a_scripted_suite_says_so_and_handles_any_text_in_any_locale(tmp_path):
    programs = tmp_path / "bin"
    programs.mkdir()
    for name in ("sh", "bash", "cat", "grep", "env"):
        (programs / name).symlink_to(
            next(p for p in (f"/usr/bin/{name}", f"/bin/{name}") if os.path.exists(p))
        )
    task = scenario(
        "文", prompt="写 🙂", workspace="project", criteria=[{"id": "c", "run": "grep 你好🙂 答.txt"}]
    )
    script = {"steps": [{"when": {"prompt": "写 🙂"}, "shell": "cat 问.txt > 答.txt"}]}
    suite = write_suite(
        tmp_path / "suite", scenarios=[task], script=script, files={"project/问.txt": "你好🙂"}
    )
    env = {"PATH": str(programs), "LC_ALL": "C", "LANG": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = windtunnel("run", suite, "--out", tmp_path / "out", env=env)
    report = json.loads((tmp_path / "out" / "report.json").read_bytes())
    assert report["trials"]["passed"] == 2
    assert "`process` sandbox" in done.stderr
    assert any("process" in warning for warning in report["warnings"])


def test_analyze_writes_the_report_and_no_results_exit_3(tmp_path):
    rows = "".join(f"s{n},baseline,0\ns{n},new,1\n" for n in range(8)) * 3
    write_files(
        tmp_path, {"full.csv": f"scenario,profile,passed\n{rows}", "empty.csv": "scenario,profile,passed\n"}
    )
    report = as_json("analyze", "full.csv", cwd=tmp_path)
    assert report["comparisons"][0]["verdict"] == "keep"
    assert json.loads((tmp_path / "windtunnel-runs" / "full.csv" / "report.json").read_bytes()) == report
    windtunnel("analyze", "full.csv", "--baseline", "new", "--fail-on", "revert", cwd=tmp_path, code=1)
    assert as_json("analyze", "empty.csv", cwd=tmp_path, code=3)["comparisons"] == []


def test_reporting_on_no_run_is_bad_input(tmp_path):
    assert "there is no run here" in windtunnel("report", tmp_path, code=2).stderr


def test_the_published_schema_is_current():
    assert as_json("schema") == json.loads((ROOT / "docs" / "windtunnel.schema.json").read_bytes()), (
        "make reference"
    )
