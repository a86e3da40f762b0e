"""Write a suite, and run its trials through the real runner, with no Ray."""

import json
from dataclasses import dataclass
from pathlib import Path

from windtunnel_core.grading import Graders
from windtunnel_core.records import Record
from windtunnel_core.store.run import TRAJECTORY, RunStore
from windtunnel_core.suite_file import load_suite
from windtunnel_core.trajectory import Trajectory
from windtunnel_graders.conduct import conduct
from windtunnel_graders.grade import grade
from windtunnel_graders.unfinished import grade_unfinished
from windtunnel_runner.gateway.session import Gateway
from windtunnel_runner.prepare_suite import prepare
from windtunnel_runner.sandboxes import open_kind
from windtunnel_runner.sandboxes.select import choose_sandbox
from windtunnel_runner.tracing.spans import NullTrace
from windtunnel_runner.trial.attempt import AttemptRun
from windtunnel_runner.trial.context import WorkerContext

GRADERS = Graders(grade, grade, conduct, grade_unfinished)
SERVER = Path(__file__).with_name("extension_server.py").read_text(encoding="utf-8")
DESCRIPTION = "Rules for money in this project. Use it for invoices and exports."
BODY = "# House style\n\nAmounts are whole cents, never floats.\nEvery export ends with a total row.\n"


def skill(name="style", description=DESCRIPTION, body=BODY):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}"


def config(name="demo", **fields):
    return {"mcpServers": {name: {"command": "python3", "args": ["server.py"], **fields}}}


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def suite(folder, extensions, files=None, *, steps=(), scenario=None, **fields):
    document = {
        "extensions": extensions,
        "targets": [{"harness": "builtin", "model": "scripted/model.yaml"}],
        "scenarios": [{"id": "task", "prompt": "Fix the export.", **(scenario or {})}],
        "repeats": 1,
        **fields,
    }
    documents = {"windtunnel.yaml": document, "model.yaml": {"steps": list(steps)}}
    return write(
        folder,
        {name: json.dumps(item, indent=1, ensure_ascii=False) for name, item in documents.items()}
        | (files or {}),
    )


def gathered(folder, out=None):
    return prepare(load_suite(folder), out)


def trial_ids(folder):
    return {trial.profile: trial.id for trial in next(gathered(folder).plan.blocks())}


@dataclass
class Ran:
    record: Record
    grades: list
    store: RunStore

    @property
    def trajectory(self):
        return Trajectory.model_validate_json(self.store.artifact(self.record.trial.id, 1, TRAJECTORY))

    @property
    def results(self):
        return [result for _, result in self.trajectory.calls()]

    @property
    def exposure(self):
        assert self.record.extensions, self.record.detail
        return self.record.extensions[0]


async def run_all(folder, *, profiles=None, trace=None):
    found = gathered(folder, folder / "out")
    store = RunStore.open(str(folder / "out"))
    store.put_inputs(found.inputs)
    kind = open_kind(choose_sandbox(None, all_scripted=True)[0], [str(path) for path in found.private])
    context = WorkerContext(found.plan, store, kind, Gateway())
    ran = []
    try:
        for trial in (trial for block in found.plan.blocks() for trial in block):
            if profiles is None or trial.profile in profiles:
                attempt = await AttemptRun(context, GRADERS, trial, 1, None, trace or NullTrace()).run()
                ran.append(Ran(attempt.record, [grades[-1] for grades in attempt.grades.values()], store))
    finally:
        await context.close()
    return ran


async def run(folder, **options):
    """By profile."""
    return {item.record.trial.profile: item for item in await run_all(folder, **options)}
