"""Messages, tools and schemas in the form of a chat-completions request."""

import base64
from collections.abc import Iterable, Mapping, Set

import msgspec

from teambus_protocol.schema.ids import tool_name
from teambus_protocol.schema.messages import (
    AssistantMessage,
    Attachment,
    Json,
    Message,
    ToolCall,
    ToolMessage,
    ToolSpec,
)
from teambus_worker.models.lenient_json import encode

REPLAYED = frozenset(
    {
        "reasoning_content",  # DeepSeek, Kimi, llama.cpp
        "reasoning",  # vLLM, Ollama, Cerebras
        "reasoning_details",  # OpenRouter, MiniMax
        "reasoning_opaque",  # GitHub Copilot
        "extra_content",  # Gemini's thought signatures
        "thought_signature",
        "thinking_blocks",  # LiteLLM
        "provider_specific_fields",
    }
)
"""The fields of a reply that some provider wants back. Others are left out, since strict servers refuse them."""

_ENFORCED = frozenset(
    {"type", "description", "enum", "anyOf", "$ref", "$defs", "properties", "required", "additionalProperties", "items"}
    | {"minItems", "maxItems", "pattern", "format", "multipleOf", "minimum", "maximum"}
    | {"exclusiveMinimum", "exclusiveMaximum"}
)
_PIECE_BYTES = 3 * 2**16  # A multiple of three needs no padding.
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")


def chat_file(attachment: Attachment) -> Json:
    """The URL is written as JSON, a piece at a time, which spares several copies of a large file."""
    text = bytearray(b'"data:%b;base64,' % attachment.media_type.encode())
    for start in range(0, len(attachment.data), _PIECE_BYTES):
        text += base64.b64encode(attachment.data[start : start + _PIECE_BYTES])
    text += b'"'
    url = msgspec.Raw(memoryview(text))
    if attachment.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "file": {"filename": attachment.name or "document.pdf", "file_data": url}}


def chat_messages(
    messages: Iterable[Message], model: str, replayed: Set[str], files: Mapping[Attachment, Json]
) -> list[Json]:
    chat: list[Json] = []
    for message in messages:
        if isinstance(message, ToolMessage):
            # Several gateways refuse an empty result.
            chat.append({"role": "tool", "tool_call_id": message.call_id, "content": message.content or "(empty)"})
        elif isinstance(message, AssistantMessage):
            chat.append(_assistant(message, replayed if message.model == model else frozenset()))
        else:
            parts = [{"type": "text", "text": message.content}, *(files[each] for each in message.attachments)]
            chat.append({"role": "user", "content": parts if message.attachments else message.content})
    return chat


def chat_tools(tools: Iterable[ToolSpec]) -> list[Json]:
    return [{"type": "function", "function": msgspec.structs.asdict(tool)} for tool in tools]


def response_format(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": _is_strict(schema)}}


def _assistant(message: AssistantMessage, replayed: Set[str]) -> Json:
    chat = {name: value for name, value in message.extra.items() if name in replayed}
    chat |= {"role": "assistant", "content": message.content}
    if message.calls:
        chat["tool_calls"] = [_call(call, replayed) for call in message.calls]
    return chat


def _call(call: ToolCall, replayed: Set[str]) -> Json:
    arguments = encode(call.arguments).decode() if call.arguments else "{}"
    chat = {name: value for name, value in call.extra.items() if name in replayed}
    function = {"name": tool_name(call.name), "arguments": arguments}
    return chat | {"id": call.id, "type": "function", "function": function}


def _is_strict(schema: Json) -> bool:
    """OpenAI enforces a schema only in strict mode, and refuses that mode unless it can enforce every part."""
    if not _ENFORCED.issuperset(schema) or schema.get("format", "date") not in _FORMATS:
        return False
    if not schema.keys() & {"type", "anyOf", "$ref"}:
        return False
    properties = schema.get("properties", {})
    is_closed = properties.keys() <= set(schema.get("required", ())) and schema.get("additionalProperties") is False
    if schema.get("type") == "object" and not is_closed:
        return False
    inside = [*properties.values(), *schema.get("anyOf", ()), *schema.get("$defs", {}).values()]
    return all(map(_is_strict, [*inside, schema["items"]] if "items" in schema else inside))
