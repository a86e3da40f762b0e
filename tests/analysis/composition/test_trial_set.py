"""Stages are stored, so a sweep ends the same however it is stopped."""

from collections import Counter

from tests.support.suites import PASSES, scenario
from tests.support.sweeps import EXAMPLE, beside, partway_through, planned, run, skill, write_sweep
from windtunnel_analysis.from_run.report import report, report_of
from windtunnel_cluster.scheduling.rounds import Rounds
from windtunnel_core.outcomes import Cause
from windtunnel_core.store.looks import with_looks
from windtunnel_core.store.run import RunStore


def as_in_the_example(names, trial):
    return trial.scenario in ("feature", "speed") or ("release-notes" in names and "quick-docs" not in names)


def store_in(folder):
    return RunStore.open(str(folder / "out"))


def test_the_example_stopped_in_its_confirmation_resumes_to_the_same_answer(tmp_path):
    plan, store = planned(EXAMPLE), store_in(tmp_path)
    *ending, unbroken = run(plan, as_in_the_example)
    whole = report_of(*ending, None)
    assert (whole.complete, whole.usable, whole.comparisons) == (True, True, [])
    assert 110 < whole.trials.planned == len(unbroken) <= 120
    assert (whole.composition[0].culprits, whole.composition[0].crowding) == (["quick-docs"], False)

    *_, before = run(plan, as_in_the_example, store=store, until=partway_through("confirm"))
    halfway = report(store.location)
    assert (halfway.complete, halfway.trials.planned) == (False, 120)
    assert (halfway.composition[0].culprits, halfway.composition[0].degrades) == ([], None)
    assert "quick-docs" not in halfway.composition[0].model_dump_json(exclude={"neighbours"})

    *_, after = run(plan, as_in_the_example, store=store, history=store.history())
    assert Counter(before + after) == Counter(unbroken)
    assert report(store.location).composition == whole.composition


def test_a_stored_stage_stands_though_the_grades_change(tmp_path):
    plan, store = planned(write_sweep(tmp_path)), store_in(tmp_path)
    first, *_ = run(plan, beside("a"), store=store)
    edited = [scenario(name, criteria=[PASSES | {"run": "true"}]) for name in ("two", "one")]
    again = planned(write_sweep(tmp_path, neighbours=["d", "c", "b", "a"], scenarios=edited))
    rounds = Rounds(again, store.history(), agents=True, store=store)
    assert list(rounds.plan.blocks()) == list(first.blocks())
    assert {job.kind for job in iter(lambda: rounds.schedule.next("trials"), None)} == {"check"}
    assert (
        store.put_sweep_stage(key := plan.stage_key("builtin", 0), first.stages_of("builtin")[1])
        == (first.stages[key])
    )


def test_editing_a_neighbour_keeps_the_first_trials_that_lack_it(tmp_path):
    store = store_in(tmp_path)
    run(planned(write_sweep(tmp_path)), beside("a"), store=store)
    edited = planned(write_sweep(tmp_path, files={"a/SKILL.md": skill("a", "Mended.")}))
    plan, history, ran = run(edited, beside(None), store=store, history=store.history())
    screen = [trial for block in plan.blocks_of("builtin", plan.stages_of("builtin")[0]) for trial in block]
    assert [trial in ran for trial in screen] == ["a" in trial.extensions for trial in screen]
    assert report_of(plan, history, None).composition[0].degrades is False


def test_another_seed_shares_no_trial(tmp_path):
    one, other = (run(planned(write_sweep(tmp_path, sweep={"seed": n})), beside("a"))[2] for n in (0, 1))
    assert len({trial.id for trial in one + other}) == len(one + other)


def test_a_resume_retries_an_infrastructure_error_before_it_designs_a_stage(tmp_path):
    plan, store = planned(write_sweep(tmp_path)), store_in(tmp_path)
    unlucky = run(plan, beside("a"))[2][0]
    run(
        plan,
        beside("a"),
        store=store,
        cause=lambda job: Cause.EVICTED if job.trial == unlucky else Cause.FINISHED,
        until=lambda rounds: not rounds.has_work,
    )
    rounds = Rounds(plan, store.history(), agents=True, store=store)
    assert (len(rounds.plan.stages), rounds.schedule.next("trials").trial) == (1, unlucky)


