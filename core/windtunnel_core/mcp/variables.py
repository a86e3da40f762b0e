"""The variables in an MCP configuration. Each client's spelling is stored as ${NAME} or ${NAME:-default}."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

from windtunnel_core.extensions.loadout import McpServer

ROOT_VARIABLE = "CLAUDE_PLUGIN_ROOT"
WORKSPACE_VARIABLE = "workspaceFolder"
SANDBOX_VARIABLES = frozenset({ROOT_VARIABLE, WORKSPACE_VARIABLE, "HOME", "PATH", "TMPDIR"})
"""Their values are the sandbox's own."""

_VARIABLE = re.compile(r"\$\{([^{}]+?)(?::-((?:[^{}]|\$\{[^{}]*\})*))?\}")
_SYNONYMS = {
    "extensionPath": ROOT_VARIABLE,
    "__dirname": ROOT_VARIABLE,
    "workspaceRoot": WORKSPACE_VARIABLE,
    "workspacePath": WORKSPACE_VARIABLE,
    "CLAUDE_PROJECT_DIR": WORKSPACE_VARIABLE,
    "PWD": WORKSPACE_VARIABLE,
    "userHome": "HOME",
}


def normalise_variables(text: str) -> str:
    """Rewrite each client's way of spelling a variable as ${NAME}."""
    text = re.sub(r"\$?\{env:([^{}]+)\}", r"${\1}", text)
    text = re.sub(r"\$\{(/|pathSeparator)\}", "/", text)
    # An editor would prompt for these. Nobody is there to answer, so they are variables too.
    text = re.sub(
        r"\$\{(?:input:|user_config\.)([^{}]+)\}",
        lambda m: "${" + re.sub(r"\W", "_", m[1]).upper() + "}",
        text,
    )
    # Without braces it counts only as the whole value: elsewhere it may be meant for a shell.
    text = re.sub(r"\A(Bearer |)\$([A-Z_][A-Z0-9_]*)(?=/|\Z)", r"\1${\2}", text)
    return re.sub(r"\$\{(\w+)(?=\}|:-)", lambda match: "${" + _SYNONYMS.get(match[1], match[1]), text)


def variables_in(text: str) -> dict[str, bool]:
    """Each variable's name, and whether it must have a value because it has no default."""
    found: dict[str, bool] = {}
    for match in _VARIABLE.finditer(text):
        found[match[1]] = found.get(match[1], False) or match[2] is None
    return found


def expand(text: str, values: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda match: values.get(match[1]) or expand(match[2] or "", values), text)


def map_server_texts(server: McpServer, change: Callable[[str], str]) -> McpServer:
    """Return a server with a function applied to every value that may hold a variable."""
    return replace(
        server,
        command=change(server.command),
        args=tuple(map(change, server.args)),
        env={name: change(value) for name, value in server.env.items()},
        url=change(server.url),
        headers={name: change(value) for name, value in server.headers.items()},
        cwd=change(server.cwd),
    )
