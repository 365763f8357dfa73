"""nats-py's client, with a shorter way in and out for messages.

nats-py passes each message through a queue and a task in either direction, and writes as soon as it can. Messages
skip all that here. Connecting, reconnecting, TLS, logins, pings and errors stay its own. This is the only module that
touches its private parts, and the reason for the upper bound on its version.
"""

import asyncio
import contextlib
import sys
from collections.abc import Callable
from typing import Any, cast

from teambus_protocol.logs import log
from teambus_protocol.reader import Msg, Reader

# nats-py imports aiohttp, if it can, for WebSockets, which we do not use. That would double a command's start-up.
_hide_aiohttp = "aiohttp" not in sys.modules and "nats" not in sys.modules
if _hide_aiohttp:
    sys.modules["aiohttp"] = None  # type: ignore[assignment]
try:
    from nats.aio.client import Client
    from nats.aio.subscription import Subscription
    from nats.aio.transport import TcpTransport
    from nats.errors import ProtocolError
finally:
    if _hide_aiohttp:
        del sys.modules["aiohttp"]

UNHURRIED_SECONDS = 0.02
MOST_HURRIED_IN_A_WRITE = 24
"""Without a bound, tasks would move from process to process in one crowd, and keep only one core busy."""


Handler = Callable[[Msg], object]


class Connection(Client):
    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        self._handlers: dict[int, Handler] = {}
        self._hurried, self._writing_later = 0, False

    def send(self, subject: str, data: bytes, reply: str, header: str, hurry: bool) -> None:
        """Subjects and headers are ours, never a user's text. Without `hurry`, it waits a little to share a write."""
        size = len(data)
        if header:
            block = f"NATS/1.0\r\n{header}\r\n\r\n"
            size += len(block)
            line = f"HPUB {subject} {reply} {len(block)} {size}\r\n{block}"
        else:
            line = f"PUB {subject} {reply} {size}\r\n"
        if size > self._max_payload:  # The server would hang up for good.
            raise ValueError(f"A message of {size} bytes on {subject} is over the server's max_payload.")
        self._command(b"%b%b\r\n" % (line.encode(), data), hurry)

    def listen(self, subject: str, group: str, handle: Handler) -> int:
        self._sid = sid = self._sid + 1
        self._subs[sid] = Subscription(self, sid, subject, group)  # So that a reconnection renews it.
        self._handlers[sid] = handle
        self._command(f"SUB {subject} {group} {sid}\r\n".encode(), hurry=True)
        return sid

    def stop_listening(self, sid: int) -> None:
        del self._handlers[sid]
        if self._subs.pop(sid, None):
            self._command(b"UNSUB %d\r\n" % sid, hurry=True)

    def _command(self, command: bytes, hurry: bool) -> None:
        self._pending.append(command)
        self._pending_data_size += len(command)
        if hurry:
            self._hurried += 1
            if self._hurried == 1:
                self._loop.call_soon(self._write)
            elif self._hurried == MOST_HURRIED_IN_A_WRITE:
                self._write()
        elif not (self._hurried or self._writing_later):
            self._writing_later = True
            self._loop.call_later(UNHURRIED_SECONDS, self._write_the_rest)

    def _write_the_rest(self) -> None:
        self._writing_later = False
        self._write()

    def _write(self) -> None:
        self._hurried = 0
        if self._pending and self._transport and self.is_connected:
            with contextlib.suppress(OSError, RuntimeError):  # The reading side notices a dead socket, and reconnects.
                self._transport.write(b"".join(self._pending))
            self._pending, self._pending_data_size = [], 0

    async def _read_loop(self) -> None:
        """Runs for each new socket. Messages go straight to their handlers, and only the rest reaches nats-py."""
        stream: Any = cast(TcpTransport, self._transport)._io_reader
        reader, pass_on = Reader(), stream.feed_data

        def take(data: bytes) -> None:
            try:
                for item in reader.read(data):
                    if isinstance(item, bytes):
                        pass_on(item)
                    elif handle := self._handlers.get(item[0]):
                        try:
                            handle(item[1])
                        except Exception:  # It would end the connection.
                            log().exception("a message could not be taken", subject=item[1].subject)
            except ValueError:
                stream.set_exception(ProtocolError())

        early, stream.feed_data = bytes(stream._buffer), take
        stream._buffer.clear()
        take(early)
        await super()._read_loop()
