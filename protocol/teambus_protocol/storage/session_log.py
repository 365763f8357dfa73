"""A session's log: appending to it, and reading it."""

import math
from collections.abc import AsyncIterator

from msgspec.structs import replace

from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.schema.changes import Change, Entry, TaskAccepted, TaskFinished
from teambus_protocol.schema.codec import Damaged, Misshapen
from teambus_protocol.storage.content import pack, text_of, unpack
from teambus_protocol.telemetry.logs import log


class SessionLog:
    """With `whole`, a request that is stored in parts is read in. Otherwise it stays a reference."""

    def __init__(self, store: Store, key: str, *, whole: bool = False) -> None:
        self.store, self.key, self._whole = store, key, whole
        self._stream, self._subject = store.names.sessions, store.names.log(key)

    async def append(self, entry: Entry, *, connected_at: float | None = None) -> int:
        """Raises `Conflict` unless the log still ends at `entry.previous`, and the connection is still that one."""
        data = await pack(self.store, entry, self.key, lasting=True)
        return await self.store.append_after(
            self._stream, self._subject, data, entry.previous, connected_at=connected_at
        )

    async def last(self) -> tuple[int, Entry] | None:
        stored = await self.store.last(self._stream, self._subject)
        return (stored.seq, await self.open(stored)) if stored else None

    async def read(self, after: int = 0, until: float = math.inf) -> AsyncIterator[tuple[int, Entry]]:
        async for stored in self.store.scan(self._stream, self._subject, after, until):
            yield stored.seq, await self.open(stored)

    async def has_accepted(self, task_id: str, record: int) -> bool:
        async for _, entry in self.read(record):
            if any(isinstance(change, TaskAccepted) and change.task.task_id == task_id for change in entry.changes):
                return True
        return False

    async def entries_of(self, task_id: str, record: int) -> list[tuple[int, Entry]]:
        """Returns those from the task's record to its end."""
        entries = []
        async for seq, entry in self.read(record):
            entries.append((seq, entry))
            if any(isinstance(each, TaskFinished) and each.result.task_id == task_id for each in entry.changes):
                break
        return entries

    async def open(self, stored: Stored) -> Entry:
        try:
            entry: Entry = await unpack(self.store, stored.data, Entry)
        except Misshapen:
            raise  # It has a meaning that we do not know, so to go on without it would corrupt the session.
        except Damaged as error:
            log().error("skipped a log entry that cannot be read", key=self.key, seq=stored.seq, error=str(error))
            return Entry(team="", session_id="", at=0, writer="")
        if self._whole:
            return replace(entry, changes=tuple([await self._read_in(change) for change in entry.changes]))
        return entry

    async def _read_in(self, change: Change) -> Change:
        if isinstance(change, TaskAccepted) and change.task.parts:
            return TaskAccepted(replace(change.task, message=await text_of(self.store, change.task.request), parts=()))
        return change
