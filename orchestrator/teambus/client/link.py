"""A client's connection, and the few exchanges that its tasks and sessions share."""

import asyncio
import math
import time

from teambus.client.feed import Feed, Quiet
from teambus.client.locate import require_bus
from teambus_protocol import codec, presence
from teambus_protocol.bus import Bus
from teambus_protocol.changes import Entry, Refused
from teambus_protocol.commands import Action, Command
from teambus_protocol.errors import InvalidInput, NotFound, TeamUnavailable
from teambus_protocol.ids import new_id
from teambus_protocol.names import session_key
from teambus_protocol.registry import Registry
from teambus_protocol.settings import Settings
from teambus_protocol.store import CLIENT_PATIENCE, Store
from teambus_protocol.streams import check_server
from teambus_protocol.teams import TeamSpec

PRESENCE_SECONDS = 1.0


class Link:
    def __init__(self, bus: str | Settings | None) -> None:
        self._where = bus
        self._store: Store | None = None
        self._connecting, self._asking = asyncio.Lock(), asyncio.Lock()
        self._known_teams: set[str] = set()
        self._served: tuple[float, set[str]] = (-math.inf, set())

    async def store(self, *, patient: bool = False) -> Store:
        if self._store is None:
            async with self._connecting:
                if self._store is None:
                    self._store = await self._connect()
        return Store(self._store.bus) if patient else self._store

    async def close(self) -> None:
        store, self._store = self._store, None
        if store:
            await store.bus.close()

    async def team(self, name: str) -> TeamSpec:
        return await Registry(await self.store()).team(name)

    async def check_team(self, name: str) -> None:
        if name not in self._known_teams:
            await self.team(name)
            self._known_teams.add(name)

    async def has_coordinator(self, team: str) -> bool:
        return await presence.has_coordinator((await self.store()).bus, team)

    async def served_queues(self) -> set[str]:
        """One roll call serves all who wait at the same time."""
        async with self._asking:
            if self._served[0] < time.monotonic() - PRESENCE_SECONDS:
                workers = await presence.workers((await self.store()).bus)
                self._served = time.monotonic(), {queue for worker in workers for queue in worker.queues}
            return self._served[1]

    async def enqueue(self, team: str, session_id: str, action: Action, header: str = "") -> int:
        store, key = await self.store(), session_key(team, session_id)
        data = await codec.pack(store, Command(session_id, action), key, lasting=True)
        return await store.append(store.names.inbox(key), data, header)

    async def command(self, team: str, session_id: str, action: Action, *, can_wait: bool = False) -> Entry | None:
        """Stores a command, and returns the entry that answers it.

        With no coordinator, a command that `can_wait` is left for the next one, and any other is refused.
        """
        store, key = await self.store(), session_key(team, session_id)
        served = await self.has_coordinator(team)
        if not (served or can_wait):
            raise TeamUnavailable(
                f"No coordinator serves {team!r}, so nothing was changed. Start one with `teambus up APP`."
            )
        last = await store.last(store.names.sessions, store.names.log(key))
        with Feed(store, key, last.seq if last else 0) as feed:
            # The message id keeps a retry from, say, going back twice.
            seq = await self.enqueue(team, session_id, action, f"Nats-Msg-Id: {new_id()}")
            give_up = time.monotonic() + CLIENT_PATIENCE
            while served:
                match await feed.next():
                    case (_, entry) if entry.admitted >= seq:
                        for change in entry.changes:
                            if isinstance(change, Refused):
                                raise (NotFound if change.not_found else InvalidInput)(change.message)
                        return entry
                    case Quiet() if time.monotonic() > give_up:
                        served = False
        if can_wait:
            return None
        raise TeamUnavailable(
            f"No coordinator of {team!r} has answered. The change is stored, and the next one will make it."
        )

    async def _connect(self) -> Store:
        settings = self._where if isinstance(self._where, Settings) else require_bus(self._where)
        store = Store(await Bus.open(settings, "client"), CLIENT_PATIENCE)
        try:
            await check_server(store)
        except BaseException:
            await store.bus.close()
            raise
        return store
