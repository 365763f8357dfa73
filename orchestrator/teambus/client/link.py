"""A client's connection, and the few exchanges that its tasks and sessions share."""

import asyncio
import copy
import math
import time

import anyio

from teambus.client.delays import Delays
from teambus.client.follow import Quiet, follow
from teambus.client.locate import require_bus
from teambus_protocol.bus import presence
from teambus_protocol.bus.account import check_server
from teambus_protocol.bus.connection import Bus, Headers
from teambus_protocol.bus.jetstream import CLIENT_PATIENCE, MAKE_ROOM, Store
from teambus_protocol.bus.settings import Settings
from teambus_protocol.bus.sizes import ACCEPT_BELOW, PLENTY, room_below, room_to_start
from teambus_protocol.schema.changes import Entry, Refused
from teambus_protocol.schema.commands import Action, Command, Delete
from teambus_protocol.schema.errors import InvalidInput, NotFound, StoreFull, TeamUnavailable
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.ids import new_id, session_key
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.schema.users import NO_USER, may_use
from teambus_protocol.storage.inbox import enqueue
from teambus_protocol.storage.registry import Registry, Roster

TASK_BYTES = 5000
"""About what a small task stores."""
ROSTER_SECONDS = 2


class _Connection:
    """One event loop's. It is closed when that loop ends, if not before."""

    def __init__(self) -> None:
        self.store: Store | None = None
        self.delays: Delays | None = None
        self.connecting = anyio.Lock()
        self._holder: asyncio.Task[None] | None = None

    def hold(self, store: Store) -> None:
        async def until_cancelled() -> None:
            try:
                await anyio.sleep_forever()
            finally:
                await store.bus.close()

        self.store, self._holder = store, asyncio.create_task(until_cancelled())

    async def close(self) -> None:
        if self.store and self._holder:
            await self.store.bus.close()
            self._holder.cancel()


class Link:
    """It can be used from several event loops, threads and forks, each of which gets a connection of its own."""

    def __init__(self, bus: str | Settings | None) -> None:
        self._where = bus
        self._connections: dict[asyncio.AbstractEventLoop, _Connection] = {}
        self._rosters: dict[str, tuple[Roster, float]] = {}
        self._room = self._room_known_until = -math.inf
        self.user_id: str | None = None
        """If set, it reaches only the sessions of this owner."""

    def for_user(self, user_id: str) -> "Link":
        """Returns a link that shares this one's connections."""
        link = copy.copy(self)
        link.user_id = self.acting_for(user_id)
        return link

    def acting_for(self, named: str | None) -> str | None:
        """Returns the user that a call is for, given the one that it names."""
        if not may_use(self.user_id, named):
            raise InvalidInput("This client acts for one user, and cannot name another. Leave user_id out.")
        return self.user_id if named is None else named

    def may_see(self, event: Event) -> bool:
        return may_use(event.user_id or NO_USER, self.user_id)

    @property
    def _here(self) -> _Connection:
        if (loop := asyncio.get_running_loop()) not in self._connections:
            for ended in [each for each in list(self._connections) if each.is_closed()]:
                self._connections.pop(ended, None)
            self._connections[loop] = _Connection()
        return self._connections[loop]

    async def store(self, *, patient: bool = False) -> Store:
        if (here := self._here).store is None:
            async with here.connecting:
                if here.store is None:
                    here.hold(await self._connect())
        assert here.store
        return Store(here.store.bus) if patient else here.store

    @property
    def connected(self) -> bool:
        return any(each.store and each.store.bus.connected for each in list(self._connections.values()))

    async def aclose(self) -> None:
        """Closes this event loop's connection."""
        if connection := self._connections.pop(asyncio.get_running_loop(), None):
            await connection.close()

    async def team(self, name: str) -> TeamSpec:
        return await Registry(await self.store()).team(name)

    async def roster(self, name: str) -> Roster:
        """Returns the team as it was stored a moment ago."""
        roster, read_at = self._rosters.get(name, (None, -math.inf))
        if roster is None or time.monotonic() > read_at + ROSTER_SECONDS:
            if roster:  # Others go on with it meanwhile.
                self._rosters[name] = roster, time.monotonic()
            roster = await Registry(await self.store()).stored_roster(name)
            self._rosters[name] = roster, time.monotonic()
        return roster

    async def check_team(self, name: str) -> None:
        if name not in self._rosters:
            await self.roster(name)

    async def has_coordinator(self, team: str) -> bool:
        return await presence.has_coordinator((await self.store()).bus, team)

    async def delays(self) -> Delays:
        here = self._here
        here.delays = here.delays or Delays(await self.store(patient=True))
        return here.delays

    async def has_room_for(self, size: int) -> bool:
        """Whether the store should take a task of this size. Its streams are looked at only now and then."""
        size += TASK_BYTES
        if self._room < size or time.monotonic() > self._room_known_until:
            store = await self.store()
            self._room = await room_below(store, ACCEPT_BELOW, (store.names.sessions, store.names.inboxes))
            self._room_known_until = time.monotonic() + (1 if self._room < PLENTY else 30)
        self._room -= size
        return self._room >= 0

    async def enqueue(self, team: str, session_id: str, action: Action, headers: Headers = None) -> int:
        return await enqueue(await self.store(), team, Command(session_id, action, self.user_id), headers)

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
        async with follow(store, key, last.seq if last else 0) as feed:
            # The message id keeps a retry from, say, going back twice.
            seq = await self.enqueue(team, session_id, action, {"Nats-Msg-Id": new_id()})
            give_up = time.monotonic() + CLIENT_PATIENCE
            while served:
                match await anext(feed):
                    case (_, entry) if entry.admitted >= seq:
                        for change in entry.changes:
                            if isinstance(change, Refused):
                                raise (NotFound if change.not_found else InvalidInput)(change.message)
                        # The coordinator writes the index, and erases, after the entry and before it lets this go.
                        with anyio.move_on_after(60 if isinstance(action, Delete) else 1):
                            while not can_wait and await store.get(store.names.inboxes, seq):
                                await anyio.sleep(0.005)
                        return entry
                    case Quiet() if time.monotonic() > give_up:
                        served = False
        if can_wait:
            return None
        if await room_to_start(store) <= 0:
            raise StoreFull(f"The change is stored, and will be made once the bus's store has room. {MAKE_ROOM}.")
        raise TeamUnavailable(
            f"No coordinator of {team!r} has answered. The change is stored, and the next one will make it."
        )

    async def _connect(self) -> Store:
        settings = self._where if isinstance(self._where, Settings) else require_bus(self._where)
        store = Store(await Bus.open(settings, "client"), CLIENT_PATIENCE)
        try:
            await check_server(store.bus)
        except BaseException:
            await store.bus.close()
            raise
        return store
