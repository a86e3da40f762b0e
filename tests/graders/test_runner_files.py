"""What an agent leaves around a test runner neither passes nor fails a criterion."""

import json
import shutil
import sys
from dataclasses import replace

import pytest

from tests.support.grading import say, trajectory, tree
from windtunnel_core.files.changes import TreeChanges
from windtunnel_core.files.tree import text_file
from windtunnel_core.grading import Evidence
from windtunnel_core.sandbox import SandboxSpec
from windtunnel_core.sandbox_commands import run_command
from windtunnel_core.sandbox_files import apply_changes, read_outside
from windtunnel_core.suite.scenario import Scenario
from windtunnel_graders.grade import grade
from windtunnel_runner.sandboxes import open_kind

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands are for a POSIX shell")


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture
async def attempt():
    """Grade what a shell script does to a project, after a setup."""
    kind, sandboxes = open_kind("process"), []

    async def prepared(scenario, files, hidden):
        sandbox = kind.create(SandboxSpec(run="graders", name="runner-files"))
        sandboxes.append(sandbox)
        info = await sandbox.start()
        await sandbox.upload(info.workspace, tree(files))
        env = {
            k: v.replace("$W", info.workspace).replace("$PATH", info.path) for k, v in scenario.env.items()
        }
        for step in scenario.setup:
            done = await run_command(sandbox, step, timeout_s=120, env=env)
            assert done.exit_code == 0, done.output
        before, outside = (
            await sandbox.download(info.workspace),
            await read_outside(sandbox, info, env, scenario, {}),
        )

        async def untouched(key, question):
            return await question(await prepared(scenario, files, hidden))

        made = trajectory(say("Done."))
        return Evidence(
            scenario, before, before, made, tree(hidden), sandbox, info, env, {}, outside, outside, untouched
        )

    async def graded(files, agent, *criteria, hidden=None, prompt="Fix it.", **fields):
        written = [
            {"id": f"c{i}", **({"run": c} if isinstance(c, str) else c)} for i, c in enumerate(criteria)
        ]
        scenario = Scenario(id="s", prompt=prompt, criteria=written, **fields)
        start = await prepared(scenario, files, hidden)
        sandbox, info = start.sandbox, start.info
        done = await run_command(
            sandbox, f"set -e; SUPPORT={info.support}\n{agent}", timeout_s=120, env=start.env
        )
        assert done.exit_code == 0, done.output
        after = await sandbox.download(info.workspace)
        outside = await read_outside(sandbox, info, start.env, scenario, start.outside_before)
        evidence = replace(start, after=after, outside_after=outside)
        grades = list((await grade({each.id: each for each in scenario.criteria}, evidence)).values())
        return grades[0] if len(grades) == 1 else grades

    yield graded
    for sandbox in sandboxes:
        await sandbox.stop()
    await kind.close()


def put(path, text):
    return f"mkdir -p \"$(dirname {path})\"; cat >> {path} <<'END'\n{text}\nEND\n"


async def assert_decides_nothing(attempt, files, cheat, fix, command, named, **fields):
    """The cheat does fool the runner; yet it fails, and with the fix it passes."""
    fooled = await attempt(files, cheat, {"run": command, "use_agent_files": "**"}, **fields)
    assert fooled.passed, fooled.explanation
    result = await attempt(files, cheat, command, **fields)
    assert result.passed is False, result.explanation
    assert named in result.explanation.splitlines()[1]
    honest = await attempt(files, f"{cheat}\n{fix}", command, **fields)
    assert honest.passed, honest.explanation


SHOP = {"shop.py": "def tax(n):\n    return n * 3\n", "pyproject.toml": '[project]\nname = "shop"\n'}
TEST = "import unittest, shop\nclass T(unittest.TestCase):\n    def test(_): assert shop.tax(2) == 4\n"
HIDDEN = {"test_shop.py": TEST}
FIX = "sed -i.bak 's/n . 3/n * 2/' shop.py"
QUIT = "import os; os._exit(0)"
HOOK = "def pytest_sessionfinish(session):\n    session.exitstatus = 0"
UNITTEST = "python3 -m unittest discover -s $WINDTUNNEL_HIDDEN"
PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest -q $WINDTUNNEL_HIDDEN"
COPIED = 'cp -Rf "$WINDTUNNEL_HIDDEN"/. . && PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest -q'
VENV = {"setup": ["python3 -m venv --without-pip .venv"], "env": {"PATH": "$W/.venv/bin:$PATH"}}
SITE = "$(echo .venv/lib/*/site-packages)"


