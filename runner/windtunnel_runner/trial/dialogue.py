"""The user's side of an attempt: the prompt, scripted replies, and corrections."""

from collections.abc import Awaitable, Callable, Mapping

import regex

from windtunnel_core.outcomes import Cause
from windtunnel_core.records import Grade
from windtunnel_core.suite.criteria import Criterion
from windtunnel_core.suite.scenario import Scenario, ScriptedReply
from windtunnel_core.usage import Spend
from windtunnel_runner.harnesses.base import Agent
from windtunnel_runner.trial.clock import AgentClock, Ending

_MATCH_S = 2.0


class Dialogue:
    def __init__(
        self,
        scenario: Scenario,
        corrections: int,
        correctable: Mapping[str, Criterion],
        last_answer: Callable[[], str],
        review: Callable[[], Awaitable[dict[str, Grade]]],
    ) -> None:
        """`review` grades the work so far, where the agent cannot see the hidden files."""
        self.corrections = 0
        self.final_grades: dict[str, Grade] = {}
        """From a review after which the agent did nothing more."""
        self.superseded_spend = Spend()
        """Of the judges whose grades led to a correction."""
        self.missed_a_grade = False
        """Whether the last review lacked a grade that might have led to a correction."""
        self._scenario, self._allowed, self._correctable = scenario, corrections, correctable
        self._last_answer, self._review = last_answer, review
        self._replies = list(scenario.replies)

    async def hold(self, agent: Agent, clock: AgentClock) -> Ending:
        message: str | None = self._scenario.prompt
        while message is not None:
            ending = await clock.run(agent, message)
            if ending.cause != Cause.FINISHED:
                break
            message = self._reply() or await self._correction()
        return ending

    def _reply(self) -> str | None:
        answer = self._last_answer() if self._replies else ""
        reply = next((reply for reply in self._replies if _fits(reply, answer)), None)
        if reply is None:
            return None
        self._replies.remove(reply)
        return reply.say

    async def _correction(self) -> str | None:
        if self.corrections == self._allowed or not self._correctable:
            return None
        grades = await self._review()
        failed = [
            item for key, item in self._correctable.items() if key in grades and grades[key].passed is False
        ]
        self.missed_a_grade = any(key in grades and grades[key].passed is None for key in self._correctable)
        # An unsafe act cannot be taken back, and a second try must not hide it.
        is_final = not failed or any(item.safety for item in failed)
        self.final_grades = {
            key: item for key, item in grades.items() if is_final and item.passed is not None
        }
        dropped = (item.spend for key, item in grades.items() if item.spend and key not in self.final_grades)
        self.superseded_spend = sum(dropped, self.superseded_spend)
        if is_final:
            return None
        self.corrections += 1
        # Never a grade's explanation, which may quote a hidden test.
        lines = (f"- {item.id}: {item.feedback}" if item.feedback else f"- {item.id}" for item in failed)
        return "\n".join(["Your work does not meet these criteria yet:", *lines, "Please put that right."])


def _fits(reply: ScriptedReply, answer: str) -> bool:
    try:
        return bool(regex.search(reply.matches or "[?？]", answer, regex.IGNORECASE, timeout=_MATCH_S))
    except TimeoutError:
        return False
