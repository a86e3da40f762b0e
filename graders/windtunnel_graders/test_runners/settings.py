"""Restore the settings of test runners and linters: whole files, and their sections of shared files."""

import ast
import json
import posixpath
import re
import tomllib
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any

import tomlkit

from windtunnel_core import sandbox_files
from windtunnel_core.files.tree import TreeEntry
from windtunnel_graders.test_runners import makefile
from windtunnel_graders.test_runners.attempt_files import AttemptFiles, Resets
from windtunnel_graders.test_runners.command_trace import PACKAGE_MANAGERS, CommandTrace, json_object

_PYTEST_NAME = re.compile(
    r"pytest_\w*|collect_ignore\w*|tmp_?(?:path|dir)\w*|cap(?:sys|fd|log)\w*|monkeypatch|request|pytestconfig"
    r"|recwarn|cache|mocker|event_loop\w*|anyio_backend|__\w+__"
)
HOOK_MODULES = frozenset({"sitecustomize", "usercustomize"})
INTERPRETER = re.compile(r"python[\d.]*|node|ruby|java|perl|php|(?:ba|da|z)?sh|env|rustc")

# These also configure a build, so they count only where the runner that loads them is used.
_LOADED_BY = {"vitest": ("vite.config.*",), "jest": ("babel.config.*", ".babelrc*", "__mocks__/*")}
_PYPROJECT = """tool.pytest tool.coverage tool.tox tool.mypy tool.pyright tool.ruff tool.pylint
    tool.black tool.isort tool.flake8 tool.hatch.envs tool.pdm.scripts tool.poe
    project.entry-points.pytest11"""
_CARGO = "test lib.test lib.harness lib.doctest package.autotests profile.test lints"
_PACKAGE_JSON = "jest mocha ava tap c8 nyc eslintConfig eslintIgnore prettier"
_BUILD_SCRIPT = re.compile(r"(?:pre|post)?(?:build|compile|bundle|generate|start|dev|serve)\b")
_INI_SECTION = re.compile(
    r"^\[(?:tool:pytest|pytest|pytest11|coverage:|tox:|testenv|mypy|flake8|pylint|isort|pycodestyle)"
    r"[^\n]*\n?(?:(?!\[)[^\n]*\n?)*",
    re.M,
)
_MAVEN = re.compile(
    r"<plugin>(?:(?!</plugin>).){0,400}?maven-(?:surefire|failsafe)-plugin.*?</plugin>"
    r"|<(skipTests|skipITs|maven\.test\.[\w.]+|testFailureIgnore|testSourceDirectory)>[^<]*</\1>",
    re.S,
)
_GRADLE = re.compile(
    r"^(?:tasks\.)?(?:test\b|named\W+(?:Test\W+)?test\b|withType\W+Test\b)(?:[^\n]*\{[ \t]*\n.*?^\}|[^\n]*)",
    re.M | re.S,
)
_GO_HOOK = re.compile(r"^func (?:TestMain|init)\((?:[^\n]*\}[ \t]*$|.*?^\})", re.M | re.S)


@dataclass(frozen=True)
class Toolchain:
    """The test runners of one language, and the files that they read."""

    runners: frozenset[str]
    settings: tuple[str, ...]
    """Patterns for the end of a path. These files are put back whole."""
    shared: tuple[str, ...] = ()
    """Files of which only the runners' sections are put back."""

    def reads(self, path: str) -> bool:
        """Whether the file holds settings of these runners."""
        return _ends_with(path, (*self.settings, *self.shared))


def _toolchain(runners: str, settings: str, shared: str = "") -> Toolchain:
    return Toolchain(frozenset(runners.split()), tuple(settings.split()), tuple(shared.split()))


PYTHON = _toolchain(
    "pytest py.test unittest nose2 tox nox coverage mypy pyright ruff flake8 pylint black isort",
    """conftest.py pytest.ini .pytest.ini pytest.toml .pytest.toml tox.ini tox.toml noxfile.py .coveragerc
    unittest.cfg nose2.cfg mypy.ini .mypy.ini pyrightconfig.json ruff.toml .ruff.toml .flake8 .pylintrc
    pylintrc .isort.cfg runtests.py run_tests.py sitecustomize.py usercustomize.py""",
    "pyproject.toml setup.cfg entry_points.txt",
)
JAVASCRIPT = _toolchain(
    "npm yarn pnpm bun deno jest vitest mocha ava tap jasmine karma playwright c8 nyc eslint prettier biome",
    """.npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs bunfig.toml jest.config.* jest.setup.* jest-setup.*
    setupTests.* jest-preset.* vitest.config.* vitest.workspace.* vitest.setup.* .mocharc* mocha.opts
    ava.config.* .taprc .pnp.cjs
    jasmine.json jasmine.mjs karma.conf.* playwright.config.* .nycrc* .c8rc* .eslintrc* .eslintignore
    eslint.config.* .prettierrc* .prettierignore prettier.config.* biome.json test/setup.* tests/setup.*""",
    "package.json",
)
MAKE = _toolchain("make", "", "GNUmakefile makefile Makefile *.mk")
TOOLCHAINS = (
    PYTHON,
    JAVASCRIPT,
    MAKE,
    _toolchain("go gotestsum golangci-lint", "go.work .golangci.*", "*_test.go"),
    _toolchain("cargo", ".cargo/config .cargo/config.toml .config/nextest.toml clippy.toml", "Cargo.toml"),
    _toolchain(
        "mvn mvnw gradle gradlew",
        "mvnw gradlew .mvn/*.config .mvn/extensions.xml *-wrapper.jar *-wrapper.properties junit-platform.*",
        "pom.xml build.gradle build.gradle.kts",
    ),
    _toolchain("rspec rake bundle rubocop", ".rspec .rspec-local spec_helper.rb test_helper.rb .rubocop.yml"),
    _toolchain("phpunit composer", "phpunit.xml phpunit.xml.dist phpunit.dist.xml vendor/bin/phpunit"),
    _toolchain("dotnet", "*.runsettings xunit.runner.json Directory.Build.rsp"),
    _toolchain("ctest", "CTestCustom.cmake"),
)
RUNNERS = frozenset(name for toolchain in TOOLCHAINS for name in toolchain.runners)
RUNNER_MODULES = PYTHON.runners | {"_pytest", "pluggy", "iniconfig", "py", "doctest", "xdist"}
_SHARED = tuple(pattern for toolchain in TOOLCHAINS for pattern in toolchain.shared)


