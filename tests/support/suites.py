"""Write small suites for tests."""

import json
from pathlib import Path

from windtunnel_core.inputs.gather import gather
from windtunnel_core.suite_file import load_suite

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "house-style"

SKILL = """---
name: secret-word
description: Knows the word that answer.txt must hold. Use it for any task about that file.
---
The word that belongs in answer.txt is always plugh, in lower case.
"""
SCRIPT = {
    "steps": [
        {"skill": "secret-word"},
        {"when": {"sees": "is always plugh"}, "shell": "echo plugh > answer.txt"},
        {"when": {"lacks": "is always plugh"}, "shell": "echo guess > answer.txt"},
    ]
}
PASSES = {"id": "word", "run": "grep -q plugh answer.txt"}


def scenario(name="one", **fields):
    return {"id": name, "prompt": f"Write answer.txt for {name}.", "criteria": [PASSES], **fields}


def write_files(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        text = (
            content if isinstance(content, str | bytes) else json.dumps(content, indent=1, ensure_ascii=False)
        )
        path.write_bytes(text if isinstance(text, bytes) else text.encode())


def write_suite(folder, *, script=SCRIPT, files=None, **fields):
    """By default the skill takes every scenario from never passing to always passing."""
    suite = {
        "extensions": {"word": {"skill": "skill"}},
        "targets": [{"harness": "builtin", "model": "scripted/model.yaml"}],
        "repeats": 1,
        "scenarios": [scenario()],
        **fields,
    }
    write_files(
        folder, {"windtunnel.yaml": suite, "skill/SKILL.md": SKILL, "model.yaml": script, **(files or {})}
    )
    return Path(folder)


def plan_of(folder, **fields):
    return gather(load_suite(write_suite(folder, **fields))).plan


def trials_of(plan):
    return [trial for block in plan.blocks() for trial in block]
