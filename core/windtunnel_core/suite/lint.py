"""The surfaces that `windtunnel lint` checks. No trial depends on any of this."""

from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from windtunnel_core.suite.environment import Host, Network, Workspace
from windtunnel_core.suite.fields import (
    Count,
    Name,
    Positive,
    Section,
    ShellCommand,
    Text,
    Variables,
    invalid,
    one_or_more,
)

Language = Literal["sh", "python", "js"]

_OWN_START = ("workspace", "setup", "env", "network", "image")


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def _check_url(url: str) -> str:
    try:
        if is_url(url) and (parts := urlsplit(url)).hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise invalid(f"{url[:100]!r} is not an HTTP address", "write it as https://example.com/page")


def _check_path_or_url(text: str) -> str:
    return _check_url(text) if is_url(text) else text


Url = Annotated[Text, AfterValidator(_check_url)]
PathOrUrl = Annotated[Text, AfterValidator(_check_path_or_url)]
Texts = Annotated[list[Text], one_or_more(Text)]


class LlmsTxt(Section):
    """An llms.txt file to check."""

    path: PathOrUrl
    """A file, a pattern or a URL."""
    max_characters: Count = 50_000
    """Agents' fetch tools cut long pages short."""


class Redirect(Section):
    """A retired page that must still lead somewhere."""

    url: Url
    """A retired page."""
    to: Url | None = None
    """Where it must lead. By default, to any page that exists."""


class Docs(Section):
    """Markdown files whose code blocks are checked."""

    path: Text
    """A Markdown file, or a pattern."""
    run: Annotated[list[Language], one_or_more(Language)] = []
    """The languages whose code blocks are also run, in order, in one sandbox for each file."""


class CommandCheck(Section):
    """A command whose output is checked. It has exactly one of `help`, `output` and `error`."""

    help: ShellCommand | None = None
    """A command that must print help and succeed."""
    output: ShellCommand | None = None
    """A command that must succeed, with one JSON document and nothing else on stdout."""
    error: ShellCommand | None = None
    """A command that must fail, and say why in a JSON object on stdout or stderr."""
    mentions: Texts = []
    """With `help`, words that it must hold, such as flags."""
    fields: Texts = []
    """With `output` or `error`, dotted paths that the JSON must have, such as `error.code`."""
    matches_schema: Text | None = None
    """With `output` or `error`, a JSON Schema file that the JSON must fit."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if sum(command is not None for command in (self.help, self.output, self.error)) != 1:
            raise invalid("it needs one command", "give it exactly one of: help, output, error")
        if self.help is None and self.mentions:
            raise invalid("only `help` has `mentions`", "use `fields`", "mentions")
        if self.help is not None and (self.fields or self.matches_schema):
            raise invalid("help is not JSON", "use `mentions`", "fields" if self.fields else "matches_schema")
        return self


class Lint(Section):
    """What `lint` checks besides the extensions. A path may be a pattern, such as `docs/**/*.md`."""

    skills: Texts = []
    """Further skills: their folders or SKILL.md files."""
    tools: Texts = []
    """MCP tool lists, as `tools/list` returns them."""
    openapi: Texts = []
    """OpenAPI or Swagger descriptions, in JSON or YAML."""
    schemas: Texts = []
    """JSON Schemas, in JSON or YAML."""
    llms_txt: Annotated[list[PathOrUrl | LlmsTxt], one_or_more(PathOrUrl | LlmsTxt)] = []
    """The llms.txt files to check, with their links: paths, patterns or URLs."""
    redirects: list[Redirect] = []
    """Retired pages that must still lead somewhere."""
    docs: Annotated[list[Text | Docs], one_or_more(Text | Docs)] = []
    """Markdown whose code blocks must parse."""
    commands: list[CommandCheck] = []
    """Run in order, in one sandbox."""
    hosts: list[Host] = []
    """Hosts that links may lead to though they are private, or are reached only by a redirect."""
    ignore: Texts = []
    """Rules that are not reported."""

    extensions: list[Name] | None = None
    """The extensions that are installed for commands and examples. By default, every `bin`."""
    scenario: Name | None = None
    """Commands, examples and MCP servers start as this scenario does, in place of the next five fields."""
    workspace: Workspace | None = None
    """By default it is empty."""
    setup: list[ShellCommand] = []
    """Run in the workspace before the commands and examples."""
    env: Variables = {}
    """Variables for the setup, the commands and the examples."""
    network: Network = "none"
    """What the commands and examples may reach."""
    image: Text | None = None
    """The container image, for the sandboxes that use one."""
    timeout_s: Positive = 60
    """For each command and example."""

    @model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if self.scenario and (own := [name for name in _OWN_START if name in self.model_fields_set]):
            raise invalid(f"the scenario has its own `{own[0]}`", "remove it, or `scenario`", own[0])
        return self
