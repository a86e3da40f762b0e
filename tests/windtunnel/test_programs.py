"""Programs that use the API, each in a process of its own."""

import json
import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.command_process import attempts, finish
from tests.support.markdown import blocks, missing_lines
from tests.support.suites import EXAMPLE, ROOT, write_files, write_suite
from tests.support.waiting import wait_until

PAGE = ROOT / "docs" / "guide" / "python.md"
EXAMPLES = "\n".join(text for language, text in blocks(PAGE) if language == "python")

IN_A_LOOP = """
import asyncio, json, windtunnel

async def cell():
    task = asyncio.current_task()
    report = windtunnel.run(windtunnel.load_suite("."), out="out")
    await asyncio.wait_for(asyncio.to_thread(int), None)
    print(json.dumps([report.complete, report.stopped, asyncio.current_task() is task]))

asyncio.run(cell())
"""
MISTAKES = """
windtunnel.lod_suite(".")  # attr-defined
suite.replace(repeats="2")  # arg-type
Scenario(id="a")  # call-arg
built.replace(targets=[offline])  # list-item
trial.usage.total  # union-attr
"""


def start(folder, program):
    write_files(folder, {"program.py": program})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([sys.executable, "program.py"], cwd=folder, start_new_session=True, **pipes)


@pytest.mark.slow
def test_the_documented_examples_print_what_the_page_shows(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "examples" / EXAMPLE.name)
    printed = finish(start(tmp_path, EXAMPLES)).stdout
    shown = "".join(text for language, text in blocks(PAGE) if language == "text")
    assert not missing_lines(shown, printed), printed


@pytest.mark.slow
def test_inside_an_event_loop_a_run_hears_an_interrupt_and_gives_the_loop_back(tmp_path):
    write_suite(tmp_path, script={"steps": [{"shell": "sleep 500"}]})
    process = start(tmp_path, IN_A_LOOP)
    wait_until(lambda: attempts(tmp_path / "out") or process.poll() is not None, "the first trial")
    process.send_signal(signal.SIGINT)
    complete, stopped, has_its_task = json.loads(finish(process).stdout)
    assert (complete, stopped.split(".")[0], has_its_task) == (False, "Interrupted", True)


@pytest.mark.slow
def test_strict_mypy_passes_the_examples_and_catches_mistakes(tmp_path):
    write_files(tmp_path, {"program.py": EXAMPLES + MISTAKES})
    # The checkout's settings are strict, and the cache that `make lint` filled spares most of the work.
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    codes = re.findall(r"(?m)program.py:\d+: error: .*\[([\w-]+)\]$", printed)
    assert codes == re.findall(r"# (.+)", MISTAKES), printed
