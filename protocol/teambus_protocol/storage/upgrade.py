"""Taking a namespace over from processes of format 1, which cannot run beside us."""

from teambus_protocol.bus import presence
from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.errors import BusUnavailable
from teambus_protocol.storage.registry import Registry


async def old_consumers(store: Store, stream: str) -> list[str]:
    """Those that format 1 has left on the stream. Raises if any process of that format is still up."""
    names: list[str] = []
    while (page := await store.api(f"CONSUMER.NAMES.{stream}", {"offset": len(names)})) and page.consumers:
        names += page.consumers
    if old := [name for name in names if name.startswith(store.names.consumer("", format=1))]:
        await _refuse_old_processes(store)
    return old


async def delete_consumers(store: Store, stream: str, names: list[str]) -> None:
    """Their messages stay in the stream, for the consumers that we make."""
    for name in names:
        await store.api(f"CONSUMER.DELETE.{stream}.{name}")


async def _refuse_old_processes(store: Store) -> None:
    workers = await presence.workers(store.bus)
    found = [f"the worker {old.name} (pid {old.pid} on {old.host})" for old in workers if old.format == 1]
    for team in (roster.defined.name for roster in await Registry(store).rosters()):
        if b"ok" in await store.bus.gather(store.names.coordinators(team), presence.ROLL_CALL_SECONDS):
            found.append(f"a coordinator of {team}")  # Later formats reply with their number.
    if found:
        raise BusUnavailable(
            f"An older teambus is running in this namespace: {', '.join(found)}. The two cannot run together, so "
            "this one has not started. Stop all the older workers and coordinators first; their work is kept."
        )
