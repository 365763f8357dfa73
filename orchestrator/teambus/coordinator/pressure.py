"""Telling admission what it cannot see for itself: what silent tasks are waiting for, and whether the store is full."""

import math
import time
from collections.abc import Callable

import anyio

from teambus.coordinator.admission import Admission
from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import MAKE_ROOM, Store
from teambus_protocol.bus.sizes import room_to_start
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.telemetry.logs import log

LOOK_SECONDS = 0.5
RARELY_SECONDS = 30


async def watch_silent_tasks(store: Store, admission: Admission, team: Callable[[], TeamSpec]) -> None:
    looked = time.monotonic()
    while True:
        await anyio.sleep(LOOK_SECONDS)
        if (admission.held or time.monotonic() > looked + RARELY_SECONDS) and admission.silent():
            looked, busy = time.monotonic(), await _busy_turns(store, team())
            admission.discount(admission.silent(), busy)


async def _busy_turns(store: Store, team: TeamSpec) -> int:
    names, workers = store.names, await presence.workers(store.bus, coordinator=store.bus.instance)
    busy = sum(worker.model_calls for worker in workers)
    for queue in {agent.queue for agent in team.agents()} & {queue for worker in workers for queue in worker.queues}:
        if info := await store.api(f"CONSUMER.INFO.{names.turns}.{names.consumer(queue)}"):
            busy += info.num_pending
    return busy


async def watch_store(store: Store, admission: Admission) -> None:
    full = False
    while True:
        if (room := await room_to_start(store)) <= 0 and not full:
            log().warning(f"the store is nearly full, so no task starts. {MAKE_ROOM}")
        admission.set_store_full(full := room <= 0)
        await anyio.sleep(LOOK_SECONDS if room < math.inf else RARELY_SECONDS)