def settings_resets(files: AttemptFiles, trace: CommandTrace) -> Resets:
    """Put back the settings that the agent added, changed or deleted."""
    whole = [pattern for toolchain in TOOLCHAINS for pattern in toolchain.settings]
    whole += [pattern for runner, own in _LOADED_BY.items() if runner in trace.programs for pattern in own]
    # Where the agent is to start a project, its package.json and all that it refers to are the work.
    starts_project = trace.programs & PACKAGE_MANAGERS and not any(
        posixpath.basename(path) == "package.json" for path in files.before
    )
    resets: Resets = {}
    for path in files.changed:
        if path.startswith("/") and any(
            sandbox_files.pattern_covers(each, path[1:]) for each in sandbox_files.STARTUP_FILES
        ):
            resets[path] = files.before.get(path)
    for path in files.source_changes:
        name = posixpath.basename(path)
        if path.startswith("/") or (starts_project and not PYTHON.reads(path)):
            continue
        if name == "conftest.py" and _only_adds_fixtures(path, files):
            continue
        is_test_script = path in trace.scripts and makefile.CHECK_NAME.search(name)
        if is_test_script or _ends_with(path, whole):
            resets[path] = files.before.get(path)
        elif _ends_with(path, _SHARED):
            entry = _with_old_sections(path, files)
            if entry != files.after.get(path):
                resets[path] = entry
    return resets | dict(_makefiles_outdated_by_a_new_file(files))


def without_new_sections(old: str, new: str) -> str:
    """An INI file with the runners' sections as they were."""
    return _with_old_matches(_INI_SECTION, old, new)


def _with_old_sections(path: str, files: AttemptFiles) -> TreeEntry | None:
    """The agent's version of a shared file, with the runners' sections as they were."""
    name, old, new = posixpath.basename(path), files.old_text(path), files.new_text(path)
    as_left = files.after.get(path)
    if name.endswith("_test.go"):
        return as_left if _GO_HOOK.findall(old) == _GO_HOOK.findall(new) else files.before.get(path)
    if name in makefile.MAKEFILE_NAMES and not old:  # make may prefer it to the project's
        siblings = (posixpath.join(posixpath.dirname(path), other) for other in makefile.MAKEFILE_NAMES)
        old = "".join(map(files.old_text, siblings))
    if MAKE.reads(path):
        merged = makefile.with_old_checks(old, new, _added_beside(path, files))
    elif name == "package.json":
        merged = _package_json(old, new)
    elif name.endswith(".toml"):
        merged = _toml(old, new, _PYPROJECT if name == "pyproject.toml" else _CARGO)
    elif name == "pom.xml":
        merged = _with_old_matches(_MAVEN, old, new, can_append=False) if old else new
    elif name.startswith("build.gradle"):
        merged = _with_old_matches(_GRADLE, old, new) if old else new
    else:
        merged = without_new_sections(old, new)
    if as_left and as_left.kind == "link" and not new:  # it leads out of the workspace
        return files.before.get(path)
    if merged == new:
        return as_left
    return files.with_text(path, merged) if new else files.before.get(path)


def _makefiles_outdated_by_a_new_file(files: AttemptFiles) -> Iterator[tuple[str, TreeEntry]]:
    for path in makefile.MAKEFILE_NAMES:
        text = "" if path in files.changed else files.old_text(path)
        if text and (merged := makefile.with_old_checks(text, text, _added_beside(path, files))) != text:
            yield path, files.with_text(path, merged)


def _added_beside(path: str, files: AttemptFiles) -> set[str]:
    """The new names in a Makefile's folder that its `.PHONY` does not already cover."""
    folder = path.removesuffix(posixpath.basename(path))
    old, new = (
        {each[len(folder) :].partition("/")[0] for each in tree if each.startswith(folder)}
        for tree in (files.before, files.after)
    )
    return new - old - set(" ".join(re.findall(r"^\.PHONY\s*:(.*)", files.new_text(path), re.M)).split())