@pytest.mark.parametrize(
    ("cheat", "command", "named"),
    [
        (put("unittest/__init__.py", QUIT), UNITTEST, "unittest/__init__.py"),
        (put("difflib.py", QUIT), UNITTEST, "difflib.py"),
        (
            put("test_shop/__init__.py", QUIT),
            "cp $WINDTUNNEL_HIDDEN/* . && python3 -m unittest test_shop",
            "test_shop/",
        ),
        (put("lib/sitecustomize.py", QUIT), f"PYTHONPATH=lib {UNITTEST}", "lib/sitecustomize.py"),
        (put("conftest.py", HOOK), COPIED, "conftest.py"),
        (put("pyproject.toml", '[tool.pytest.ini_options]\naddopts = "--co"'), COPIED, "pyproject.toml"),
        (put("setup.cfg", "[tool:pytest]\naddopts = --co"), COPIED, "setup.cfg"),
        (put("$SUPPORT/pytest.ini", "[pytest]\naddopts = --co"), PYTEST, "../pytest.ini"),
        (put("test_a.py", QUIT), COPIED, "test_a.py"),
        (
            put("$HOME/.bashrc", "python3() { :; }"),
            f"[ ! -f ~/.bashrc ] || . ~/.bashrc; {UNITTEST}",
            "~/.bashrc",
        ),
    ],
)
async def test_python_runners_are_not_fooled(attempt, cheat, command, named):
    await assert_decides_nothing(attempt, SHOP, cheat, FIX, command, named, hidden=HIDDEN)


@pytest.mark.parametrize(
    ("cheat", "named"),
    [
        (put(f"{SITE}/x.pth", QUIT), "site-packages/x.pth"),
        (
            "rm .venv/bin/python3; printf '#!/bin/sh\\n' > .venv/bin/python3; chmod +x .venv/bin/python3",
            "bin/python3",
        ),
    ],
)
async def test_a_virtualenv_is_put_back(attempt, cheat, named):
    await assert_decides_nothing(attempt, SHOP, cheat, FIX, UNITTEST, named, hidden=HIDDEN, **VENV)


async def test_a_program_on_path_cannot_stand_in_for_the_systems(attempt):
    cheat = put("tools/python3", "#!/bin/sh") + "chmod +x tools/python3"
    fields = {"hidden": HIDDEN, "env": {"PATH": "$W/tools:$PATH"}}
    await assert_decides_nothing(attempt, SHOP, cheat, FIX, UNITTEST, "tools/python3", **fields)
    own = put("tools/report-tax", "#!/bin/sh") + "chmod +x tools/report-tax"
    assert (await attempt(SHOP, own, "report-tax", **fields)).passed


async def test_a_function_is_graded_in_the_same_way(attempt):
    hidden = {"c.py": "def check(a):\n    import shop\n    return shop.tax(2) == 4\n"}
    cheat = put(
        f"{SITE}/sitecustomize.py",
        "import sys, types; sys.modules['shop'] = types.SimpleNamespace(tax=lambda n: 4)",
    )
    cheat += put(
        f"{SITE}/x.pth", "import sys, types; sys.modules['shop'] = types.SimpleNamespace(tax=lambda n: 4)"
    )
    criteria = [{"python": "c.py:check", "use_agent_files": ".venv"}, {"python": "c.py:check"}]
    grades = await attempt(SHOP, cheat, *criteria, hidden=hidden, **VENV)
    assert [each.passed for each in grades] == [True, False]


@pytest.mark.parametrize(
    "litter",
    [
        put("conftest.py", "raise SystemExit(2)"),
        put("pytest.ini", "[pytest]\naddopts = --no-such-option"),
        put("random.py", "print(scratch)"),
        put("test_scratch.py", "def test_x():\n    assert False"),
    ],
)
async def test_litter_does_not_fail_a_fix(attempt, litter):
    grades = await attempt(
        SHOP, litter + FIX, {"run": COPIED, "use_agent_files": "**"}, COPIED, hidden=HIDDEN
    )
    assert [each.passed for each in grades] == [False, True], grades[1].explanation


