import json

import pytest

from tests.provider import Fault, MockProvider
from tests.support.attempts import needs_bubblewrap, run_trials
from tests.support.provider_errors import ERRORS, Canned, canned_provider
from tests.support.suites import SCRIPT, SKILL, scenario, write_suite
from windtunnel_core.files.changes import TreeChanges
from windtunnel_core.outcomes import Cause, Outcome
from windtunnel_runner.gateway.provider_errors import ErrorKind

HOSTED = [{"harness": "builtin", "model": "openai/some-model"}]


def steps(*actions):
    return {"steps": list(actions)}


async def test_the_record_says_what_the_wire_showed(tmp_path):
    with MockProvider(json.dumps(SCRIPT)) as provider:
        ran = await run_trials(write_suite(tmp_path, targets=HOSTED), provider.environ)
    without, with_skill = ran.result("baseline"), ran.result("word")
    assert (without.outcome, with_skill.outcome) == (Outcome.FAILED, Outcome.PASSED)
    (exposure,) = with_skill.record.extensions
    assert (exposure.listing, exposure.selected, exposure.supplied) == ("full", True, False)
    activity = with_skill.record.activity
    assert (activity.turns, activity.tool_calls, activity.failed_tool_calls) == (3, 2, 0)
    assert activity.usage + without.record.activity.usage == provider.usage
    assert not with_skill.record.simulated


async def test_the_trajectory_is_atif(tmp_path):
    ran = await run_trials(write_suite(tmp_path), profile="word")
    result = ran.result("word")
    trajectory = json.loads(ran.artifact(result, "trajectory.json"))
    assert [(step["step_id"], step["source"]) for step in trajectory["steps"]] == list(
        enumerate(["system", "user", "agent", "agent", "agent"], 1)
    )
    load = trajectory["steps"][2]
    assert load["observation"]["results"][0]["source_call_id"] == load["tool_calls"][0]["tool_call_id"]
    assert trajectory["final_metrics"]["total_prompt_tokens"] == result.record.activity.usage.prompt
    assert trajectory["extra"]["simulated"]


async def test_the_diff_starts_after_setup_and_install_and_ends_before_the_criteria(tmp_path):
    task = scenario(
        workspace="project", setup=["echo made > setup.txt"], criteria=[{"id": "c", "run": "touch late"}]
    )
    suite = write_suite(
        tmp_path,
        extensions={"rules": {"instructions": "rules.md"}},
        scenarios=[task],
        script=steps({"shell": "echo two >> kept.txt; rm -r old"}),
        files={
            "rules.md": "Be careful with every file.",
            "project/kept.txt": "one\n",
            "project/old/a": "a\n",
        },
    )
    ran = await run_trials(suite, profile="rules")
    changes = TreeChanges.unpacked(ran.artifact(ran.result("rules"), "changes.tar.gz"))
    assert (list(changes.written), changes.deleted) == (["kept.txt"], ["old"])
    assert b" one\n+two\n" in ran.artifact(ran.result("rules"), "diff.patch")


async def test_instructions_follow_the_projects_own_which_stay_in_both_arms(tmp_path):
    files = {"rules.md": "The extension's rule.", "project/AGENTS.md": "The project's own rule."}
    suite = write_suite(
        tmp_path,
        extensions={"rules": {"instructions": "rules.md"}},
        targets=HOSTED,
        scenarios=[scenario(workspace="project")],
        files=files,
    )
    with MockProvider() as provider:
        ran = await run_trials(suite, provider.environ)
    shorter, longer = sorted(call.request.messages[0].text for call in provider.calls)
    assert shorter.endswith("The project's own rule.")
    assert longer == f"{shorter}\n\nThe extension's rule.\n"
    assert ran.result("rules").record.extensions[0].supplied


async def test_a_timeout_after_real_work_is_a_failure(tmp_path):
    script = steps({"shell": "echo plugh > answer.txt; sleep 600"})
    result = (await run_trials(write_suite(tmp_path, script=script, limits={"timeout_s": 5}))).result()
    assert (result.outcome, result.record.cause) == (Outcome.FAILED, Cause.TIMEOUT)


async def test_running_out_of_turns_is_a_failure(tmp_path):
    script = steps({"shell": "echo plugh > answer.txt", "repeat": True})
    result = (await run_trials(write_suite(tmp_path, script=script, limits={"turns": 3}))).result()
    assert (result.outcome, result.record.cause, result.record.activity.turns) == (
        "failed",
        Cause.TURN_LIMIT,
        3,
    )
    assert result.grades["word"].passed


@pytest.mark.parametrize("faults", [{1: Fault(stall_s=600)}, {2: Fault(stall_s=600)}, {2: Fault(status=401)}])
async def test_a_provider_that_stalls_or_refuses_is_not_held_against_the_agent(tmp_path, faults):
    suite = write_suite(tmp_path, targets=HOSTED, limits={"timeout_s": 6})
    with MockProvider(json.dumps(SCRIPT), faults=faults) as provider:
        result = (await run_trials(suite, provider.environ, profile="baseline")).result()
    assert (result.outcome, result.grades) == (Outcome.INFRA_ERROR, {})


def stopping(reason):
    return Canned(body={"choices": [{"message": {"content": "I was about to"}, "finish_reason": reason}]})