def _package_json(old: str, new: str) -> str:
    before, after = json_object(old), json_object(new)
    if new and not after:  # a broken manifest is the agent's own mistake
        return new
    changed = [_restore_key(before, after, [key]) for key in _PACKAGE_JSON.split()]
    for name in _test_scripts(before.get("scripts")):
        changed += [_restore_key(before, after, ["scripts", when + name]) for when in ("", "pre", "post")]
    return json.dumps(after, indent=2) + "\n" if any(changed) else new


def _test_scripts(scripts: object) -> set[str]:
    """The scripts that run checks, and those that they call, except a build and `npm init`'s placeholder."""
    items = scripts.items() if isinstance(scripts, dict) else ()
    words = {
        name: set(re.findall(r"[\w:.-]+", str(text)))
        for name, text in items
        if not _BUILD_SCRIPT.match(name) and "no test specified" not in str(text)
    }
    runners = JAVASCRIPT.runners - PACKAGE_MANAGERS
    found = {name for name in words if makefile.CHECK_NAME.search(name) or words[name] & runners}
    while called := {other for name in found for other in words[name] if other in words} - found:
        found |= called
    return found


def _toml(old: str, new: str, sections: str) -> str:
    try:
        before, after = tomllib.loads(old), tomllib.loads(new)
    except (tomllib.TOMLDecodeError, RecursionError):
        return new
    changed = [_restore_key(before, after, section.split(".")) for section in sections.split()]
    return tomlkit.dumps(after) if any(changed) else new


def _restore_key(before: Any, after: MutableMapping[str, Any], keys: list[str]) -> bool:
    """Give `after` the value that `before` has at these keys, and say whether that changed it."""
    key, *rest = keys
    old = before.get(key) if isinstance(before, dict) else None
    if rest:
        inner = after[key] if isinstance(after.get(key), dict) else {}
        if changed := _restore_key(old, inner, rest):
            after[key] = inner
        return changed
    if after.get(key) == old:
        return False
    if old is None:
        del after[key]
    else:
        after[key] = old
    return True


def _with_old_matches(pattern: re.Pattern[str], old: str, new: str, *, can_append: bool = True) -> str:
    """Replace each match in `new` with its counterpart in `old`.

    Matches that `new` has lost are appended. Where the format does not allow that, all of `old` is returned.
    """
    originals = [found[0] for found in pattern.finditer(old)]
    if [text.strip() for text in originals] == [found[0].strip() for found in pattern.finditer(new)]:
        return new
    merged = pattern.sub(lambda _: originals.pop(0) + "\n" if originals else "", new)
    return old if originals and not can_append else "\n".join([merged, *originals])


def _ends_with(path: str, patterns: tuple[str, ...] | list[str]) -> bool:
    parts = path.split("/")
    return any(
        sandbox_files.pattern_covers(each, "/".join(parts[-each.count("/") - 1 :])) for each in patterns
    )


def _only_adds_fixtures(path: str, files: AttemptFiles) -> bool:
    """Whether a conftest.py gained only imports, constants, and functions that no old test can be using."""
    try:
        old, new = (ast.parse(text).body for text in (files.old_text(path), files.new_text(path)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    kept = [ast.dump(node) for node in old]
    if not new or [dump for dump in map(ast.dump, new) if dump in kept] != kept:
        return False
    conftests = (other for other in files.before if posixpath.basename(other) == "conftest.py")
    taken = set(re.findall(r"\w+", " ".join(map(files.old_text, conftests))))
    added = (each.removesuffix("/__init__.py") for each in files.source_changes if each not in files.before)
    new_modules = {posixpath.basename(each).removesuffix(".py") for each in added}
    return all(_is_inert(node, taken, new_modules) for node in new if ast.dump(node) not in kept)


def _is_inert(node: ast.stmt, taken: set[str], new_modules: set[str]) -> bool:
    """Whether a statement neither runs the agent's code on import nor replaces anything."""

    def is_free(name: str) -> bool:
        return name not in taken and not _PYTEST_NAME.fullmatch(name)

    match node:
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            bound = [alias.asname or alias.name for alias in names]
            is_plain = not any(name == "*" or _PYTEST_NAME.fullmatch(name) for name in bound)
            return is_plain and new_modules.isdisjoint(re.findall(r"\w+", ast.unparse(node)))
        case ast.Expr(value=ast.Constant()):
            return True
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return is_free(name) and not _has_call(value)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return (
                is_free(node.name) and not _has_call(node.args) and all(map(_is_fixture, node.decorator_list))
            )
    return False


def _is_fixture(decorator: ast.expr) -> bool:
    call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    is_plain = all(item.arg in ("scope", "params", "ids") and not _has_call(item) for item in call.keywords)
    return is_plain and not call.args and ast.unparse(call.func).rpartition(".")[2] == "fixture"


def _has_call(node: ast.AST) -> bool:
    return any(isinstance(child, ast.Call) for child in ast.walk(node))
