"""Who is alive right now. Nothing here is stored: live processes answer when asked."""

import contextlib

from msgspec import Struct

from teambus_protocol.bus.connection import Bus, NoReply
from teambus_protocol.schema import codec

ROLL_CALL_SECONDS = 0.3


class WorkerInfo(Struct, frozen=True, kw_only=True):
    """One live worker process."""

    name: str
    service_id: str
    pid: int
    host: str
    tools: list[str]
    load: int
    """Turns in hand."""
    concurrency: int
    teams: list[str]
    queues: list[str]
    format: int = 1
    """The newest format that it can read."""


async def workers(bus: Bus) -> list[WorkerInfo]:
    found = []
    for reply in await bus.gather(bus.names.workers(), ROLL_CALL_SECONDS):
        with contextlib.suppress(codec.Undecodable):
            found.append(codec.decode(reply, WorkerInfo))
    return sorted(found, key=lambda worker: (worker.name, worker.host, worker.pid))


async def has_coordinator(bus: Bus, team: str) -> bool:
    try:
        await bus.request(bus.names.coordinators(team), b"", 2)
    except NoReply:
        return False
    return True
