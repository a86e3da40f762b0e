"""Attempts and judges to grade with."""

import json

from windtunnel_core.conversation import Reply, ToolCall
from windtunnel_core.files.tree import TreeEntry, text_file
from windtunnel_core.grading import Blinding, Evidence, JudgeInput
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.scenario import Scenario
from windtunnel_core.suite.target import Judge
from windtunnel_core.trajectory import Trajectory
from windtunnel_core.usage import Spend
from windtunnel_graders.grade import grade
from windtunnel_graders.judges.judge import judge

PROMPT = "Fix the export."
PASS = '{"verdict": "pass"}'
FAIL = '{"verdict": "fail"}'


def call(name, arguments, result="ok", failed=False, **action):
    made = {"tool_call_id": "c", "function_name": name, "arguments": arguments}
    return {
        "source": "agent",
        "message": "",
        "tool_calls": [made | {"extra": {"kind": "other", "failed": failed, **action}}],
        "observation": {"results": [{"source_call_id": "c", "content": result}]},
    }


def shell(command, result="ok", failed=False):
    return call("bash", {"command": command}, result, failed, kind="shell", subject=command)


def write(path):
    return call("Write", {"file_path": path}, kind="write", subject=path)


def skill(name, body="ok"):
    return call("Skill", {"skill": name}, body, kind="skill", subject=name)


def mcp(server, tool, failed=False, **arguments):
    return call(f"{server}-{tool}", arguments, failed=failed, kind="mcp", server=server, tool=tool)


def say(message, source="agent"):
    return {"source": source, "message": message}


def trajectory(*steps, tools=None, **totals):
    definitions = [
        {"function": {"name": name, "parameters": schema}} for name, schema in (tools or {}).items()
    ]
    return Trajectory(
        session_id="s",
        agent={"name": "builtin", "version": "1", "model_name": "m", "tool_definitions": definitions},
        steps=[{"step_id": number, "timestamp": "", **step} for number, step in enumerate(steps, 1)],
        final_metrics={"total_steps": len(steps), **totals},
        extra={"simulated": True},
    )


def tree(files):
    return {
        path: data if isinstance(data, TreeEntry) else text_file(data) for path, data in (files or {}).items()
    }


async def check(kind, *steps, before=None, after=None, services=None, **totals):
    """There is no sandbox, so a check that ran a command would be ungraded."""
    criterion = Criterion(id="c", **kind)
    scenario = Scenario(id="s", prompt=PROMPT, criteria=[{"id": "build", "run": "make"}, criterion])
    made = trajectory(*steps, **totals)
    evidence = Evidence(scenario, tree(before), tree(after), made, {}, None, None, {}, services or {})
    return (await grade({"key": criterion}, evidence))["key"]


def material(*steps, before=None, after=None, services=None, prompt=PROMPT, **blinding):
    return JudgeInput(
        prompt, tree(before), tree(after), trajectory(*steps), services or {}, Blinding(**blinding)
    )


def using(tool, /, **arguments):
    return Reply("", (ToolCall(f"id-{tool}", tool, arguments),))


class Replies:
    """A model that gives these replies in turn, and the last for ever."""

    waited_s = 0

    def __init__(self, *replies):
        self._replies, self.requests = replies, []

    @property
    def spend(self):
        return Spend(tokens=10 * len(self.requests))

    async def complete(self, body):
        json.dumps(body, ensure_ascii=False).encode()
        reply = self._replies[min(len(self.requests), len(self._replies) - 1)]
        self.requests.append(body)
        if isinstance(reply, Exception):
            raise reply
        reply = reply(body) if callable(reply) else reply
        return Reply(reply) if isinstance(reply, str) else reply

    @property
    def briefing(self):
        return self.requests[0]["messages"][1]["content"]

    @property
    def results(self):
        return [message["content"] for message in self.requests[-1]["messages"] if message["role"] == "tool"]


async def judged(model, attempt=None, kind=None, **config):
    criterion = Criterion(id="c", **(kind or {"judge": "The columns keep their order."}))
    return await judge(criterion, attempt or material(say("Done.")), Judge(model="m", **config), model)
