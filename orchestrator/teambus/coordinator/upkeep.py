"""Slow chores: removing old journals, sessions past their retention, and what crashes and unnamed teams left behind."""

import math
import time

import anyio

from teambus.coordinator.erase import erase_team
from teambus.coordinator.replay import load
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.names import ALL
from teambus_protocol.bus.queue import PRIVATE_QUEUE_SECONDS
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import deletion_in
from teambus_protocol.schema.commands import Command, Delete
from teambus_protocol.schema.ids import session_key, team_keys, token
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.storage.index import Index
from teambus_protocol.storage.journal import clock_margin, journal_lifetime
from teambus_protocol.storage.registry import Registry, Roster
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.telemetry.logs import log

MARKERS_CHECKED_EVERY = 3600


async def keep_up(store: Store, team: TeamSpec) -> None:
    retention = store.bus.settings.retention
    pause = min(
        PRIVATE_QUEUE_SECONDS, journal_lifetime(team.limits.deadline) / 4, retention / 4 if retention else math.inf
    )
    expiry, markers_due = Expiry(store, team.name), 0.0
    while True:
        try:
            for roster in await Registry(store).rosters():  # Of every team, since one that is down tidies nothing.
                await _remove_old_journals(store, roster)
                await _forget_if_abandoned(store, roster)
            if retention:
                await expiry.expire_before(time.time() - retention)
            if time.time() >= markers_due:
                await _remove_markers_of_ended_waits(store, team.name)
                markers_due = time.time() + MARKERS_CHECKED_EVERY
        except Exception:
            log().exception("upkeep failed, and will be tried again")
        await anyio.sleep(pause)


async def _remove_old_journals(store: Store, roster: Roster) -> None:
    """Removes the journals that no longer fence anything, except those whose steps may not be in the log yet.

    A turn stays in its queue until the log has its steps, and its journal is younger than its message there. So after a
    long stop, the oldest queued turn keeps what its task will need.
    """
    names, team, deadline = store.names, roster.defined.name, roster.deadline_of_any_turn()
    cutoff = time.time() - journal_lifetime(deadline)
    if oldest_turn := await store.next(names.turns, names.turns_of(key=team_keys(team)), 0):
        cutoff = min(cutoff, oldest_turn.stored_at - clock_margin(deadline))  # A large turn's parts come before it.
    await store.purge_older(names.index, names.witness(team_keys(team), ALL), cutoff)
    await store.purge_older(names.journals, names.journals_of(team), cutoff)


async def _remove_markers_of_ended_waits(store: Store, team: str) -> None:
    """Removes the markers that a crash, or a coordinator that was slow to write one, has left after their waits."""
    names = store.names
    async for marker, ref in Index(store).wait_markers():
        key = session_key(ref.team, ref.session_id)
        if ref.team == team and await store.next(names.sessions, names.log(key), ref.seq):
            waits = (await load(store, key)).state.waits()
            if all(names.parked(wait.id) != marker.subject for wait in waits):
                await store.delete(names.registry, marker.seq)


class Expiry:
    """Asks for a team's sessions to be deleted once their last entry is old."""

    def __init__(self, store: Store, team: str) -> None:
        self._store, self._team = store, team
        self._examined = 0
        """How far it has looked through the logs."""
        self._unheard: dict[str, tuple[str, int]] = {}
        """By key, the id and the last entry of each session that is kept because a notice needs its result."""

    async def expire_before(self, cutoff: float) -> None:
        store, names = self._store, self._store.names
        for key, (session_id, seq) in list(self._unheard.items()):
            await self._expire(key, session_id, seq)
        async for stored in store.scan(names.sessions, names.log(team_keys(self._team)), self._examined):
            session = SessionLog(store, names.key_in(stored.subject))
            entry = await session.open(stored)
            if entry.at > cutoff:
                break
            if entry.writer and not deletion_in(entry.changes):
                await self._expire(session.key, entry.session_id, stored.seq)
            self._examined = stored.seq

    async def _expire(self, key: str, session_id: str, seq: int) -> None:
        store, names = self._store, self._store.names
        if not await store.next(names.sessions, names.log(key), seq):
            if await store.last(names.inboxes, names.notice(key)):
                self._unheard[key] = session_id, seq
                return
            await store.append(names.inbox(key), codec.encode(Command(session_id, Delete(idle_since=seq))))
        self._unheard.pop(key, None)


async def _forget_if_abandoned(store: Store, roster: Roster) -> None:
    """Erases an unnamed team whose script has gone. Its queues expire by themselves, and so tell us that."""
    if roster.defined.private and roster.started < time.time() - PRIVATE_QUEUE_SECONDS:
        consumer = store.names.consumer(token(roster.defined.name))
        if await store.api(f"CONSUMER.INFO.{store.names.inboxes}.{consumer}") is None:
            await erase_team(store, roster)
