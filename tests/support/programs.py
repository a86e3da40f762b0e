"""The programs that these tests drive, found on PATH."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(program, *arguments, check=True, **options):
    if not shutil.which(program):
        pytest.skip(f"{program} is not on PATH")
    done = subprocess.run(
        [program, *map(str, arguments)], capture_output=True, encoding="utf-8", check=False, **options
    )
    if check and done.returncode:
        pytest.fail(f"{done.args} exited with {done.returncode}:\n{done.stdout}\n{done.stderr}")
    return done


def kubectl(*arguments, **options):
    return run("kubectl", *arguments, **options).stdout


def kubectl_get(namespace, *arguments):
    return json.loads(kubectl("--namespace", namespace, "get", *arguments, "--output=json"))
