"""Taking messages from a durable queue, and holding each until it is acknowledged.

A message that goes unrenewed for a fifth of the lease is delivered again. That only prompts another process to look:
it may find that the holder is alive, or the work done.
"""

import contextlib
import math
import sys
import time
from collections.abc import Awaitable, Callable

import anyio
import msgspec
from anyio.abc import TaskStatus
from nats.aio.msg import Msg

from teambus_protocol.bus.connection import status_of
from teambus_protocol.bus.consumer_check import is_out_of_step
from teambus_protocol.bus.jetstream import Store, Stored
from teambus_protocol.bus.streams import NANOSECONDS
from teambus_protocol.schema.codec import TooNew
from teambus_protocol.schema.messages import Json
from teambus_protocol.telemetry.logs import log

PRIVATE_QUEUE_SECONDS = 300
"""How long the queue of an unnamed team outlasts its last process."""
_USUAL_ENDINGS = ("408", "503", "409 Consumer Deleted", "409 Leadership Change", "409 Server Shutdown")


def consumer_config(store: Store, consumer: str, subjects: str) -> Json:
    return {
        "durable_name": consumer,
        "filter_subject": subjects,
        "ack_policy": "explicit",
        "ack_wait": int(store.bus.settings.lease / 5 * NANOSECONDS),
        "max_ack_pending": -1,
        "max_waiting": 4096,
    }


class Delivery:
    """A message under our lease. Until `free_slot`, it also takes up one of the process's slots."""

    def __init__(self, store: Store, stream: str, slots: anyio.CapacityLimiter, message: Stored, receipt: str) -> None:
        self.message, self.receipt = message, receipt
        self.renewed, self.connected_at = time.monotonic(), store.bus.reconnected_at
        self.predates_connection = True
        """It was stored before our connection was made, so the server may have restarted and lost writes since."""
        self.attempt = 1
        self.original: Msg | None = None
        self._store, self._stream, self._bus, self._slots, self._has_slot = store, stream, store.bus, slots, False
        with contextlib.suppress(anyio.WouldBlock):  # At once if it can, so that the next pull is sized rightly.
            slots.acquire_on_behalf_of_nowait(self)
            self._has_slot = True

    async def take_slot(self) -> None:
        if not self._has_slot:
            await self._slots.acquire_on_behalf_of(self)
            self._has_slot = True

    def free_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._slots.release_on_behalf_of(self)

    async def ack(self) -> None:
        if self._bus.reconnected_at != self.connected_at:  # A stream that lost it may have reused its sequence.
            stored = await self._store.get(self._stream, self.message.seq)
            if stored and (stored.subject, stored.data) != (self.message.subject, self.message.data):
                return
        await self._bus.publish(self.receipt, b"+ACK")

    async def give_back(self, delay: float = 0) -> None:
        await self._bus.publish(self.receipt, b'-NAK {"delay":%d}' % (delay * NANOSECONDS) if delay else b"-NAK")

    async def renew(self) -> None:
        self.renewed = time.monotonic()
        await self._bus.publish(self.receipt, b"+WPI")


Handler = Callable[[Delivery], Awaitable[None]]


