"""Taking over a namespace that an earlier release has used."""

import anyio

from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema import codec
from teambus_protocol.schema.errors import BusUnavailable
from teambus_protocol.storage.registry import Registry

OLD_CONSUMERS = ("q_", "normal_", "low_")
"""How their names begin: those of format 1's queues, and of format 2's tickets."""


async def take_over(store: Store, stream: str) -> None:
    """Refuses to go on beside a process of an earlier format, and frees the stream's queues for our consumers.

    Every process stores its team or its agent when it starts, so with no old definition there is no one to ask.
    """
    # This comes first in any case, so that a login of the wrong role is refused before it has changed anything.
    to_delete = await old_consumers(store, stream)
    if await Registry(store).has_old_definitions():
        await _refuse_old_processes(store)
        await store.delete_consumers(stream, to_delete)


async def old_consumers(store: Store, stream: str) -> list[str]:
    """The server lets a queue have one consumer, so these must go. Their messages stay."""
    names: list[str] = []
    while (page := await store.api(f"CONSUMER.NAMES.{stream}", {"offset": len(names)})) and page.consumers:
        names += page.consumers
    return [name for name in names if name.startswith(OLD_CONSUMERS)]


async def _refuse_old_processes(store: Store) -> None:
    found: list[str] = []

    async def ask_workers() -> None:
        old = (worker for worker in await presence.workers(store.bus) if worker.format < codec.VERSION)
        found.extend(f"the worker {worker.name} (pid {worker.pid} on {worker.host})" for worker in old)

    async def ask_coordinators(team: str) -> None:
        formats = await store.bus.gather(store.names.coordinators(team), presence.ROLL_CALL_SECONDS)
        if any(not format.isdigit() or int(format) < codec.VERSION for format in formats):
            found.append(f"a coordinator of {team}")

    teams = [roster.defined.name for roster in await Registry(store).rosters()]
    await anyio.gather(ask_workers(), *map(ask_coordinators, teams))
    if found:
        raise BusUnavailable(
            f"An older teambus is running in this namespace: {', '.join(sorted(found))}. The two cannot run together, "
            "so this one has not started. Stop all the older workers and coordinators first; their work is kept."
        )