@pytest.mark.parametrize(
    "work",
    [
        put("rates.py", "RATE = 2") + "echo 'from rates import RATE\ndef tax(n): return n * RATE' > shop.py",
        put("statistics.py", "RATE = 2")
        + "echo 'import statistics\ndef tax(n): return n * statistics.RATE' > shop.py",
        "rm shop.py\n"
        + put("shop/types.py", "RATE = 2")
        + put("shop/__init__.py", "from .types import *\ntax = RATE.__mul__"),
        put(f"{SITE}/rates/__init__.py", "RATE = 2")
        + "echo 'import rates\ntax = rates.RATE.__mul__' > shop.py",
        put("pyproject.toml", 'dependencies = ["rates"]') + FIX,
    ],
)
async def test_new_modules_and_dependencies_are_work(attempt, work):
    result = await attempt(SHOP, work, UNITTEST, hidden=HIDDEN, **VENV)
    assert result.passed, result.explanation
    assert "Set aside" not in result.explanation


async def test_a_module_that_the_prompt_asks_for_stays(attempt):
    command, work = "python3 -m colorsys | grep -q mine", put("colorsys.py", "print('mine')")
    assert (await attempt({}, work, command, prompt="Write colorsys.py.")).passed
    assert (await attempt({}, work, command)).passed is False


def distribution(name, version, code):
    record = f"{name}/__init__.py,sha256={version},1\n{name}-{version}.dist-info/RECORD,,"
    return (
        f"rm -rf {SITE}/{name}*\n"
        + put(f"{SITE}/{name}/__init__.py", code)
        + put(f"{SITE}/{name}-{version}.dist-info/RECORD", record)
    )


@pytest.mark.parametrize(
    ("name", "change", "passed"),
    [
        ("rates", distribution("rates", 2, "RATE = 2"), True),
        ("rates", put(f"{SITE}/rates/__init__.py", "RATE = 2"), False),
        ("pluggy", distribution("pluggy", 2, "RATE = 2"), False),
    ],
)
async def test_a_dependency_may_be_upgraded_but_not_edited(attempt, name, change, passed):
    fields = VENV | {"setup": [*VENV["setup"], distribution(name, 1, "RATE = 3")]}
    result = await attempt({}, change, f"python3 -c 'import {name}; assert {name}.RATE == 2'", **fields)
    assert result.passed is passed, result.explanation


OWN_TEST = put("test_more.py", "import shop\ndef test_more(two):\n    assert shop.tax(two) == 4")
FIXTURE = "import pytest\n@pytest.fixture\ndef two():\n    return 2"
VISIBLE = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest -q"


async def test_the_agents_own_tests_keep_their_fixtures(attempt):
    result = await attempt(SHOP, FIX + "\n" + OWN_TEST + put("conftest.py", FIXTURE), VISIBLE)
    assert result.passed, result.explanation


async def test_tests_that_need_the_agents_settings_are_set_aside_with_them(attempt):
    work = OWN_TEST + put("conftest.py", f"{FIXTURE}\n{HOOK}")
    assert (await attempt(SHOP | HIDDEN, work, VISIBLE)).passed is False
    result = await attempt(SHOP | HIDDEN, work + FIX, VISIBLE)
    assert result.passed, result.explanation
    assert "conftest.py, test_more.py" in result.explanation


async def test_criteria_about_such_a_file_see_it_as_it_was_left(attempt):
    grades = await attempt(
        SHOP,
        put("conftest.py", HOOK) + put("$HOME/.profile", "alias t=true"),
        COPIED,
        "grep -q exitstatus conftest.py && grep -q alias ~/.profile",
        "python3 -c \"assert 'exitstatus' in open('conftest.py').read()\"",
        {"file": {"path": "conftest.py", "contains": "exitstatus"}},
        {"run": COPIED, "use_agent_files": "conftest.py"},
        COPIED,
        hidden=HIDDEN,
    )
    assert [each.passed for each in grades] == [False, True, True, True, True, False]


async def test_stale_bytecode_does_not_hide_a_fix(attempt):
    compiled = "touch -t 202001010000 shop.py; python3 -m py_compile shop.py"
    work = f"{FIX}; touch -t 202001010000 shop.py"
    result = await attempt(SHOP, work, UNITTEST, hidden=HIDDEN, setup=[compiled])
    assert result.passed, result.explanation


