"""A worker's own CPU for one real attempt, as its conversation or workspace grows. For `limits.py`.

The provider and the agent's commands are other processes, and are not counted.
"""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.support.attempts import open_context
from tests.support.suites import scenario, trials_of, write_suite
from windtunnel_cluster.workers.judging import JudgeRunner
from windtunnel_core.outcomes import HANDLING
from windtunnel_runner.scripted.player import CHARACTERS_PER_TOKEN
from windtunnel_runner.tracing.spans import NullTrace
from windtunnel_runner.trial.attempt import AttemptRun

TURNS, RESULT_BYTES, FILES, LINES = 20, 2000, 100, 100
ROUNDS = 3

# It calls the gateway over HTTP, as the agent CLIs do.
_AGENT = """
import json, os, sys, urllib.request
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
tools = [{"type": "function", "function": {"name": "bash"}}]
messages = [{"role": "user", "content": "Go."}]
for turn in range(int(sys.argv[1])):
    body = json.dumps({"model": "gpt-4o", "messages": messages, "tools": tools}).encode()
    reply = json.load(urllib.request.urlopen(urllib.request.Request(url, body, headers)))
    messages.append(said := reply["choices"][0]["message"])
    result = (f"line of turn {turn:6}\\n" * int(sys.argv[2]))[: int(sys.argv[2])]
    messages.append({"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": result})
"""


@dataclass(frozen=True)
class Work:
    step: dict[str, object]
    """What the model does."""
    fields: dict[str, object]
    files: dict[str, str]


def _conversation(turns: int, size: int, *, over_http: bool) -> Work:
    command = {"run": ["python3", "{script}", turns, size], "script": _AGENT}
    harness = {"harness": "command", "command": command} if over_http else {"harness": "builtin"}
    fields = {"targets": [{"model": "openai/gpt-4o", **harness}], "limits": {"turns": turns}}
    return Work({"shell": f'seq -f "line %g of $$" {size} | head -c {size}', "repeat": True}, fields, {})


def _workspace(files: int, lines: int) -> Work:
    """The agent changes every other line of a tenth of the files."""
    text = "".join(f"value_{number} = compute({number})\n" for number in range(lines))
    fields = {
        "targets": [{"harness": "builtin", "model": "openai/gpt-4o"}],
        "scenarios": [scenario(workspace="w")],
    }
    tree = {f"w/part{number % 10}/{number}.py": f"# {number}\n{text}" for number in range(files)}
    return Work({"shell": "sed -i 's/[02468])/&  # even/' part0/*"}, fields, tree)


KINDS: dict[str, tuple[Callable[[int], Work], tuple[int, ...]]] = {
    "conversation: turns, builtin": (
        lambda n: _conversation(TURNS * n, RESULT_BYTES, over_http=False),
        (1, 10),
    ),
    "conversation: turns, over HTTP": (
        lambda n: _conversation(TURNS * n, RESULT_BYTES, over_http=True),
        (1, 10),
    ),
    "conversation: results, over HTTP": (
        lambda n: _conversation(TURNS, RESULT_BYTES * n, over_http=True),
        (1, 10, 100),
    ),
    "workspace: number of files": (lambda n: _workspace(FILES * n, LINES), (1, 10, 100)),
    "workspace: size of files": (lambda n: _workspace(FILES, LINES * n), (1, 10, 100)),
}


async def _attempts(folder: Path, environ: dict[str, str]) -> tuple[float, int]:
    """The least CPU of several, and the bytes of the prompts. The first warms the worker up."""
    spent = []
    async with open_context(folder, environ) as context:
        graders, trial = JudgeRunner(context, context.gateway).graders, trials_of(context.plan)[0]
        for number in range(1, ROUNDS + 1):
            started = time.process_time()
            attempt = await AttemptRun(context, graders, trial, number, "1", NullTrace()).run()
            spent.append(time.process_time() - started)
            if not HANDLING[attempt.record.cause].grade:
                raise SystemExit(f"The attempt ended as {attempt.record.cause}: {attempt.record.detail}")
    return min(spent), attempt.record.activity.usage.prompt * CHARACTERS_PER_TOKEN


def measure(work: Work) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_suite(scratch, script={"steps": [work.step]}, files=work.files, **work.fields)
        command = [sys.executable, "-m", "tests.provider", folder / "model.yaml"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as provider:
            try:
                lines = (provider.stdout.readline().split()[1] for _ in range(6))
                cpu_s, sent = asyncio.run(_attempts(folder, dict(line.split("=") for line in lines)))
            finally:
                provider.terminate()
    return cpu_s, sum(map(len, work.files.values())) or sent


def main() -> None:
    for name, (work, scales) in KINDS.items():
        for scale in scales if sys.argv[1] in name else ():
            cpu_s, size = measure(work(scale))
            row = {"name": name, "scale": scale, "cpu_s": cpu_s, "bytes": size, "per_byte": "turns" in name}
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
