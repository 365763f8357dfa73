"""One process's connection to NATS. nats-py is written for asyncio, so this is where anyio meets it."""

import asyncio
import contextlib
import itertools
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import anyio
from nats.aio.client import Client
from nats.aio.msg import Msg

from teambus_protocol.bus.connect import connect
from teambus_protocol.bus.names import Names
from teambus_protocol.bus.payload import ANY_ACCOUNTS_PAYLOAD, probe_max_payload
from teambus_protocol.bus.settings import Settings
from teambus_protocol.schema.errors import BusUnavailable
from teambus_protocol.schema.ids import new_id

TICK_SECONDS = 0.05
"""How often requests are checked for their timeouts. A timer for each would cost as much as sending it."""

Headers = dict[str, str] | None


class NoReply(Exception):
    """A request got no reply. It may or may not have arrived."""


class NobodyListens(NoReply):
    """The server knows of no subscriber, so the request certainly did not arrive."""


class Bus:
    _nats: Client

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.names = Names(settings.namespace)
        self.api = f"$JS.{settings.domain}.API" if settings.domain else "$JS.API"
        self.instance = new_id()
        self._reconnects, self._reconnected_at = 0, -math.inf
        self.leaky_streams: set[tuple[str, str]] = set()
        """Each as a subject's prefix and its stream. These must never fill up: see `streams.OLDEST_TO_FILL`."""
        self.leaky_write = anyio.Lock()
        self.readable_streams: set[str] = set()
        """Those that are known to be whole: see `jetstream.OLDEST_TO_READ_NEW_STREAMS`."""
        self.sealing_keys: dict[int, bytes] = {}
        """By the sequence of the task's record: see `storage/sealing.py`."""
        self.on_reconnect: set[Callable[[], object]] = set()
        self._replies = f"_INBOX.{self.instance}.r."
        self._numbers = itertools.count()
        self._waiting: dict[str, tuple[asyncio.Future[bytes | Exception], str, float]] = {}
        """By reply subject: the reply to come, the subject that was asked, and when to give up."""
        self._loop = asyncio.get_running_loop()
        self._ticking = False
        self._accounts_max_payload: int | None = None
        self._probing = anyio.Lock(fast_acquire=True)
        self._closed = anyio.Event()

    @classmethod
    async def open(cls, settings: Settings, name: str) -> "Bus":
        bus = cls(settings)
        bus._nats = await connect(
            settings, f"teambus {name}", reconnected=bus._reconnected, closed=bus._on_closed, denied=bus._denied
        )
        await bus._nats.subscribe(bus._replies + "*", cb=bus._on_reply)
        return bus

    async def close(self) -> None:
        with anyio.move_on_after(2, shield=True), contextlib.suppress(OSError):
            await self._nats.close()

    async def fail_when_closed(self) -> None:
        """The server ends a connection for good when, say, its credentials are revoked."""
        await self._closed.wait()
        raise self._gone()

    @property
    def reconnected_at(self) -> float:
        """It tells one connection from the next. nats-py uses a new one for a round trip before it calls us back."""
        if (reconnects := self._nats.stats["reconnects"]) != self._reconnects:
            self._reconnects, self._reconnected_at = reconnects, time.monotonic()
        return self._reconnected_at

    @property
    def connected(self) -> bool:
        return self._nats.is_connected

    @property
    def servers_max_payload(self) -> int:
        return self._nats.max_payload

    async def can_send(self, size: int) -> bool:
        return size <= min(ANY_ACCOUNTS_PAYLOAD, self._nats.max_payload) or size <= await self.max_payload()

    async def max_payload(self) -> int:
        """The largest message that we may send. An account can allow less than its server does."""
        async with self._probing:
            if self._accounts_max_payload is None:
                self._accounts_max_payload = await probe_max_payload(self.settings, self.names, self._nats.max_payload)
        return min(self._accounts_max_payload, self._nats.max_payload)

    @property
    def server_version(self) -> tuple[int, int, int]:
        version = self._nats.connected_server_version
        return version.major, version.minor, version.patch

    def new_inbox(self) -> str:
        return f"_INBOX.{self.instance}.{next(self._numbers)}"

    async def publish(self, subject: str, data: bytes = b"", reply: str = "", headers: Headers = None) -> None:
        """Sends at most once. Nothing is kept for later while the bus is away: senders that care try again."""
        if self._nats.is_connected:
            with contextlib.suppress(OSError, RuntimeError):  # uvloop's, if the socket has only just been closed.
                await self._nats.publish(subject, data, reply, headers)
        elif self._nats.is_closed:
            raise self._gone()

    async def request(self, subject: str, data: bytes, timeout: float, headers: Headers = None) -> bytes:
        return (await self.request_many(subject, [data], timeout, headers))[0]

    async def request_many(self, subject: str, bodies: list[bytes], timeout: float, headers: Headers) -> list[bytes]:
        """They share one round trip. Raises `NoReply`: unlike nats-py's, at once when the connection is replaced."""
        replies = {f"{self._replies}{next(self._numbers)}": self._loop.create_future() for _ in bodies}
        try:
            for data, (reply, future) in zip(bodies, replies.items(), strict=True):
                self._waiting[reply] = future, subject, time.monotonic() + timeout
                await self.publish(subject, data, reply, headers)
            if not self._ticking:
                self._tick()
            answers = [await future for future in replies.values()]
        finally:
            for reply in replies:
                self._waiting.pop(reply, None)
        if error := next((answer for answer in answers if isinstance(answer, Exception)), None):
            raise error
        return answers

    async def gather(self, subject: str, seconds: float, data: bytes = b"") -> list[bytes]:
        """Asks everyone who listens on `subject`, and collects their replies for a while."""
        replies: list[bytes] = []
        with anyio.move_on_after(seconds) as scope:

            async def collect(message: Msg) -> None:
                if status_of(message) == "503":
                    scope.cancel()
                else:
                    replies.append(message.data)

            async with self.subscribed(inbox := self.new_inbox(), collect):
                await self.publish(subject, data, inbox)
                await anyio.sleep_forever()
        return replies

    @contextlib.asynccontextmanager
    async def subscribed(
        self, subject: str, handle: Callable[[Msg], Awaitable[None]], group: str = ""
    ) -> AsyncIterator[None]:
        """nats-py calls `handle` for one message at a time, so it must not wait for anything slow."""
        if self._nats.is_closed:
            raise self._gone()
        subscription = await self._nats.subscribe(subject, group, handle)
        try:
            yield
        finally:
            if not self._nats.is_closed:
                await subscription.unsubscribe()

    async def _on_reply(self, message: Msg) -> None:
        self._settle(message.subject, NobodyListens() if status_of(message) == "503" else message.data)

    def _settle(self, reply: str, answer: bytes | Exception) -> None:
        if (waiting := self._waiting.pop(reply, None)) and not waiting[0].done():
            waiting[0].set_result(answer)

    def _tick(self) -> None:
        now = time.monotonic()
        for reply in [reply for reply, (_, _, give_up) in self._waiting.items() if give_up < now]:
            self._settle(reply, NoReply())
        self._ticking = bool(self._waiting)
        if self._ticking:
            self._loop.call_later(TICK_SECONDS, self._tick)

    def _denied(self, subject: str) -> bool:
        """The server drops such a request, so to send it again would only wait for ever."""
        doomed = {reply: asked for reply, (_, asked, _) in self._waiting.items() if asked.lower() == subject}
        remedy = "Log in as a user of this role, or allow that subject, and check TEAMBUS_NAMESPACE."
        for reply, asked in doomed.items():
            self._settle(reply, BusUnavailable(f"The bus does not let this user publish to {asked}. {remedy}"))
        return bool(doomed)

    async def _reconnected(self) -> None:
        _ = self.reconnected_at  # So that it is now, and not when someone next asks.
        self.readable_streams.clear()
        self.sealing_keys.clear()
        for reply in list(self._waiting):  # Their replies went to the old connection, if anywhere.
            self._settle(reply, NoReply())
        for callback in list(self.on_reconnect):
            callback()

    async def _on_closed(self) -> None:
        self._closed.set()
        await self._reconnected()

    def _gone(self) -> BusUnavailable:
        cause = f" ({self._nats.last_error})" if self._nats.last_error else ""
        return BusUnavailable(f"The connection to the bus is closed{cause}. Connect again.")


def status_of(message: Msg) -> str | None:
    """The code of a message that is only a status from the server."""
    return message.headers.get("Status") if message.headers else None
