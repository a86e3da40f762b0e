"""Models' prices and limits, from the table that LiteLLM ships. LiteLLM itself is not imported."""

import json
import re
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from windtunnel_core.suite.target import SCRIPTED, ModelAccess, Price
from windtunnel_core.usage import Usage

_TABLE_FILE = "model_prices_and_context_window_backup.json"
_BUCKETS = {
    "input_cost_per_token": "input",
    "output_cost_per_token": "output",
    "cache_read_input_token_cost": "cache_read",
    "cache_creation_input_token_cost": "cache_write",
    "cache_creation_input_token_cost_above_1hr": "cache_write_1h",
}
_RATE_FIELD = re.compile(rf"({'|'.join(_BUCKETS)})(?:_above_(\d+)k_tokens)?")


def cost_of(model: ModelAccess, usage: Usage) -> float | None:
    """What a call cost in US dollars, or None if the model has no known price."""
    price = price_of(model, usage.prompt)
    if price is None:
        return None
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    write_1h = 2 * price.input if price.cache_write_1h is None else price.cache_write_1h
    writes = (usage.cache_write - usage.cache_write_1h) * write + usage.cache_write_1h * write_1h
    prompt = usage.input * price.input + usage.cache_read * read + writes
    return (prompt + usage.output * price.output) / 1e6


def price_of(model: ModelAccess, prompt_tokens: int = 0) -> Price | None:
    """The suite's price for a model, or else the table's, which can be higher for a long prompt."""
    if model.price is not None:
        return model.price
    return next((price for above, price in _price_tiers(model.model) if prompt_tokens >= above), None)


@cache
def model_entry(model: str) -> Mapping[str, Any]:
    """The table's prices, limits and features for PROVIDER/NAME. It is empty for an unknown model."""
    if model.startswith(SCRIPTED):
        return {}
    table = _model_table()
    provider, _, name = model.partition("/")
    # These choose one of Bedrock's APIs, and are no part of the model's name.
    name = name.removeprefix("converse/").removeprefix("invoke/")
    entry: Mapping[str, Any] = table.get(model) or table.get(name, {})
    return entry if model in table or entry.get("litellm_provider", "").startswith(provider) else {}


@cache
def _model_table() -> Mapping[str, Any]:
    spec = find_spec("litellm")
    assert spec and spec.origin
    return dict(json.loads(Path(spec.origin).with_name(_TABLE_FILE).read_bytes()))


@cache
def _price_tiers(model: str) -> list[tuple[int, Price]]:
    """Each price with the smallest prompt that it applies to, dearest first."""
    rates: dict[int, dict[str, float]] = {}
    for field, value in model_entry(model).items():
        if (match := _RATE_FIELD.fullmatch(field)) and value is not None:
            smallest = int(match[2]) * 1000 + 1 if match[2] else 0
            rates.setdefault(smallest, {})[_BUCKETS[match[1]]] = round(value * 1e6, 9)
    if not {"input", "output"} <= rates.get(0, {}).keys():
        return []
    # An hour-long write follows its own tier's input price, where the table gives it none.
    base = {bucket: rate for bucket, rate in rates[0].items() if bucket != "cache_write_1h"}
    return [(smallest, Price(**base | rates[smallest])) for smallest in sorted(rates, reverse=True)]
