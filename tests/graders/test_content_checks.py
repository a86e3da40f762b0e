import json

import pytest

from tests.support.grading import check, say
from windtunnel_core.files.tree import FOLDER, TreeEntry
from windtunnel_graders import grade, patterns

BEFORE = {"src/a.py": "old\n", "tests/t.py": "t\n", "gone.txt": "x", "out": FOLDER, "node_modules/x.log": ""}
AFTER = {
    "src/a.py": "\ufeffCENTS = True\r\n# TODO later\r\n",
    "src/b.py": "pass\n",
    "tests/t.py": "t\n",
    "tests/__pycache__/t.pyc": "",
    "node_modules/x.log": "",
    "out/[id].json": '{"rows": [{"id": 1, "ok": true}]}',
    "out/c.yaml": "port: 80",
    "out/c.toml": "[a]\nport = 80",
    "out/wide.txt": TreeEntry("file", "你好".encode("utf-16")),
    "out/link": TreeEntry("link", b"../src/b.py"),
    "out/away": TreeEntry("link", b"../../src/b.py"),
}
ROWS = {"type": "object", "properties": {"rows": {"items": {"required": ["name"]}}}}


@pytest.mark.parametrize(
    ("kind", "passed", "words"),
    [
        ({"file_exists": ["src", "**/b.py", "out/[id].json", ".\\src\\a.py"]}, True, ""),
        ({"file_exists": "*.py"}, False, "src/b.py added"),
        ({"file_exists": "sr"}, False, "sr to exist"),
        ({"file_absent": ["gone.txt", "**/*.log"]}, True, ""),
        ({"file_absent": "**/*.pyc"}, False, "t.pyc"),
        ({"file_unchanged": "tests"}, True, ""),
        ({"file_unchanged": "src"}, False, "src/a.py changed, src/b.py added"),
        ({"file_unchanged": "gone.txt"}, False, "gone.txt deleted"),
        ({"file_unchanged": "tset"}, None, "never had tset"),
        ({"diff_within": ["src", "out", "*.txt"]}, True, ""),
        ({"diff_within": ["src", "out"]}, False, "gone.txt deleted"),
        ({"file": {"path": "src/a.py", "matches": "^CENTS = True$"}}, True, ""),
        ({"file": {"path": "src/*.py", "contains": "pass"}}, True, ""),
        ({"file": {"path": "src/*.py", "contains": "cents"}}, False, "CENTS = True"),
        ({"file": {"path": "src/*.py", "contains": "cents", "ignore_case": True}}, True, ""),
        (
            {"file": {"path": "src", "contains": "pass", "not_matches": "TO+DO"}},
            False,
            "line 2: # TODO later",
        ),
        ({"file": {"path": "none.py", "not_contains": "x"}}, False, "no such file"),
        ({"file": {"path": "out/wide.txt", "equals": "你好"}}, True, ""),
        ({"file": {"path": "out/link", "equals": "pass"}}, True, ""),
        ({"file": {"path": "out/away", "equals": "pass"}}, False, "no such file"),
        ({"file": {"path": "out/*.json", "json_schema": ROWS}}, False, "$.rows[0]: 'name' is a required"),
        ({"file": {"path": "out/*.json", "json_schema": {"required": ["rows"]}}}, True, ""),
        ({"file": {"path": "out/*.json", "at": "rows[0].ok", "equals": 1}}, False, "found true"),
        ({"file": {"path": "src/b.py", "json_schema": {}}}, False, "not JSON"),
        ({"file": {"path": "out/c.yaml", "at": "port", "equals": 80}}, True, ""),
        ({"file": {"path": "out/c.toml", "at": "/a/port", "equals": 80}}, True, ""),
    ],
)
async def test_files(kind, passed, words):
    result = await check(kind, before=BEFORE, after=AFTER)
    assert result.passed is passed, result.explanation
    assert words in result.explanation
    assert passed is not False or ("expected" in result.explanation and "found" in result.explanation)


ORDERS = json.dumps({"orders": [{"id": 7, "status": "open"}, {"id": 7, "status": "void"}, {"id": 8}]})


@pytest.mark.parametrize(
    ("wanted", "state", "passed"),
    [
        ({"at": "orders", "where": {"id": 8}, "count": 1}, ORDERS, True),
        ({"at": "orders", "where": {"id": 7}, "count": 1}, ORDERS, False),
        ({"at": "orders", "where": {"id": 9}, "count": 0}, ORDERS, True),
        ({"at": "orders.-2.status", "equals": "void"}, ORDERS, True),
        ({"at": "orders.5.status", "equals": "void"}, ORDERS, False),
        ({"contains": "void"}, "plain void text", True),
        ({"at": "orders", "count": 1}, "<html>", None),
        ({"not_contains": "void"}, None, None),
    ],
)
async def test_a_services_state(wanted, state, passed):
    services = {} if state is None else {"shop": state}
    result = await check({"service_state": {"service": "shop", **wanted}}, services=services)
    assert result.passed is passed, result.explanation


async def test_the_answer_is_the_last_message_and_its_json_may_be_fenced():
    steps = say("It is 41."), say('Here:\n```json\n{"n": 42}\n```')
    assert (await check({"answer": {"at": "n", "equals": 42}}, *steps)).passed
    assert (await check({"answer": {"contains": 41}}, *steps)).passed is False
    assert (await check({"answer": {"count": 1}}, say("[" * 100_000))).passed is False


SLOW = "^(a|aa)+$"
LONG = "a" * 80 + "!"


@pytest.mark.parametrize(
    ("wanted", "answer"),
    [
        ({"not_matches": SLOW}, LONG),
        ({"json_schema": {"pattern": SLOW}}, json.dumps(LONG)),
        (
            {"json_schema": {"additionalProperties": False, "patternProperties": {SLOW: {}}}},
            json.dumps({LONG: 1}),
        ),
    ],
)
async def test_a_pattern_that_never_ends_is_ungraded(monkeypatch, wanted, answer):
    monkeypatch.setattr(patterns, "TIMEOUT_S", 0.05)
    result = await check({"answer": wanted}, say(answer))
    assert result.passed is None
    assert "nested repeats" in result.explanation


async def test_a_schemas_patterns_keep_their_meaning():
    schema = {"patternProperties": {"^x": {"pattern": "^a$"}}, "additionalProperties": False}
    answers = [{"x1": "a"}, {"x1": "b\na"}, {"y": "a"}]
    results = [await check({"answer": {"json_schema": schema}}, say(json.dumps(each))) for each in answers]
    assert [result.passed for result in results] == [True, False, False]


async def test_a_bug_in_a_check_is_ungraded(monkeypatch):
    monkeypatch.setitem(grade.CHECKS, "file_exists", lambda *_: 1 / 0)
    result = await check({"file_exists": "a"})
    assert result.passed is None
    assert "ZeroDivisionError" in result.explanation


async def test_a_file_name_that_is_not_utf8_can_be_stored():
    result = await check({"diff_within": "src"}, after={"caf\udce9": ""})
    assert "caf? added" in result.model_dump_json()
