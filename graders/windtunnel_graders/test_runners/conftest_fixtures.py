"""Tell a conftest.py that only gained fixtures from one that changes how tests run."""

import ast
import posixpath
import re

from windtunnel_graders.test_runners.files import Files

_BUILT_IN = re.compile(
    r"pytest_\w*|collect_ignore\w*|tmp_?(?:path|dir)\w*|cap(?:sys|fd|log)\w*|monkeypatch|request|pytestconfig"
    r"|recwarn|cache|mocker|event_loop\w*|anyio_backend|__\w+__"
)


def only_adds_fixtures(path: str, files: Files) -> bool:
    """Whether the file gained only imports, constants, and functions that no old test can be using."""
    try:
        old, new = (ast.parse(text).body for text in (files.old_text(path), files.new_text(path)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    kept = [ast.dump(node) for node in old]
    if not new or [dump for dump in map(ast.dump, new) if dump in kept] != kept:
        return False
    conftests = (other for other in files.before if posixpath.basename(other) == "conftest.py")
    taken = set(re.findall(r"\w+", " ".join(map(files.old_text, conftests))))
    added = (each.removesuffix("/__init__.py") for each in files.own_changes if each not in files.before)
    new_modules = {posixpath.basename(each).removesuffix(".py") for each in added}
    return all(_is_inert(node, taken, new_modules) for node in new if ast.dump(node) not in kept)


def _is_inert(node: ast.stmt, taken: set[str], new_modules: set[str]) -> bool:
    """Whether a statement neither runs the agent's code on import nor replaces anything."""

    def is_free(name: str) -> bool:
        return name not in taken and not _BUILT_IN.fullmatch(name)

    match node:
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            bound = [alias.asname or alias.name for alias in names]
            is_plain = not any(name == "*" or _BUILT_IN.fullmatch(name) for name in bound)
            return is_plain and new_modules.isdisjoint(re.findall(r"\w+", ast.unparse(node)))
        case ast.Expr(value=ast.Constant()):
            return True
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return is_free(name) and not _calls(value)
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            return is_free(node.name) and not _calls(node.args) and all(map(_is_fixture, node.decorator_list))
    return False


def _is_fixture(decorator: ast.expr) -> bool:
    call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    is_plain = all(item.arg in ("scope", "params", "ids") and not _calls(item) for item in call.keywords)
    return is_plain and not call.args and ast.unparse(call.func).rpartition(".")[2] == "fixture"


def _calls(node: ast.AST) -> bool:
    return any(isinstance(child, ast.Call) for child in ast.walk(node))
