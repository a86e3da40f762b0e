import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import windtunnel
from tests.support.suites import EXAMPLE, PASSES, ROOT, scenario, trials_of, write_suite
from windtunnel import InputError, Suite, load_suite, parts
from windtunnel.api.suite import SuiteFields, suite_file_of
from windtunnel.parts import Criterion, Extension, Limits, Scenario, Target, ToolCount
from windtunnel_core.inputs.gather import gather


def build(folder, **fields):
    """What `write_suite` writes."""
    usual = {
        "extensions": {"word": Extension(skill="skill")},
        "targets": [Target(harness="builtin", model="scripted/model.yaml")],
        "repeats": 1,
        "scenarios": [Scenario(id="one", prompt=scenario()["prompt"], criteria=[Criterion(**PASSES)])],
    }
    return Suite(folder=folder, **usual | fields)


def plan_of(suite):
    return gather(suite_file_of(suite)).plan


def test_importing_the_package_imports_nothing_else_and_every_name_is_there():
    modules = subprocess.check_output([sys.executable, "-c", "import sys, windtunnel; print(*sys.modules)"])
    assert [name for name in modules.split() if name.startswith((b"windtunnel", b"pydantic"))] == [
        b"windtunnel"
    ]
    assert [getattr(windtunnel, name).__name__ for name in dir(windtunnel)] == sorted(windtunnel.__all__)


def test_every_part_and_field_of_a_suite_has_its_type():
    assert set(parts.__all__) == Suite.model_json_schema()["$defs"].keys() - {"JsonValue"}
    assert SuiteFields.__annotations__.keys() == Suite.model_fields.keys()


def test_a_built_suite_has_the_trials_of_the_same_file_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_suite(tmp_path / "suite").parent)
    built, loaded = build("suite"), load_suite("suite")
    monkeypatch.chdir(ROOT)
    assert trials_of(plan_of(built)) == trials_of(plan_of(loaded)) == trials_of(plan_of(tmp_path / "suite"))
    assert built.scenarios == loaded.scenarios
    assert isinstance(loaded.scenarios[0], Scenario)
    assert not isinstance(loaded.scenarios[0], Target)


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*/windtunnel.yaml")), ids=lambda p: p.parent.name)
def test_an_example_loses_nothing_as_a_value(path):
    suite = pickle.loads(pickle.dumps(load_suite(path).replace()))
    assert suite_file_of(suite).suite.model_dump_json() == suite_file_of(path).suite.model_dump_json()


def test_replacing_leaves_the_original_as_it_was():
    suite = load_suite(EXAMPLE)
    changed = suite.replace(repeats=2, limits=Limits(turns=3))
    changed.scenarios.pop()
    assert (suite.repeats, suite.limits.turns, len(suite.scenarios)) == (5, 30, 5)
    assert len(trials_of(plan_of(changed))) == 4 * 2 * 2


def endless():
    params = {}
    params["again"] = params
    return params


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Scenario(id="a b", prompt="p"), "id: 'a b' is not a usable name"),
        (lambda: Scenario(id="a"), "prompt: this field is required"),
        (
            lambda: Scenario(id="a", prompt="p", hiden="x"),
            "hiden: unknown field\n  Fix: did you mean `hidden`?",
        ),
        (lambda: Criterion(id="a", tool_called=ToolCount(tool="t")), "tool: `tool` needs its MCP server"),
        (
            lambda: Target(harness="builtin", model="m", params=endless()),
            "params.again.again.again: it nests",
        ),
        (lambda: Suite(), "folder: this field is required"),
        (lambda: build(EXAMPLE / "nowhere"), "folder: there is no folder"),
        (lambda: build(EXAMPLE, repeats=0), "repeats: 0 is not allowed"),
        (lambda: build(EXAMPLE, scenarios=[scenario(env={"A": object()})]), "scenarios[0].env.A: wrong type"),
        (
            lambda: build(EXAMPLE, profiles={"baseline": [], "b": ["wrd"]}),
            "profiles.b[0]: there is no extension",
        ),
        (lambda: build(EXAMPLE).replace(repeat=2), "repeat: unknown field"),
        (
            lambda: build(EXAMPLE, limits=Limits().model_copy(update={"trns": 1})),
            "limits.trns: unknown field",
        ),
        (lambda: windtunnel.run(build(EXAMPLE).model_copy(update={"repeats": -1})), "repeats: -1 is not"),
        (lambda: windtunnel.run(build(EXAMPLE)), "extensions.word.skill: skill does not exist"),
        (lambda: windtunnel.run(EXAMPLE, concurrency=0), "concurrency: 0 is not allowed"),
        (lambda: windtunnel.run({"repeats": 1}), "a dict is not a suite"),
    ],
)
def test_a_mistake_in_code_names_its_field_and_no_file(make, named):
    with pytest.raises(InputError) as caught:
        make()
    assert str(caught.value).startswith(named)


def test_a_list_that_was_changed_in_place_is_checked_before_the_run(tmp_path):
    suite = load_suite(write_suite(tmp_path))
    suite.scenarios[0].setup.append(" ")
    with pytest.raises(InputError, match=r"^scenarios\[0\]\.setup\[0\]: it is empty"):
        windtunnel.run(suite, out=tmp_path / "out")


def test_a_loaded_suite_is_blamed_by_its_line_until_it_is_changed(tmp_path):
    suite = load_suite(write_suite(tmp_path, scenarios=[scenario(workspace="missing")]))
    files = []
    for each in (suite, suite.replace(repeats=2)):
        with pytest.raises(InputError, match=r"scenarios\[0\]\.workspace") as caught:
            windtunnel.run(each, out=tmp_path / "out")
        files.append(caught.value.problems[0].file)
    assert files == [str(tmp_path / "windtunnel.yaml"), None]


def test_a_changed_suite_still_keeps_its_files_from_the_agent(tmp_path):
    cases = {"evals": [{"id": "a", "prompt": "p", "assertions": [{"type": "contains", "value": "plugh"}]}]}
    files = {"cases.json": cases, "project.txt": ""}
    write_suite(tmp_path, scenarios=[{"from": "cases.json", "workspace": "."}], files=files)
    path = (tmp_path / "windtunnel.yaml").rename(tmp_path / "mine.yaml")
    gathered = gather(suite_file_of(load_suite(path).replace(repeats=2)))
    assert list(gathered.inputs[gathered.plan.inputs.workspaces["a"]]) == ["project.txt"]


def test_a_path_object_is_taken_for_a_path():
    assert Extension(skill=Path("skills/a")).skill == "skills/a"


def test_a_missing_agent_is_named_before_ray_starts_or_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("windtunnel_cluster.run.execute_plan", lambda *_: pytest.fail("the run began"))
    suite = build(write_suite(tmp_path), targets=[Target(harness="codex", model="scripted/model.yaml")])
    with pytest.raises(InputError, match=r"(?s)^targets\[0\]\.harness: .*npm install -g @openai/codex"):
        windtunnel.run(suite, out=tmp_path / "out", sandbox="process")
    assert not (tmp_path / "out").exists()
