"""One process's connection to NATS: publishing, subscribing and a light request path."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Callable

import anyio

from teambus_protocol.connect import connect
from teambus_protocol.errors import BusUnavailable
from teambus_protocol.ids import new_id
from teambus_protocol.names import Names
from teambus_protocol.reader import Msg
from teambus_protocol.settings import Settings
from teambus_protocol.wire import Connection, Handler

TICK_SECONDS = 0.05
"""How often requests are checked for their timeouts. A timer for each would cost as much as sending it."""


class NoReply(Exception):
    """A request got no reply. It may or may not have arrived."""


class NobodyListens(NoReply):
    """The server knows of no subscriber, so the request certainly did not arrive."""


class Listening:
    """A subscription, which lasts until the end of a `with` block."""

    def __init__(self, connection: Connection, sid: int) -> None:
        self._connection, self._sid = connection, sid

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._connection.stop_listening(self._sid)


class Bus:
    _nats: Connection

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.names = Names(settings.namespace)
        self.instance = new_id()
        self.on_reconnect: set[Callable[[], None]] = set()
        self._replies = f"_INBOX.{self.instance}.r."
        self._numbers = itertools.count()
        self._waiting: dict[str, tuple[asyncio.Future[bytes], str, float]] = {}
        """By reply subject: the reply to come, the subject that was asked, and when to give up."""
        self._loop = asyncio.get_running_loop()
        self._ticking = False
        self._closed = asyncio.Event()

    @classmethod
    async def open(cls, settings: Settings, name: str) -> "Bus":
        bus = cls(settings)
        bus._nats = await connect(
            settings, f"teambus {name}", reconnected=bus._reconnected, closed=bus._on_closed, denied=bus._denied
        )
        bus._nats.listen(bus._replies + "*", "", bus._on_reply)
        return bus

    async def close(self) -> None:
        with anyio.move_on_after(2, shield=True), contextlib.suppress(OSError):
            await self._nats.close()

    async def fail_when_closed(self) -> None:
        """The server ends a connection for good when, say, its credentials are revoked."""
        await self._closed.wait()
        raise self._gone()

    @property
    def connected(self) -> bool:
        return self._nats.is_connected

    @property
    def max_payload(self) -> int:
        return self._nats.max_payload

    @property
    def server_version(self) -> tuple[int, int, int]:
        version = self._nats.connected_server_version
        return version.major, version.minor, version.patch

    def new_inbox(self) -> str:
        return f"_INBOX.{self.instance}.{next(self._numbers)}"

    def publish(self, subject: str, data: bytes = b"", reply: str = "", header: str = "", hurry: bool = True) -> None:
        """Sends at most once. Nothing is kept for later while the bus is away: senders that care try again."""
        if self._nats.is_connected:
            self._nats.send(subject, data, reply, header, hurry)
        elif self._nats.is_closed:
            raise self._gone()

    def request(self, subject: str, data: bytes, timeout: float, header: str = "") -> "asyncio.Future[bytes]":
        """Awaiting this gives the reply, or raises `NoReply`."""
        reply = f"{self._replies}{next(self._numbers)}"
        self.publish(subject, data, reply, header)
        future: asyncio.Future[bytes] = self._loop.create_future()
        self._waiting[reply] = future, subject, time.monotonic() + timeout
        if not self._ticking:
            self._tick()
        return future

    async def gather(self, subject: str, seconds: float) -> list[bytes]:
        """Asks everyone who listens on `subject`, and collects their replies for a while."""
        replies: list[bytes] = []
        with anyio.move_on_after(seconds) as scope:

            def collect(message: Msg) -> None:
                if message.status == "503":
                    scope.cancel()
                else:
                    replies.append(message.data)

            inbox = self.new_inbox()
            with self.subscribed(inbox, collect):
                self.publish(subject, reply=inbox)
                await anyio.sleep_forever()
        return replies

    def subscribed(self, subject: str, handle: Handler, group: str = "") -> Listening:
        """`handle` is synchronous, and is called as each message is read."""
        if self._nats.is_closed:
            raise self._gone()
        return Listening(self._nats, self._nats.listen(subject, group, handle))

    def _on_reply(self, message: Msg) -> None:
        if message.headers and message.status == "503":
            self._fail(message.subject, NobodyListens())
        elif (waiting := self._waiting.pop(message.subject, None)) and not waiting[0].done():
            waiting[0].set_result(message.data)

    def _fail(self, reply: str, error: Exception) -> None:
        if (waiting := self._waiting.pop(reply, None)) and not waiting[0].done():
            waiting[0].set_exception(error)

    def _tick(self) -> None:
        now = time.monotonic()
        for reply in [reply for reply, (_, _, give_up) in self._waiting.items() if give_up < now]:
            self._fail(reply, NoReply())
        self._ticking = bool(self._waiting)
        if self._ticking:
            self._loop.call_later(TICK_SECONDS, self._tick)

    def _denied(self, subject: str) -> bool:
        """The server drops such a request, so to send it again would only wait for ever."""
        doomed = {reply: asked for reply, (_, asked, _) in self._waiting.items() if asked.lower() == subject}
        remedy = "Log in as a user of this role, or allow that subject, and check TEAMBUS_NAMESPACE."
        for reply, asked in doomed.items():
            self._fail(reply, BusUnavailable(f"The bus does not let this user publish to {asked}. {remedy}"))
        return bool(doomed)

    async def _reconnected(self) -> None:
        for reply in list(self._waiting):  # Their replies went to the old connection, if anywhere.
            self._fail(reply, NoReply())
        for callback in list(self.on_reconnect):
            callback()

    async def _on_closed(self) -> None:
        self._closed.set()
        await self._reconnected()

    def _gone(self) -> BusUnavailable:
        cause = f" ({self._nats.last_error})" if self._nats.last_error else ""
        return BusUnavailable(f"The connection to the bus is closed{cause}. Connect again.")
