import pytest

from tests.support.stored_runs import Command, stored_run
from tests.support.sweeps import beside, partway_through, planned, run, skill, write_sweep
from windtunnel_core.store.run import RunStore


@pytest.fixture
def command(capsys):
    return Command(capsys)


def swept(folder, passes, *, until=lambda rounds: False, **fields):
    store = RunStore.open(str(folder / "out"))
    plan, *_ = run(planned(write_sweep(folder, **fields)), passes, store=store, until=until)
    store.set_current(plan)
    return store.location


@pytest.fixture(scope="module")
def harmless(tmp_path_factory):
    return swept(tmp_path_factory.mktemp("harmless"), beside(None))


def test_a_neighbour_that_has_become_a_culprit_is_a_regression(tmp_path, harmless, command):
    after = swept(tmp_path, beside("a"), files={"a/SKILL.md": skill("a", "Greedy.")})
    found = command.json("diff", harmless, after, code=1)
    assert [item["after"]["profile"] for item in found["regressions"]] == ["swept with all"]
    (sweep,) = found["sweeps"]
    assert (sweep["changed"], sweep["before"]["culprits"], sweep["after"]["culprits"]) == (True, [], ["a"])
    assert [(item["subject"], item["what"]) for item in found["changes"]] == [("a", "extension's content")]
    assert found["warnings"] == []
    assert "Newly named: a." in command.text("diff", harmless, after, code=1)
    mended = " ".join(command.text("diff", after, harmless).split())
    assert "But the sweep's findings changed." in mended and "No longer named: a." in mended


def test_two_sweeps_that_agree_say_so(harmless, command):
    assert "findings on builtin are the same" in command.text("diff", harmless, harmless)


def test_an_unfinished_sweep_leaves_the_diff_incomplete(tmp_path, harmless, command):
    after = swept(tmp_path, beside(None), until=partway_through("screen"))
    assert command.json("diff", harmless, after, code=3)["sweeps"][0]["changed"] is None


def test_a_sweep_with_nothing_to_meet_is_never_passed_over_in_silence(tmp_path, harmless, command):
    assert "only a sweep" in command.error("diff", harmless)
    plain = stored_run(tmp_path / "plain")
    assert "share no scenario" in command.error("diff", plain, harmless)
    both = swept(tmp_path / "both", beside(None), profiles={"baseline": [], "word": ["word"]})
    for runs in ([both], [plain, both]):
        assert "sweep was not compared" in command.json("diff", *runs)["warnings"][-1]
