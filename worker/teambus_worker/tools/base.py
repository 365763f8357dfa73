"""What a tool is to the loop, and what a tool's code is given and may return."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_protocol.schema.messages import Json, Message, ToolSpec
from teambus_protocol.schema.results import Usage
from teambus_worker.tools.rules import Rule


@dataclass(frozen=True)
class Approved:
    by: str | None
    """Whom the approver named. teambus does not check it."""


@dataclass(frozen=True)
class ToolContext:
    """Annotate a tool's parameter with this to be handed one. The model never sees that parameter."""

    idempotency_key: str
    """The same whenever this call is run again after a crash, and different for every other call."""
    task_id: str
    session_id: str
    context: Json = field(default_factory=dict)
    """The session's stored JSON. Changes are merged into it when the tool returns."""
    session_key: str = ""
    """Tells this session from all others, even one with its id in another team, or one since deleted."""
    approval: Approved | None = None
    """Set if a person approved this call."""
    user_id: str | None = None
    """The user whose session this is, if it has one."""
    agent_name: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    """The session's, as they were when the task started."""

    def progress(self, text: str) -> None:
        """Tells whoever is watching how the work goes, as a `tool_progress` event. It is not stored."""

    def add_usage(self, usage: Usage) -> None:
        """Counts the tokens of a model that your code called itself, in the task's result and against its limits."""

    async def history(self) -> list[Message]:
        """The conversation that this agent is in, up to and including the current request, with its attachments."""
        return []

    async def submit(
        self,
        message: Any,
        *,
        team: str | None = None,
        session_id: str | None = None,
        start_at: datetime | float | None = None,
    ) -> str:
        """Stores a task, by default for this team, session and user, and returns its id. It does not wait for it.

        If this call is run again, its first submission is still one task, and so is its second.
        """
        raise InvalidInput("This ToolContext belongs to no running task, so it cannot submit one.")


class Unanswered(ToolError):
    """A tool's request may have reached its service, and no answer came."""


@dataclass(frozen=True)
class Transfer:
    """Return this from a tool to move the conversation to the member of that name."""

    agent_name: str


class Addressee:
    """An agent, as something that a tool can return in order to transfer to it."""

    name: str


@dataclass(frozen=True)
class ToolOptions:
    idempotent: bool = False
    approval: bool = False
    timeout: float = 300
    approval_timeout: float | None = None
    rules: tuple[Rule, ...] = field(default=(), repr=False)
    """With `approval`, a call that all of these let pass needs none. If there are none, every call needs it."""
    asks_user: bool = False
    """The user's answer is the result, and no code runs."""
    recalls: bool = field(default=False, repr=False)
    """Its result is earlier text of the conversation."""

    def gated_like(self, *others: "ToolOptions") -> "ToolOptions":
        """Needing approval whenever these or any of the others do."""
        gated = [options for options in (self, *others) if options.approval]
        rules = [rule for options in gated for rule in options.rules] if all(each.rules for each in gated) else []
        return replace(self, approval=bool(gated), rules=tuple(dict.fromkeys(rules)))


@dataclass(frozen=True)
class Tool:
    """What the loop needs in order to offer a tool and to run it."""

    spec: ToolSpec
    bind: Callable[[Json, ToolContext], Callable[[], Any]]
    """Checks a model's arguments, raising `ToolError`, and gives the call ready to be made. Has no effects."""
    options: ToolOptions = ToolOptions()
