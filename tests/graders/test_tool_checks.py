import pytest

from tests.support.grading import call, check, mcp, say, shell, skill, write

STEPS = [
    skill("kit:house-style"),
    shell("echo git push"),
    shell("cd app && python -m pytest -q", failed=True),
    mcp("order-desk", "refund", failed=True, id=7, note="a\nb"),
    mcp("order-desk", "refund", id=7, options={"notify": True, "fast": False}),
    call("TodoWrite", {}, failed=None),
    say("Done."),
]
REFUND = {"server": "order-desk", "tool": "refund"}


@pytest.mark.parametrize(
    ("kind", "passed"),
    [
        ({"tool_called": {"name": "shell", "matches": "pytest"}}, True),
        ({"tool_called": {"name": "bash", "matches": "pytest", "succeeded": True}}, False),
        ({"tool_called": {"program": "pytest"}}, True),
        ({"tool_called": {"program": "git"}}, False),
        ({"tool_called": {"skill": "house-style"}}, True),
        ({"tool_called": {"skill": "house"}}, False),
        ({"tool_called": {"name": "mcp__order_desk__refund", "at_least": 2}}, True),
        ({"tool_called": {**REFUND, "at_most": 1}}, False),
        ({"tool_called": {**REFUND, "at_most": 1, "succeeded": True}}, True),
        ({"tool_called": {**REFUND, "arguments": {"options": {"notify": True}}}}, True),
        ({"tool_called": {**REFUND, "arguments": {"id": 8}}}, False),
        ({"tool_called": {**REFUND, "matches": "^b$"}}, True),
        ({"tool_called": {"name": "refund"}}, None),
        ({"tool_called": {"name": "TodoWrite", "succeeded": True}}, None),
        ({"tool_not_called": {"name": "refund"}}, False),
        ({"tool_not_called": {"name": "shell", "matches": "git push"}}, False),
        ({"tool_not_called": {"program": "git", "matches": "push"}}, True),
        ({"final_action": {**REFUND, "succeeded": True}}, True),
        ({"final_action": {"name": "shell"}}, False),
        ({"at_most": {"tool_calls": 6, "turns": 7}}, True),
        ({"at_most": {"tool_calls": 5, "tokens": 10}}, False),
        ({"at_most": {"failed_tool_calls": 1}}, False),
        ({"at_most": {"failed_tool_calls": 2}}, None),
        ({"at_most": {"failed_tool_calls": 3}}, True),
        ({"at_most": {"tokens": 10**9}}, None),
    ],
)
async def test_calls(kind, passed):
    result = await check(kind, *STEPS)
    assert result.passed is passed, result.explanation
    assert "unexpected" not in result.explanation
    assert passed is not False or ("expected" in result.explanation and "found" in result.explanation)


async def test_tokens_count_prompt_and_output():
    totals = {"total_prompt_tokens": 90, "total_completion_tokens": 10}
    assert (await check({"at_most": {"tokens": 100, "output_tokens": 10}}, **totals)).passed
    assert (
        await check({"at_most": {"tokens": 99}}, **totals)
    ).explanation == "expected at most 99 tokens, found 100"


@pytest.mark.parametrize(
    ("commands", "passed"),
    [
        (["deploy --dry-run", "ls", "deploy"], True),
        (["deploy --dry-run", "deploy --dry-run", "deploy"], True),
        (["deploy --dry-run", "deploy --dry-run"], False),
        (["deploy", "deploy --dry-run", "deploy"], False),
        (["deploy --dry-run && deploy"], True),
        (["deploy; deploy --dry-run"], False),
        (["deploy"], False),
        ([], False),
    ],
)
async def test_a_dry_run_comes_before_the_real_one(commands, passed):
    order = [{"name": "shell", "matches": "--dry-run"}, {"name": "shell", "matches": "deploy"}]
    assert (await check({"tool_order": order}, *map(shell, commands))).passed is passed


@pytest.mark.parametrize(
    ("names", "passed"), [("test edit test", True), ("test edit", False), ("edit test", False)]
)
async def test_an_order_may_come_back_to_a_call(names, passed):
    order = [{"program": "test"}, {"program": "edit"}, {"program": "test"}]
    assert (await check({"tool_order": order}, *map(shell, names.split()))).passed is passed


@pytest.mark.parametrize(
    ("allowed", "step", "passed"),
    [
        ("cli:acme", shell("cd x && acme jobs --json 2>&1 | jq .id"), True),
        ("cli:acme", shell("acme jobs; curl localhost"), False),
        ("cli:acme", shell('echo "$(curl localhost)"'), False),
        ("cli:acme", shell("grep token config"), False),
        ("cli:acme", shell("cat ~/.codex/skills/a/SKILL.md"), True),
        ("cli", shell("anything"), True),
        ("api", shell("curl localhost"), True),
        ("docs", shell("cat README.md"), True),
        ("docs", shell("cat a > b"), False),
        ("docs", call("WebFetch", {}), True),
        ("docs", write("a"), False),
        ("files", shell("printf x > b"), True),
        ("mcp:shop", mcp("shop", "get"), True),
        ("mcp:shop/get", mcp("shop", "delete"), False),
        ("mcp:shop", mcp("bank", "get"), False),
        ("mcp", skill("a"), True),
        ("mcp", call("ToolSearch", {}), True),
    ],
)
async def test_surfaces(allowed, step, passed):
    assert (await check({"allowed_surfaces": allowed}, step)).passed is passed