def test_a_budget_stops_between_blocks_and_nobody_is_named(tmp_path):
    plan, history, ran = run(planned(write_sweep(tmp_path, budget={"tokens": 2200})), beside("a"))
    assert len(ran) == 18
    assert {sum(name in trial.extensions for trial in ran) for name in "abcd"} == {8}
    found = report_of(plan, history, None)
    assert (found.complete, found.trials.pending, found.composition[0].culprits) == (False, 102, [])


def test_a_smoke_test_is_one_block_that_the_sweep_reuses(tmp_path):
    folder, store = write_sweep(tmp_path), store_in(tmp_path)
    plan, history, smoke = run(planned(folder, smoke=True), beside("a"), store=store)
    found = report_of(plan, history, None)
    assert (len(smoke), {trial.scenario for trial in smoke}) == (9, {"one"})
    assert (found.complete, found.usable, found.composition[0].finished) == (True, True, False)
    plan, _, rest = run(planned(folder), beside("a"), store=store, history=history)
    assert Counter(smoke + rest) == Counter(trial for block in plan.blocks() for trial in block)


def test_only_the_scenarios_asked_for_are_swept_and_a_held_out_one_counts_as_a_look(tmp_path):
    folder = write_sweep(
        tmp_path, scenarios=[scenario("one"), scenario("two"), scenario("held", holdout=True)]
    )
    for selection, swept, looks in [
        ({"scenarios": ["two"]}, {"two"}, 0),
        ({}, {"one", "two"}, 0),
        ({"holdout": True}, {"one", "two", "held"}, 1),
    ]:
        plan = with_looks(store_in(tmp_path), planned(folder, **selection))
        assert ({trial.scenario for trial in run(plan, beside("a"))[2]}, plan.holdout_looks) == (swept, looks)


def test_each_target_has_a_sweep_of_its_own(tmp_path):
    plan = planned(write_sweep(tmp_path, targets=[{"harness": "builtin", "model": ["openai/a", "openai/b"]}]))
    plan, history, ran = run(plan, lambda names, trial: beside(trial.target[-1])(names, trial))
    assert [row.culprits for row in report_of(plan, history, None).composition] == [["a"], ["b"]]
    assert max(Counter(trial.target for trial in ran).values()) <= 120


def test_profiles_are_compared_beside_the_sweep(tmp_path):
    fields = {"profiles": {"baseline": [], "ours": ["word"]}, "repeats": 20, "decision": {"stop_early": True}}
    found = report_of(*run(planned(write_sweep(tmp_path, **fields)), beside("a"))[:2], None)
    assert (found.complete, found.comparisons[0].verdict) == (True, "keep")
    assert found.composition[0].culprits == ["a"]
    assert [(row.profile, row.diagnosis) for row in found.extensions] == [("ours", "composition")]


def test_a_sweep_says_that_its_judge_was_never_calibrated(tmp_path):
    judged = [scenario(criteria=[{"id": "right", "judge": "It is right."}])]
    plan = planned(write_sweep(tmp_path, scenarios=judged, judge={"model": "scripted/model.yaml"}))
    (row,) = report_of(*run(plan, beside("a"))[:2], None).graders
    assert (row.criterion, row.calibration) == ("right", "never")


def test_each_rerun_of_the_same_extensions_is_a_further_look_until_one_is_edited(tmp_path):
    store = store_in(tmp_path)

    def swept(until=lambda rounds: False, **fields):
        plan = planned(write_sweep(tmp_path, **fields))
        ending = run(plan, beside("a"), store=store, history=store.history(), until=until)
        return report_of(*ending[:2], None).composition[0]

    swept(until=partway_through("screen"), sweep={"trials": 90})  # it gave no findings
    reruns = [
        {},
        {"sweep": {"trials": 240}},
        {"sweep": {"seed": 1}},
        {"sweep": {"design": "one_at_a_time"}},
        {"scenarios": [scenario("one"), scenario("two"), scenario("three")]},
        {},
        {"files": {"b/SKILL.md": skill("b", "Edited.")}},
    ]
    rows = [swept(**fields) for fields in reruns]
    assert [row.earlier_sweeps for row in rows] == [0, 1, 2, 3, 4, 0, 0]
    assert {tuple(row.culprits) for row in rows} == {("a",)}
    assert "After 2 earlier sweeps" in " ".join(rows[2].reasons)


def test_the_advice_to_run_more_trials_says_that_it_is_a_second_look(tmp_path):
    plan = planned(write_sweep(tmp_path, sweep={"trials": 15}))
    (row,) = report_of(*run(plan, beside(None))[:2], None).composition
    assert row.degrades is None and "second look" in row.next_step
