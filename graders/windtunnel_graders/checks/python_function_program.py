"""The program that calls a `python` criterion's function. It runs in the sandbox, on Python 3.8 or later."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace
from typing import Any

MAX_EXPLANATION_CHARS = 2000


def calls_in(trajectory: dict[str, Any]) -> list[SimpleNamespace]:
    calls = []
    for step in trajectory["steps"]:
        results = {r["source_call_id"]: r["content"] for r in step.get("observation", {}).get("results", [])}
        for call in step.get("tool_calls", []):
            action = {key: call["extra"].get(key) for key in ("kind", "subject", "server", "tool", "failed")}
            result = results.get(call["tool_call_id"])
            calls.append(
                SimpleNamespace(
                    name=call["function_name"], arguments=call["arguments"], result=result, **action
                )
            )
    return calls


def load(path: Path, name: str) -> Any:
    spec = importlib.util.spec_from_file_location("windtunnel_criterion", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name)


def is_agents_fault(error: BaseException, workspace: Path) -> bool:
    """Whether the error came from the agent's code, or from a file that the agent did not leave."""
    paths = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    paths += [getattr(error, name, None) or "" for name in ("filename", "path")]
    if isinstance(error, AttributeError):
        paths.append(getattr(getattr(error, "obj", None), "__file__", None) or "")
    real = [Path(path).resolve() for path in paths if isinstance(path, str) and path[:1] not in ("", "<")]
    return any(workspace in path.parents for path in real)


def outcome(path: Path, name: str, attempt: SimpleNamespace) -> tuple[bool | None, str]:
    """Call the function. Returns whether it passed, or None if it is itself at fault, and an explanation."""
    try:
        returned = load(path, name)(attempt)
    except BaseException as error:
        frames = error.__traceback__.tb_next if error.__traceback__ else None
        trace = "".join(traceback.format_exception(type(error), error, frames))[
            -MAX_EXPLANATION_CHARS + 200 :
        ]
        if isinstance(error, AssertionError) or is_agents_fault(error, attempt.workspace):
            return False, f"expected {name} to return True, found {type(error).__name__}\n{trace}"
        return None, f"{name} itself is at fault\n{trace}"
    passed, why = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, "")
    if not isinstance(passed, bool):
        return None, f"{name} returned {returned!r:.200}; return True, False, or either with an explanation"
    return passed, str(why) or (
        f"{name} returned True" if passed else f"expected {name} to return True, found False"
    )


def main() -> None:
    here, workspace = Path(__file__).parent, Path.cwd().resolve()
    request = json.loads((here / "request.json").read_bytes())
    trajectory = json.loads((here / "trajectory.json").read_bytes())
    hidden = Path(os.environ["WINDTUNNEL_HIDDEN"])
    path = hidden / request["file"]
    given = {key: request[key] for key in ("prompt", "answer", "services", "changes")}
    attempt = SimpleNamespace(
        workspace=workspace, hidden=hidden, trajectory=trajectory, calls=calls_in(trajectory), **given
    )
    # The workspace comes last, so that the agent's files cannot stand in for a library.
    sys.path[:] = [str(path.parent), *sys.path[1:], str(workspace)]
    streams = sys.stdout, sys.stderr
    passed, explanation = outcome(path, request["function"], attempt)
    for stream in streams:
        stream.flush()
    os.write(1, f"\n{request['mark']}{json.dumps([passed, explanation[:MAX_EXPLANATION_CHARS]])}\n".encode())
    os._exit(0)  # a thread that the function left running must not hold up the result


if __name__ == "__main__":
    main()
