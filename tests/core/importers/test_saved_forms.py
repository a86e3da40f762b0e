import codecs
import json

import pytest

from tests.support.suites import write_files
from windtunnel_core.errors import InputError
from windtunnel_core.importers.convert import import_file

ROWS = [
    {"query": "Tidy 写, please", "should_trigger": True},
    {"query": "Plan a trip", "should_trigger": False},
]
CLEAN = json.dumps(ROWS, indent=1, ensure_ascii=False)
LINES = "\n".join(map(json.dumps, ROWS))
TABLE = 'query,should_trigger\n"Tidy 写, please",true\nPlan a trip,false\n'


def read(folder, name, content):
    write_files(folder, {name: content})
    return import_file(folder / name, folder)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.json", CLEAN),
        ("t.json", codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode()),
        ("t.json", CLEAN.encode("utf-16")),
        ("t.json", "// it's [ours\n" + CLEAN.replace("false", "false, /* { */")),
        ("t.json", CLEAN.replace("query", "Prompt").replace("should_trigger", "shouldTrigger")),
        ("t.json", CLEAN.replace("true", '"YES"').replace("false", "0")),
        ("t.json", f'{{"Test Cases": {CLEAN}}}'),
        ("t.json", {"Should-Trigger": "Tidy 写, please", "should not trigger": [{"prompt": "Plan a trip"}]}),
        ("t.json", f"```json\n{CLEAN}\n```\n"),
        ("t.csv", TABLE.replace("should_trigger", "expected")),
        ("t.json", LINES),
        ("t.jsonl", LINES.replace("\n", "\n\n") + "\n"),
        (
            "t.txt",
            "- {query: 'Tidy 写, please', should_trigger: yes}\n- {query: Plan a trip, should_trigger: No}",
        ),
        ("t.csv", TABLE),
        ("t.txt", TABLE),
        ("t.csv", "[Draft] triggers;\n\nQuery;Should Trigger?\nTidy 写, please;TRUE\n;\nPlan a trip ; no\n"),
        ("t.tsv", "should_trigger\tshould_not_trigger\nTidy 写, please\tPlan a trip\n".encode("utf-16")),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, content):
    found = read(tmp_path, name, content)
    assert found.fields == {"triggers": {"should": ["Tidy 写, please"], "should_not": ["Plan a trip"]}}
    assert found.notes == []


@pytest.mark.parametrize(
    ("name", "content", "line", "what"),
    [
        ("t.json", "", 1, "it is empty"),
        ("t.json", '{"skill_name": "a", "evals": []}', 1, "it is empty"),
        ("t.csv", "query,should_trigger\n", 1, "it is empty"),
        ("t.json", '{"name": "a package"}', 1, "no list of cases"),
        ("t.json", CLEAN.replace("false", '"maybe"'), 8, "neither true nor false"),
        ("t.json", CLEAN.replace('"query": "Plan', '"qeury": "Plan'), 6, "no prompt"),
        ("t.json", CLEAN.replace('"should_trigger": false', '"Query": "b"'), 8, "the same field as `query`"),
        ("t.json", CLEAN.replace("Plan a trip", "Tidy 写, please"), 6, "line 2 says the opposite"),
        ("t.json", CLEAN.replace('trip",', 'trip"'), 8, "not valid JSON"),
        ("t.json", CLEAN.replace("写", "é").encode("latin-1"), 3, "not UTF-8"),
        ("t.jsonl", LINES.replace("false", "fals"), 2, "not valid JSON"),
        ("t.csv", TABLE.replace('"', ""), 2, "3 cells"),
        ("t.csv", TABLE.replace("false", ""), 3, "does not say whether"),
        ("t.csv", "a,b\n1,2\n", 1, "no row names"),
        ("t.json", CLEAN.replace("写", "\\ud800"), 3, "half of a surrogate pair"),
        pytest.param("t.jsonl", "{query: 'a',}\n" * 9000, 1, "not valid JSON", id="too long to be lenient"),
        pytest.param("t.json", "[" * 100_000, 1, "nests more than 32", id="deep"),
        pytest.param("t.json", "[" + "1," * 40_000 + "1]", 1, "more than 30,000 values", id="many"),
        pytest.param("t.json", " " * (3 << 20), None, "larger than 2 MiB", id="large"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_line_and_cause(tmp_path, name, content, line, what):
    with pytest.raises(InputError) as refusal:
        read(tmp_path, name, content)
    problem = refusal.value.problems[0]
    assert what in problem.what
    assert (problem.file, problem.line) == (str(tmp_path / name), line)
