"""One process's connection to NATS: publishing, subscribing and a light request path."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from teambus_protocol.connect import connect
from teambus_protocol.errors import BusUnavailable
from teambus_protocol.ids import new_id
from teambus_protocol.names import Names
from teambus_protocol.settings import Settings
from teambus_protocol.wire import Connection

if TYPE_CHECKING:
    from nats.aio.msg import Msg


class NoReply(Exception):
    """A request got no reply. It may or may not have arrived."""


class NobodyListens(NoReply):
    """The server knows of no subscriber, so the request certainly did not arrive."""


class Bus:
    _nats: Connection

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.names = Names(settings.namespace)
        self.instance = new_id()
        self.on_reconnect: set[Callable[[], None]] = set()
        self._replies = f"_INBOX.{self.instance}.r."
        self._numbers = itertools.count()
        self._waiting: dict[str, tuple[str, asyncio.Future[Msg | None]]] = {}
        """By reply subject: the subject that was asked, and the reply to come."""
        self._closed = asyncio.Event()
        self._listening = contextlib.AsyncExitStack()

    @classmethod
    async def open(cls, settings: Settings, name: str) -> "Bus":
        bus = cls(settings)
        bus._nats = await connect(
            settings, f"teambus {name}", reconnected=bus._reconnected, closed=bus._on_closed, denied=bus._denied
        )
        await bus._listening.enter_async_context(bus.subscribed(bus._replies + "*", bus._on_reply))
        return bus

    async def close(self) -> None:
        with anyio.move_on_after(2, shield=True), contextlib.suppress(OSError):
            await self._nats.close()
        await self._listening.aclose()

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

    async def publish(
        self,
        subject: str,
        data: bytes = b"",
        reply: str = "",
        headers: dict[str, str] | None = None,
        *,
        hurry: bool = True,
    ) -> None:
        """Sends at most once. Nothing is kept for later while the bus is away: senders that care try again."""
        if self._nats.is_connected:
            self._nats.send(subject, data, reply, headers, hurry)
        elif self._nats.is_closed:
            raise self._gone()

    async def request(self, subject: str, data: bytes, timeout: float, headers: dict[str, str] | None = None) -> bytes:
        reply = f"{self._replies}{next(self._numbers)}"
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Msg | None] = loop.create_future()
        self._waiting[reply] = subject, future
        timer = loop.call_later(timeout, _resolve, future, None)
        try:
            await self.publish(subject, data, reply, headers)
            message = await future
        finally:
            timer.cancel()
            del self._waiting[reply]
        if message is None:
            raise NoReply
        if status_of(message) == "503":
            raise NobodyListens
        return bytes(message.data)

    async def gather(self, subject: str, seconds: float) -> list[bytes]:
        """Asks everyone who listens on `subject`, and collects their replies for a while."""
        replies: list[bytes] = []
        with anyio.move_on_after(seconds) as scope:

            def collect(message: "Msg") -> None:
                if status_of(message) == "503":
                    scope.cancel()
                else:
                    replies.append(message.data)

            inbox = self.new_inbox()
            async with self.subscribed(inbox, collect):
                await self.publish(subject, reply=inbox)
                await anyio.sleep_forever()
        return replies

    def subscribed(
        self, subject: str, handle: Callable[["Msg"], object], group: str = ""
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """`handle` is synchronous, and is called as each message is read."""
        if self._nats.is_closed:
            raise self._gone()
        return self._nats.handling(subject, group, handle)

    def _on_reply(self, message: "Msg") -> None:
        if waiting := self._waiting.get(message.subject):
            _resolve(waiting[1], message)

    def _denied(self, subject: str) -> bool:
        """The server drops such a request, so to send it again would only wait for ever."""
        doomed = [(asked, future) for asked, future in self._waiting.values() if asked.lower() == subject]
        for asked, future in doomed:
            if not future.done():
                remedy = "Log in as a user of this role, or allow that subject, and check TEAMBUS_NAMESPACE."
                future.set_exception(BusUnavailable(f"The bus does not let this user publish to {asked}. {remedy}"))
        return bool(doomed)

    async def _reconnected(self) -> None:
        for _, future in self._waiting.values():  # Their replies went to the old connection, if anywhere.
            _resolve(future, None)
        for callback in list(self.on_reconnect):
            callback()

    async def _on_closed(self) -> None:
        self._closed.set()
        await self._reconnected()

    def _gone(self) -> BusUnavailable:
        cause = f" ({self._nats.last_error})" if self._nats.last_error else ""
        return BusUnavailable(f"The connection to the bus is closed{cause}. Connect again.")


def status_of(message: "Msg") -> str | None:
    """The code of a message that is only a status from the server."""
    return message.headers.get("Status") if message.headers and not message.data else None


def _resolve(future: "asyncio.Future[Msg | None]", message: "Msg | None") -> None:
    if not future.done():
        future.set_result(message)
