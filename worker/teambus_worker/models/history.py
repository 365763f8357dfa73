"""A conversation in the order that even the strictest chat template accepts.

That is: the user and the assistant by turns, starting with the user and never ending with the assistant; each call
followed by exactly one result; and no message empty.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from msgspec.structs import replace

from teambus_protocol.schema.attachments import attachments_in
from teambus_protocol.schema.messages import AssistantMessage, Message, ToolCall, ToolMessage, UserMessage
from teambus_worker.models.base import Note
from teambus_worker.models.lenient_json import encode

Group = tuple[Message, ...]
"""A message, with the results of its calls if it made any. A group is sent whole or not at all."""

_OPENING = UserMessage("(The conversation begins.)")
_NO_REPLY = AssistantMessage("(Nothing to add.)")
_NO_RESULT = "This call has no result. Its outcome is unknown."
_NUDGE = UserMessage("Continue: do whatever is left to do for my request, or else give me the final answer.")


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


def calls_in(group: Group) -> Iterator[tuple[ToolCall, ToolMessage]]:
    reply, *results = group
    calls = reply.calls if isinstance(reply, AssistantMessage) else ()
    return zip(calls, (result for result in results if isinstance(result, ToolMessage)), strict=True)


def told(who: str, call: ToolCall, result: ToolMessage) -> str:
    """A call and its result as prose, which no model takes for a call of its own to repeat."""
    arguments = f" with {encode(call.arguments).decode()}" if call.arguments else ""
    return f"{who} used {call.name}{arguments} and got: {result.content}"


def calls_told(groups: Iterable[Group], which: Callable[[AssistantMessage], bool]) -> Iterator[Group]:
    """Puts the calls of some replies into words."""
    for group in groups:
        reply = group[0]
        if isinstance(reply, AssistantMessage) and reply.calls and which(reply):
            if reply.content.strip():
                yield (AssistantMessage(reply.content, agent_name=reply.agent_name),)
            words = "\n\n".join(told("You", call, result) for call, result in calls_in(group))
            yield (Note(words, attachments=attachments_in(group)),)
        else:
            yield group


def alternating(groups: Iterable[Group]) -> list[Message]:
    messages: list[Message] = []
    for message in chain.from_iterable(groups):
        if isinstance(message, ToolMessage):
            messages.append(message)
        elif message.content.strip() or (isinstance(message, AssistantMessage) and message.calls):
            before = messages[-1].role if messages else None
            if before == message.role:
                message = _joined(messages.pop(), message)
            elif before == "tool" and message.role == "user":  # A colleague had the last word, or the task failed.
                messages.append(_NO_REPLY)
            messages.append(message)
    if not messages or messages[0].role != "user":
        messages.insert(0, _OPENING)
    if messages[-1].role == "assistant":
        messages.append(_NUDGE)
    return messages


def _joined(first: Message, second: UserMessage | AssistantMessage) -> Message:
    joined = replace(second, content="\n\n".join(filter(None, [first.content, second.content])))
    return replace(joined, attachments=first.attachments + second.attachments) if first.attachments else joined
