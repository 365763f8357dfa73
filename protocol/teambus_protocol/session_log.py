"""A session's log: appending to it, and reading it."""

import math
from collections.abc import AsyncIterator

from teambus_protocol import codec
from teambus_protocol.changes import Entry
from teambus_protocol.logs import log
from teambus_protocol.store import Store, Stored


class SessionLog:
    def __init__(self, store: Store, key: str) -> None:
        self.store, self.key = store, key
        self._stream, self._subject = store.names.sessions, store.names.log(key)

    async def append(self, entry: Entry) -> int:
        """Raises `Conflict` unless the log still ends at `entry.previous`."""
        data = await codec.pack(self.store, entry, self.key, lasting=True)
        return await self.store.append_after(self._stream, self._subject, data, entry.previous)

    async def last(self) -> tuple[int, Entry] | None:
        stored = await self.store.last(self._stream, self._subject)
        return (stored.seq, await self.open(stored)) if stored else None

    async def read(self, after: int = 0, until: float = math.inf) -> AsyncIterator[tuple[int, Entry]]:
        async for stored in self.store.scan(self._stream, self._subject, after, until):
            yield stored.seq, await self.open(stored)

    async def erase(self, before: int) -> None:
        await self.store.purge(self._stream, self.store.names.parts(self._stream, self.key), before)
        await self.store.purge(self._stream, self._subject, before)

    async def open(self, stored: Stored) -> Entry:
        try:
            entry: Entry = await codec.unpack(self.store, stored.data, Entry)
        except (codec.UnknownVersion, codec.Misshapen):
            raise  # It has a meaning that we do not know, so to go on without it would corrupt the session.
        except codec.Undecodable as error:
            log().error(
                "skipped a log entry that cannot be read", subject=stored.subject, seq=stored.seq, error=str(error)
            )
            return Entry(team="", session_id="", at=0, writer="")
        return entry
