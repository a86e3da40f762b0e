"""Choose a script's next step from the request alone."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from windtunnel_core.conversation import Reply, Request, ToolCall
from windtunnel_core.usage import Usage
from windtunnel_runner.scripted.native_tools import NativeTools
from windtunnel_runner.scripted.script import ErrorAction, Script, ScriptStep, When

CHARACTERS_PER_TOKEN = 4
FINAL_REPLY = "Done."

_CALL_ID = re.compile(r"call_(step|search|redo)(\d+)_")
_WRITE_REFUSED = re.compile(
    r"already exists|does not exist|must read|not been read|not absolute|must be absolute", re.I
)


@dataclass(frozen=True)
class ScriptedTurn:
    """A scripted model's answer to one request, and how long to wait before giving it."""

    answer: Reply | ErrorAction
    delay_s: float = 0


def play(script: Script, request: Request) -> ScriptedTurn:
    """Answer a request with the script's first step that is due."""
    view = _RequestView(request)
    for index, step in enumerate(script.steps if request.tools else ()):
        if (answer := _play_step(index, step, view)) is not None:
            return ScriptedTurn(answer, step.delay_s)
    return ScriptedTurn(view.reply(FINAL_REPLY))


def prompt_tokens(request: Request) -> int:
    """Estimate a request's size in tokens from its length."""
    return _estimate_tokens(_RequestView(request).full_text)


def _play_step(index: int, step: ScriptStep, view: "_RequestView") -> Reply | ErrorAction | None:
    if step.error is not None:
        return step.error if view.meets(step.when) else None
    if step.say is not None:
        due = step.repeat or not view.take_text(step.say)
        return view.reply(step.say) if due and view.meets(step.when) else None
    call = view.tools.call_for(step)
    if not step.repeat and (earlier := view.take_call("step", index, call)):
        # Some harnesses refuse to write over a file, at least until it has been read.
        redo = view.tools.write_by_shell(step.write) if step.write and view.was_refused(earlier) else None
        return view.call_once("redo", index, redo)
    if not view.meets(step.when):
        return None
    if call is not None:
        return view.reply_with_call("step", index, call)
    return view.call_once("search", index, view.tools.search_for(step.mcp) if step.mcp else None)


class _RequestView:
    """A request, with the calls and texts in its history that no earlier step has accounted for."""

    def __init__(self, request: Request) -> None:
        self.tools = NativeTools(request)
        self._request = request
        self._assistant_texts = [m.text.strip() for m in request.messages if m.role == "assistant"]
        self._marked: dict[tuple[str, int], ToolCall] = {}
        self._unmarked: list[ToolCall] = []
        for call in (call for message in request.messages for call in message.tool_calls):
            if mark := _CALL_ID.search(call.id):
                self._marked[mark[1], int(mark[2])] = call
            else:
                self._unmarked.append(call)

    @cached_property
    def full_text(self) -> str:
        return "\n".join(self._texts())

    def _texts(self) -> Iterator[str]:
        for message in self._request.messages:
            yield message.text
            yield from map(_call_text, message.tool_calls)
        visible = [tool for tool in self._request.tools if not tool.deferred or self.tools.was_found(tool)]
        yield from dict.fromkeys(f"{t.namespace} {t.namespace_description}" for t in visible if t.namespace)
        for tool in visible:
            yield f"{tool.name} {tool.description} {json.dumps(tool.parameters or {}, ensure_ascii=False)}"

    def meets(self, when: When) -> bool:
        prompts = [message.text for message in self._request.messages if message.role == "user"]
        return (
            all(any(phrase in prompt for prompt in prompts) for phrase in when.prompt)
            and all(phrase in self.full_text for phrase in when.sees)
            and not any(phrase in self.full_text for phrase in when.lacks)
        )

    def take_text(self, text: str) -> bool:
        if said := text.strip() in self._assistant_texts:
            self._assistant_texts.remove(text.strip())
        return said

    def take_call(self, kind: str, index: int, call: ToolCall | None) -> ToolCall | None:
        """Claim a step's earlier call by its id or, where a harness replaced the id, by its content."""
        if call is None or (kind, index) in self._marked:
            return self._marked.get((kind, index))
        for earlier in self._unmarked:
            if (earlier.name, earlier.arguments) == (call.name, call.arguments):
                self._unmarked.remove(earlier)
                return earlier
        return None

    def was_refused(self, call: ToolCall) -> bool:
        results = (message for message in self._request.messages if message.call_id == call.id)
        return any(result.is_error or _WRITE_REFUSED.search(result.text[:300]) for result in results)

    def call_once(self, kind: str, index: int, call: ToolCall | None) -> Reply | None:
        """A reply that makes the call, unless the history has it already."""
        if call is None or self.take_call(kind, index, call):
            return None
        return self.reply_with_call(kind, index, call)

    def reply_with_call(self, kind: str, index: int, call: ToolCall) -> Reply:
        return self.reply("", replace(call, id=f"call_{kind}{index}_{len(self._request.messages)}"))

    def reply(self, text: str, *calls: ToolCall) -> Reply:
        output = _estimate_tokens(text + "".join(map(_call_text, calls)))
        usage = Usage(input=_estimate_tokens(self.full_text), cache_read=0, cache_write=0, output=output)
        return Reply(text, calls, usage, id=f"scripted_{len(self._request.messages)}_{usage.input}")


def _call_text(call: ToolCall) -> str:
    return f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"


def _estimate_tokens(text: str) -> int:
    return len(text) // CHARACTERS_PER_TOKEN + 1
