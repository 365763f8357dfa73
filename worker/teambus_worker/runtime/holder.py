"""Finding out whether the worker that claimed a turn still has it.

A redelivery proves nothing: the holder may be busy, or the server may have restarted. So we ask. The server says at
once that nobody listens for a worker that has died, while one that is busy or frozen is only silent.
"""

import time

import anyio

from teambus_protocol.bus.connection import Bus, NobodyListens, NoReply

# In leases. A fifth of one has passed before the turn is delivered again.
SILENT_FOR = 0.8
ABSENT_FOR = 0.08
"""A worker that has lost its connection is absent too, until it has made another."""
ABSENT_AFTER_AN_OUTAGE = 0.4


async def still_holds(bus: Bus, worker: str, turn: str) -> bool:
    if worker == bus.instance:
        return False
    lease, began = bus.settings.lease, time.monotonic()
    absent_since = None
    while True:
        try:
            return await bus.request(bus.names.holder(worker, "holds"), turn.encode(), lease / 10) == b"yes"
        except NobodyListens:
            absent_since = absent_since or time.monotonic()
            gone_at = max(absent_since + ABSENT_FOR * lease, bus.reconnected_at + ABSENT_AFTER_AN_OUTAGE * lease)
            if time.monotonic() >= gone_at:
                return False
            await anyio.sleep(ABSENT_FOR * lease / 2)
        except NoReply:
            absent_since = None
            if bus.connected and time.monotonic() > max(began, bus.reconnected_at) + SILENT_FOR * lease:
                return False
