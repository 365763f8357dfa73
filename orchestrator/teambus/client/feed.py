"""Following a session: every stored entry once and in order, with live progress in between."""

import contextlib
from collections import deque
from collections.abc import AsyncIterator
from typing import Self

import anyio
from nats.aio.msg import Msg

from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import Entry
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.events import JournalNews, Progress
from teambus_protocol.storage.session_log import SessionLog

QUIET_SECONDS = 2.0
BUFFERED = 10_000


class Quiet:
    """Nothing has come for a while, and the log has nothing new either."""


class CaughtUp:
    """The log has been read to its end, after notices may have been missed."""


News = tuple[int, Entry] | Progress | JournalNews | CaughtUp | Quiet


def live_news(data: bytes) -> Progress | JournalNews | None:
    with contextlib.suppress(Undecodable):
        return codec.open_envelope(data, Progress | JournalNews).body
    return None


class Feed:
    """Notices get lost, so the log is read again on a gap, after a reconnection, and whenever things go quiet."""

    def __init__(self, store: Store, key: str, after: int = 0, *, detailed: bool = False) -> None:
        self._log = SessionLog(Store(store.bus), key, whole=detailed)  # A waiter outlasts any outage.
        self._detailed = detailed
        self.after = after
        self.quiet_seconds = QUIET_SECONDS
        self.behind = True
        """The log may hold entries that no notice will bring."""
        self._has_missed = False
        self._notices: deque[Msg] = deque(maxlen=BUFFERED)
        self._arrived = anyio.Event()

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[Self]:
        bus = self._log.store.bus
        async with bus.subscribed(bus.names.feed(self._log.key), self._notice):
            bus.on_reconnect.add(self._reconnected)
            try:
                yield self
            finally:
                bus.on_reconnect.discard(self._reconnected)

    async def next(self) -> News:
        store, quiet = self._log.store, False
        while True:
            if self.behind:
                self.behind = False
                if stored := await store.next(store.names.sessions, store.names.log(self._log.key), self.after):
                    self.behind, self.after = True, stored.seq
                    self._has_missed = True
                    return stored.seq, await self._log.open(stored)
                if self._has_missed:
                    self._has_missed = False
                    return CaughtUp()
            elif self._notices:
                if found := await self._read(self._notices.popleft()):
                    return found
            elif quiet:
                return Quiet()
            else:
                self._arrived = anyio.Event()
                with anyio.move_on_after(self.quiet_seconds) as timer:
                    await self._arrived.wait()
                quiet = timer.cancelled_caught
                self.behind |= quiet

    async def _read(self, notice: Msg) -> News | None:
        if not notice.headers:
            return live_news(notice.data)
        if (seq := int(notice.headers.get("Nats-Sequence", 0))) > self.after:
            entry = await self._log.open(Stored(notice.subject, seq, notice.data))
            if entry.writer and entry.previous <= self.after:
                self.after = seq
                return seq, entry
            self.behind = True
        return None

    async def _notice(self, notice: Msg) -> None:
        if notice.headers or self._detailed:
            self._notices.append(notice)
            self._arrived.set()

    def _reconnected(self) -> None:
        self.behind = self._has_missed = True
        self._arrived.set()
