"""A conversation in the form that even the strictest chat template accepts.

That is: at most one system message, first; then the user and the assistant by turns, starting with the user and never
ending with the assistant; each call followed by exactly one result; and no message empty.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from teambus_protocol.ids import tool_name
from teambus_protocol.messages import AssistantMessage, Json, Message, ToolCall, ToolMessage, ToolSpec
from teambus_worker.models.lenient import encode

Group = tuple[Message, ...]
"""A message, with the results of its calls if it made any. A group is sent whole or not at all."""

_OPENING = "(The conversation begins.)"
_NO_ANSWER = "(No answer was given.)"
_NO_RESULT = "This call has no result. Its outcome is unknown."
_NUDGE = "Continue: do whatever is left to do for my request, or else give me the final answer."


def grouped(messages: Iterable[Message]) -> list[Group]:
    """Gives a result to each call that has none, and drops results that have no call."""
    groups: list[Group] = []
    calls: tuple[ToolCall, ...] = ()
    results: dict[str, ToolMessage] = {}
    for message in (*messages, None):
        if isinstance(message, ToolMessage):
            results[message.call_id] = message
            continue
        for call in calls:
            groups[-1] += (results.get(call.id) or ToolMessage(call.id, call.name, _NO_RESULT),)
        if message:
            groups.append((message,))
            calls = message.calls if isinstance(message, AssistantMessage) else ()
            results.clear()
    return groups


def chat_messages(system: str, groups: Sequence[Group], model: str, agent_name: str) -> list[Json]:
    chat: list[Json] = []
    for message in chain.from_iterable(groups):
        if isinstance(message, ToolMessage):
            chat.append({"role": "tool", "tool_call_id": message.call_id, "content": message.content})
        elif isinstance(message, AssistantMessage):
            if message.calls or message.content.strip():
                _append(chat, _assistant(message, model, agent_name))
        elif message.content.strip():
            _append(chat, {"role": "user", "content": message.content})
    if not chat or chat[0]["role"] != "user":
        chat.insert(0, {"role": "user", "content": _OPENING})
    if chat[-1]["role"] == "assistant":
        chat.append({"role": "user", "content": _NUDGE})
    return [{"role": "system", "content": system}, *chat] if system.strip() else chat


def chat_tools(tools: Iterable[ToolSpec]) -> list[Json]:
    return [
        {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
        for t in tools
    ]


def response_format(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": _is_closed(schema)}}


def _append(chat: list[Json], message: Json) -> None:
    before = chat[-1]["role"] if chat else None
    if before == message["role"]:
        message["content"] = "\n\n".join(filter(None, [chat.pop()["content"], message["content"]]))
    elif before == "tool" and message["role"] == "user":  # A task was cancelled, or failed, after a tool had run.
        chat.append({"role": "assistant", "content": _NO_ANSWER})
    chat.append(message)


def _assistant(message: AssistantMessage, model: str, agent_name: str) -> Json:
    same_model = message.model == model
    chat: Json = {"role": "assistant", "content": message.content}
    if message.calls:
        chat["tool_calls"] = [_call(call, same_model) for call in message.calls]
    if not (same_model and message.extra):
        return chat
    return (message.extra if message.agent_name == agent_name else _without_thoughts(message.extra)) | chat


def _call(call: ToolCall, same_model: bool) -> Json:
    arguments = encode(call.arguments).decode() if call.arguments else "{}"
    chat = {"id": call.id, "type": "function", "function": {"name": tool_name(call.name), "arguments": arguments}}
    return call.extra | chat if same_model and call.extra else chat


def _without_thoughts(extra: Json) -> Json:
    """Another agent's thinking is blanked, not left out: providers check for the field, and for signatures."""
    kept = dict(extra)
    for name, value in extra.items():
        if name.startswith(("reasoning", "thinking")):
            if isinstance(value, list):
                kept[name] = [part for part in value if isinstance(part, dict) and "data" in part]
            else:
                kept[name] = ""
    return kept


def _is_closed(schema: Any) -> bool:
    """OpenAI enforces a schema only in strict mode, and refuses that mode unless every object is closed."""
    if isinstance(schema, list):
        return all(map(_is_closed, schema))
    if not isinstance(schema, dict):
        return True
    if schema.get("type") == "object":
        optional = set(schema.get("properties", ())) - set(schema.get("required", ()))
        if optional or schema.get("additionalProperties") is not False:
            return False
    return all(map(_is_closed, schema.values()))
