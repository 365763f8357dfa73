"""Finding the largest message that our account may send.

The server names that limit in a second INFO, which nats-py ignores, and hangs up on a client that passes it. So it is
found by trial, on connections of their own, and only once there is a large message to send.
"""

import contextlib

import anyio
from nats.errors import Error

from teambus_protocol.bus.connect import CONNECT_SECONDS, connect
from teambus_protocol.bus.names import Names
from teambus_protocol.bus.settings import Settings
from teambus_protocol.schema.errors import BusUnavailable

ANY_ACCOUNTS_PAYLOAD = 16 * 1024
SECONDS_TO_SEND = 10 * CONNECT_SECONDS


async def probe_max_payload(settings: Settings, names: Names, servers_limit: int) -> int:
    """Returns a size that passes, and is over half of the limit. With no connection to spare, returns a small one."""
    size = servers_limit
    with contextlib.suppress(BusUnavailable):
        while size > ANY_ACCOUNTS_PAYLOAD:
            if await _passes(settings, names.coordinators("a probe"), size):
                return size
            size //= 2
    return min(servers_limit, ANY_ACCOUNTS_PAYLOAD)


async def _passes(settings: Settings, subject: str, size: int) -> bool:
    with anyio.move_on_after(SECONDS_TO_SEND) as trial:

        async def hung_up() -> None:
            trial.cancel()

        client = await connect(settings, "teambus probe", reconnected=hung_up, closed=hung_up, denied=lambda _: True)
        try:
            with contextlib.suppress(Error, OSError):
                await client.publish(subject, bytes(size))
                for _ in range(2):  # nats-py can write the first PING ahead of the message.
                    await client.flush(int(SECONDS_TO_SEND))
                return True
        finally:
            with anyio.move_on_after(1, shield=True), contextlib.suppress(Error, OSError):
                await client.close()
    return False
