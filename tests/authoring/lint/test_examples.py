import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.linting import found, linted, statuses
from windtunnel_authoring.lint.examples import examples_in, lint_syntax
from windtunnel_authoring.lint.findings import SurfaceLog


def page(language, code):
    return f"# Use\n\n```{language}\n{code}\n```\n"


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("json", '// a.json\n{"url": "http://a"} /* why */\n{"b": 1}'),
        ("json", '"scripts": {"test": "jest"},'),
        ("jsonc", "{a: 1,}"),
        ("YAML title=a.yaml", "a: !Ref b\n---\na: 2"),
        ("toml", "[a]\nb = 1"),
        ("python", "def refund(\n    order: int,\n) -> None:"),
        ("python", "    await go()\n    print('\\d')"),
        ("python", ">>> for a in b:\n...     print(a)\nnot Python at all\n>>> 1"),
        ("sh", "tool get <order id> --to <file>\ncat <<EOF\nit's\nEOF"),
        ("console", "$ tool \\\n  --all\nIt's done (1"),
        ("json nolint", "{"),
        ("text", "{"),
    ],
)
def test_examples_as_manuals_write_them_pass(tmp_path, language, code):
    assert statuses(linted(tmp_path, {"a.md": page(language, code)}, docs="a.md")) == ["ok"]


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("json", '{"a": 1\n"b": 2}'),
        ("yaml", "a: 1\nb: c: d"),
        ("toml", "a = 1\nb = yes"),
        ("py", "a = 1\nprint a"),
        ("pycon", "Python 3\n>>> print a"),
        ("bash", "ls\nfi"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_mistake_is_found_on_its_line_of_the_page(tmp_path, language, code, encoding):
    files = {"docs/a/b.md": page(language, code).replace("\n", "\r\n").encode(encoding)}
    assert found(linted(tmp_path, files, docs="docs/**/*.md")) == [("b.md", 5, "example-syntax")]


def test_an_abridged_example_is_neither_wrong_nor_passed(tmp_path):
    text = page("json", '{"a": 1, ...}') + page("toml", "a = 1\n# or\na = 2")
    text += "<!--\n```json\n{\n```\n-->\n"
    report = linted(tmp_path, {"a.md": text}, docs="a.md")
    assert (found(report), [item.line for item in report.not_checked]) == ([], [4, 8])


@settings(derandomize=True, max_examples=150)
@given(
    st.sampled_from(["json", "json5", "yaml", "toml", "python"]),
    st.lists(st.sampled_from([*"{}[]\"':,=\\\n\t #%&*!a1\0é", ">>> ", "/*", "- "])).map("".join),
)
def test_whatever_a_block_holds_its_finding_lies_inside_it(language, code):
    notes, text = SurfaceLog("docs", "a.md"), page(language, code)
    for example in examples_in(text):
        lint_syntax(example, notes)
    assert all(3 < item.line < text.count("\n") for item in notes.findings)
