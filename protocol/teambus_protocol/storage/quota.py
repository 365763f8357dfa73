"""What a user has spent of a quota in its current period, shared by all the workers of a team.

A counter is known by a hash and holds no words, so it outlasts its user's erasure.
"""

import time
from weakref import WeakValueDictionary

import anyio

from teambus_protocol.bus.jetstream import Conflict, Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.ids import new_call_id
from teambus_protocol.schema.messages import Wire
from teambus_protocol.schema.results import Usage
from teambus_protocol.schema.spending import UserCap

WRITES_REMEMBERED = 32
_adding = WeakValueDictionary[tuple[str, str], anyio.Lock]()
"""By connection and subject. A process adds to a counter once at a time, so that only processes compete for it."""


class Count(Wire, frozen=True):
    period_end: float = 0
    tokens: int = 0
    cost: float = 0
    writes: tuple[str, ...] = ()
    """The ids of the latest. By them, one whose reply was lost is not made again."""


class QuotaCounter:
    def __init__(self, store: Store, team: str, cap: UserCap) -> None:
        self._store, self._subject, self.cap = store, store.names.quota(team, cap.counter), cap

    async def problem(self, unrecorded: Usage) -> str | None:
        """Returns why no model call may begin, if none may."""
        _, count = await self._read()
        return self.cap.problem(count.tokens + unrecorded.tokens, count.cost + (unrecorded.cost or 0), count.period_end)

    async def spent(self) -> Count:
        return (await self._read())[1]

    async def add(self, usage: Usage) -> None:
        store, write = self._store, new_call_id()
        async with _adding.setdefault((store.bus.instance, self._subject), anyio.Lock()):
            while True:
                seq, count = await self._read()
                if write in count.writes:
                    return
                cost, writes = round(count.cost + (usage.cost or 0), 12), (*count.writes, write)[-WRITES_REMEMBERED:]
                data = codec.encode(Count(count.period_end, count.tokens + usage.tokens, cost, writes))
                try:
                    await store.append_after(store.names.index, self._subject, data, seq)
                except Conflict:
                    continue
                return

    async def _read(self) -> tuple[int, Count]:
        """Returns the counter's sequence, and its count, which is empty if its period is over."""
        stored, now = await self._store.last(self._store.names.index, self._subject), time.time()
        count = codec.decode(stored.data, Count) if stored else Count()
        if now >= count.period_end:
            count = Count(self.cap.quota.end_of_period(now), writes=count.writes)
        return (stored.seq if stored else 0), count
