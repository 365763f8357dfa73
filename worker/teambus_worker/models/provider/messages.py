"""Our messages as pydantic-ai's, and its replies as ours.

A provider wants its thinking and its signatures back exactly as it sent them. So each reply's parts are stored with
the message, under `extra`, but without the text and the arguments that the message itself holds.
"""

import dataclasses
from collections.abc import Iterable, Iterator

from pydantic_ai import messages as ai

from teambus_protocol.schema.ids import new_call_id, tool_name
from teambus_protocol.schema.messages import AssistantMessage, Json, Message, ToolCall, ToolMessage, ToolSpec
from teambus_protocol.schema.text import encodable
from teambus_worker.models.arguments import parse_arguments
from teambus_worker.models.lenient_json import encode, storable

_RESPONSE = "provider_response"


def to_provider(system: str, messages: Iterable[Message], model: str) -> list[ai.ModelMessage]:
    converted: list[ai.ModelMessage] = []
    asked: list[ai.ModelRequestPart] = [ai.SystemPromptPart(encodable(system))] if system.strip() else []
    their_ids: dict[str, str] = {}
    for message in messages:
        if isinstance(message, AssistantMessage):
            response = _response(message, message.extra.get(_RESPONSE) if message.model == model else None)
            their_ids = {
                ours.id: part.tool_call_id for ours, part in zip(message.calls, response.tool_calls, strict=True)
            }
            converted += ai.ModelRequest(asked), response
            asked = []
        elif isinstance(message, ToolMessage):
            asked.append(ai.ToolReturnPart(tool_name(message.name), _content(message), their_ids[message.call_id]))
        else:
            asked.append(ai.UserPromptPart(_content(message)))
    return [*converted, ai.ModelRequest(asked)]


def text_of(response: ai.ModelResponse) -> str:
    return encodable("".join(part.content for part in response.parts if isinstance(part, ai.TextPart)))


def calls_of(response: ai.ModelResponse, tools: Iterable[ToolSpec]) -> Iterator[ToolCall]:
    offered = {tool.name: tool for tool in tools}
    for part in response.tool_calls:
        text = encodable(part.args) if isinstance(part.args, str) else encode(part.args).decode()
        cut_off = response.finish_reason == "length" and part is response.parts[-1]
        never_begun = cut_off and not part.args
        arguments = None if never_begun else parse_arguments(text, offered.get(part.tool_name), repair=not cut_off)
        malformed = (text if part.args else "(cut off before its arguments)") if arguments is None else None
        yield ToolCall(new_call_id(), encodable(part.tool_name), arguments or {}, malformed)


def kept_of(response: ai.ModelResponse) -> Json:
    parts: list[ai.ModelResponsePart] = []
    for part in response.parts:
        if isinstance(part, ai.TextPart):
            parts.append(dataclasses.replace(part, content=""))
        elif isinstance(part, ai.ToolCallPart):
            parts.append(dataclasses.replace(part, args=None))
        elif isinstance(part, ai.ThinkingPart):
            parts.append(dataclasses.replace(part, content=encodable(part.content)))
    [stored] = ai.ModelMessagesTypeAdapter.dump_python([dataclasses.replace(response, parts=parts)], mode="json")
    kept = {name: stored[name] for name in ("kind", "model_name", "provider_name", "provider_url")}
    if stored["provider_details"]:  # They tell, say, which thinking the provider has dropped, and will not take back.
        kept["provider_details"] = stored["provider_details"]
    kept["parts"] = [{name: value for name, value in part.items() if value is not None} for part in stored["parts"]]
    return {_RESPONSE: storable(kept)}


def _content(message: Message) -> str | list[ai.UserContent]:
    files = [ai.BinaryContent(each.data, media_type=each.media_type) for each in message.attachments]
    return [message.content, *files] if files else message.content or "(empty)"


def _response(message: AssistantMessage, kept: Json | None) -> ai.ModelResponse:
    [response] = ai.ModelMessagesTypeAdapter.validate_python([kept or {"kind": "response", "parts": []}])
    assert isinstance(response, ai.ModelResponse)
    text, calls = message.content, list(message.calls)
    parts: list[ai.ModelResponsePart] = []
    for part in response.parts:
        if isinstance(part, ai.ToolCallPart):
            call = calls.pop(0)
            parts.append(_with_call(part, call))
        elif not isinstance(part, ai.TextPart):
            parts.append(part)
        elif text:
            parts.append(dataclasses.replace(part, content=text))
            text = ""
    if text:
        parts.insert(sum(isinstance(part, ai.ThinkingPart) for part in parts[:1]), ai.TextPart(text))
    parts += (ai.ToolCallPart(tool_name(call.name), call.arguments, call.id) for call in calls)
    return dataclasses.replace(response, parts=parts)


def _with_call(part: ai.ToolCallPart, call: ToolCall) -> ai.ToolCallPart:
    return dataclasses.replace(part, tool_name=tool_name(call.name), args=call.arguments)
