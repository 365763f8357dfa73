"""Slow chores: deleting sessions past their retention, and what unnamed teams have left behind."""

import time

import anyio

from teambus_protocol import codec
from teambus_protocol.changes import ApprovalRequested, SessionDeleted, TaskAccepted
from teambus_protocol.commands import Command, Delete
from teambus_protocol.ids import token
from teambus_protocol.logs import log
from teambus_protocol.names import ALL, team_keys
from teambus_protocol.queue import PRIVATE_QUEUE_SECONDS
from teambus_protocol.registry import Registry, Roster
from teambus_protocol.session_log import SessionLog
from teambus_protocol.store import Store


async def keep_up(store: Store, team: str) -> None:
    retention, examined = store.bus.settings.retention, 0
    while True:
        try:
            await _forget_abandoned(store)
            if retention:
                examined = await _expire_sessions(store, team, time.time() - retention, examined)
        except Exception:
            log().exception("upkeep failed, and will be tried again")
        await anyio.sleep(min(retention / 4, PRIVATE_QUEUE_SECONDS) if retention else PRIVATE_QUEUE_SECONDS)


async def _expire_sessions(store: Store, team: str, cutoff: float, examined: int) -> int:
    """Asks for each session whose last entry is older than `cutoff` to be deleted. Returns how far it has looked."""
    names = store.names
    async for stored in store.scan(names.sessions, names.log(team_keys(team)), examined):
        session = SessionLog(store, names.key_in(stored.subject))
        entry = await session.open(stored)
        if entry.at > cutoff:
            break
        examined = stored.seq
        if (
            entry.writer
            and SessionDeleted() not in entry.changes
            and not await store.next(names.sessions, stored.subject, stored.seq)
        ):
            command = Command(entry.session_id, Delete(idle_since=stored.seq))
            await store.append(names.inbox(session.key), codec.encode(command))
    return examined


async def _forget_abandoned(store: Store) -> None:
    """An unnamed team's queues expire by themselves, and so tell us that its script has gone."""
    for roster in await Registry(store).rosters():
        if roster.defined.private and roster.started < time.time() - PRIVATE_QUEUE_SECONDS:
            consumer = store.names.consumer(token(roster.defined.name))
            if await store.api(f"CONSUMER.INFO.{store.names.inboxes}.{consumer}") is None:
                await forget_team(store, roster)


async def forget_team(store: Store, roster: Roster) -> None:
    """Removes an unnamed team, which nothing can ever serve again, with all its sessions."""
    names, team = store.names, roster.current()
    keys = team_keys(team.name)
    async for stored in store.scan(names.sessions, names.log(keys)):
        for change in (await SessionLog(store, names.key_in(stored.subject)).open(stored)).changes:
            if isinstance(change, TaskAccepted):
                await store.delete(names.sessions, change.task.record)
            elif isinstance(change, ApprovalRequested):
                await store.purge(names.sessions, names.approval(change.approval.id))
                await store.purge(names.registry, names.parked(change.approval.id))
    for subject in (names.log(keys), names.parts(names.sessions, keys)):
        await store.purge(names.sessions, subject)
    await store.purge(names.inboxes, names.inbox(keys))
    await store.purge(names.turns, names.turn(ALL, keys, ALL))
    await store.api(f"CONSUMER.DELETE.{names.inboxes}.{names.consumer(token(team.name))}")
    members = [*team.agents(), *team.former]
    for queue in {*team.guests, *(member.queue for member in members if member.queue and not member.service_id)}:
        await store.api(f"CONSUMER.DELETE.{names.turns}.{names.consumer(queue)}")
        await store.purge(names.registry, names.agent(queue))
    await store.purge(names.registry, names.team(team.name))
