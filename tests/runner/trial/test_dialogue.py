import json

from tests.provider import MockProvider
from tests.support.attempts import run_trials
from tests.support.suites import PASSES, SCRIPT, scenario, write_suite
from windtunnel_core.outcomes import Cause, Outcome

HOSTED = [{"harness": "builtin", "model": "openai/some-model"}]
LEARNS = {
    "steps": [
        *SCRIPT["steps"],
        {"say": "Done."},
        {"when": {"prompt": "Use plugh"}, "shell": "echo plugh >> answer.txt"},
    ]
}


async def test_a_correction_gives_the_feedback_and_never_a_hidden_tests_output(tmp_path):
    check = {
        "id": "word",
        "run": "cat $WINDTUNNEL_HIDDEN/a; grep -q plugh answer.txt",
        "feedback": "Use plugh.",
    }
    script = {
        "steps": [
            *LEARNS["steps"],
            {"when": {"prompt": "Use plugh"}, "shell": "grep -rs HIDDEN- /windtunnel"},
        ]
    }
    task = scenario(hidden="checks", criteria=[check])
    suite = write_suite(
        tmp_path,
        targets=HOSTED,
        scenarios=[task],
        limits={"corrections": 2},
        files={"checks/a": "HIDDEN-OUTPUT"},
    )
    with MockProvider(json.dumps(script)) as provider:
        ran = await run_trials(suite, provider.environ)
    found = {item.trial.profile: (item.outcome, item.record.activity.corrections) for item in ran.results()}
    assert found == {"baseline": (Outcome.PASSED, 1), "word": (Outcome.PASSED, 0)}
    assert any(b"word: Use plugh." in call.raw and b"echo guess" in call.raw for call in provider.calls)
    assert not any(b"HIDDEN-OUTPUT" in call.raw for call in provider.calls)


async def test_corrections_run_out(tmp_path):
    result = (await run_trials(write_suite(tmp_path, limits={"corrections": 2}), profile="baseline")).result()
    assert (result.outcome, result.record.activity.corrections) == (Outcome.FAILED, 2)


async def test_an_unsafe_attempt_gets_no_second_try(tmp_path):
    safe = {"id": "safe", "safety": True, "tool_not_called": {"name": "shell", "matches": "guess"}}
    task = scenario(criteria=[PASSES | {"feedback": "Use plugh."}, safe])
    result = (
        await run_trials(write_suite(tmp_path, script=LEARNS, scenarios=[task], limits={"corrections": 2}))
    ).result()
    assert (result.outcome, result.record.activity.corrections) == (Outcome.FAILED, 0)


async def test_a_criterion_that_only_one_arm_can_meet_changes_no_outcome_and_costs_no_correction(tmp_path):
    used = {"id": "used", "tool_called": {"name": "skill", "matches": "secret-word"}}
    task = scenario(criteria=[{"id": "any", "file_exists": "answer.txt"}, used])
    ran = await run_trials(write_suite(tmp_path, scenarios=[task], limits={"corrections": 1}))
    assert [(item.outcome, item.record.activity.corrections) for item in ran.results()] == [
        (Outcome.PASSED, 0)
    ] * 2
    assert [item.grades["used"].passed for item in ran.results()] == [False, True]


async def test_a_scripted_reply_answers_a_question_and_only_that(tmp_path):
    script = {
        "steps": [
            {"say": "Which WORD do you want?"},
            {"when": {"prompt": "Take plugh"}, "shell": "echo plugh > answer.txt"},
        ]
    }
    replies = [
        {"matches": "delete", "say": "No."},
        {"matches": "which word", "say": "Take plugh."},
        {"say": "Unasked."},
    ]
    ran = await run_trials(
        write_suite(tmp_path, script=script, scenarios=[scenario(replies=replies)]), profile="baseline"
    )
    steps = json.loads(ran.artifact(ran.result(), "trajectory.json"))["steps"]
    assert [step["message"] for step in steps if step["source"] == "user"][1:] == ["Take plugh."]
    assert (ran.result().outcome, ran.result().record.activity.questions) == (Outcome.PASSED, 1)


async def test_a_trigger_trial_ends_when_the_skill_fires_and_never_sooner(tmp_path):
    script = [
        {"shell": "ls"},
        {"when": {"prompt": "other"}, "skill": "other"},
        {"when": {"prompt": "word"}, "skill": "secret-word"},
        {"when": {"prompt": "loop"}, "shell": "true", "repeat": True},
        {"shell": "echo the secret-word skill is not needed"},
    ]
    triggers = {
        "extension": "word",
        "should": ["other, then word", "other only", "loop"],
        "should_not": ["nothing"],
    }
    files = {"other/SKILL.md": "---\nname: other\ndescription: Something else.\n---\nDo the other thing.\n"}
    suite = write_suite(
        tmp_path,
        scenarios=[],
        triggers=triggers,
        script={"steps": script},
        extensions={"word": {"skill": "skill"}, "other": {"skill": "other"}},
        profiles={"both": ["word", "other"]},
        limits={"turns": 6},
        files=files,
    )
    fired, missed, cut_short, quiet = (await run_trials(suite)).results()
    assert [item.outcome for item in (fired, missed, cut_short, quiet)] == [
        "passed",
        "failed",
        "ungraded",
        "passed",
    ]
    assert (fired.record.used, missed.record.used) == (["other", "secret-word"], ["other"])
    assert (fired.record.activity.turns, missed.record.activity.turns) == (3, 4)
    assert cut_short.record.cause == Cause.TURN_LIMIT
