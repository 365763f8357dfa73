"""Checking a turn against its session's log, if it was queued before our connection was made.

As a rule its journal stops a turn that has ended. But the server may have restarted, and lost the journal's end.
"""

import functools
from typing import Literal

import anyio

from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.changes import TurnEnded
from teambus_protocol.schema.turns import Turn
from teambus_protocol.storage.session_log import SessionLog

READINGS_KEPT = 256


class _Reading:
    """Of a log from one entry on. The turns of a fan-out begin at the same entry, and so share it."""

    def __init__(self, store: Store, key: str, first: int, _connected_at: float) -> None:
        self._log, self._first, self._read_to = SessionLog(store, key), first, first - 1
        self._lock = anyio.Lock()
        self.has_first_entry = False
        self.ended: set[int] = set()

    async def catch_up(self) -> None:
        async with self._lock:
            async for seq, entry in self._log.read(self._read_to):
                self._read_to = seq
                self.has_first_entry |= seq == self._first
                self.ended.update(change.number for change in entry.changes if isinstance(change, TurnEnded))


class OldTurns:
    def __init__(self, store: Store) -> None:
        self._bus = store.bus
        self._reading = functools.lru_cache(READINGS_KEPT)(functools.partial(_Reading, store))

    async def state_of(self, key: str, turn: Turn) -> Literal["open", "ended", "not_in_log"]:
        await (reading := self._reading(key, turn.seq, self._bus.reconnected_at)).catch_up()
        if turn.number in reading.ended:
            return "ended"
        return "open" if reading.has_first_entry else "not_in_log"
