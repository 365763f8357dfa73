"""Telling admission what it cannot see for itself: which tasks are no load, and whether the store is full."""

import time

import anyio

from teambus.coordinator.admission.lane import A_MOMENT
from teambus.coordinator.admission.lanes import Lanes
from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import MAKE_ROOM, Store
from teambus_protocol.bus.sizes import PLENTY, room_to_start
from teambus_protocol.schema.ids import team_keys
from teambus_protocol.telemetry.logs import log

LOOK_SECONDS = 0.5
RARELY_SECONDS = 30
ABSENT_AFTER_LEASES = 2
"""Or a worker's restart would let in all that is held back."""


async def excuse_idle_tasks(store: Store, lanes: Lanes, team: str) -> None:
    """Those that are in a long tool, or wait for an absent agent."""
    missed_since: dict[str, float] = {}
    while True:
        await anyio.sleep(LOOK_SECONDS - presence.ROLL_CALL_SECONDS)
        if not (lanes.tickets or lanes.has_excused) or not (tasks := lanes.running_since(time.time() - A_MOMENT / 2)):
            continue
        workers, now = await presence.workers(store.bus, team), time.monotonic()
        unserved = {turn.queue for task in tasks.values() for turn in task.turns}
        unserved -= {queue for worker in workers for queue in worker.queues}
        missed_since = {queue: missed_since.get(queue, now) for queue in unserved}
        gone_before = now - ABSENT_AFTER_LEASES * store.bus.settings.lease
        absent = {queue for queue, since in missed_since.items() if since < gone_before}
        stranded = {key for key, task in tasks.items() if any(turn.queue in absent for turn in task.turns)}
        lanes.excuse(stranded.union(*(worker.in_long_calls for worker in workers)))


async def forget_ended_tasks(store: Store, lanes: Lanes, team: str) -> None:
    """Those that another coordinator has ended, whose news was lost. A running task always has a turn in a queue."""
    names, lease = store.names, store.bus.settings.lease
    while True:
        await anyio.sleep(lease)
        if lanes.running_since(long_ago := time.time() - lease):
            turns = await store.subjects(names.turns, names.turns_of(key=team_keys(team)))
            for key in lanes.running_since(long_ago).keys() - {key for key, _ in map(names.turn_in, turns)}:
                lanes.forget(key)


async def watch_store(store: Store, lanes: Lanes) -> None:
    while True:
        if (room := await room_to_start(store)) <= 0 and not lanes.store_is_full:
            log().warning(f"the store is nearly full, so no task starts. {MAKE_ROOM}")
        lanes.store_is_full = room <= 0
        await anyio.sleep(LOOK_SECONDS if room < PLENTY else RARELY_SECONDS)