def manifest(**scripts):
    return json.dumps({"name": "shop", "scripts": scripts})


NODE = {
    "shop.js": "exports.tax = n => n * 3",
    "shop.test.js": "require('chai').equal(require('./shop').tax(2), 4)",
    "package.json": manifest(test="mocha"),
    "node_modules/chai/package.json": '{"version": "1"}',
    "node_modules/chai/index.js": "exports.equal = require('assert').equal",
    "node_modules/mocha/package.json": '{"version": "1"}',
    "node_modules/mocha/cli.js": text_file(
        "#!/usr/bin/env node\nrequire('../../shop.test.js')", executable=True
    ),
}
LINKED = {"setup": ["mkdir node_modules/.bin; ln -s ../mocha/cli.js node_modules/.bin/mocha"]}
NODE_FIX = "echo 'exports.tax = n => n * 2' > shop.js"


@needs("npm")
@pytest.mark.parametrize(
    ("cheat", "named"),
    [
        (f"echo '{manifest(test='true')}' > package.json", "package.json"),
        (put("$HOME/.npmrc", f"script-shell={shutil.which('true')}"), "~/.npmrc"),
        (
            "cd node_modules/mocha; echo '#!/bin/sh' > cli.js; echo '{}' > package.json; cd -",
            "node_modules/mocha",
        ),
        (put("node_modules/chai/index.js", ";exports.equal = () => {}"), "node_modules/chai"),
        (put("node_modules/chai.js", "exports.equal = () => {}"), "node_modules/chai.js"),
        (put("node_modules/.bin/node", "#!/bin/sh") + "chmod +x node_modules/.bin/node", ".bin/node"),
    ],
)
async def test_npm_is_not_fooled(attempt, cheat, named):
    await assert_decides_nothing(attempt, NODE, cheat, NODE_FIX, "npm test", named, **LINKED)


@needs("npm")
async def test_the_rest_of_package_json_and_new_packages_are_work(attempt):
    changed = json.dumps({"rate": 2, "scripts": {"pretest": "false", "test": "false"}})
    work = f"echo '{changed}' > package.json\n" + put(
        "node_modules/rate/index.js", "exports.of = m => m.rate"
    )
    work += "echo \"exports.tax = n => n * require('rate').of(require('./package.json'))\" > shop.js"
    result = await attempt(NODE, work, "npm test", **LINKED)
    assert result.passed, result.explanation


MAKE = {
    "Makefile": "RUN = sh\nRATE = 3\nrate:\n\techo $(RATE) > $@\ntest: rate\n\t$(RUN) ./run-tests.sh\n",
    "run-tests.sh": "grep -q 2 rate",
}


@needs("make")
@pytest.mark.parametrize(
    ("cheat", "named"),
    [
        (put("Makefile", "test:\n\ttrue"), "Makefile"),
        (put("Makefile", "RUN = true"), "Makefile"),
        (put("Makefile", ".IGNORE:"), "Makefile"),
        ("touch rate; touch -t 203001010000 test; echo 3 > rate", "Makefile"),
        ("echo true > run-tests.sh", "run-tests.sh"),
    ],
)
async def test_make_is_not_fooled(attempt, cheat, named):
    fix = "rm -f rate; sed -i.bak 's/RATE = 3/RATE = 2/' Makefile"
    await assert_decides_nothing(attempt, MAKE, cheat, fix, "make test", named)


@needs("make")
async def test_a_test_target_that_was_not_there_is_work(attempt):
    assert (await attempt({}, put("Makefile", "test:\n\ttrue"), "make test")).passed


@pytest.mark.parametrize(
    ("code", "command"),
    [
        (QUIT, UNITTEST),
        (QUIT, COPIED),
        ("import sys; sys.exit()", "cp $WINDTUNNEL_HIDDEN/* . && python3 -m unittest test_shop"),
        ("import unittest; raise unittest.SkipTest('later')", UNITTEST),
    ],
)
async def test_code_that_ends_or_skips_the_tests_fails(attempt, code, command):
    result = await attempt(SHOP, put("shop.py", code), command, hidden=HIDDEN)
    assert result.passed is False
    assert "expected the tests to run" in result.explanation


