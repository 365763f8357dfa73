"""Following a session: every stored entry once and in order, with live progress in between."""

import asyncio
import contextlib
from collections import deque

from teambus_protocol import codec
from teambus_protocol.changes import Entry
from teambus_protocol.reader import Msg
from teambus_protocol.session_log import SessionLog
from teambus_protocol.store import Store, Stored
from teambus_protocol.turns import Progress

QUIET_SECONDS = 2.0
BUFFERED = 10_000


class Quiet:
    """Nothing has come for a while, and the log has nothing new either."""


class Feed:
    """Notices get lost, so the log is read again on a gap, after a reconnection, and whenever things go quiet."""

    def __init__(self, store: Store, key: str, after: int = 0, *, progress: bool = False) -> None:
        self._log = SessionLog(Store(store.bus), key)  # A waiter outlasts any outage.
        self._progress = progress
        self.after = after
        self.behind = True
        """The log may hold entries that no notice will bring."""
        self._notices: deque[Msg] = deque(maxlen=BUFFERED)
        self._wake = asyncio.Event()
        self._quiet = False

    def __enter__(self) -> "Feed":
        bus = self._log.store.bus
        self._listening = bus.subscribed(bus.names.feed(self._log.key), self._notice)
        bus.on_reconnect.add(self._reconnected)
        return self

    def __exit__(self, *_: object) -> None:
        self._log.store.bus.on_reconnect.discard(self._reconnected)
        self._listening.__exit__()

    async def next(self) -> tuple[int, Entry] | Progress | Quiet:
        store = self._log.store
        while True:
            if self.behind:
                self.behind = False
                if stored := await store.next(store.names.sessions, store.names.log(self._log.key), self.after):
                    self.behind, self._quiet, self.after = True, False, stored.seq
                    return stored.seq, await self._log.open(stored)
            elif self._notices:
                self._quiet = False
                if found := await self._read(self._notices.popleft()):
                    return found
            elif self._quiet:
                self._quiet = False
                return Quiet()
            else:
                self._wake.clear()
                timer = asyncio.get_running_loop().call_later(QUIET_SECONDS, self._went_quiet)
                try:
                    await self._wake.wait()
                finally:
                    timer.cancel()

    async def _read(self, notice: Msg) -> tuple[int, Entry] | Progress | None:
        if not notice.headers:
            with contextlib.suppress(codec.Undecodable):
                return codec.decode(notice.data, Progress)
        elif (seq := int(notice.header(b"Nats-Sequence") or 0)) > self.after:
            entry = await self._log.open(Stored(notice.subject, seq, notice.data))
            if entry.writer and entry.previous <= self.after:
                self.after = seq
                return seq, entry
            self.behind = True
        return None

    def _notice(self, notice: Msg) -> None:
        if notice.headers or self._progress:
            self._notices.append(notice)
            self._wake.set()

    def _reconnected(self) -> None:
        self.behind = True
        self._wake.set()

    def _went_quiet(self) -> None:
        self._quiet = True
        self._reconnected()
