"""Read JSON as editors save it, with comments and trailing commas."""

import json
import re
from typing import Any

from windtunnel_core.errors import InputError

MAX_LENIENT_CHARACTERS = 64_000
"""The lenient parser is far slower than the strict one."""


class _Repeated(Exception):
    pass


def parse_json(text: str, name: str, *, lenient: bool = True) -> Any:
    try:
        try:
            return json.loads(text, object_pairs_hook=_mapping, parse_float=str)
        except json.JSONDecodeError as error:
            if not lenient or len(text) > MAX_LENIENT_CHARACTERS:
                fix = f"past {MAX_LENIENT_CHARACTERS:,} characters, remove comments and trailing commas too"
                raise InputError(f"not valid JSON: {error.msg}", fix, name, error.lineno) from None
        import json5

        return json5.loads(text, object_pairs_hook=_mapping, parse_float=str)
    except _Repeated as error:
        raise InputError(f"the key {error} appears twice", "remove or rename one of them", name) from None
    except RecursionError:
        raise InputError("it nests too deeply", "flatten it", name) from None
    except ValueError as error:
        place = re.match(r"<string>:(\d+) (.*)", str(error))
        what, line = (place[2], int(place[1])) if place else (str(error)[:200], None)
        fix = "use straight quotes, close brackets, and put a comma between items"
        raise InputError(f"not valid JSON: {what}", fix, name, line) from None


def _mapping(pairs: Any) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise _Repeated(repr(key[:80]))
        mapping[key] = value
    return mapping
