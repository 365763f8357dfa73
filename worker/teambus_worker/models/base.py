"""What the agent loop asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from teambus_protocol.messages import AssistantMessage, Json, Message, ToolSpec
from teambus_protocol.results import Usage


class Route(Struct, frozen=True):
    """A colleague that the request can be sent to, and the call that sends it there."""

    id: str
    name: str
    role: str
    tool: str
    arguments: Json


class ModelRequest(Struct, frozen=True, kw_only=True):
    agent_name: str = ""
    system: str = ""
    messages: tuple[Message, ...]
    """Every call in here is followed by its result."""
    tools: tuple[ToolSpec, ...] = ()
    schema: Json | None = None
    """The JSON schema that the reply must follow. Never given together with tools."""
    params: Json = {}
    """The task's `temperature` and the like, which override the model's own."""
    routes: tuple[Route, ...] = ()
    """Where this agent can send the request, if it is a triage agent or a leader."""
    number: int = 0
    """How many model calls this agent has already made in this session."""
    accepts: Callable[[str, Json], bool] = lambda _name, _arguments: False
    """Whether a tool of this name is on offer, and these arguments suit it."""


class Completion(Struct, frozen=True):
    message: AssistantMessage
    usage: Usage = Usage()
    reasoning: str = ""
    """The model's private thinking. It reaches neither the answer nor another agent."""


class TextSink(Protocol):
    """Takes the reply's text as it is generated."""

    def write(self, text: str) -> None: ...

    def reset(self) -> None:
        """Retracts all that was written for this request."""


class Model(ABC):
    """A model travels to its worker by pickle, so it holds no connection until `open`."""

    id: str

    async def open(self) -> None:  # noqa: B027
        """Called in the worker before its first turn."""

    async def close(self) -> None:  # noqa: B027
        """Called once for each `open`. Agents in one process may share a model."""

    @abstractmethod
    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        """One whole reply, or `ModelError`. What is left in `text` is the reply's content."""
