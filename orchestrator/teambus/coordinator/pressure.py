"""Telling admission what it cannot see for itself: what silent tasks are waiting for, and whether the store is full."""

import time
from collections.abc import Callable

import anyio

from teambus.coordinator.admission import Admission
from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import MAKE_ROOM, Store
from teambus_protocol.bus.sizes import PLENTY, room_to_start
from teambus_protocol.schema.teams import TeamSpec
from teambus_protocol.telemetry.logs import log

LOOK_SECONDS = 0.5
RARELY_SECONDS = 30
ABSENT_AFTER_LEASES = 2
"""Or a worker's restart would let in all that is held back."""


async def watch_silent_tasks(store: Store, admission: Admission, team: Callable[[], TeamSpec]) -> None:
    looked, missed_since = time.monotonic(), dict[str, float]()
    while True:
        await anyio.sleep(LOOK_SECONDS)
        if (admission.held or time.monotonic() > looked + RARELY_SECONDS) and admission.silent():
            workers = await presence.workers(store.bus, coordinator=store.bus.instance)
            looked, queues = time.monotonic(), {agent.queue for agent in team().agents()}
            unserved = queues - {queue for worker in workers for queue in worker.queues}
            missed_since = {queue: missed_since.get(queue, looked) for queue in unserved}
            gone_before = looked - ABSENT_AFTER_LEASES * store.bus.settings.lease
            absent = {queue for queue, since in missed_since.items() if since < gone_before}
            busy = await _busy_turns(store, queues - absent, workers)
            admission.discount(admission.silent(), busy)


async def _busy_turns(store: Store, queues: set[str], workers: list[presence.WorkerInfo]) -> int:
    """Those that wait for a model, for a slot, or for a worker that has only just stopped answering."""
    infos = [await store.api(f"CONSUMER.INFO.{store.names.turns}.{store.names.consumer(queue)}") for queue in queues]
    delivered = sum(info.num_ack_pending for info in infos if info)
    unanswered_for = max(delivered - sum(worker.load for worker in workers if queues & set(worker.queues)), 0)
    return (
        sum(worker.model_calls for worker in workers) + sum(info.num_pending for info in infos if info) + unanswered_for
    )


async def watch_store(store: Store, admission: Admission) -> None:
    full = False
    while True:
        if (room := await room_to_start(store)) <= 0 and not full:
            log().warning(f"the store is nearly full, so no task starts. {MAKE_ROOM}")
        admission.set_store_full(full := room <= 0)
        await anyio.sleep(LOOK_SECONDS if room < PLENTY else RARELY_SECONDS)
