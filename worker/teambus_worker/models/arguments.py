"""A call's arguments from the text that a model wrote, repaired where that changes no meaning."""

import json
import re
from contextlib import suppress
from typing import Any

from teambus_protocol.schema.limits import MAX_NESTING
from teambus_protocol.schema.messages import Json, ToolSpec
from teambus_worker.models.lenient_json import decode, storable

_MAX_REPAIRED_CHARS = 32_000  # Repair is slow, and runs on the event loop.
# An unclosed string runs to the end, so that no part of the text is searched twice.
_STRING = re.compile(r"""(?P<quote>["'])(?P<inside>(?:(?!(?P=quote))[^\\]|\\.?)*+)(?P<closed>(?P=quote))?""", re.DOTALL)
_SLIP = re.compile(rf"{_STRING.pattern}|,(?=\s*[}}\]])|\b(?:True|False|None)\b|```\w*", re.DOTALL)
_IN_JSON = {"True": "true", "False": "false", "None": "null", "\\'": "'", '"': '\\"'}


def parse_arguments(text: str, tool: ToolSpec | None, *, repair: bool = True) -> Json | None:
    """The JSON object in `text`, or None if there is none."""
    try:
        value = decode(text)
        if isinstance(value, str):  # Encoded twice.
            value = decode(value) if value else None
    except ValueError:
        if not repair:
            return None
        value = repaired(text) if text.strip() else None
        if isinstance(value, dict):
            _restore_strings(value, text, tool)
        elif text.strip():
            return None
    arguments = {} if value in (None, [], {}) else storable(value)
    return arguments if isinstance(arguments, dict) else None


def repaired(text: str) -> Any:
    """The value that nearly-JSON `text` means, or None if that would be a guess."""
    if len(text) > _MAX_REPAIRED_CHARS:
        return None
    outline = _STRING.sub(lambda string: "_" if string["closed"] else string[0], text).rstrip()
    stops_short = outline.endswith(":") or (not outline.endswith(("}", "]", "`")) and re.search("[\"']", outline))
    if stops_short or re.search(r"\}\s*\{", outline) or outline.count("{") + outline.count("[") > 10 * MAX_NESTING:
        return None
    # json-repair trims the ends of strings, which would change a file's text. The common slips need no such risk.
    tidied = _SLIP.sub(_put_right, text)
    for ending in "", "}":
        with suppress(ValueError):
            return decode(tidied + ending) or None
    from json_repair import repair_json

    with suppress(ValueError, RecursionError):
        return json.loads(repair_json(text, skip_json_loads=True) or "null") or None
    return None


def declares_string(tool: ToolSpec | None, name: str) -> bool:
    schema = tool.parameters.get("properties", {}).get(name) if tool else None
    if not isinstance(schema, dict):
        return False
    kinds = [option.get("type") for option in (schema, *schema.get("anyOf", ())) if isinstance(option, dict)]
    return any(kind == "string" or (isinstance(kind, list) and "string" in kind) for kind in kinds)


def _put_right(slip: re.Match[str]) -> str:
    if not slip["quote"]:
        return _IN_JSON.get(slip[0], "")
    inside = re.sub(r'\\.|"', lambda found: _IN_JSON.get(found[0], found[0]), slip["inside"])
    return f'"{inside}"' if slip["closed"] else slip[0]


def _restore_strings(arguments: Json, text: str, tool: ToolSpec | None) -> None:
    """Repair reads an unquoted 01234 or 1.10 as a number, and so loses digits of a postcode or a version."""
    for name, value in arguments.items():
        if isinstance(value, int | float) and declares_string(tool, name):
            written = re.findall(rf"""(?<!\w){re.escape(name)}["']?\s*:\s*([^\s,{{}}"']+)""", text)
            if len(written) == 1:
                arguments[name] = written[0]
