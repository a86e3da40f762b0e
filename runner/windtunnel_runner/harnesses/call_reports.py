"""What a CLI's events say of its tool calls, matched to the calls on the wire even where ids repeat."""

from dataclasses import dataclass
from typing import Any

from windtunnel_core.call_matching import WireCall
from windtunnel_core.trajectory import Action
from windtunnel_runner.harnesses.base import Setting

_COMPARED_CHARACTERS = 2000


@dataclass
class _Report:
    arguments: Any = None
    action: Action | None = None
    failed: bool | None = None
    result: str = ""
    overlapped: bool = False
    """Another call with its id was under way, so the ending that it got may be the other's."""


class CallReports:
    """Collects a CLI's events about calls, by the id that the CLI gives."""

    def __init__(self) -> None:
        self._by_id: dict[str, list[_Report]] = {}
        self.has_news = False
        """Whether anything was reported since `apply`."""

    def started(self, call_id: str, arguments: Any, action: Action | None = None) -> None:
        """Note that a call began. `action` is what it was, where the CLI knows more than its name shows."""
        self._by_id.setdefault(call_id, []).append(_Report(arguments, action))
        self.has_news = True

    def ended(self, call_id: str, *, failed: bool, result: str = "") -> None:
        """Note how the oldest call with this id that is under way ended."""
        reports = self._by_id.setdefault(call_id, [])
        running = [report for report in reports if report.failed is None]
        if not running:
            reports += (running := [_Report()])
        for report in running:
            report.overlapped |= len(running) > 1
        running[0].failed, running[0].result = failed, result[:_COMPARED_CHARACTERS]
        self.has_news = True

    def apply(self, setting: Setting) -> None:
        """Write what was reported into the setting, under each call's unique id."""
        namesakes: dict[str, list[WireCall]] = {}
        self.has_news = False
        for made in setting.wire_calls():
            if made.call.id in self._by_id:
                namesakes.setdefault(made.call.id, []).append(made)
                setting.call_failed.pop(made.id, None)  # it was paired while less was known
        for call_id, reports in self._by_id.items():
            pairs = _paired(reports, namesakes.get(call_id, []))
            unended = [made for report, made in pairs if report.overlapped]
            for report, made in pairs:
                if report.action:
                    setting.call_actions[made.id] = report.action
                ended = _by_result(report, unended) if report.overlapped else made
                if ended and report.failed is not None:
                    setting.call_failed[ended.id] = report.failed


def _paired(reports: list[_Report], calls: list[WireCall]) -> list[tuple[_Report, WireCall]]:
    """By their arguments, since a CLI may skip a call; and the rest in order, if their numbers agree."""
    free, pairs, others = list(calls), [], []
    for report in reports:
        if made := next((made for made in free if made.call.arguments == report.arguments), None):
            free.remove(made)
            pairs.append((report, made))
        else:
            others.append(report)
    return pairs + list(zip(others, free, strict=True)) if len(others) == len(free) else pairs


def _by_result(report: _Report, calls: list[WireCall]) -> WireCall | None:
    """Take from the calls the first whose result on the wire is the one that was reported."""
    for made in calls if report.result else ():
        if made.result and made.result.text.startswith(report.result):
            calls.remove(made)
            return made
    return None