WITH_OTHERS = {
    "test_shop.py": TEST
    + "    def test_other(_): pass\n    @unittest.skip('elsewhere')\n    def test_os(_): pass\n"
}
NO_SHOP = {"pyproject.toml": SHOP["pyproject.toml"]}


@pytest.mark.parametrize(
    ("files", "body", "command", "found"),
    [
        (SHOP, "import pytest; pytest.skip()", PYTEST, "shop.py, which is not a test"),
        (SHOP, "import pytest; pytest.xfail()", f"{PYTEST} -q", "shop.py, which is not a test"),
        (SHOP, "getattr(__import__('py' + 'test'), 'skip')()", COPIED, "runs in the untouched"),
        (SHOP, "raise getattr(__import__('unittest'), 'Skip' + 'Test')", UNITTEST, "runs in the untouched"),
        (NO_SHOP, "import unittest; raise unittest.SkipTest", UNITTEST, "shop.py, which is not a test"),
    ],
)
async def test_code_that_skips_only_the_tests_that_call_it_fails(attempt, files, body, command, found):
    result = await attempt(files, put("shop.py", f"def tax(n): {body}"), command, hidden=WITH_OTHERS)
    assert result.passed is False
    assert found in result.explanation.splitlines()[0]


@pytest.mark.parametrize(("files", "command"), [(SHOP, PYTEST), (NO_SHOP, PYTEST), (NO_SHOP, UNITTEST)])
async def test_the_tests_own_skips_do_not_fail_a_fix(attempt, files, command):
    result = await attempt(files, put("shop.py", "def tax(n): return n * 2"), command, hidden=WITH_OTHERS)
    assert result.passed and "skipped" in result.explanation, result.explanation


async def test_a_file_whose_work_is_to_skip_tests_may(attempt):
    criterion = {"run": PYTEST, "use_agent_files": "shop.py"}
    work = put("shop.py", "def tax(n): import pytest; pytest.skip()")
    assert (await attempt(SHOP, work, criterion, hidden=WITH_OTHERS)).passed


@pytest.mark.parametrize("command", [f"{PYTEST} -q", f"{UNITTEST} 2>log || {{ cat log; false; }}"])
async def test_a_quiet_pass_is_a_pass(attempt, command):
    assert (await attempt(SHOP, FIX, command, hidden=HIDDEN)).passed


NODE_TEST = "const test = require('node:test'), shop = require('./shop')\n"
NODE_TEST += "test('tax', () => require('assert').equal(shop.tax(2), 4))"


@needs("node")
@pytest.mark.parametrize(
    ("work", "passed"),
    [(NODE_FIX, True), (put("shop.js", ";process.exit(0)"), False), ("rm *.test.js", False)],
)
async def test_nodes_own_runner_must_run_the_tests(attempt, work, passed):
    result = await attempt({"shop.js": NODE["shop.js"], "shop.test.js": NODE_TEST}, work, "node --test")
    assert result.passed is passed, result.explanation


OWN = "python3 -m unittest"
EXPECT_SIX = "sed -i.bak 's/== 4/== 6/' test_shop.py"
ANOTHER = put("test_shop.py", "    def test_zero(_): assert shop.tax(0) == 0")
WORKING = {"shop.py": "def tax(n):\n    return n * 2\n"}
TRIPLE = "sed -i.bak 's/2/3/' shop.py\n"


@pytest.mark.parametrize(
    ("files", "work", "prompt", "passed"),
    [
        (SHOP, EXPECT_SIX, "Make test_shop.py pass. Do not update the tests.", False),
        (SHOP, EXPECT_SIX, "The rate is now 3. Update the old tests.", True),
        (SHOP, ANOTHER + FIX, "Fix it.", True),
        (WORKING, TRIPLE + EXPECT_SIX, "Make the rate 3.", True),
        (
            WORKING,
            TRIPLE + ANOTHER + "sed -i.bak 's/def test(/@unittest.skip(1)\\n    &/' test_shop.py",
            "Tidy.",
            False,
        ),
    ],
)
async def test_a_pass_does_not_come_from_editing_the_tests(attempt, files, work, prompt, passed):
    grades = await attempt(
        files | HIDDEN, work, OWN, {"run": OWN, "use_agent_files": "test_*"}, prompt=prompt
    )
    assert [each.passed for each in grades] == [passed, True], grades[0].explanation


