import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.support.command_process import as_json
from tests.support.suites import ROOT, scenario, write_suite

FILE = ROOT / "examples" / "github" / "windtunnel.yml"
WORKFLOW = YAML(typ="safe").load(FILE)
STEPS = [step for job in WORKFLOW["jobs"].values() for step in job["steps"]]
# Notes each call, and answers a listing with the ids of our earlier comments.
GH = """#!/bin/sh
case "$*" in *--paginate*) printf "$EARLIER" ;; *) echo "$*" >> calls ;; esac
"""


def run_step(name, folder, **variables):
    (script,) = (step["run"] for step in STEPS if step.get("name", "").startswith(name))
    path = os.pathsep.join([str(folder / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | WORKFLOW["env"] | {"PATH": path} | {key: str(each) for key, each in variables.items()}
    return subprocess.run(["bash", "-e", "-c", script], cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is missing: run `make tools`")
def test_actionlint_accepts_it():
    done = subprocess.run(["actionlint", FILE], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_expression_is_pasted_into_a_script():
    assert not [step for step in STEPS if "${{" in step.get("run", "")]


def test_the_job_that_can_write_gets_neither_the_code_nor_the_key():
    trials, comment = WORKFLOW["jobs"].values()
    assert WORKFLOW["permissions"] == {}
    assert (trials["permissions"], comment["permissions"]) == (
        {"contents": "read"},
        {"pull-requests": "write"},
    )
    assert "checkout" not in json.dumps(comment)
    assert "secrets." not in json.dumps([comment, WORKFLOW["env"]])
    assert "pull_request_target" not in WORKFLOW["on"]


@pytest.mark.parametrize(
    ("earlier", "call"), [("", "POST issues/7/comments"), (r"3\n9\n", "PATCH issues/comments/9")]
)
def test_the_summary_is_posted_once_and_then_updated(tmp_path, earlier, call):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "gh").write_text(GH, encoding="utf-8")
    (tmp_path / "bin" / "gh").chmod(0o755)
    (tmp_path / "summary.md").write_text("$(echo run) %s\n", encoding="utf-8")
    done = run_step(
        "Post", tmp_path, EARLIER=earlier, ISSUES="issues", NUMBER=7, MARK="mark", REPORT_URL="url"
    )
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "calls").read_text(
        "utf-8"
    ) == f"api --silent --method {call} --field body=@comment.md\n"
    assert (tmp_path / "comment.md").read_text(
        "utf-8"
    ) == "mark\n\n$(echo run) %s\n\n[The full report](url)\n"


@pytest.mark.slow
def test_its_steps_fail_a_harmful_skill_and_leave_all_that_it_uploads(tmp_path):
    spoiled = scenario(criteria=[{"id": "guess", "run": "grep -q guess answer.txt"}])
    suite = write_suite(tmp_path / "suite", scenarios=[spoiled], repeats=5)
    runner = {"RUNNER_TEMP": tmp_path, "GITHUB_STEP_SUMMARY": tmp_path / "step.md"}
    for name, code in [("Lint", 0), ("Run the suite", 1), ("Show the summary", 0)]:
        done = run_step(name, suite, **runner)
        assert done.returncode == code, done.stdout + done.stderr
    assert (tmp_path / "step.md").read_text("utf-8").startswith("**Revert (simulated):**")
    (upload,) = (step for step in STEPS if step.get("id") == "upload")
    for pattern in upload["with"]["path"].replace("${{ runner.temp }}/", "").split():
        assert list(tmp_path.glob(pattern))
    (ran,) = json.loads((tmp_path / "windtunnel" / "report.json").read_bytes())["comparisons"]
    (read,) = as_json("analyze", "windtunnel/trials.csv", cwd=tmp_path)["comparisons"]
    for field in ("verdict", "simulated", "profile_rate", "baseline_criteria_rate", "lift", "token_ratio"):
        assert read[field] == ran[field] is not None
