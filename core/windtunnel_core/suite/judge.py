"""The model that grades criteria written in plain words."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from windtunnel_core.suite.fields import Name, Positive, Section, Text, require_unique
from windtunnel_core.suite.target import ModelAccess


class Comparison(Section):
    """A question about two arms' attempts. Its answer is a preference, and never enters the lift."""

    id: Name
    """Its name in the report. No two comparisons may share one."""
    question: Text
    """Such as "Which change is easier to review?"."""


class Judge(ModelAccess):
    samples: Annotated[int, Field(strict=True, ge=1, le=25)] = 1
    """How often each question is asked. More than half of the samples must agree."""
    timeout_s: Positive = 600
    """For one sample, with its tool calls. Waiting for a throttled or failing provider does not count."""
    compare: list[Comparison] = []
    """Questions on which it picks between the baseline's attempt and a profile's."""

    @model_validator(mode="after")
    def _comparisons_differ(self) -> Self:
        require_unique([comparison.id for comparison in self.compare], "compare")
        return self

    def definition(self) -> dict[str, Any]:
        """All that affects a grade, and nothing else. A script is named by its path, not its content."""
        return self.essentials(without={"price", "key_env", "requests_per_minute", "timeout_s", "compare"})
