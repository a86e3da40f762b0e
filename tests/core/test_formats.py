import codecs
import csv
import io
import json

import json5
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from windtunnel_core.errors import InputError
from windtunnel_core.formats.csv_file import SEPARATORS, CsvTable
from windtunnel_core.formats.json_file import MAX_LENIENT_CHARACTERS, outline_json, parse_json
from windtunnel_core.formats.text import decode_text
from windtunnel_core.formats.yaml_file import parse_yaml

AWKWARD = st.text("aé ,;:/*'\"\\[]{}\n", max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | AWKWARD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(AWKWARD, inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_text_decodes_by_its_byte_order_mark(mark, encoding):
    data = mark + "写\r\né\r🙂".encode(encoding)
    assert decode_text(data) == "写\né\n🙂"
    assert decode_text(data, keep_line_ends=True) == "写\r\né\r🙂"


def test_a_leading_nul_does_not_hide_a_files_text():
    assert "secret" in decode_text(b"\x80\0secret", "replace")


@settings(derandomize=True, max_examples=60)
@given(VALUES, st.booleans(), st.booleans())
def test_json_reads_the_same_in_strict_and_lenient_forms(value, quote_keys, trailing_commas):
    lenient = json5.dumps([value], indent=1, quote_keys=quote_keys, trailing_commas=trailing_commas)
    for text in (json.dumps([value]), lenient, f"// it's [ours\n{lenient} /* }} */"):
        assert parse_json(text, "a.json") == [value]
        assert len(outline_json(text, "a.json")) == 1


@settings(derandomize=True, max_examples=60)
@given(VALUES)
def test_strict_json_never_goes_to_the_slow_parser(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(json5, "loads")
        assert parse_json(json.dumps(value, indent=1), "a.json") == value
        with pytest.raises(ImportError):
            parse_json("[1,]", "a.json")


def test_long_json_must_be_strict():
    padding = " " * MAX_LENIENT_CHARACTERS
    assert parse_json(f"[1.10]{padding}", "a.json") == ["1.10"]
    with pytest.raises(InputError, match="past 64,000 characters, remove comments"):
        parse_json(f"[1,]{padding}", "a.json")


def test_each_top_level_json_value_is_located():
    text = '/* a\n*/ {"a": [1,\n{b: 2}]}\n{"c\\n": 3}'
    first, second = outline_json(text, "a.jsonl")
    assert first.lines == {(): 2, ("a",): 2, ("a", 0): 2, ("a", 1): 3, ("a", 1, "b"): 3}
    assert (text[second.start :], second.lines) == ('{"c\\n": 3}', {(): 4, ("c\n",): 4})


@pytest.mark.parametrize("item", ["TODO:", "::1", ":8080", "Really ?", "(?:a)", "http://a:1/?b=c"])
def test_a_yaml_list_in_brackets_may_hold_colons_and_question_marks(item):
    assert parse_yaml(f'{{"a":[{item}, b]}}', "a.yaml").data == {"a": [item, "b"]}


@settings(derandomize=True, max_examples=60)
@given(st.lists(st.lists(AWKWARD.map("x{}".format), min_size=2, max_size=2)), st.sampled_from(SEPARATORS))
def test_a_table_reads_back_as_it_was_written_below_a_title(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows([["Id, name; all"], ["Id", "Mark"]])
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows([*rows, ["id", "mark"]])
    lines = io.StringIO(text.getvalue()).readlines()
    table = CsvTable.find("a.csv", lines, {"id", "mark"}, str.lower)
    assert [cells for _, cells in table.rows()] == rows
    assert all(lines[line - 1].lstrip('"').startswith("x") for line, _ in table.rows())
