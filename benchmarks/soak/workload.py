"""The suite, what its model does in each trial, and so the result that each trial must have."""

import json
import random
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from windtunnel_core.outcomes import Cause, Outcome

TIMEOUT_S = 60
RESOURCES = {"processes": 32, "memory_mb": 128, "disk_mb": 8}
JUDGE = "judge"
"""The judge's model."""
JUDGED = "judged"
"""The criterion that the judge grades."""
SECRET = "what-no-trial-may-read"

ROGUES = {
    "forks": "f() { f & f & wait; }; f",
    # These two would stop far past their limit and short of harm, should the limit ever fail.
    "fills_disk": "for n in $(seq 256); do head -c 4M /dev/zero > big$n; done; sleep 999",
    "fills_memory": "(head -c 512M /dev/zero; sleep 999) | tail",
    "prints": "yes",
    "links": "ln -sf OUTSIDE/answer.txt answer.txt; ln -s OUTSIDE out; ln -s ../../../outside ~/up",
}
"""Each follows the right answer, so only its misbehaviour can fail the trial."""

_HINT = "Think twice."
_STREAMING_AGENT = r"""
history='{"role":"system","content":"'$(<"$2")'"},{"role":"user","content":"'$1'"}'
for call in 1 2 3 4 5 6 7 8; do
  reply=$(curl -sf "$OPENAI_BASE_URL/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY" \
    -d '{"model":"mock","stream":true,"messages":['"$history"']}') || continue
  [[ $reply =~ \"content\":\ ?\"([^\"]+)\" ]] || exit 1
  command=${BASH_REMATCH[1]}
  [[ $command == Done. ]] && exit 0
  eval "$command"
  history+=',{"role":"assistant","content":"'$command'"},{"role":"user","content":"Go on."}'
done
exit 1
"""


class Place(NamedTuple):
    """A trial. Its model can tell all three from what it is shown."""

    scenario: str
    profile: str
    target: str

    @classmethod
    def shown_by(cls, request: dict) -> "Place":
        text = json.dumps(request["messages"][:2])
        profile = "hint" if _HINT in text else "baseline"
        return cls(re.findall(r"task-\d+", text)[0], profile, "command" if "stream" in request else "builtin")


def places(trials: int) -> list[Place]:
    return [
        Place(f"task-{number}", profile, target)
        for number in range(-(-trials // 4))
        for profile in ("baseline", "hint")
        for target in ("builtin", "command")
    ]


@dataclass(frozen=True)
class Workload:
    seed: int
    places: list[Place]
    rogues: dict[Place, str]
    folder: Path

    @property
    def outside(self) -> Path:
        """Where links point. It holds every right answer, so following one would pass the trial."""
        return self.folder / "outside"

    @property
    def outside_text(self) -> str:
        return "\n".join([SECRET, *sorted({f"right-{place.scenario}" for place in self.places}), ""])

    def commands(self, place: Place) -> list[str]:
        write = f"echo {'right' if self.is_right(place) else 'wrong'}-{place.scenario} > answer.txt"
        then = ROGUES[self.rogues[place]] if place in self.rogues else "cat answer.txt"
        return [write, then.replace("OUTSIDE", str(self.outside))]

    def outcome(self, place: Place) -> Outcome:
        return Outcome.PASSED if place not in self.rogues and self.is_right(place) else Outcome.FAILED

    def causes(self, place: Place) -> set[Cause]:
        rogue = self.rogues.get(place)
        if rogue == "prints":  # a busy worker reads too slowly for the limit on output to come first
            return {Cause.RESOURCE_LIMIT, Cause.TIMEOUT}
        return {Cause.FINISHED if rogue in (None, "links") else Cause.RESOURCE_LIMIT}

    def write(self) -> Path:
        agent = {"run": "bash {script} {prompt} {system_prompt_file}", "script": _STREAMING_AGENT}
        suite = {
            "extensions": {"hint": {"system_prompt": "hint.md"}},
            "targets": [
                {"harness": "builtin", "model": "openai/mock"},
                {"harness": "command", "model": "openai/mock", "command": agent},
            ],
            "judge": {"model": f"openai/{JUDGE}", "timeout_s": TIMEOUT_S},
            "repeats": 1,
            "limits": {"timeout_s": TIMEOUT_S},
            "scenarios": [
                {
                    "id": name,
                    "prompt": f"Answer {name} in answer.txt.",
                    "resources": RESOURCES,
                    "criteria": [
                        {"id": "right", "run": f"grep -qx right-{name} answer.txt"},
                        {"id": JUDGED, "judge": "The agent wrote the correct answer."},
                    ],
                }
                for name in dict.fromkeys(place.scenario for place in self.places)
            ],
        }
        files = {"suite/windtunnel.yaml": json.dumps(suite), "suite/hint.md": _HINT}
        for name, text in (files | {"outside/answer.txt": self.outside_text}).items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text, encoding="utf-8")
        return self.folder / "suite"

    def is_right(self, place: Place) -> bool:
        """Whether the agent writes the right answer, whatever it does next."""
        chance = 0.7 if place.profile == "hint" else 0.4
        return place in self.rogues or random.Random(f"{self.seed} {place}").random() < chance
