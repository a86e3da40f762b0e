import codecs
import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.suites import EXAMPLE, ROOT, SKILL, write_files
from windtunnel_authoring.lint.command import load_for_lint
from windtunnel_core.errors import InputError
from windtunnel_core.formats import yaml_file
from windtunnel_core.formats.yaml_file import parse_yaml, read_yaml
from windtunnel_core.importers.convert import import_file
from windtunnel_core.suite_file import load_suite
from windtunnel_runner.prepare_suite import prepare

GOOD = """\
extensions:
  word: {skill: skill}
targets:
  - {harness: builtin, model: openai/gpt-5.5}
repeats: 5
scenarios:
  - id: one
    prompt: 写 answer.txt 🙂
    criteria:
      - {id: ok, run: test -f answer.txt}
"""


def prepared(folder, text):
    write_files(folder, {"windtunnel.yaml": text, "skill/SKILL.md": SKILL})
    return prepare(load_suite(folder), None).plan


@pytest.mark.parametrize(
    ("old", "new", "line", "what", "fix"),
    [
        ("repeats:", "repeat:", 5, "repeat: unknown field", "did you mean `repeats`?"),
        ("    criteria:", "    Criterias:", 9, "scenarios[0].Criterias: unknown field", "`criteria`"),
        ("repeats: 5", "Limits: {Timeout-S: -1}", 5, "limits.timeout_s", "greater than 0"),
        ("repeats: 5", "repeats: 5\nRepeats: 6", 6, "`repeats` is given twice", "remove"),
        ("id: one", "id: one\n    holdout: maybe", 8, "wrong type", "true or false"),
        ("repeats: 5", "repeats: five", 5, "wrong type: found 'five'", "a whole number"),
        ("repeats: 5", "repeats: true", 5, "wrong type", "a whole number"),
        ("repeats: 5", "repeats: 0", 5, "0 is not allowed", "greater than or equal to 1"),
        ("repeats: 5", "repeats: 999999999", 5, "trials", "stay within"),
        ("repeats: 5", "repeats: 5\nrepeats: 6", 6, "already on line 5", "remove"),
        ("repeats: 5", "limits: {timeout_s: -1}", 5, "limits.timeout_s", "greater than 0"),
        ("repeats: 5", "profiles: {baseline: [], b: [wrod]}", 5, "no extension 'wrod'", "`word`"),
        ("repeats: 5", "profiles: {a: [], b: [word]}", 5, "no profile 'baseline'", "`baseline: []`"),
        ("skill: skill", "skill: skil", 2, "skil does not exist", "did you mean `skill`?"),
        ("skill: skill", "skill: .", 2, "has no SKILL.md", "./skill"),
        ("skill: skill", "skill: skill, instructions: a.md", 2, "both", "exactly one"),
        ("builtin", "claude", 4, "claude", "claude-code"),
        (", model: openai/gpt-5.5", "", 4, "targets[0].model: this field is required", "add `model:`"),
        ("openai/gpt-5.5", "scripted/gone.yaml", 4, "gone.yaml does not exist", "paths start at"),
        (
            "repeats: 5",
            "  - {harness: builtin, model: openai/b}",
            5,
            "duplicate id 'builtin'",
            "its own `id`",
        ),
        (
            "answer.txt}\n",
            "answer.txt}\n  - {id: one, prompt: again}\n",
            11,
            "duplicate id 'one'",
            "own `id`",
        ),
        ("answer.txt}\n", "answer.txt}\n      - {id: ok, run: ls}\n", 11, "duplicate id 'ok'", "own `id`"),
        ("test -f answer.txt", "sh $WINDTUNNEL_HIDDEN/t.sh", 9, "uses the hidden files", "add `hidden:`"),
        ("test -f answer.txt", "echo this, and that", 10, "unknown field", "put it in quotes"),
        ("repeats: 5", "judge: openai/gpt-5.5", 5, "wrong type", "{model: …}"),
        ("id: one", "id: ../one", 7, "not a usable name", "letters"),
        ("id: one", "id: one\n    workspace: gone", 8, "gone does not exist", "paths start at"),
        ("id: one", "id: one\n    hidden: gone", 8, "gone does not exist", "paths start at"),
        (
            "id: one",
            "id: one\n    workspace: {git: skill}",
            8,
            "workspace.rev: this field is required",
            "rev",
        ),
        ("id: one", "id: one\n    network: {alow: [a.example]}", 8, "network.alow: unknown field", "`allow`"),
        ("id: one", "id: one\n    network: closed", 8, "'closed' is not allowed", "'none' or 'open'"),
        ("id: one", "id: one\n    setup: make", 8, "wrong type", "a list"),
        ("    prompt", "\tprompt", 8, "not valid YAML", "indent with spaces"),
        ("repeats: 5", "repeats: !!python/object/apply:os.getpid []", 5, "means nothing here", "remove it"),
        ("repeats: 5", "a: " + "[" * 5000, 5, "nests more than", "flatten"),
    ],
)
def test_a_mistake_is_given_with_its_file_line_and_fix(tmp_path, old, new, line, what, fix):
    with pytest.raises(InputError) as refusal:
        prepared(tmp_path, GOOD.replace(old, new))
    (problem,) = [problem for problem in refusal.value.problems if what in problem.what]
    assert (problem.file, problem.line) == (str(tmp_path / "windtunnel.yaml"), line)
    assert fix in problem.fix