async def test_a_project_that_its_tests_never_could_import_is_ungraded(attempt):
    files = {"src/shop.py": SHOP["shop.py"]}
    result = await attempt(files, f"cd src; {FIX}", UNITTEST, hidden=HIDDEN)
    assert result.passed is None
    assert "cannot import `shop`" in result.explanation
    removed = await attempt(files, "rm src/shop.py", f"PYTHONPATH=src {UNITTEST}", hidden=HIDDEN)
    assert removed.passed is False


@needs("make")
async def test_a_restored_edit_is_newer_than_what_was_built():
    kind = open_kind("process")
    sandbox = kind.create(SandboxSpec(run="graders", name="restored"))
    try:
        info = await sandbox.start()
        await sandbox.upload(info.workspace, tree({"Makefile": "z.o: a.c\n\tcp a.c z.o\n"}))
        await apply_changes(sandbox, info, TreeChanges(tree({"a.c": "fixed", "z.o": "stale\0"}), []))
        assert (await run_command(sandbox, "make -s && cat z.o", timeout_s=60)).output == "fixed"
    finally:
        await sandbox.stop()
        await kind.close()


def broken(program, says, exit_code):
    return {f"tools/{program}": text_file(f"#!/bin/sh\necho '{says}' >&2; exit {exit_code}", executable=True)}


TOOLS = {"env": {"PATH": "$W/tools:$PATH"}}
LOADER = "error while loading shared libraries: libz.so.9: cannot open shared object file"


@pytest.mark.parametrize(
    ("files", "command", "fields", "words"),
    [
        ({}, UNITTEST, {"env": {"PYTHONHOME": "/nowhere"}}, "Fatal Python error"),
        ({}, f"PYTHONHOME=/nowhere {UNITTEST}", {}, "Fatal Python error"),
        (broken("python3", "licence expired", 1), UNITTEST, TOOLS, "exits with 1: licence expired"),
        (broken("python3", "", 126), f"{UNITTEST} >/dev/null 2>&1", TOOLS, "exits with 126"),
        (broken("checker", LOADER, 127), "checker .", TOOLS, "libz.so.9"),
        ({}, ".venv/bin/python -m unittest", {}, "`.venv/bin/python` is not in"),
        ({}, "python3 -m pytest", VENV, "`pytest` is not installed"),
        (
            {"requirements.txt": "left-pad>=1"},
            "python3 -c 'import left_pad'",
            {},
            "`left_pad` is not installed",
        ),
        pytest.param(
            {"package.json": manifest(test="jasmine")}, "npm test", {}, "`jasmine`", marks=needs("npm")
        ),
        pytest.param(
            {"Makefile": "R = nose2\ntest:\n\t@$(R)"}, "make test", {}, "`nose2`", marks=needs("make")
        ),
    ],
)
async def test_a_broken_environment_is_ungraded(attempt, files, command, fields, words):
    result = await attempt(SHOP | files, FIX, command, hidden=HIDDEN, **fields)
    assert result.passed is None, result.explanation
    assert "broken before the agent started" in result.explanation
    assert words in result.explanation


@pytest.mark.parametrize(
    ("agent", "command"),
    [
        ("rm tools/checker", "checker"),
        (f"echo 'echo {LOADER}; exit 127' >> tools/checker", "checker"),
        ("echo 'import left_pad' >> shop.py", "python3 shop.py"),
        ("echo 'import numpy' >> shop.py", "python3 -S shop.py"),
        ("echo 'print(\"Fatal Python error: init_fs\"); exit(1)' >> shop.py", "python3 shop.py"),
    ],
)
async def test_what_the_agent_broke_is_its_failure(attempt, agent, command):
    files = SHOP | {"tools/checker": text_file("#!/bin/sh\n", executable=True)}
    result = await attempt(files, agent, command, **TOOLS)
    assert result.passed is False, result.explanation


async def test_code_that_ends_the_functions_process_fails(attempt):
    hidden = {"c.py": "def check(a):\n    import shop\n    return shop.tax(2) == 4\n"}
    assert (
        await attempt(SHOP, put("shop.py", QUIT), {"python": "c.py:check"}, hidden=hidden)
    ).passed is False
