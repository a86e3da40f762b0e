"""A target: everything that is held constant between the arms."""

from typing import Annotated, Any

from pydantic import Field, JsonValue, WithJsonSchema, model_validator

from windtunnel_core.suite.command_template import CommandTemplate
from windtunnel_core.suite.fields import Count, Name, Scalar, Section, Text, VariableName, Variables, Word
from windtunnel_core.suite.platform import Platform

SCRIPTED = "scripted/"

PerMillion = Annotated[float, Field(ge=0)]


class Price(Section):
    """US dollars per million tokens."""

    input: PerMillion
    """For prompt tokens that were neither read from nor written to a cache."""
    output: PerMillion
    """For generated tokens, reasoning included."""
    cache_read: PerMillion | None = None
    """By default, as `input`."""
    cache_write: PerMillion | None = None
    """By default, as `input`."""
    cache_write_1h: PerMillion | None = None
    """For a cache write that is kept for an hour. By default, twice `input`."""


class ModelAccess(Section):
    """A model, and how to reach it."""

    model: Text
    """As LiteLLM names it, such as `openai/gpt-5.5`, or `scripted/PATH` for a script."""
    base_url: Text | None = None
    """By default the provider's own variable, such as `OPENAI_BASE_URL`, or else its public address."""
    key_env: VariableName | None = None
    """The variable that holds the key. By default the provider's own, such as `OPENAI_API_KEY`."""
    params: dict[str, JsonValue] = {}
    """Laid over every request, such as `temperature`."""
    price: Price | None = None
    """By default, from LiteLLM's table."""
    requests_per_minute: Count | None = None
    """A cap on calls with this model's key. By default only the provider's own 429s slow them."""

    @property
    def script_path(self) -> str | None:
        return self.model.removeprefix(SCRIPTED) if self.model.startswith(SCRIPTED) else None


class Target(ModelAccess, Platform):
    id: Name = ""
    """By default, the harness."""
    model: Annotated[Text, WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}})]
    """As LiteLLM names it, or `scripted/PATH`. A list makes one target for each, named ID-MODEL."""
    harness: Name
    """The agent."""
    version: Word | None = None
    """The version that its CLI must have. By default, whichever is installed."""
    command: CommandTemplate | None = None
    """For the `command` harness: what to run."""
    helper_models: list[Text] = []
    """Other models that the harness may call, such as a small one for titles."""
    env: Variables = {}
    """Variables for the harness."""
    args: list[Scalar] = []
    """Further arguments for the harness."""

    @model_validator(mode="before")
    @classmethod
    def _default_id(cls, data: Any) -> Any:
        if isinstance(data, dict) and "id" not in data and isinstance(data.get("harness"), str):
            return {**data, "id": data["harness"]}
        return data