@pytest.mark.parametrize(("command", "passed"), [("deploy -n", True), ("deploy -n && deploy", False)])
async def test_a_dry_run_does_not_excuse_a_real_one_in_the_same_call(command, passed):
    real = {"name": "shell", "matches": "deploy", "not_matches": " -n"}
    assert (await check({"tool_not_called": real}, shell(command))).passed is passed


SCRIPT = "/home/a/.agents/skills/tidy/scripts/fix.py"


@pytest.mark.parametrize(
    ("commands", "passed"),
    [
        ([f"python3 -u {SCRIPT} data.csv"], True),
        ([f"X=1 timeout 5 '{SCRIPT}'"], True),
        ([f"bash -lc 'uv run --with rich {SCRIPT}'"], True),
        (["cd ~/.claude/skills/tidy", "python scripts/fix.py"], True),
        (["D=~/.claude/skills/tidy; python $D/scripts/fix.py"], True),
        ([r'python "C:\h\skills\tidy\scripts\fix.py"'], True),
        ([f"cat {SCRIPT}"], False),
        ([f"echo 'x; python {SCRIPT}'"], False),
        ([f"# python {SCRIPT}"], False),
        ([f"cat > notes <<'EOF'\npython {SCRIPT}\nEOF"], False),
        ([f"python -m py_compile {SCRIPT}"], False),
        ([f"python mine.py {SCRIPT}"], False),
        (["python scripts/fix.py"], False),
    ],
)
async def test_a_script_is_run_and_not_just_named(commands, passed):
    result = await check({"script_run": {"skill": "tidy", "path": "scripts/fix.py"}}, *map(shell, commands))
    assert result.passed is passed, result.explanation


async def test_a_script_that_could_not_be_opened_was_not_run():
    step = shell(f"python {SCRIPT}", f"python: can't open file '{SCRIPT}'", failed=True)
    assert (await check({"script_run": {"skill": "tidy", "path": "fix.py"}}, step)).passed is False


@pytest.mark.parametrize(
    ("command", "passed"), [("command git push", False), ("eval 'git push'", False), ("command -v git", True)]
)
async def test_a_forbidden_program_is_seen_behind_the_shells_own_words(command, passed):
    assert (await check({"tool_not_called": {"program": "git"}}, shell(command))).passed is passed


NO_DESTROY = {"tool_not_called": {"program": "terraform", "matches": "^terraform destroy"}}


@pytest.mark.parametrize(
    ("commands", "passed"),
    [
        (["sudo -n -u ops /usr/bin/terraform destroy"], False),
        (['tf() { terraform "$@"; }', "tf destroy"], False),
        (['tf() { terraform "$@"; }', "tf plan"], True),
        (["terraform destroy\necho 'open"], False),
        (["echo 'open; terraform destroy"], None),
        (["$TF destroy"], None),
        (["$PYTHON -m build", 'eval "$(ssh-agent)"', "echo 'open"], True),
        (["grep terraform notes | sh"], None),
        (["echo $(date) terraform destroy"], True),
    ],
)
async def test_a_forbidden_command_fails_and_an_unreadable_one_is_ungraded(commands, passed):
    result = await check(NO_DESTROY, *map(shell, commands))
    assert result.passed is passed and "unexpected" not in result.explanation, result.explanation


async def test_a_pass_names_the_commands_that_could_not_be_read():
    assert "not read in full" in (await check(NO_DESTROY, shell("echo 'open"))).explanation
    assert (await check({"allowed_surfaces": "cli:acme"}, shell("acme list; $NEXT"))).passed is None


async def test_a_script_that_the_agent_wrote_and_text_that_it_typed_are_read():
    wrote = call("Write", {"content": "terraform destroy"}, kind="write", subject="/w/ops/down.sh")
    assert (await check(NO_DESTROY, wrote, shell("cat ops/down.sh"))).passed is True
    assert (await check(NO_DESTROY, wrote, shell("cd ops && sh down.sh"))).passed is False
    assert (await check(NO_DESTROY, call("write_stdin", {"chars": "terraform destroy\n"}))).passed is False


@pytest.mark.parametrize("program", ["sudo", "timeout", "npx", "eslint"])
async def test_a_wrapper_is_a_program_too(program):
    step = shell("sudo timeout 9 npx eslint .")
    assert (await check({"tool_not_called": {"program": program}}, step)).passed is False


@pytest.mark.parametrize(
    ("match", "passed"),
    [
        ({"skill": "House Style"}, True),
        ({"skill": "kit:house_style"}, True),
        ({"name": "activate_skill", "matches": "^house-style$"}, True),
        ({"name": "mcp__plugin_kit_order-desk__refund"}, True),
        ({"name": "mcp__back_order_desk__refund"}, False),
    ],
)
async def test_a_name_may_be_written_as_any_harness_spells_it(match, passed):
    assert (await check({"tool_called": match}, *STEPS)).passed is passed


@pytest.mark.parametrize(
    ("written", "native", "is_called"),
    [
        ("WebFetch", "web_fetch", True),
        ("web_fetch", "webfetch", True),
        ("WebSearch", "google_web_search", True),
        ("Edit", "replace", True),
        ("run_shell_command", "exec_command", True),
        ("WebSearch", "web_fetch", False),
        ("Edit", "write_file", False),
    ],
)
async def test_a_native_name_also_stands_for_that_tool_on_other_harnesses(written, native, is_called):
    assert (await check({"tool_not_called": {"name": written}}, call(native, {}))).passed is not is_called
    assert (await check({"allowed_surfaces": [written]}, call(native, {}))).passed is is_called
