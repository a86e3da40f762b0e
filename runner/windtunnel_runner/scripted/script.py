"""The file that a scripted model follows."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from windtunnel_core.formats.validation import validate
from windtunnel_core.formats.yaml_file import parse_yaml
from windtunnel_core.suite.fields import Scalar, Section, Text, invalid

ACTIONS = ("say", "shell", "write", "read", "skill", "mcp", "call", "error")

Phrases = Annotated[
    list[Scalar], BeforeValidator(lambda value: value if isinstance(value, list) else [value])
]
Seconds = Annotated[float, Field(strict=True, ge=0)]


class When(Section):
    """The conditions for a step, all of which must hold."""

    prompt: Phrases = []
    """Phrases that must be in the user's messages."""
    sees: Phrases = []
    """Phrases that must be somewhere in the request."""
    lacks: Phrases = []
    """Phrases that must be nowhere in the request."""


class WriteAction(Section):
    """Write a file."""

    path: Text
    content: Scalar


class McpAction(Section):
    """Call a tool of an MCP server."""

    server: Text
    tool: Text
    arguments: dict[str, JsonValue] = {}


class CallAction(Section):
    """Call a tool by the harness's own name for it, whether or not the harness offers it."""

    name: Text
    arguments: dict[str, JsonValue] = {}


class ErrorAction(Section):
    """Answer with a provider's error."""

    status: Annotated[int, Field(strict=True, ge=400, le=599)]
    message: str = "The script ordered this error."
    retry_after: Seconds | None = None


class ScriptStep(Section):
    """One action, and when to take it."""

    when: When = Field(default_factory=When)
    say: Scalar | None = None
    shell: Scalar | None = None
    write: WriteAction | None = None
    read: Text | None = None
    skill: Text | None = None
    mcp: McpAction | None = None
    call: CallAction | None = None
    error: ErrorAction | None = None
    delay_s: Seconds = 0
    repeat: bool = False
    """Play the step even when it is already in the history."""

    @model_validator(mode="after")
    def _has_one_action(self) -> Self:
        actions = [action for action in ACTIONS if getattr(self, action) is not None]
        if not actions:
            raise invalid("the step does nothing", f"give it one of: {', '.join(ACTIONS)}")
        if len(actions) > 1:
            raise invalid(f"the step has {' and '.join(actions)}", "give each its own step", actions[1])
        return self


class Script(Section):
    """The steps of a scripted model. Each call plays the first step that is due."""

    steps: list[ScriptStep]


def parse_script(text: str, name: str) -> Script:
    """Read a script from YAML. `name` is the file that errors name."""
    return validate(Script, parse_yaml(text, name))