class Queue:
    """A message whose handler ends without acknowledging it is delivered again."""

    def __init__(
        self, store: Store, stream: str, consumer: str, subjects: str, slots: anyio.CapacityLimiter, private: bool
    ) -> None:
        self._store, self._bus, self._stream, self._consumer, self._slots = store, store.bus, stream, consumer, slots
        self._lease = store.bus.settings.lease
        self._ack_wait = self._lease / 5
        self._config = consumer_config(store, consumer, subjects)
        self._config["inactive_threshold"] = PRIVATE_QUEUE_SECONDS * NANOSECONDS if private else 0
        self._held: dict[tuple[int, str], Delivery] = {}
        """By the message's sequence and time."""
        self._last_seq_at_connection = math.inf
        self._holding = anyio.Event()
        self._largest_pull = sys.maxsize
        self._statuses_logged: set[str] = set()
        self._owed = 0
        """How many more messages the standing pull may bring. It stays above 0 if that pull is lost."""
        self._pulling = anyio.CancelScope()
        self._intake = anyio.CancelScope()

    def stop(self) -> None:
        """Ends the intake. `run` returns once the messages in hand are dealt with."""
        self._intake.cancel()

    async def run(self, handle: Handler, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        await self.create_consumer()
        self._bus.on_reconnect.add(lambda: self._pulling.cancel())
        async with anyio.create_task_group() as renewing:
            renewing.start_soon(self._renew_leases)
            if not self._config["inactive_threshold"]:  # An unnamed team whose consumer is missing is erased.
                renewing.start_soon(self._mend_consumer)
            async with anyio.create_task_group() as handlers:

                async def receive(message: Msg) -> None:
                    if delivery := self._accept(message):
                        handlers.start_soon(self._handle, handle, delivery)

                async with self._bus.subscribed(inbox := self._bus.new_inbox(), receive):
                    task_status.started()
                    with self._intake:
                        await self._pull(inbox)
            renewing.cancel()

    async def create_consumer(self) -> None:
        body = {"stream_name": self._stream, "config": self._config}
        created = await self._store.api(f"CONSUMER.DURABLE.CREATE.{self._stream}.{self._consumer}", body)
        self._largest_pull = (created and created.config.get("max_batch")) or sys.maxsize  # The server's own limit.

    async def is_out_of_step(self) -> bool:
        return await is_out_of_step(self._store, self._stream, self._consumer, self._config["filter_subject"])

    async def _mend_consumer(self) -> None:
        """A new consumer delivers all that the stream holds, and nothing else. A repeat is harmless."""
        while True:
            self._bus.on_reconnect.add((reconnected := anyio.Event()).set)
            if await self.is_out_of_step():
                log().warning("making a queue's consumer again: it disagrees with its stream", queue=self._consumer)
                await self._store.api(f"CONSUMER.DELETE.{self._stream}.{self._consumer}")
                await self.create_consumer()
            await reconnected.wait()
            self._bus.on_reconnect.discard(reconnected.set)

    async def _pull(self, inbox: str) -> None:
        """Keeps one pull standing, sized to the free slots."""
        # A pull expires before the lease does, or a frozen process would swallow the redelivery of its own work.
        seconds = self._lease / 2
        subject = f"{self._bus.api}.CONSUMER.MSG.NEXT.{self._stream}.{self._consumer}"
        connected_at = None
        while True:
            if connected_at != self._bus.reconnected_at:
                connected_at, self._last_seq_at_connection = self._bus.reconnected_at, math.inf
                self._last_seq_at_connection = (await self._store.info(self._stream)).state["last_seq"]
            async with self._slots:
                self._owed = min(max(int(self._slots.available_tokens), 0) + 1, self._largest_pull)
            with anyio.move_on_after(seconds + 0.5) as self._pulling:
                request = {"batch": self._owed, "expires": int(seconds * NANOSECONDS)}
                await self._bus.publish(subject, msgspec.json.encode(request), inbox)
                await anyio.sleep_forever()
            if self._owed:  # The consumer may have gone with a server.
                await anyio.sleep(0.05)
                await self.create_consumer()

    def _accept(self, message: Msg) -> Delivery | None:
        if not message.reply.startswith("$JS.ACK."):  # The pull has ended: it expired (408), or the consumer moved.
            self._owed = int(status_of(message) != "408")
            self._log_if_unexpected(message)
            self._pulling.cancel()
            return None
        self._owed = max(self._owed - 1, 0)
        if not self._owed:
            self._pulling.cancel()
        tokens = message.reply.split(".")  # Its longer form also names a domain and an account.
        attempt, seq, _, nanoseconds = tokens[4:8] if len(tokens) == 9 else tokens[6:10]
        stored = Stored(message.subject, int(seq), message.data, nanoseconds)
        if held := self._held.get(
            (stored.seq, stored.time)
        ):  # After an outage the server may hand us what we already hold.
            held.receipt = message.reply
            return None
        delivery = Delivery(self._store, self._stream, self._slots, stored, message.reply)
        delivery.attempt, delivery.original = int(attempt), message
        delivery.predates_connection = stored.seq <= self._last_seq_at_connection
        self._held[stored.seq, stored.time] = delivery
        self._holding.set()
        return delivery

    def _log_if_unexpected(self, ending: Msg) -> None:
        status = f"{status_of(ending)} {(ending.headers or {}).get('Description', '')}".strip()
        if not status.startswith(_USUAL_ENDINGS) and status not in self._statuses_logged:
            self._statuses_logged.add(status)
            log().warning("the bus refuses to deliver from a queue", queue=self._consumer, status=status)

    async def _handle(self, handle: Handler, delivery: Delivery) -> None:
        try:
            await delivery.take_slot()
            await handle(delivery)
        except TooNew as error:
            log().warning("leaving a message for a newer teambus", subject=delivery.message.subject, cause=str(error))
            await delivery.give_back(delay=self._lease)
        except Exception:
            log().exception("a message could not be handled, and will be tried again", subject=delivery.message.subject)
            await delivery.give_back(delay=self._lease)
        finally:
            delivery.free_slot()
            del self._held[delivery.message.seq, delivery.message.time]

    async def _renew_leases(self) -> None:
        while True:
            if not self._held:
                self._holding = anyio.Event()
                await self._holding.wait()
            await anyio.sleep(self._ack_wait / 4)
            due = time.monotonic() - self._ack_wait / 3
            for delivery in [held for held in self._held.values() if held.renewed < due]:
                await delivery.renew()
