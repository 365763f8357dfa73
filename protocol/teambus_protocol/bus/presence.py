"""Who is alive right now. Nothing here is stored: live processes answer when asked."""

import contextlib

from msgspec import Struct

from teambus_protocol.bus.connection import Bus, NoReply
from teambus_protocol.schema import codec
from teambus_protocol.schema.model_state import ModelState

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
    slots_in_use: int = 0
    """Out of `concurrency`. A turn that has ended, and waits for a coordinator, holds none."""
    model_calls: int = 0
    """Under way, or waiting for their model."""
    in_long_calls: list[str] = []
    """The sessions whose turns have been in a tool for a while. Only a coordinator that asks is told."""
    models: list[ModelState] = []
    backlog: int = 0
    """Turns in its queues that no worker has taken. Replicas share their queues, and so this figure."""
    oldest_wait: float = 0
    """Seconds for which the first of those has waited."""


async def workers(bus: Bus, team: str = "") -> list[WorkerInfo]:
    """Without their backlogs. With `team`, each names that team's sessions that are `in_long_calls`."""
    found = []
    for reply in await bus.gather(bus.names.workers(), ROLL_CALL_SECONDS, team.encode()):
        with contextlib.suppress(codec.Undecodable):
            found.append(codec.decode(reply, WorkerInfo))
    return sorted(found, key=lambda worker: (worker.name, worker.host, worker.pid))


async def has_coordinator(bus: Bus, team: str) -> bool:
    return await coordinators_format(bus, team) is not None


async def coordinators_format(bus: Bus, team: str) -> int | None:
    """Returns the format that a coordinator of the team writes, or None if none is up."""
    try:
        reply = await bus.request(bus.names.coordinators(team), b"", 2)
    except NoReply:
        return None
    return int(reply) if reply.isdigit() else 1
