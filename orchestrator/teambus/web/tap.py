"""One subscription to the public event subjects, shared by the metrics and every open page."""

import contextlib
from collections.abc import AsyncGenerator, Callable

import anyio
import msgspec
from msgspec.structs import replace
from nats.aio.msg import Msg

from teambus_protocol.bus.connection import Bus
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema.events import Event

BACKLOG = 500
_decode = msgspec.json.Decoder(Event).decode


class Tap:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.listeners: set[Callable[[Event], None]] = set()

    def open(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._bus.subscribed(self._bus.names.event(f"{ALL}.{ALL}", ALL), self._heard)

    async def activity(self, team: str) -> AsyncGenerator[Event, None]:
        """What the team does from now on, without any text.

        These have no ids, since they cannot be resumed from: a reader that falls behind misses some.
        """
        send, waiting = anyio.create_memory_object_stream[Event](BACKLOG)

        def keep(event: Event) -> None:
            if event.team == team and send.statistics().current_buffer_used < BACKLOG:
                result = event.result and replace(event.result, content="", output=None, member_responses=[])
                result = result and replace(result, warnings=[replace(each, message="") for each in result.warnings])
                send.send_nowait(
                    replace(event, id="", content=None, arguments=None, labels=None, result=result, reason=None)
                )

        self.listeners.add(keep)
        try:
            with send, waiting:
                async for event in waiting:
                    yield event
        finally:
            self.listeners.discard(keep)

    async def _heard(self, message: Msg) -> None:
        try:
            event = _decode(message.data)
        except (ValueError, RecursionError):
            return  # Anyone on the bus may publish here.
        for listener in self.listeners:
            listener(event)
