"""A call's arguments from the text that a model wrote, repaired where that changes no meaning."""

import json
import re
from contextlib import suppress
from typing import Any

from teambus_protocol.limits import MAX_NESTING
from teambus_protocol.messages import Json, ToolSpec
from teambus_worker.models.lenient import decode, storable

_MAX_REPAIRED_CHARS = 32_000  # Repair is slow, and runs on the event loop.
_STRING = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'""", re.DOTALL)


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
    arguments = {} if value in (None, []) else storable(value)
    return arguments if isinstance(arguments, dict) else None


def repaired(text: str) -> Any:
    """The value that nearly-JSON `text` means, or None if that would be a guess."""
    if len(text) > _MAX_REPAIRED_CHARS:
        return None
    outline = _STRING.sub("_", text).rstrip()
    stops_short = outline.endswith(":") or (not outline.endswith(("}", "]", "`")) and re.search("[\"']", outline))
    if stops_short or re.search(r"\}\s*\{", outline) or outline.count("{") + outline.count("[") > 10 * MAX_NESTING:
        return None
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


def _restore_strings(arguments: Json, text: str, tool: ToolSpec | None) -> None:
    """Repair reads an unquoted 01234 or 1.10 as a number, and so loses digits of a postcode or a version."""
    for name, value in arguments.items():
        if isinstance(value, int | float) and declares_string(tool, name):
            written = re.findall(rf"""(?<!\w){re.escape(name)}["']?\s*:\s*([^\s,{{}}"']+)""", text)
            if len(written) == 1:
                arguments[name] = written[0]
