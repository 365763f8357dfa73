"""One page of a listing, read in bounded time."""

import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable

from msgspec import Struct

from teambus.client.link import Link
from teambus.client.listing import SessionSummary, TaskSummary
from teambus_protocol.bus import Bus
from teambus_protocol.store import CLIENT_PATIENCE, Store, Stored

PAGE_ROWS = 25
SCAN_SECONDS = 2.0

Row = TaskSummary | SessionSummary


class Page(Struct, frozen=True):
    rows: list[Row]
    before: int | None
    """Where the next page begins, unless this is the last."""
    timed_out: bool = False


class _TimedStore(Store):
    """A listing yields only what matches, so only its scan can tell how far a fruitless search has got."""

    def __init__(self, bus: Bus) -> None:
        super().__init__(bus, CLIENT_PATIENCE)
        self.stopped_at: int | None = None

    async def scan_backwards(self, stream: str, subject: str, before: int | None = None) -> AsyncIterator[Stored]:
        give_up = time.monotonic() + SCAN_SECONDS
        async for stored in super().scan_backwards(stream, subject, before):
            yield stored
            if time.monotonic() > give_up:
                self.stopped_at = stored.seq
                return


class _LinkTo(Link):
    def __init__(self, store: Store) -> None:
        super().__init__(store.bus.settings)
        self._store = store


async def page_of(bus: Bus, listing: Callable[[Link], AsyncGenerator[Row, None]]) -> Page:
    store, rows = _TimedStore(bus), list[Row]()
    async with contextlib.aclosing(listing(_LinkTo(store))) as found:
        async for row in found:
            if len(rows) == PAGE_ROWS:
                return Page(rows, rows[-1].cursor)
            rows.append(row)
    return Page(rows, store.stopped_at, timed_out=store.stopped_at is not None)
