"""nats-py's client, with a shorter way in and out for messages.

nats-py passes each message through a queue and a task in either direction, and writes as soon as it can. Leaving that
out saves about a tenth of a task's CPU. Connecting, reconnecting, TLS, logins and parsing stay its own. This is the
only module that touches its private parts, and the reason for the upper bound on its version.
"""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Callable

from teambus_protocol.logs import log

# nats-py imports aiohttp, if it can, for WebSockets, which we do not use. That would double a command's start-up.
_hide_aiohttp = "aiohttp" not in sys.modules and "nats" not in sys.modules
if _hide_aiohttp:
    sys.modules["aiohttp"] = None  # type: ignore[assignment]
try:
    from nats.aio.client import Client
    from nats.aio.msg import Msg
finally:
    if _hide_aiohttp:
        del sys.modules["aiohttp"]

UNHURRIED_SECONDS = 0.02


class Connection(Client):
    def __init__(self) -> None:
        super().__init__()
        self._handlers: dict[int, Callable[[Msg], object]] = {}
        self._writing_soon = self._writing_later = False

    def send(self, subject: str, data: bytes, reply: str, headers: dict[str, str] | None, hurry: bool) -> None:
        """Subjects and headers are ours, never a user's text. Without `hurry`, it waits a little to share a write."""
        if headers:
            block = "".join(["NATS/1.0\r\n", *(f"{name}: {value}\r\n" for name, value in headers.items()), "\r\n"])
            size, line = (
                len(block) + len(data),
                f"HPUB {subject} {reply} {len(block)} {len(block) + len(data)}\r\n{block}",
            )
        else:
            size, line = len(data), f"PUB {subject} {reply} {len(data)}\r\n"
        if size > self._max_payload:  # The server would hang up for good.
            raise ValueError(f"A message of {size} bytes on {subject} is over the server's max_payload.")
        self._pending.append(command := b"%b%b\r\n" % (line.encode(), data))
        self._pending_data_size += len(command)
        if hurry and not self._writing_soon:
            self._writing_soon = True
            asyncio.get_running_loop().call_soon(self._write)
        elif not (self._writing_soon or self._writing_later):
            self._writing_later = True
            asyncio.get_running_loop().call_later(UNHURRIED_SECONDS, self._write_the_rest)

    @contextlib.asynccontextmanager
    async def handling(self, subject: str, group: str, handle: Callable[[Msg], object]) -> AsyncIterator[None]:
        subscription = await self.subscribe(subject, group)
        self._handlers[subscription._id] = handle
        try:
            yield
        finally:
            del self._handlers[subscription._id]
            if not self.is_closed:
                await subscription.unsubscribe()

    def _write_the_rest(self) -> None:
        self._writing_later = False
        self._write()

    def _write(self) -> None:
        self._writing_soon = False
        if self._pending and self._transport and self.is_connected:
            with contextlib.suppress(OSError, RuntimeError):  # The reading side notices a dead socket, and reconnects.
                self._transport.write(b"".join(self._pending))
            self._pending, self._pending_data_size = [], 0

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        if handle := self._handlers.get(sid):
            try:
                handle(Msg(self, subject.decode(), reply.decode(), data, _fields(headers) if headers else None))
            except Exception:  # It would end the connection's reading.
                log().exception("a message could not be taken", subject=subject.decode(errors="replace"))


def _fields(headers: bytes) -> dict[str, str]:
    first, *lines = headers.decode(errors="replace").split("\r\n")
    fields = {name: value for name, _, value in (line.partition(": ") for line in lines) if name}
    return fields | {"Status": first[9:12]} if len(first) > 9 else fields
