"""Slow chores: deleting sessions past their retention, and what unnamed teams have left behind."""

import time

import anyio

from teambus.coordinator.erase import erase_team
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.bus.queue import PRIVATE_QUEUE_SECONDS
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import SessionDeleted
from teambus_protocol.schema.commands import Command, Delete
from teambus_protocol.schema.ids import team_keys, token
from teambus_protocol.storage.registry import Registry
from teambus_protocol.storage.session_log import SessionLog
from teambus_protocol.telemetry.logs import log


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
        in_use = entry.writer and SessionDeleted() not in entry.changes
        if in_use and not await store.next(names.sessions, stored.subject, stored.seq):
            command = Command(entry.session_id, Delete(idle_since=stored.seq))
            await store.append(names.inbox(session.key), codec.encode(command))
    return examined


async def _forget_abandoned(store: Store) -> None:
    """An unnamed team's queues expire by themselves, and so tell us that its script has gone."""
    for roster in await Registry(store).rosters():
        if roster.defined.private and roster.started < time.time() - PRIVATE_QUEUE_SECONDS:
            consumer = store.names.consumer(token(roster.defined.name), roster.format)
            if await store.api(f"CONSUMER.INFO.{store.names.inboxes}.{consumer}") is None:
                await erase_team(store, roster)
