"""Tool calls that a model wrote as text, because its server did not recognise them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from teambus_protocol.schema.ids import new_call_id
from teambus_protocol.schema.messages import ToolCall, ToolSpec
from teambus_worker.models.arguments import declares_string, parse_arguments, repaired
from teambus_worker.models.base import ModelRequest
from teambus_worker.models.lenient_json import decode, encode

CALL_MARKER = r"<tool_call>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>"
_MARKER = re.compile(CALL_MARKER)
_BOUNDARY = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|(?=<function=)")
_FENCED = re.compile(r"```\w*(.*)```", re.DOTALL)
_FUNCTION = re.compile(r"<function=([\w-]+)>(.*)", re.DOTALL)
_NAME_FIRST = re.compile(r"([\w-]+)\s*(?:\[ARGS\]|(?=\{))(.*)", re.DOTALL)
_PARAMETER = re.compile(r"<parameter=([^<>]+)>\n?(.*?)\n?(?:</parameter>|\Z)", re.DOTALL)
_INTRODUCES_EXAMPLE = re.compile(r"example|for instance|e\.g\.|like this|like so|such as|syntax|would", re.IGNORECASE)
_ENVELOPE = frozenset({"name", "arguments", "parameters", "type", "id"})


def written_calls(text: str, request: ModelRequest) -> tuple[str, tuple[ToolCall, ...]]:
    """The prose of a reply and its calls, or the whole reply and no calls unless every one of them is valid.

    Calls must end the reply. Unmarked JSON must be all of it. Anything else is taken for a quotation.
    """
    whole = text.strip()
    marker = _MARKER.search(text)
    if whole.startswith(("{", "[", "```")) and not whole.startswith("[TOOL_CALLS]"):
        fenced = _FENCED.fullmatch(whole)
        prose, written = "", fenced[1].strip() if fenced else whole
    elif marker and _leads_to_call(text[: marker.start()]):
        prose, written = text[: marker.start()].rstrip(), text[marker.start() :]
    else:
        return text, ()
    tools = {tool.name: tool for tool in request.tools}
    calls = []
    for block in _BOUNDARY.split(written) if _MARKER.match(written) else [written]:
        for name, given in _read_block(block, tools):
            arguments = parse_arguments(given, tools[name]) if name in tools else None
            if arguments is None or not request.accepts(name, arguments):
                return text, ()
            calls.append(ToolCall(new_call_id(), name, arguments))
    return (prose, tuple(calls)) if calls else (text, ())


def _leads_to_call(prose: str) -> bool:
    if not prose.strip():
        return True
    last_sentence = re.split(r"[.!?]\s+(?=[A-Z])|\n", prose.rstrip()[-200:])[-1]
    ends_sentence = prose.rstrip(" ").endswith(("\n", ".", "!", ":", "。"))
    return ends_sentence and prose.count("```") % 2 == 0 and not _INTRODUCES_EXAMPLE.search(last_sentence)


def _read_block(block: str, tools: dict[str, ToolSpec]) -> Iterator[tuple[str, str]]:
    """Each call's name and arguments. What is no call gets an empty name."""
    block = block.strip().removesuffix("</tool_call>").rstrip().removesuffix("</function>").strip()
    if not block:
        return
    if named := _FUNCTION.fullmatch(block) or _NAME_FIRST.fullmatch(block):
        name, body = named[1], named[2].strip()
        if body.startswith("<parameter=") and body.endswith("</parameter>"):
            given = {key: _typed(value, tools.get(name), key) for key, value in _PARAMETER.findall(body)}
            yield name, encode(given).decode()
        else:
            yield name if not body or body.endswith("}") else "", body
        return
    value = _json(block)
    for call in value if isinstance(value, list) and value else [value]:
        yield _opened(call)


def _json(block: str) -> Any:
    with suppress(ValueError):
        return decode(block)
    # Repair would dig JSON out of any prose around it, so only what is JSON from end to end gets there.
    is_bare = block.startswith(("{", "[")) and block.endswith(("}", "]")) and '"name"' in block.replace("'", '"')
    return repaired(block) if is_bare else None


def _opened(call: Any) -> tuple[str, str]:
    match call:
        case {"function": {"name": str()} as inner}:
            return _opened(inner) if "function" not in inner else ("", "")
        case {"name": str(name)} if _ENVELOPE.issuperset(call):
            return name, encode(call.get("arguments", call.get("parameters"))).decode()
    return "", ""


def _typed(text: str, tool: ToolSpec | None, name: str) -> Any:
    if not declares_string(tool, name):
        with suppress(ValueError):
            return decode(text)
    return text
