"""The agent CLIs and keys of this machine, and the target, judge and budget that follow from them."""

import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from windtunnel.starting.providers import VENDORS, Provider, providers_in
from windtunnel_core.suite.target import ModelAccess
from windtunnel_core.usage import Usage
from windtunnel_runner.gateway.prices import cost_of

_PROGRAMS = {
    "claude-code": "claude",
    "codex": "codex",
    "gemini": "gemini",
    "copilot": "copilot",
    "opencode": "opencode",
}
# Generous guesses for a short task, so that the budget stops only a run that has gone wrong.
_TRIAL = Usage(input=40_000, cache_read=200_000, cache_write=0, output=6_000)
_GRADE = Usage(input=10_000, cache_read=0, cache_write=0, output=500)


@dataclass(frozen=True)
class AtHand:
    agents: list[str]
    keys: list[str]
    """The variables' names. Their values are never kept."""
    provider: Provider
    is_reachable: bool

    @classmethod
    def look(cls, environ: Mapping[str, str]) -> "AtHand":
        path = environ.get("PATH", "")
        agents = [harness for harness, program in _PROGRAMS.items() if shutil.which(program, path=path)]
        providers = list(providers_in(environ))
        best, signal = max(providers, key=lambda found: (found[1], found[0].harness in agents))
        if not signal:
            best = max(VENDORS, key=lambda vendor: vendor.harness in agents)
        keys = [name for provider, _ in providers for name in provider.keys if environ.get(name)]
        return cls(agents, keys, best, bool(signal))

    @property
    def target(self) -> dict[str, Any]:
        harness = self.provider.harness if self.provider.harness in self.agents else "builtin"
        return {"harness": harness, "model": self.provider.model, **self.provider.access}

    def budget(self, trials: int, grades: int) -> dict[str, int]:
        trial = cost_of(ModelAccess(model=self.provider.model), _TRIAL)
        grade = cost_of(ModelAccess(model=self.provider.judge), _GRADE)
        if trial is None or grade is None:
            return {
                "tokens": trials * (_TRIAL.prompt + _TRIAL.output) + grades * (_GRADE.prompt + _GRADE.output)
            }
        return {"usd": 5 * math.ceil((trials * trial + grades * grade) / 5)}
