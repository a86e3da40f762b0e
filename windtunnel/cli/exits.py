"""Exit codes, and how a command that cannot go on says so."""

import gc
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import NoReturn

from windtunnel_core.errors import AttemptError, InputError, Problem

GATE_FAILED = 1
BAD_INPUT = 2
INCOMPLETE = 3


@contextmanager
def exit_on_error(*, as_json: bool) -> Iterator[None]:
    """Turn Windtunnel's own errors into a message and an exit code. Any other exception is a bug."""
    try:
        yield
    except InputError as error:
        _fail(error.problems, BAD_INPUT, as_json)
    except AttemptError as error:
        fix = "once that has passed or is fixed, run the same command again to resume"
        _fail([Problem(error.detail, fix)], INCOMPLETE, as_json)


def _fail(problems: list[Problem], code: int, as_json: bool) -> NoReturn:
    for problem in problems:
        print(f"Error: {printable(str(problem))}", file=sys.stderr)
    if as_json:
        print(json.dumps({"errors": [asdict(problem) for problem in problems]}, indent=2))
    gc.freeze()  # or Python walks every imported module once more on its way out
    sys.exit(code)


def printable(text: str) -> str:
    """The text without the control characters that a terminal would act on."""
    return "".join(char if char.isprintable() or char == "\n" else " " for char in text)
