"""A model for tests, whose replies are written in advance."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from teambus_protocol.schema.attachments import with_attachments
from teambus_protocol.schema.errors import InvalidInput, ModelError
from teambus_protocol.schema.messages import ToolCall
from teambus_protocol.schema.results import Usage
from teambus_protocol.schema.sent import Target
from teambus_worker.models.base import Completion, Model, ModelRequest, TextSink
from teambus_worker.models.prices import Price, check_price

Reply = str | ToolCall | Sequence[str | ToolCall]


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A reply that calls a tool."""
    return ToolCall("", tool, arguments)


class ScriptedModel(Model):
    """Replies come from a list, or from a function (sync or async) of the `ModelRequest`.

    A reply is text, a `call(...)`, or a list of those. Each agent plays a list from its start in each session; the
    position is part of the session, so it survives a crash and is the same on every replica. Usage counts words.

    A function's `request.messages` is the conversation as it is stored, with every agent's calls in it.
    """

    def __init__(
        self,
        replies: Sequence[Reply] | Callable[[ModelRequest], Any],
        *,
        id: str = "scripted",
        price: Price | None = None,
    ) -> None:
        if isinstance(replies, str):
            raise InvalidInput(f"ScriptedModel takes a list of replies or a function: ScriptedModel([{replies!r}]).")
        self.id, self.price = id, check_price(price)
        self._replies = replies

    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        request.record.begin(Target(self.id), as_stored=True)
        request = replace(
            request, messages=await with_attachments(request.transcript or request.messages, request.read)
        )
        if callable(self._replies):
            reply = self._replies(request)
            reply = await reply if inspect.isawaitable(reply) else reply
        elif request.number < len(self._replies):
            reply = self._replies[request.number]
        else:
            raise ModelError(f"Its script has {len(self._replies)} replies, and this is call {request.number + 1}.")
        parts = reply if isinstance(reply, list | tuple) else [reply]
        if not all(isinstance(part, str | ToolCall) for part in parts):
            raise ModelError(
                f"Its script gave {reply!r}. A reply is text, teambus.testing.call(...), or a list of those."
            )
        content = "".join(part for part in parts if isinstance(part, str))
        calls = [part for part in parts if isinstance(part, ToolCall)]
        text.write(content)
        read = sum(_words(message.content) for message in request.messages) + _words(request.system)
        return Completion(content, calls, usage=Usage(read, _words(content) + len(calls)))._by(self)


def _words(text: str) -> int:
    return len(text.split())
