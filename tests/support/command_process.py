"""Run `windtunnel` as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil

WINDTUNNEL = str(Path(sys.executable).with_name("windtunnel"))


def start(*arguments, env=None, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8", "errors": "replace"}
    command = [WINDTUNNEL, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | (env or {}), start_new_session=True, **pipes, **options)


def finish(process, code=0):
    out, err = process.communicate()
    assert process.returncode == code, f"exit {process.returncode}\n{err}\n{out[:3000]}"
    assert "Traceback" not in err, err
    return subprocess.CompletedProcess(process.args, code, out, err)


def windtunnel(*arguments, code=0, **options):
    return finish(start(*arguments, **options), code)


def as_json(*arguments, **options):
    return json.loads(windtunnel(*arguments, "--json", **options).stdout)


def records(out):
    return [json.loads(path.read_bytes()) for path in Path(out).glob("trials/*/*/record.json")]


def attempts(out):
    return {path.parent for path in Path(out).glob("trials/*/*/started.json")}


def name_of(process):
    """Ray puts an actor's class in its process's title."""
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""
