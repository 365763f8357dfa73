"""Comparing this machine's clock with the bus's. Deadlines are times of day, and fencing needs them within 30 s."""

import time

from teambus_protocol.bus.jetstream import Store
from teambus_protocol.schema.ids import new_id

FAR_SECONDS = 5


async def bus_time(store: Store) -> float:
    """The server tells the time only of what it stores."""
    stored = await store.get(store.names.models, await store.append(store.names.clock(new_id()), b""))
    return stored.stored_at if stored else time.time()


async def clock_problem(store: Store) -> str | None:
    """Returns how far off our clock is, in words, if that is far."""
    if not await store.api(f"STREAM.INFO.{store.names.models}"):
        return None
    before = time.time()
    theirs = await bus_time(store)
    ahead, behind = before - theirs, theirs - time.time()
    if max(ahead, behind) < FAR_SECONDS:
        return None
    off = f"{ahead:,.0f} s ahead of" if ahead > 0 else f"{behind:,.0f} s behind"
    return f"this machine's clock is {off} the bus's, so deadlines are off by as much. Set both by NTP"
