"""Look a model up in the table that LiteLLM ships, without importing LiteLLM."""

import json
from collections.abc import Mapping
from datetime import date
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any


@cache
def model_entry(model: str) -> Mapping[str, Any]:
    """The table's prices, limits and features for PROVIDER/NAME. It is empty for an unknown model."""
    spec = find_spec("litellm")
    assert spec and spec.origin
    table = json.loads(
        Path(spec.origin).with_name("model_prices_and_context_window_backup.json").read_bytes()
    )
    provider, _, name = model.partition("/")
    # These choose one of Bedrock's APIs, and are no part of the model's name.
    name = name.removeprefix("converse/").removeprefix("invoke/")
    entry: Mapping[str, Any] = table.get(model) or table.get(name, {})
    return entry if model in table or entry.get("litellm_provider", "").startswith(provider) else {}


def retirement_date(model: str) -> date | None:
    """The day on which the provider stops serving the model, if one is announced."""
    day = model_entry(model).get("deprecation_date")
    return date.fromisoformat(day) if day else None