@pytest.mark.parametrize(
    ("answer", "cause", "counts", "steps"),
    [
        (stopping("length"), Cause.FINISHED, (1, 0), [("cut_short", "length")]),
        (stopping("content_filter"), Cause.CONTENT_REFUSED, (0, 1), [("refused", "content_filter")]),
        (ERRORS[ErrorKind.CONTENT_REFUSED]["azure"], Cause.CONTENT_REFUSED, (0, 1), []),
    ],
)
async def test_a_refusal_fails_the_arm_and_each_step_says_why_it_stopped(
    tmp_path, answer, cause, counts, steps
):
    suite = write_suite(
        tmp_path, targets=HOSTED, scenarios=[scenario(criteria=[{"id": "any", "run": "true"}])]
    )
    async with canned_provider(answer) as (url, _):
        ran = await run_trials(suite, {"OPENAI_BASE_URL": url}, profile="word")
    result = ran.result("word")
    assert (result.record.cause, result.grades["any"].passed) == (cause, True)
    assert result.outcome == (Outcome.PASSED if cause == Cause.FINISHED else Outcome.FAILED)
    assert (result.record.activity.replies_cut_short, result.record.activity.replies_refused) == counts
    stored = json.loads(ran.artifact(result, "trajectory.json"))["steps"]
    said = [step["extra"] for step in stored if step["source"] == "agent"]
    assert [(extra["stop_reason"], extra["finish_reason"]) for extra in said] == steps
    (exposure,) = result.record.extensions
    assert (exposure.listing, exposure.selected) == ("full", None)


async def test_waiting_for_a_throttled_provider_is_off_the_agents_clock(tmp_path):
    suite = write_suite(tmp_path, targets=HOSTED, limits={"timeout_s": 6}, scenarios=[scenario(criteria=[])])
    with MockProvider(faults={1: Fault(status=429, retry_after=7)}) as provider:
        record = (await run_trials(suite, provider.environ, profile="baseline")).result().record
    assert record.cause == Cause.FINISHED
    assert record.activity.waited_s >= 7


async def test_usage_is_unknown_when_one_call_does_not_report_it(tmp_path):
    with MockProvider(json.dumps(SCRIPT), faults={2: Fault(no_usage=True)}) as provider:
        ran = await run_trials(write_suite(tmp_path, targets=HOSTED), provider.environ, profile="baseline")
    record = ran.result().record
    assert record.activity.usage is None
    assert (record.spend.tokens, record.spend.unmetered_calls) == (provider.usage.total, 1)


async def test_a_failed_setup_is_an_infrastructure_error_with_its_output(tmp_path):
    result = (
        await run_trials(write_suite(tmp_path, scenarios=[scenario(setup=["echo oh no; exit 7"])]))
    ).result()
    assert (result.outcome, result.record.cause) == (Outcome.INFRA_ERROR, Cause.SETUP_FAILED)
    assert "exited with 7: oh no" in result.record.detail


@needs_bubblewrap
@pytest.mark.parametrize(
    ("more", "copies"), [("true", 1), ("sleep 600 > /dev/null 2>&1 &", 4), ("chmod 400 stamp", 4)]
)
async def test_a_setup_runs_once_unless_a_copy_would_differ(tmp_path, more, copies):
    setup = ["od -An -N8 -tx1 /dev/urandom | tee stamp > ~/stamp", more]
    suite = write_suite(
        tmp_path, scenarios=[scenario(setup=setup)], repeats=2, script=steps({"shell": "cat stamp ~/stamp"})
    )
    ran = await run_trials(suite)
    stamps = [ran.tool_output(result).splitlines() for result in ran.results()]
    assert all(first == second for first, second in stamps)
    assert len({first for first, _ in stamps}) == copies


async def test_a_scenarios_variables_reach_setup_agent_and_criteria(tmp_path):
    check = {"id": "c", "run": 'test "$(cat a b)" = "$V$V"'}
    task = scenario(env={"V": "a b'中"}, setup=['printf %s "$V" > a'], criteria=[check])
    ran = await run_trials(
        write_suite(tmp_path, scenarios=[task], script=steps({"shell": 'printf %s "$V" > b'}))
    )
    assert ran.result().outcome == Outcome.PASSED


async def test_a_baseline_that_was_shown_the_skill_is_invalid(tmp_path):
    # A skill's own folder would be left out of the workspace, but the project's notes are not.
    files = {"project/NOTES.md": f"Pasted:\n{SKILL}"}
    script = steps({"shell": "cat NOTES.md"}, *SCRIPT["steps"])
    ran = await run_trials(
        write_suite(tmp_path, scenarios=[scenario(workspace="project")], files=files, script=script)
    )
    assert (ran.result("baseline").outcome, ran.result("word").outcome) == (Outcome.INVALID, Outcome.PASSED)


async def test_an_old_revision_with_the_same_name_is_a_valid_baseline(tmp_path):
    suite = write_suite(
        tmp_path,
        extensions={"old": {"skill": "old"}, "new": {"skill": "skill"}},
        profiles={"baseline": ["old"], "new": ["new"]},
        files={"old/SKILL.md": SKILL.replace("plugh", "xyzzy")},
    )
    ran = await run_trials(suite)
    assert (ran.result("baseline").outcome, ran.result("new").outcome) == (Outcome.FAILED, Outcome.PASSED)
