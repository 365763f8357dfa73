"""Following a log: every stored entry once and in order, with live progress in between."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator
from typing import Self

from nats.aio.msg import Msg

from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.bus.names import ALL
from teambus_protocol.schema import changes as c, codec
from teambus_protocol.schema.codec import Undecodable
from teambus_protocol.schema.events import Progress, StoredEvent
from teambus_protocol.storage.session_log import SessionLog

QUIET_SECONDS = 2.0
BUFFERED = 10_000


class Quiet:
    """Nothing has come for a while, and the log has nothing new either."""


class CaughtUp:
    """The log has been read to its end, after notices may have been missed."""


News = tuple[int, c.Entry] | Progress | StoredEvent | CaughtUp | Quiet


@contextlib.asynccontextmanager
async def follow(store: Store, key: str, after: int = 0, *, detailed: bool = False) -> AsyncIterator["Feed"]:
    """Listens to a session's log, or to all of a team's, and gives the news from the entry after `after`.

    With `detailed`, that includes what workers say while they work, and messages that are stored in parts.
    """
    bus = store.bus
    feed = Feed(SessionLog(Store(bus), key, whole=detailed), after, detailed)  # A follower outlasts any outage.
    async with bus.subscribed(bus.names.feed(key), feed.take_notice):
        bus.on_reconnect.add(feed.read_again)
        try:
            yield feed
        finally:
            bus.on_reconnect.discard(feed.read_again)


_Live = Progress | StoredEvent


class Feed:
    """An endless iterator of a log's news.

    Notices get lost, so the log is read again on a gap, after a reconnection, and whenever things go quiet.
    """

    def __init__(self, log: SessionLog, after: int, detailed: bool) -> None:
        self.store = log.store
        self._log = log
        self._start = self._after = after
        self._last: tuple[int, float] | None = None
        """The sequence and the time of the last entry that was given."""
        self._given_up_to = 0, 0.0
        """The same, from when the log was found to have lost entries, and was read again from the start."""
        self._may_have_lost = False
        self._detailed = detailed
        self._is_one_session = not log.key.endswith(ALL)
        self.quiet_seconds = QUIET_SECONDS
        self.behind = True
        """The log may hold entries that no notice will bring."""
        self._has_missed = not self._is_one_session
        self._notices: deque[Msg] = deque(maxlen=BUFFERED)
        self._waiting: asyncio.Future[bool] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> News:
        store = self.store
        quiet = False
        while True:
            if self._may_have_lost:
                await self._go_back_if_lost()
            elif self.behind:
                self.behind = False
                if stored := await store.next(store.names.sessions, store.names.log(self._log.key), self._after):
                    self.behind = True
                    self._after = stored.seq
                    self._has_missed |= self._is_one_session  # A team's entries are always read from the store.
                    entry = await self._log.open(stored)
                    if stored.seq > self._given_up_to[0] or entry.at > self._given_up_to[1]:
                        self._last = stored.seq, entry.at
                        return stored.seq, entry
                elif self._has_missed:
                    self._has_missed = False
                    return CaughtUp()
            elif self._notices:
                if found := await self._open_notice(self._notices.popleft()):
                    return found
            elif quiet:
                return Quiet()
            else:
                quiet = await self._wait_for_news()
                self.behind |= quiet

    async def _go_back_if_lost(self) -> None:
        """A log that has lost its last entries gives their sequences to new ones, which we must not pass over."""
        self._may_have_lost = False
        store = self.store
        if self._last:
            seq, at = self._last
            stored = await store.next(store.names.sessions, store.names.log(self._log.key), seq - 1)
            if not (stored and stored.seq == seq and (await self._log.open(stored)).at == at):
                self._after, self._given_up_to = self._start, self._last

    async def _wait_for_news(self) -> bool:
        """Returns True if none came in time. This runs for each piece of streamed text, so it uses a bare future."""
        loop = asyncio.get_running_loop()
        self._waiting = loop.create_future()
        timer = loop.call_later(self.quiet_seconds, self._wake, True)
        try:
            return await self._waiting
        finally:
            timer.cancel()

    def _wake(self, is_quiet: bool = False) -> None:
        if self._waiting and not self._waiting.done():
            self._waiting.set_result(is_quiet)

    async def take_notice(self, notice: Msg) -> None:
        if notice.headers or self._detailed:
            self._notices.append(notice)
            self._wake()

    def start_again(self, after: int) -> None:
        """Goes back, and gives the news from the entry after that one."""
        self._start = self._after = after
        self._last, self._given_up_to = None, (0, 0.0)
        self.behind = True

    def read_again(self) -> None:
        self.behind = self._has_missed = self._may_have_lost = True
        self._wake()

    async def _open_notice(self, notice: Msg) -> News | None:
        if not notice.headers:
            return self._open_live(notice.data)
        seq = int(notice.headers.get("Nats-Sequence", 0))
        if seq <= self._after:
            return None
        if self._is_one_session:  # Only there can an entry show that none before it was missed.
            entry = await self._log.open(Stored(notice.subject, seq, notice.data))
            if entry.writer and entry.previous <= self._after:
                self._after, self._last = seq, (seq, entry.at)
                return seq, entry
        self.behind = True
        return None

    def _open_live(self, data: bytes) -> Progress | StoredEvent | None:
        """Decodes what a worker sent. Progress names no session, so a follower of many is given none."""
        with contextlib.suppress(Undecodable):
            news: Progress | StoredEvent | None = codec.open_envelope(data, _Live).body
            if self._is_one_session or isinstance(news, StoredEvent):
                return news
        return None
