"""The interface between the agent loop and a model. Users implement it to add a model of their own."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Protocol, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from teambus_protocol.schema.errors import InvalidInput, ModelError
from teambus_protocol.schema.ids import new_call_id
from teambus_protocol.schema.limits import check_json
from teambus_protocol.schema.messages import (
    AssistantMessage,
    Attachment,
    Json,
    Message,
    ToolCall,
    ToolSpec,
    UserMessage,
)
from teambus_protocol.schema.results import NO_USAGE, Usage
from teambus_protocol.schema.sent import FailedAttempt, Fit, Target, UnreadFile
from teambus_protocol.schema.spending import check_usage
from teambus_protocol.schema.text import cut, encodable
from teambus_protocol.schema.turns import RoutingHints
from teambus_worker.models.arguments import parse_arguments
from teambus_worker.models.prices import Bill, Price, Tariff, check_price, tariff_of

FAILURES_KEPT = 10


class Note(UserMessage, frozen=True):
    """What teambus tells a model, such as what its colleagues found. It has the user's role, but is no request."""


class Route(Struct, frozen=True):
    """A colleague that the request can be sent to, and the call that sends it there."""

    id: str
    name: str
    role: str
    tool: str
    arguments: Json
    hints: RoutingHints = RoutingHints()


async def _nothing() -> None:
    pass


async def _as_it_is(attachment: Attachment) -> Attachment:
    return attachment


@dataclass
class CallRecord:
    """Models note here what they did with a request, for `teambus inspect` and for traces."""

    target: Target | None = None
    fit: Fit | None = None
    as_stored: bool = False
    failures: list[FailedAttempt] = field(default_factory=list)
    tried_at: float = field(default_factory=time.time)
    unused: Usage = NO_USAGE
    """Of the attempts that were billed, and whose replies were not used."""
    unread: tuple[UnreadFile, ...] = ()
    params: Json | None = None
    """Set by a model that adds its own to the request's."""

    def begin(self, target: Target, *, as_stored: bool = False) -> None:
        self.params = None
        self.target, self.fit, self.as_stored, self.tried_at = target, None, as_stored, time.time()

    def fail(self, error: Exception, cause: str) -> None:
        """The latest attempt. Of a long outage only the first few are kept."""
        if self.target and len(self.failures) < FAILURES_KEPT:
            seconds = time.time() - self.tried_at
            self.failures.append(FailedAttempt(self.target, cause, type(error).__name__, self.tried_at, seconds))

    def fail_unless_noted(self, error: ModelError) -> None:
        """A served model notes each of its attempts itself."""
        if not any(failure.started == self.tried_at for failure in self.failures):
            self.fail(error, cut(str(error), 1000))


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
    only_recalls: bool = False
    """The agent has no tools of its own, and can do without the one that is offered."""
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
    read: Callable[[Attachment], Awaitable[Attachment]] = _as_it_is
    """Gives a stored attachment its data."""
    record: CallRecord = msgspec.field(default_factory=CallRecord)


class ModelDown(ModelError):
    """The server has an outage. It is worth asking again."""


class Completion:
    """A model's whole reply.

    Args:
        content: Its text.
        calls: The tools that it calls, each as `(name, arguments)`. Arguments are a dict, or JSON text.
        usage: The tokens that it read and wrote. Without a `cost`, that follows from the model's `price`.
        reasoning: Its private thinking, which reaches neither the answer nor another agent.
        extra: JSON that is stored with the reply, and comes back as that message's `extra` in later requests.
    """

    _billed_as = Bill()

    def __init__(
        self,
        content: str | None = "",
        calls: Iterable[tuple[str, Json | str] | ToolCall] = (),
        *,
        usage: Usage = NO_USAGE,
        reasoning: str = "",
        extra: Json | None = None,
    ) -> None:
        if not (isinstance(content, str | None) and isinstance(reasoning, str) and isinstance(usage, Usage)):
            raise InvalidInput("A Completion's content and reasoning must be text, and its usage a Usage(...).")
        stored = check_json("completion's extra", extra) if extra else {}
        self.message = AssistantMessage(encodable(content or ""), tuple(map(_call, calls)), extra=stored)
        self.usage = check_usage(usage)
        self.reasoning = encodable(reasoning)

    def _by(self, model: "Model") -> Self:
        """Names and prices it after the model that made it, which in a list of fallbacks only that model knows."""
        self.message, self.usage = replace(self.message, model=model.id), model._priced(self._bill)
        return self

    @property
    def _bill(self) -> Bill:
        return self._billed_as._replace(usage=self.usage)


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
    price: Price | None = None

    async def open(self) -> None:  # noqa: B027
        """Called in the worker before its first turn."""

    async def close(self) -> None:  # noqa: B027
        """Called once for each `open`. Agents in one process may share a model."""

    @abstractmethod
    async def complete(self, request: ModelRequest, text: TextSink) -> Completion:
        """One whole reply, or `ModelError`. To stream it, also write its pieces to `text`."""

    def _room(self) -> int | None:
        """How many bytes a request may have, if that is known."""
        return None

    def _tariff(self) -> Tariff | None:
        return tariff_of(price) if (price := check_price(self.price)) else None

    def _priced(self, bill: Bill) -> Usage:
        """A cost that the server has stated counts before any price."""
        usage = bill.usage
        if usage.cost is not None or usage == NO_USAGE or not (tariff := self._tariff()):
            return usage
        usage = replace(usage, cached_tokens=min(usage.cached_tokens, usage.input_tokens))
        return replace(usage, cost=round(tariff(bill._replace(usage=usage)), 12))

    def _unpriced(self) -> list[str]:
        """The ids of the models that may answer for this one, and whose price is unknown."""
        return [] if self._tariff() else [self.id]
