"""The interface between the agent loop and a model. Users implement it to add a model of their own."""

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, Self

from msgspec import Struct
from msgspec.structs import replace

from teambus_protocol.schema.errors import InvalidInput, ModelError
from teambus_protocol.schema.ids import new_call_id
from teambus_protocol.schema.limits import check_json
from teambus_protocol.schema.messages import AssistantMessage, Json, Message, ToolCall, ToolSpec, UserMessage
from teambus_protocol.schema.results import Usage
from teambus_protocol.schema.text import encodable
from teambus_protocol.schema.turns import Remit
from teambus_worker.models.arguments import parse_arguments


class Note(UserMessage, frozen=True):
    """What teambus tells a model, such as what its colleagues found. It has the user's role, but is no request."""


class Route(Struct, frozen=True):
    """A colleague that the request can be sent to, and the call that sends it there."""

    id: str
    name: str
    role: str
    tool: str
    arguments: Json
    remit: Remit = Remit()


async def _nothing() -> None:
    pass


class ModelRequest(Struct, frozen=True, kw_only=True):
    """One question to a model. The fields after `params` serve teambus's own models."""

    agent_name: str = ""
    system: str = ""
    messages: tuple[Message, ...]
    """The conversation as this agent is shown it. Every call in here is followed by its result."""
    tools: tuple[ToolSpec, ...] = ()
    schema: Json | None = None
    """The JSON schema that the reply must follow. Never given together with tools."""
    params: Json = {}
    """The task's `temperature` and the like, which override the model's own."""
    transcript: tuple[Message, ...] = ()
    """The conversation as it is stored, with every agent's calls in it."""
    routes: tuple[Route, ...] = ()
    """Where this agent can send the request, if it is a triage agent or a leader."""
    number: int = 0
    """How many model calls this agent has already made in this session."""
    first: bool = True
    """Whether this is the agent's first model call of the task."""
    accepts: Callable[[str, Json], bool] = lambda _name, _arguments: False
    """Whether a tool of this name is on offer, and these arguments suit it."""
    patience: float = math.inf
    """Seconds to wait for a server that is down, before raising `ModelDown` so that another can be tried."""
    waiting: Callable[[], AbstractContextManager[None]] = nullcontext
    """Entered while the request waits to be sent, so that a stopping worker can hand it on."""
    before_sending: Callable[[], Awaitable[None]] = _nothing
    """The worker's last chance to give it up."""


class ModelDown(ModelError):
    """The server has an outage. It is worth asking again."""


class Completion:
    """A model's whole reply.

    Args:
        content: Its text.
        calls: The tools that it calls, each as `(name, arguments)`. Arguments are a dict, or JSON text.
        usage: The tokens that it read and wrote.
        reasoning: Its private thinking, which reaches neither the answer nor another agent.
        extra: JSON that is stored with the reply, and comes back as that message's `extra` in later requests.
    """

    def __init__(
        self,
        content: str | None = "",
        calls: Iterable[tuple[str, Json | str] | ToolCall] = (),
        *,
        usage: Usage = Usage(),  # noqa: B008
        reasoning: str = "",
        extra: Json | None = None,
    ) -> None:
        if not (isinstance(content, str | None) and isinstance(reasoning, str) and isinstance(usage, Usage)):
            raise InvalidInput("A Completion's content and reasoning must be text, and its usage a Usage(...).")
        stored = check_json("completion's extra", extra) if extra else {}
        self.message = AssistantMessage(encodable(content or ""), tuple(map(_call, calls)), extra=stored)
        self.usage = Usage(int(usage.input_tokens or 0), int(usage.output_tokens or 0))
        self.reasoning = encodable(reasoning)

    def _by(self, model: str) -> Self:
        """Names the model that made it, which in a list of fallbacks only that model knows."""
        self.message = replace(self.message, model=model)
        return self


def _call(call: tuple[str, Json | str] | ToolCall) -> ToolCall:
    match call:
        case ToolCall():
            return replace(call, id=new_call_id())
        case str(name), dict(arguments):
            return ToolCall(new_call_id(), encodable(name), check_json("call's arguments", arguments))
        case str(name), str(text):
            parsed = parse_arguments(text, None)
            return ToolCall(new_call_id(), encodable(name), parsed or {}, encodable(text) if parsed is None else None)
    raise InvalidInput(f"A Completion's calls must be (name, arguments) pairs, not {call!r}.")


class TextSink(Protocol):
    """Takes the reply's text as it is generated."""

    def write(self, text: str) -> None: ...

    def reset(self) -> None:
        """Retracts all that was written for this request."""


class Unshown:
    """A `TextSink` for a reply that nobody watches."""

    def write(self, text: str) -> None: ...

    def reset(self) -> None: ...


class Model(ABC):
    """Subclass this and write `complete`. A model is copied to its worker, so make connections in `open`."""

    id: str
    """What events call it. By default, the name of its class."""

    async def open(self) -> None:  # noqa: B027
        """Called in the worker before its first turn."""

    async def close(self) -> None:  # noqa: B027
        """Called once for each `open`. Agents in one process may share a model."""

    @abstractmethod
    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        """One whole reply, or `ModelError`. To stream it, also write its pieces to `text`."""
