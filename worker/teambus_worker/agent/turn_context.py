"""The `ToolContext` that code is given in a running turn."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import fields
from datetime import datetime
from typing import Any, NamedTuple

from teambus_protocol.schema.limits import check_start_at
from teambus_protocol.schema.messages import MAX_SHOWN_CHARS, Attachment, Json, Message
from teambus_protocol.schema.results import NO_USAGE, Usage
from teambus_protocol.schema.spending import check_usage
from teambus_protocol.schema.text import cut, encodable
from teambus_worker.agent.past import Past
from teambus_worker.tools.base import ToolContext


class TurnAccess(NamedTuple):
    show_progress: Callable[[str], None]
    read_history: Callable[[], Awaitable[list[Message]]]
    usages: list[Usage]
    read: Callable[[Attachment], Awaitable[Attachment]]
    past: Past | None
    tasks_shown: int
    """How many of that past's latest tasks the model was shown."""
    submit: Callable[[Any, str | None, str | None, float | None], Coroutine[Any, Any, str]]
    submissions: list[Coroutine[Any, Any, str]]


class TurnContext(ToolContext):
    """What ties it to the turn is no field, so a copy, such as one for another process, is a plain `ToolContext`."""

    access: TurnAccess | None = None
    context_at_start: Json

    def __reduce__(self) -> tuple[Any, ...]:
        return ToolContext, tuple(getattr(self, field.name) for field in fields(self))

    def progress(self, text: str) -> None:
        if self.access:
            self.access.show_progress(cut(encodable(str(text)), MAX_SHOWN_CHARS))

    def add_usage(self, usage: Usage) -> None:
        if self.access:
            self.access.usages.append(check_usage(usage))

    async def history(self) -> list[Message]:
        return await self.access.read_history() if self.access else []

    def submit(
        self,
        message: Any,
        *,
        team: str | None = None,
        session_id: str | None = None,
        start_at: datetime | float | None = None,
    ) -> Coroutine[Any, Any, str]:
        assert self.access
        self.access.submissions.append(made := self.access.submit(message, team, session_id, check_start_at(start_at)))
        return made

    def forgotten_submit(self) -> str:
        """Says so if the call has not awaited one, as a plain `def` cannot."""
        made = self.access.submissions if self.access else ()
        if any(inspect.getcoroutinestate(each) == inspect.CORO_CREATED for each in made):
            return (
                "It did not await ctx.submit, so that task was not submitted. Make it an `async def`, and await that."
            )
        return ""

    def added_usage(self) -> Usage | None:
        return sum(self.access.usages, NO_USAGE) if self.access and self.access.usages else None
