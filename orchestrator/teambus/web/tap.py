"""One subscription to the public event subjects, shared by the metrics and every open page."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable

import msgspec
from msgspec.structs import replace

from teambus_protocol.bus import Bus
from teambus_protocol.events import Event
from teambus_protocol.names import ALL
from teambus_protocol.reader import Msg

BACKLOG = 500
_decode = msgspec.json.Decoder(Event).decode


class Tap:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.listeners: set[Callable[[Event], None]] = set()

    def open(self) -> contextlib.AbstractContextManager[None]:
        return self._bus.subscribed(self._bus.names.event(f"{ALL}.{ALL}", ALL), self._heard)

    async def activity(self, team: str) -> AsyncGenerator[Event, None]:
        """What the team does from now on, without any text.

        These have no ids, since they cannot be resumed from: a reader that falls behind misses some.
        """
        waiting: asyncio.Queue[Event] = asyncio.Queue(BACKLOG)

        def keep(event: Event) -> None:
            if event.team == team and not waiting.full():
                result = event.result and replace(event.result, content="", output=None, member_responses=[])
                waiting.put_nowait(replace(event, id="", content=None, arguments=None, reason=None, result=result))

        self.listeners.add(keep)
        try:
            while True:
                yield await waiting.get()
        finally:
            self.listeners.discard(keep)

    def _heard(self, message: Msg) -> None:
        try:
            event = _decode(message.data)
        except (ValueError, RecursionError):
            return  # Anyone on the bus may publish here.
        for listener in self.listeners:
            listener(event)
