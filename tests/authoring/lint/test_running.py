import shutil

import pytest

from tests.support.checking import as_json
from tests.support.linting import found, linted, rules, statuses
from tests.support.suites import ROOT, scenario, write_suite
from windtunnel_authoring.lint.command import lint_suite
from windtunnel_core.errors import InputError
from windtunnel_runner.sandboxes.local.bubblewrap import bubblewrap_problem

EXAMPLE = ROOT / "examples" / "support-agent"
SHOP = """#!/bin/sh
case $1 in
  --help) echo 'Usage: shop [--json-lines] list' ;;
  list) echo Loading >&2; echo '{"orders": [{"id": 1}]}' ;;
  *) echo Loading >&2; echo '{"error": {"code": "unknown"}}' >&2; exit 2 ;;
esac
"""
CLI = {"extensions": {"shop": {"bin": "bin"}}}
isolated = pytest.mark.skipif(bool(bubblewrap_problem()), reason="it needs bubblewrap")


def test_a_cli_is_held_to_its_help_json_and_errors(tmp_path):
    cases = [
        ({"help": "shop --help", "mentions": ["list", "--json-lines"]}, []),
        ({"help": "shop --help", "mentions": "--json"}, ["cli-help"]),
        ({"help": "true"}, ["cli-help"]),
        ({"help": "shop --help >&2"}, ["cli-help-stream"]),
        ({"help": "shop --help; exit 1"}, ["cli-exit"]),
        ({"help": r"printf '\033[1mUsage'"}, ["cli-colour"]),
        ({"help": "no-such-program --help"}, ["cli-run"]),
        ({"output": "shop list", "fields": "orders.0.id", "matches_schema": "list.json"}, []),
        ({"output": "shop list", "fields": "total"}, ["cli-json"]),
        ({"output": "shop list 2>&1"}, ["cli-json"]),
        ({"output": "echo NaN"}, ["cli-json"]),
        ({"output": """echo '{"orders": [{}]}'""", "matches_schema": "list.json"}, ["cli-json"]),
        ({"error": "shop what"}, []),
        ({"error": "shop what", "fields": "error.message"}, ["cli-error"]),
        ({"error": "shop what || true"}, ["cli-exit"]),
        ({"error": "shop list; exit 1"}, ["cli-error"]),
        (
            {"error": "echo 'Traceback (most recent call last):' >&2; exit 1"},
            ["cli-stack-trace", "cli-error"],
        ),
    ]
    files = {
        "bin/shop": SHOP,
        "list.json": {"properties": {"orders": {"items": {"$ref": "order.json"}}}},
        "order.json": {"required": ["id"]},
    }
    report = linted(tmp_path, files, commands=[check for check, _ in cases], **CLI)
    assert report.complete
    assert [status == "ok" for status in statuses(report)[1:]] == [not expected for _, expected in cases]
    assert rules(report) == [rule for _, expected in cases for rule in expected]


def test_a_command_that_hangs_fails_and_one_that_floods_is_not_checked(tmp_path):
    assert rules(linted(tmp_path, commands=[{"help": "sleep 600"}], timeout_s=0.2)) == ["cli-run"]
    assert statuses(linted(tmp_path, commands=[{"output": "yes"}])) == ["not_checked"]


def test_only_examples_that_were_opted_in_are_run_in_order_until_one_fails(tmp_path):
    blocks = [
        ("sh", "cp seed made"),
        ("sh norun", "exit 1"),
        ("js", "throw 1"),
        ("python", "assert open('made').read() == 'x'"),
        ("sh", "cat absent\ntrue"),
        ("sh", "true"),
    ]
    text = "".join(f"```{language}\n{code}\n```\n" for language, code in blocks)
    files = {"a.md": text, "b.md": text, "start/seed": "x"}
    report = linted(
        tmp_path, files, docs=["*.md", {"path": "a.md", "run": ["sh", "python"]}], workspace="start"
    )
    assert found(report) == [("a.md", 13, "example-run")]
    assert "absent" in report.findings[0].what
    assert ([item.line for item in report.not_checked], statuses(report)) == ([17], ["failed", "ok"])
    assert not (tmp_path / "start/made").exists()


def test_a_setup_that_fails_is_an_error_and_passes_nothing(tmp_path):
    report = linted(tmp_path, commands=[{"help": "echo a"}, {"help": "echo b"}], setup=["exit 3"])
    assert (rules(report), statuses(report)) == (["setup"], ["failed", "not_checked"])


@pytest.mark.parametrize("options", [{"run": False}, {"offline": True}])
def test_nothing_starts_that_the_flags_forbid(tmp_path, options):
    mark = tmp_path / "ran"
    report = linted(tmp_path, commands=[{"help": f"touch {mark}"}], options=options | {"sandbox": "process"})
    assert statuses(report) == ["not_checked"] and not mark.exists()


@isolated
def test_commands_start_as_a_scenario_does_and_see_neither_the_suite_nor_a_key(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")
    check = {
        "help": f'cat note && test ! -e {tmp_path}/windtunnel.yaml -a -z "$OPENAI_API_KEY"',
        "mentions": "hi",
    }
    scenarios = [scenario(files={"seed": {"text": "hi"}}, setup=["cp seed note"])]
    write_suite(tmp_path, scenarios=scenarios, lint={"scenario": "one", "commands": [check]})
    assert statuses(lint_suite(tmp_path, sandbox="local"))[-1] == "ok"


def test_a_secret_that_a_command_prints_is_redacted(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "dummy-token-of-the-shop")
    extensions = {"shop": {"bin": "bin", "secrets": ["SHOP_TOKEN"]}}
    commands = [{"output": "echo token $SHOP_TOKEN"}]
    report = linted(tmp_path, {"bin/shop": SHOP}, extensions=extensions, commands=commands)
    assert "token [" in report.findings[0].what
    assert "dummy-token" not in report.model_dump_json()


def test_two_versions_of_one_program_need_a_choice(tmp_path):
    extensions = {"v1": {"bin": "bin"}, "v2": {"bin": "bin"}}
    with pytest.raises(InputError, match="both v1 and v2 have the program shop"):
        linted(tmp_path, {"bin/shop": SHOP}, extensions=extensions, commands=[{"help": "shop --help"}])


def test_the_example_is_clean_until_its_servers_are_broken(tmp_path):
    assert {item["status"] for item in as_json("lint", EXAMPLE, "--strict")["surfaces"]} == {"ok"}
    copy = shutil.copytree(EXAMPLE, tmp_path / "copy")
    first = (copy / "server/v1.py").read_text(encoding="utf-8")
    (copy / "server/v1.py").write_text(first.replace("Creates a refund.", ""), encoding="utf-8")
    (copy / "server/v2.py").write_text("raise SystemExit('no database')", encoding="utf-8")
    report = lint_suite(copy)
    assert found(report) == [("v1.json", 1, "tool-description"), ("v2.json", 1, "mcp-start")]
    assert "no database" in report.findings[1].what
