"""One subscription to the public event subjects, shared by the metrics and every open page."""

from collections.abc import AsyncGenerator, Callable

import anyio
from msgspec.structs import replace

from teambus_protocol.schema.events import Event

BACKLOG = 500
_REASON_IS_A_CODE = ("tool_call", "function_call", "model_call", "agent_changed")


class Tap:
    def __init__(self) -> None:
        self.listeners: set[Callable[[Event], None]] = set()

    def hear(self, event: Event) -> None:
        for listener in self.listeners:
            listener(event)

    async def activity(self, team: str) -> AsyncGenerator[Event, None]:
        """Yields what the team does from now on, without any text.

        These have no ids, since they cannot be resumed from: a reader that falls behind misses some.
        """
        send, waiting = anyio.create_memory_object_stream[Event](BACKLOG)

        def keep(event: Event) -> None:
            if event.team == team and send.statistics().current_buffer_used < BACKLOG:
                result = event.result and replace(event.result, content="", output=None, member_responses=[])
                result = result and replace(result, warnings=[replace(each, message="") for each in result.warnings])
                reason = event.reason if event.type in _REASON_IS_A_CODE else None
                without_text = replace(event, content=None, arguments=None, labels=None, result=result, reason=reason)
                send.send_nowait(replace(without_text, id="", cursor=None))

        self.listeners.add(keep)
        try:
            with send, waiting:
                async for event in waiting:
                    yield event
        finally:
            self.listeners.discard(keep)
