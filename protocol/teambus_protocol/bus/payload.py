"""Finding the largest message that our account may send.

The server names that limit in a second INFO, which nats-py ignores, and hangs up on a client that passes it. So it is
found by trial, on a connection of its own, and only once there is a large message to send.
"""

import contextlib

import anyio
from nats.aio.client import Client
from nats.errors import Error

from teambus_protocol.bus.connect import connect
from teambus_protocol.bus.names import Names
from teambus_protocol.bus.settings import Settings
from teambus_protocol.schema.errors import BusUnavailable

ANY_ACCOUNTS_PAYLOAD = 16 * 1024
SECONDS_TO_SEND = 30
_HUNG_UP = (Error, OSError, RuntimeError)
"""The last is uvloop's, for a socket that has only just been closed."""


async def probe_max_payload(settings: Settings, names: Names, servers_limit: int) -> int:
    """Returns a size that passes, and is over half of the limit. With no connection to spare, returns a small one."""
    passed = min(servers_limit, ANY_ACCOUNTS_PAYLOAD)
    halves = (servers_limit >> halvings for halvings in reversed(range(servers_limit.bit_length())))
    try:
        client = await connect(settings, "teambus probe", reconnected=_ignore, closed=_ignore, denied=lambda _: True)
    except BusUnavailable:
        return passed
    try:
        async with anyio.create_task_group() as trial:
            trial.start_soon(_cancel_when_hung_up, client, trial.cancel_scope)
            with contextlib.suppress(*_HUNG_UP):
                for size in (size for size in halves if size > passed):
                    await client.publish(names.coordinators("a probe"), bytes(size))
                    for _ in range(2):  # nats-py can write the first PING ahead of the message.
                        await client.flush(SECONDS_TO_SEND)
                    passed = passed if client.stats["reconnects"] else size
            trial.cancel()
    finally:
        with anyio.move_on_after(1, shield=True), contextlib.suppress(*_HUNG_UP):
            await client.close()
    return passed


async def _cancel_when_hung_up(client: Client, scope: anyio.CancelScope) -> None:
    while client.is_connected and not client.stats["reconnects"]:
        await anyio.sleep(0.005)
    scope.cancel()


async def _ignore() -> None:
    pass
