"""Every call keeps its own result, whatever ids the provider and the harness give it."""

from dataclasses import replace
from itertools import count
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from windtunnel_core.call_matching import CallIds
from windtunnel_core.conversation import Exchange, Message, Reply, Request, ToolCall
from windtunnel_core.extensions.loadout import Loadout
from windtunnel_runner.harnesses.base import HarnessContext
from windtunnel_runner.harnesses.cli import CallReports


def context_of(exchanges):
    return HarnessContext(None, Loadout(), None, None, SimpleNamespace(exchanges=exchanges), {}, {})


def exchange(history, *calls):
    return Exchange(Request("m", list(history)), Reply("", calls), "m", 0, 0)


def bash(call_id, command):
    return ToolCall(call_id, "bash", {"command": command})


def answered(*pairs):
    results = (Message("tool", text, call_id=call.id) for call, text in pairs)
    return [Message("assistant", "", tuple(call for call, _ in pairs)), *results]


def results(exchanges):
    return [made.result and made.result.text for made in context_of(exchanges).tool_calls()]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    replies=st.lists(
        st.tuples(st.integers(0, 2), st.lists(st.sampled_from("abc"), min_size=1, max_size=3)), max_size=8
    ),
    ids=st.sampled_from(["unique", "by place", "constant", "none"]),
    renames=st.booleans(),
    splits=st.booleans(),
)
def test_calls_keep_their_results_in_interleaved_conversations(replies, ids, renames, splits):
    """A harness may give calls new ids, and may file the calls of one reply as several turns."""
    histories, exchanges, expected, numbers = {}, [], [], count()
    for agent, commands in replies:
        history = histories.setdefault(agent, [Message("user", f"Task {agent}")])
        calls = []
        for place, command in enumerate(commands):
            given_id = {"unique": f"u{next(numbers)}", "by place": f"c{place}", "constant": "c", "none": ""}
            calls.append(bash(given_id[ids], f"{command} {agent}"))
        exchanges.append(exchange(history, *calls))
        copies = [replace(call, id=f"own{next(numbers)}") if renames else call for call in calls]
        pairs = [(copy, f"result {next(numbers)}") for copy in copies]
        expected += [text for _, text in pairs]
        for turn in [[pair] for pair in pairs] if splits else [pairs]:
            history += answered(*turn)
    assert results(exchanges + [exchange(history) for history in histories.values()]) == expected


@settings(derandomize=True)
@given(st.lists(st.sampled_from(["", "call", "a", "a#2", "a#3", "call#2"])))
def test_no_two_calls_get_one_id(given_ids):
    ids = CallIds()
    assert len({ids.next(bash(each, "ls")) for each in given_ids}) == len(given_ids)


def test_a_request_that_is_sent_again_answers_nothing():
    call = bash("0", "make")
    history = answered((call, "failed"))
    assert results([exchange([], call), exchange(history, call), exchange(history)]) == ["failed", None]


def test_results_in_another_order_go_by_their_ids():
    first, second = bash("x", "date"), bash("y", "date")
    asked, one, two = answered((first, "1"), (second, "2"))
    assert results([exchange([], first, second), exchange([asked, two, one])]) == ["1", "2"]


def test_a_result_is_found_after_the_history_was_compacted():
    old, new = bash("0", "ls"), bash("0", "pwd")
    exchanges = [exchange([], old), exchange(answered((old, "a.txt")), new)]
    assert results([*exchanges, exchange(answered((new, "/src")))]) == ["a.txt", "/src"]


def test_calls_whose_arguments_the_harness_rewrote_may_have_equal_results():
    calls, history, exchanges = [bash("0", "touch a"), bash("0", "touch b")], [], []
    for call in calls:
        exchanges.append(exchange(history, call))
        history += answered((replace(call, arguments=call.arguments | {"timeout": 5}), "ok"))
    assert results([*exchanges, exchange(history)]) == ["ok", "ok"]


def test_a_report_passes_over_a_call_that_the_cli_skipped():
    context, reports = context_of([exchange([], bash("0", word)) for word in "abc"]), CallReports()
    for word, failed in (("a", False), ("c", True)):
        reports.started("0", {"command": word})
        reports.ended("0", failed=failed)
    reports.apply(context)
    assert context.call_failed == {"0": False, "0#3": True}


def test_calls_that_run_at_once_under_one_id_are_told_apart_by_their_results():
    slow, quick = bash("0", "slow"), bash("0", "quick")
    context = context_of([exchange([], slow, quick), exchange(answered((slow, "fine"), (quick, "broken")))])
    reports = CallReports()
    for call in (slow, quick):
        reports.started("0", call.arguments)
    reports.ended("0", failed=True, result="broken")
    reports.ended("0", failed=False, result="fine")
    reports.apply(context)
    assert context.call_failed == {"0": False, "0#2": True}
