"""A provider that plays the workload, misbehaves when told to, and keeps its own count."""

import asyncio
import json
import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from aiohttp import web

from benchmarks.soak.workload import JUDGE, Place, Workload

CALL_TOKENS = 110
_USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": CALL_TOKENS}
_ADMITTED = 2
_THROTTLED_CALL_S = 0.15
_OUTAGE_ANSWERS = (529, 502, "error in a 200", 503, "dropped", 429, 500)
"""An outage gives each of these in turn."""


class Charge(NamedTuple):
    """A call that the provider took on."""

    asked_at: float
    served_at: float | None
    """None unless the whole reply, with its usage, was sent."""


@dataclass
class Outage:
    """A time in which every call fails. It starts at a judge's call, so that it meets judges as well."""

    length_s: float
    started_at: float | None = None
    calls: Counter[str] = field(default_factory=Counter)
    """Those that it failed, of agents and of judges."""

    @property
    def ended_at(self) -> float:
        return math.inf if self.started_at is None else self.started_at + self.length_s

    def fails(self, caller: str) -> bool:
        """Whether it fails a call that comes now."""
        if self.started_at is None and caller == "judges":
            self.started_at = time.time()
        failing = self.started_at is not None and time.time() < self.ended_at
        self.calls[caller] += failing
        return failing


class Provider:
    def __init__(self, workload: Workload, struck: Counter[str]) -> None:
        self.charges: dict[Place, list[Charge]] = defaultdict(list)
        self.due: Counter[str] = Counter()
        """How many more calls each fault is to meet."""
        self.answering = asyncio.Event()
        """While it is clear, every call but a trial's first waits."""
        self.answering.set()
        self.outages: list[Outage] = []
        self.judge_tokens = 0
        self._workload, self._struck = workload, struck
        self._in_flight = 0

    async def handle(self, http: web.Request) -> web.StreamResponse:
        request = await http.json()
        caller = "judges" if request["model"] == JUDGE else "agents"
        if self.outages and self.outages[-1].fails(caller):
            self._struck["outage"] += 1
            return _failure(http, _OUTAGE_ANSWERS[self._struck["outage"] % len(_OUTAGE_ANSWERS)], request)
        if caller == "judges":
            return self._verdict(request)
        if self.due["throttle"] and self._in_flight >= _ADMITTED:
            self._struck["throttle"] += 1
            return web.json_response({"error": {"message": "Too many calls at once."}}, status=429)
        place, asked_at, served_at = Place.shown_by(request), time.time(), None
        charges, index = self.charges[place], len(self.charges[place])
        charges.append(Charge(asked_at, served_at))
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        if self._takes("stall"):
            await asyncio.Future()  # until the caller hangs up
        if turn:
            await self.answering.wait()
        if self.due["throttle"]:
            self.due["throttle"] -= 1
            self._in_flight += 1
            try:
                await asyncio.sleep(_THROTTLED_CALL_S)
            finally:
                self._in_flight -= 1
        command = [*self._workload.commands(place), None][turn]
        streams = bool(request.get("stream"))
        body = _stream(command) if streams else _reply(command, turn)
        kind = "text/event-stream" if streams else "application/json"
        if self._takes("cut_stream" if streams else "cut_reply"):
            return await _cut_short(http, body, kind)
        charges[index] = Charge(asked_at, time.time())
        return web.Response(body=body, content_type=kind)

    def _verdict(self, request: dict) -> web.Response:
        self.judge_tokens += CALL_TOKENS
        verdict = "pass" if "echo right-task" in json.dumps(request["messages"]) else "fail"
        message = {"role": "assistant", "content": json.dumps({"verdict": verdict})}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return web.json_response({"id": "verdict", "model": JUDGE, "choices": [choice], "usage": _USAGE})

    def _takes(self, fault: str) -> bool:
        if not self.due[fault]:
            return False
        self.due[fault] -= 1
        self._struck[fault] += 1
        return True


def _failure(http: web.Request, answer: int | str, request: dict) -> web.Response:
    if isinstance(answer, int):
        return web.json_response({"error": {"message": "The provider is down."}}, status=answer)
    if answer == "dropped" and http.transport:
        http.transport.close()
    body = json.dumps({"choices": [{"index": 0, "delta": {}, "message": {}, "finish_reason": "error"}]})
    if request.get("stream"):
        return web.Response(text=f"data: {body}\n\n", content_type="text/event-stream")
    return web.Response(text=body, content_type="application/json")


def _reply(command: str | None, turn: int) -> bytes:
    message: dict[str, object] = {"role": "assistant", "content": None if command else "Done."}
    if command:
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        message["tool_calls"] = [{"id": f"call_{turn}", "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if command else "stop"}
    return json.dumps({"id": "reply", "model": "mock", "choices": [choice], "usage": _USAGE}).encode()


def _stream(command: str | None) -> bytes:
    chunks = [
        {"choices": [{"index": 0, "delta": {"role": "assistant", "content": command or "Done."}}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": _USAGE},
    ]
    events = [*(json.dumps({"id": "reply", "model": "mock", **chunk}) for chunk in chunks), "[DONE]"]
    return "".join(f"data: {event}\n\n" for event in events).encode()


async def _cut_short(http: web.Request, body: bytes, kind: str) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": kind})
    await response.prepare(http)
    await response.write(body[: body.find(b"finish_reason")])
    await asyncio.sleep(0.1)  # so that the start is passed on before the break is seen
    if http.transport:
        http.transport.close()
    return response
