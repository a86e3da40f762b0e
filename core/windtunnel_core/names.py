"""Compare the names of skills, servers and tools, which each harness spells in its own way."""

import re


def name_key(name: str) -> str:
    """What all spellings of a name share: `Ledger Style`, `ledger_style` and `ledger-style` have one key."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_") or name


def same_name(one: str, other: str | None) -> bool:
    """Whether two names differ only in case and punctuation."""
    return other is not None and name_key(one) == name_key(other)


def skill_keys(written: str) -> set[str]:
    """The keys that a skill's name may stand for: with and without a plugin's prefix, as in `kit:style`."""
    return {name_key(written), name_key(written.rpartition(":")[2])}


def same_server(one: str, other: str | None) -> bool:
    """Whether two names are one MCP server's. Claude Code calls a plugin's `plugin_PLUGIN_SERVER`."""
    short, long = sorted((name_key(one), name_key(other or "")), key=len)
    return bool(short) and (short == long or (long.startswith("plugin_") and long.endswith(f"_{short}")))