def test_a_forbidden_tool_that_no_harness_may_have_gets_a_warning(tmp_path):
    for name, warned in (("shel", True), ("shell", False), ("Bash", False)):
        plan = prepared(
            tmp_path, GOOD.replace("run: test -f answer.txt", f"tool_not_called: {{name: {name}}}")
        )
        assert any("always passes" in warning for warning in plan.warnings) == warned


def test_aliases_that_would_fill_the_memory_are_refused():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    with pytest.raises(InputError, match="aliases expanded"):
        parse_yaml("\n".join(["a0: &a0 x", *levels]), "suite")


def test_a_huge_file_is_refused_unread(tmp_path):
    with pytest.raises(InputError, match="larger than 2 MiB"):
        prepared(tmp_path, GOOD + "#" * yaml_file.MAX_BYTES)


@pytest.mark.parametrize("text", ["", "# nothing\n", "- a list\n", "just words"])
def test_a_file_that_is_no_suite_says_what_one_needs(tmp_path, text):
    with pytest.raises(InputError, match="needs `extensions:`"):
        prepared(tmp_path, text)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + GOOD.encode(),
        GOOD.replace("\n", "\r\n").encode(),
        GOOD.encode("utf-16"),
        f"---\n{GOOD}...\n".encode(),
        GOOD.replace("skill: skill", r"skill: .\skill").encode(),
    ],
)
def test_a_suite_gives_the_same_trials_however_it_was_saved(tmp_path, saved):
    assert list(prepared(tmp_path, saved).blocks()) == list(prepared(tmp_path, GOOD).blocks())


def test_fields_read_alike_in_any_case_and_spelling_and_the_users_own_names_stay(tmp_path):
    clean = """\
extensions: {Word-One: {skill: skill}}
profiles: {baseline: [], With-It: [Word-One]}
targets: [{harness: builtin, model: openai/gpt-5.5, params: {Top-P: 1, Model: {Base-Url: x}}}]
limits: {timeout_s: 9}
decision: {stop_early: true}
scenarios:
  - id: One
    prompt: Go
    reuse_setup: false
    env: {Prompt: "no"}
    criteria:
      - {id: a, safety: true, answer: {json_schema: {properties: {Ignore-Case: {minLength: 1}}}}}
      - {id: b, tool_called: {name: shell, arguments: {Not-Matches: 1}, at_most: 2}}
"""
    typed = clean.replace(": true", ": Yes").replace(": false", ": NO").replace('"no"', "no")
    for key in ("extensions", "skill", "profiles", "targets", "harness", "scenarios", "id", "env", "params"):
        typed = typed.replace(f"{key}:", f"{key.title()}:")
    for key in ("timeout_s", "stop_early", "json_schema", "tool_called"):
        typed = typed.replace(key, key.replace("_", "-").upper())
    suite = prepared(tmp_path, typed.replace("at_most", "atMost")).suite
    assert suite == prepared(tmp_path, clean).suite
    assert suite.targets[0].params == {"Top-P": 1, "Model": {"Base-Url": "x"}}
    assert (list(suite.arms), suite.scenarios[0].env) == (["baseline", "With-It"], {"Prompt": "no"})
    assert suite.scenarios[0].criteria[1].tool_called.arguments == {"Not-Matches": 1}


def test_text_that_looks_like_a_number_keeps_its_spelling(tmp_path):
    plan = prepared(tmp_path, GOOD.replace("id: one", "id: 1.10\n    env: {A: 007, B: 3.10, C: true, D: no}"))
    assert plan.scenarios["1.10"].env == {"A": "007", "B": "3.10", "C": "true", "D": "no"}


def test_questions_and_urls_need_no_quotes_in_brackets():
    data = parse_yaml("a: é🙂\nb: [Is it 中?, Why? Because.]\nc: {url: http://host:80/v1?a=b}", "file").data
    assert (data["b"], data["c"]) == (["Is it 中?", "Why? Because."], {"url": "http://host:80/v1?a=b"})


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(10**9), 10**9)
    | st.text(st.characters(categories=["L", "N", "P"])),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.text("abc", min_size=1), inner, max_size=4)
    ),
    max_leaves=12,
)


@given(JSON)
def test_json_reads_as_the_same_yaml(value):
    assert parse_yaml(json.dumps(value, ensure_ascii=False, indent=1), "file").data == value


@given(st.text("ab:-[]{}&*!|>#\"',?%<1. \n\t", max_size=30))
def test_any_text_is_read_or_refused_with_a_line(text):
    try:
        assert parse_yaml(text, "file").line(()) >= 1
    except InputError as error:
        assert error.problems[0].line >= 1


def test_the_published_schema_accepts_the_example_and_refuses_an_unknown_field():
    schema = json.loads((ROOT / "docs" / "windtunnel.schema.json").read_text(encoding="utf-8"))
    example = read_yaml(EXAMPLE / "windtunnel.yaml").data
    jsonschema.validate(example, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(example | {"repeat": 3}, schema)


@pytest.mark.parametrize(
    ("read", "name"),
    [
        *((read, name) for read in (load_suite, load_for_lint) for name in ("SKILL.md", "evals.json", ".")),
        *((lambda path: import_file(path, path.parent), name) for name in ("SKILL.md", ".")),
    ],
)
def test_a_skill_given_in_place_of_another_file_points_to_init(tmp_path, name, read):
    write_files(tmp_path, {"SKILL.md": SKILL, "evals.json": '{"evals": [{"prompt": "Hi"}]}'})
    with pytest.raises(InputError, match="windtunnel init"):
        read(tmp_path / name)
