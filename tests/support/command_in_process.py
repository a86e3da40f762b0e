"""Run the `windtunnel` command in this process."""

import io
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import pytest

from windtunnel.cli import main


def windtunnel(*arguments):
    """Its exit code, stdout and stderr."""
    out, err = io.StringIO(), io.StringIO()
    with (
        patch("sys.argv", ["windtunnel", *map(str, arguments)]),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    return ended.value.code, out.getvalue(), err.getvalue()
