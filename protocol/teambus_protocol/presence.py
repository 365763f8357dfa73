"""Who is alive right now. Nothing here is stored: live processes answer when asked."""

import contextlib
import time

import anyio
from msgspec import Struct
from msgspec.structs import replace

from teambus_protocol import codec
from teambus_protocol.bus import Bus, NoReply
from teambus_protocol.errors import AgentUnavailable
from teambus_protocol.names import service_queue
from teambus_protocol.registry import Registry
from teambus_protocol.store import Store
from teambus_protocol.teams import AgentInfo

ROLL_CALL_SECONDS = 0.3
FETCH_SECONDS = 3.0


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


async def agent_info(store: Store, queue: str) -> AgentInfo | None:
    """The stored description of a queue's agent, with the number of its live replicas."""
    replicas = sum(queue in worker.queues for worker in await workers(store.bus))
    info = await Registry(store).agent(queue)
    return info and replace(info, replicas=replicas)


async def fetch_info(store: Store, service_id: str) -> AgentInfo:
    """Waits a moment for a worker that is still starting."""
    give_up = time.monotonic() + FETCH_SECONDS
    while not ((info := await agent_info(store, service_queue(service_id))) and info.replicas):
        if time.monotonic() > give_up:
            raise AgentUnavailable(
                f"No worker serves {service_id!r} on this bus. Start one with `teambus worker FILE.py:AGENT`; "
                "`teambus agents` lists those that are up."
            )
        await anyio.sleep(0.1)
    return info
