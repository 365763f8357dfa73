"""What waits in a queue, and for how long."""

import time

from msgspec import Struct
from msgspec.structs import replace

from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.ids import team_keys
from teambus_protocol.schema.options import PRIORITIES


class Backlog(Struct, frozen=True):
    waiting: int = 0
    held: int = 0
    """Delivered, and not yet acknowledged."""
    oldest_wait: float = 0
    """Of those that are waiting, in seconds."""


async def backlog(store: Store, stream: str, consumer: str, subjects: str) -> Backlog:
    if info := await store.api(f"CONSUMER.INFO.{stream}.{consumer}"):
        waiting, held, taken = info.num_pending, info.num_ack_pending, info.delivered["stream_seq"]
    else:  # A queue has no consumer until it is first served, and work waits in it all the same.
        info = await store.api(f"STREAM.INFO.{stream}", {"subjects_filter": subjects})
        waiting, held, taken = sum(info.state.get("subjects", {}).values()) if info else 0, 0, 0
    oldest = await store.next(stream, subjects, taken) if waiting else None
    seconds = time.time() - oldest.stored_at if oldest else 0
    return Backlog(waiting, held, round(max(seconds, 0), 3))


async def backlog_of_agent(store: Store, queue: str) -> Backlog:
    names = store.names
    return await backlog(store, names.turns, names.consumer(queue), names.turns_of(queue))


async def held_back(store: Store, team: str) -> dict[str, int]:
    """How many of the team's sessions have a task that waits for room, by priority."""
    names, counts = store.names, dict[str, int]()
    for priority in PRIORITIES:
        counts[priority] = len(await store.subjects(names.inboxes, names.ticket(team_keys(team), priority)))
    return counts


async def with_backlogs(store: Store) -> list[presence.WorkerInfo]:
    """The live workers, each with what waits in its queues."""
    workers = await presence.workers(store.bus)
    queues = {queue: await backlog_of_agent(store, queue) for queue in {q for each in workers for q in each.queues}}
    return [
        replace(
            worker,
            backlog=sum(queues[queue].waiting for queue in worker.queues),
            oldest_wait=max((queues[queue].oldest_wait for queue in worker.queues), default=0),
        )
        for worker in workers
    ]
