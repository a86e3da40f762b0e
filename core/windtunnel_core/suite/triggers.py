"""Prompts on which an agent should, and should not, reach for an extension."""

import hashlib
from collections.abc import Iterator
from typing import Any, Self

from pydantic import ConfigDict, model_validator

from windtunnel_core.suite.environment import Workspace
from windtunnel_core.suite.fields import Count, Name, Section, Text, invalid
from windtunnel_core.suite.scenario import EVAL_FILE_SCHEMA, Scenario


def allow_trigger_files(schema: dict[str, Any]) -> None:
    for branch in schema["anyOf"]:
        if "items" in branch:
            branch["items"] = {"anyOf": [branch["items"], EVAL_FILE_SCHEMA]}
    schema["anyOf"].append(EVAL_FILE_SCHEMA)


def allow_prompts_from_a_file(schema: dict[str, Any]) -> None:
    schema["properties"]["from"] = EVAL_FILE_SCHEMA
    schema["properties"]["extension"]["description"] = "By default, the suite's only extension."
    del schema["required"]


class Triggers(Section):
    """Prompts on which an agent should, and should not, use an extension."""

    model_config = ConfigDict(json_schema_extra=allow_prompts_from_a_file)

    extension: Name
    """The extension that the prompts are about."""
    should: list[Text] = []
    """Prompts on which the agent should use the extension."""
    should_not: list[Text] = []
    """Prompts on which it should not. Near misses tell the most."""
    repeats: Count | None = None
    """Trials of each prompt. By default, the suite's."""
    workspace: Workspace | None = None
    """Where the agent gets the prompts. By default it is empty."""

    @model_validator(mode="after")
    def _prompts_differ(self) -> Self:
        seen: set[str] = set()
        for field in ("should", "should_not"):
            for index, prompt in enumerate(getattr(self, field)):
                if prompt in seen:
                    raise invalid("this prompt is already listed", "remove one of the two", field, index)
                seen.add(prompt)
        if not seen:
            raise invalid("it has no prompt", "add `should:` and `should_not:` lists")
        return self

    def scenarios(self) -> Iterator[tuple[Scenario, bool]]:
        """Each prompt, and whether it should fire. Moving it to the other list keeps its trials."""
        for should, prompts in ((True, self.should), (False, self.should_not)):
            for prompt in prompts:
                name = f"trigger.{self.extension[:50]}.{hashlib.sha256(prompt.encode()).hexdigest()[:12]}"
                yield Scenario(id=name, prompt=prompt, workspace=self.workspace), should
