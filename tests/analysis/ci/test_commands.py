import json
import sys
from xml.etree import ElementTree

import pytest

from tests.support import sweeps
from tests.support.markup_run import MadeUpRun
from tests.support.suites import write_suite
from windtunnel.api import regrade
from windtunnel.api import run as running
from windtunnel.cli import app
from windtunnel.cli.exits import exit_on_error
from windtunnel_core.outcomes import Cause
from windtunnel_core.store.base import StoreError
from windtunnel_core.store.run import RunStore

FILES = ("--summary", "ci/summary.md", "--junit", "ci/junit.xml", "--csv", "ci/trials.csv")
TABLE = "scenario,profile,passed,tokens\n" + "=1+1,baseline,1,1.2340\n=1+1,new,0,\n" * 12


@pytest.fixture
def windtunnel(tmp_path, monkeypatch, capsys):
    """In this process, which spares starting Python for each."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, code=0):
        with pytest.raises(SystemExit) as ending, exit_on_error(as_json="--json" in arguments):
            app(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert ending.value.code == code, printed.err
        return printed

    return call


def written(folder):
    summary, junit, table = ((folder / name).read_text(encoding="utf-8") for name in FILES[1::2])
    return summary, ElementTree.fromstring(junit), table.splitlines()


def test_a_failed_gate_still_writes_all_three(windtunnel, tmp_path):
    (tmp_path / "results.csv").write_text(TABLE, encoding="utf-8")
    first = windtunnel("analyze", "results.csv", "--json", "--fail-on", "revert", *FILES, code=1)
    summary, junit, table = written(tmp_path)
    assert (summary[:11], junit.get("failures"), len(table)) == ("**Revert:**", "2", 25)
    assert ",'=1+1," in table[1]
    assert json.loads(windtunnel("analyze", "ci/trials.csv", "--json").out) == json.loads(first.out)


def test_an_incomplete_run_still_writes_all_three_labelled_simulated(windtunnel, tmp_path):
    run = MadeUpRun(tmp_path)
    run.finish(run.trials[0], cause=Cause.PROVIDER_FAILED)
    windtunnel("report", "run", "--fail-on", "inconclusive", *FILES, code=3)
    summary, junit, table = written(tmp_path)
    assert "(simulated)" in summary.splitlines()[0]
    assert (junit.get("name").endswith("(simulated)"), junit.get("failures")) == (True, "0")
    assert ",infra_error,true," in table[1]
    windtunnel("analyze", "ci/trials.csv", code=3)


@pytest.mark.parametrize("trouble", [StoreError("the bucket is away"), KeyboardInterrupt()])
@pytest.mark.parametrize(("command", "module"), [("run", running), ("regrade", regrade)])
def test_a_command_cut_short_replaces_earlier_files(
    windtunnel, tmp_path, monkeypatch, command, module, trouble
):
    def cut_short(*_, **__):
        raise trouble

    MadeUpRun(tmp_path).finish_all()
    windtunnel("report", "run", *FILES)
    monkeypatch.setattr(module, command, cut_short)
    windtunnel(command, "run", *FILES, code=3)
    summary, junit, table = written(tmp_path)
    assert (summary[:14], junit.get("errors"), junit.get("tests"), len(table)) == (
        "**No result:**",
        "1",
        "1",
        1,
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--summary", "suite"], "it is a folder"),
        (["--summary", "new/"], "it is a folder"),
        (["--junit", "suite/model.yaml/junit.xml"], "Not a directory"),
        (["--csv", ""], "is empty"),
        (["--csv", "--smoke"], "starts with a dash"),
        (["--csv", "s3://bucket/trials.csv"], "on this machine"),
        (["--csv", "new/" + "x" * 300], "too long"),
        (["--summary", "same", "--csv", "./same"], "the file of --summary"),
        (["--summary", "suite/windtunnel.yaml"], "that this command reads"),
        (["--summary", "out/report.md"], "a part of the run"),
        (["--summary", "out"], "where the run is kept"),
    ],
)
def test_a_bad_path_is_refused_before_the_run_starts(windtunnel, tmp_path, flags, words):
    write_suite(tmp_path / "suite")
    assert words in windtunnel("run", "suite", "--out", "out", *flags, code=2).err
    assert [path.name for path in tmp_path.iterdir()] == ["suite"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_costs_neither_the_report_nor_the_other_files(windtunnel, tmp_path):
    MadeUpRun(tmp_path).finish_all()
    printed = windtunnel("report", "run", "--json", "--summary", "/dev/full", "--csv", "trials.csv", code=2)
    assert "No space left" in printed.err
    assert json.loads(printed.out)["complete"]
    assert (tmp_path / "trials.csv").exists()


def crowded(names, trial):
    """Each neighbour spoils a further part of the trials."""
    return "word" in names and int(trial.id, 16) % 10 >= len(names) - 1


@pytest.mark.parametrize(
    ("passes", "neighbours", "found", "codes"),
    [
        (sweeps.beside("a"), "abcd", {"culprits": ["a"]}, (1, 1)),
        (crowded, "abcdefgh", {"culprits": [], "crowding": True}, (1, 1)),
        (lambda names, trial: False, "abcd", {"degrades": None}, (0, 1)),
        (lambda names, trial: "word" in names, "abcd", {"degrades": False}, (0, 0)),
    ],
)
def test_a_sweep_fails_the_gate_by_what_it_found(windtunnel, tmp_path, passes, neighbours, found, codes):
    sweep = {"trials": 40 * len(neighbours)}
    suite = sweeps.write_sweep(tmp_path / "suite", neighbours=list(neighbours), sweep=sweep)
    store = RunStore.open("run")
    store.set_current(sweeps.run(sweeps.planned(suite), passes, store=store)[0])
    (row,) = json.loads(windtunnel("report", "run", "--json").out)["composition"]
    assert found.items() <= row.items()
    for gate, code in zip(("revert", "inconclusive"), codes, strict=True):
        windtunnel("report", "run", "--fail-on", gate, *FILES, code=code)
        assert written(tmp_path)[1].get("failures") == str(code)
