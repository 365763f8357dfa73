"""Taking messages from a durable queue, and holding each under a lease until it is acknowledged."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import anyio
import msgspec
from anyio.abc import TaskStatus

from teambus_protocol.logs import log
from teambus_protocol.messages import Json
from teambus_protocol.mirror import Mirror
from teambus_protocol.reader import Msg
from teambus_protocol.store import Store, Stored
from teambus_protocol.streams import NANOSECONDS

PRIVATE_QUEUE_SECONDS = 300
"""How long the queue of an unnamed team outlasts its last process."""
RECOUNT_SECONDS = 60


class Slots:
    """How much more work a process will take. Its queues share one."""

    def __init__(self, count: int) -> None:
        self.free = count
        self.on_free: set[Callable[[], None]] = set()


class Delivery:
    def __init__(self, store: Store, slots: Slots, message: Stored, receipt: str) -> None:
        self.message = message
        self.receipt = receipt
        self.acknowledged = False
        self.renewed = time.monotonic()
        self._bus = store.bus
        self._slots: Slots | None = slots
        slots.free -= 1

    def vacate(self) -> None:
        """Frees the slot, and keeps the lease."""
        if slots := self._slots:
            self._slots = None
            slots.free += 1
            for wake in slots.on_free:
                wake()

    def ack(self) -> None:
        self.acknowledged = True
        self._bus.publish(self.receipt, b"+ACK", hurry=False)

    def give_back(self, delay: float = 0) -> None:
        self._bus.publish(self.receipt, b'-NAK {"delay":%d}' % (delay * NANOSECONDS) if delay else b"-NAK")

    def renew(self) -> None:
        self.renewed = time.monotonic()
        self._bus.publish(self.receipt, b"+WPI")


class Queue:
    """A message whose handler ends without acknowledging it is delivered again when its lease runs out."""

    def __init__(
        self,
        store: Store,
        stream: str,
        name: str,
        subjects: str,
        slots: Slots,
        *,
        private: bool = False,
        mirror: Mirror | None = None,
    ) -> None:
        self._store, self._bus, self._stream, self._slots = store, store.bus, stream, slots
        self._consumer = store.names.consumer(name)
        self._lease = store.bus.settings.lease
        self._config: Json = {
            "durable_name": self._consumer,
            "filter_subject": subjects,
            "ack_policy": "explicit",
            "ack_wait": int(self._lease * NANOSECONDS),
            "max_ack_pending": -1,
            "max_waiting": 4096,
            "inactive_threshold": PRIVATE_QUEUE_SECONDS * NANOSECONDS if private else 0,
        }
        self._held: dict[int, Delivery] = {}
        self._mirror, self._recount_at = mirror, 0.0
        self._owed = 0
        """How many more messages the standing pull may bring."""
        self._suspect = False
        self._stopping = False
        self._wake = asyncio.Event()

    def stop(self) -> None:
        """Ends the intake. `run` returns once the messages in hand are dealt with."""
        self._stopping = True
        self._wake.set()

    async def run(
        self,
        handle: Callable[[Delivery], Awaitable[None]],
        *,
        task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
    ) -> None:
        await self._create()
        async with anyio.create_task_group() as renewing:
            renewing.start_soon(self._renew_leases)
            async with asyncio.TaskGroup() as handlers:  # anyio's costs several times as much for each task.

                def receive(message: Msg) -> None:
                    if delivery := self._accept(message):
                        handlers.create_task(self._handle(handle, delivery))

                inbox = self._bus.new_inbox()
                with self._bus.subscribed(inbox, receive):
                    task_status.started()
                    await self._pull(inbox)
            renewing.cancel_scope.cancel()

    async def _create(self) -> None:
        body = {"stream_name": self._stream, "config": self._config}
        info = await self._store.api(f"CONSUMER.DURABLE.CREATE.{self._stream}.{self._consumer}", body)
        self._recount_at = time.monotonic() + RECOUNT_SECONDS
        if self._mirror and self._mirror.broken and info and info.delivered and not info.num_ack_pending:
            self._mirror.count_from(info.delivered.consumer_seq)

    async def _pull(self, inbox: str) -> None:
        """Keeps one pull standing, sized to the free slots."""
        # A pull expires before the lease does, or a frozen process would swallow the redelivery of its own work.
        seconds = self._lease / 2
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream}.{self._consumer}"
        self._slots.on_free.add(self._slot_freed)
        self._bus.on_reconnect.add(self._pull_lost)
        try:
            while not self._stopping:
                if self._suspect:
                    self._suspect = False
                    await anyio.sleep(0.05)
                    await self._create()
                elif self._mirror and self._mirror.broken and not self._held and time.monotonic() > self._recount_at:
                    await self._create()
                self._wake.clear()
                if not self._owed and self._slots.free > 0 and not self._stopping:
                    self._owed = self._slots.free
                    request = {"batch": self._owed, "expires": int(seconds * NANOSECONDS)}
                    self._bus.publish(subject, msgspec.json.encode(request), inbox)
                timer = asyncio.get_running_loop().call_later(seconds + 0.5, self._pull_lost)
                try:
                    await self._wake.wait()
                finally:
                    timer.cancel()
        finally:
            self._slots.on_free.discard(self._slot_freed)
            self._bus.on_reconnect.discard(self._pull_lost)

    def _slot_freed(self) -> None:
        if not self._owed:
            self._wake.set()

    def _pull_lost(self) -> None:
        self._pull_ended(suspect=self._owed > 0)
        self._lose_count()

    def _pull_ended(self, *, suspect: bool) -> None:
        self._suspect, self._owed = suspect, 0
        self._wake.set()
        if suspect:
            self._lose_count()

    def _lose_count(self) -> None:
        if self._mirror:
            self._mirror.lose_count()

    def _accept(self, message: Msg) -> Delivery | None:
        if not message.reply.startswith("$JS.ACK."):  # The pull has ended: it expired (408), or the consumer moved.
            self._pull_ended(suspect=message.status != "408")
            return None
        self._owed = max(self._owed - 1, 0)
        if not self._owed:
            self._wake.set()
        deliveries, seq, number, _, behind = _numbers_in(message.reply)
        stored = Stored(message.subject, int(seq), message.data)
        if self._mirror:
            self._mirror.add(stored, int(number), again=deliveries != "1", last=behind == "0")
        if held := self._held.get(stored.seq):  # After an outage the server may hand us what we already hold.
            held.receipt = message.reply
            return None
        self._held[stored.seq] = delivery = Delivery(self._store, self._slots, stored, message.reply)
        return delivery

    async def _handle(self, handle: Callable[[Delivery], Awaitable[None]], delivery: Delivery) -> None:
        try:
            await handle(delivery)
        except Exception:
            log().exception("a message could not be handled, and will be tried again", subject=delivery.message.subject)
        finally:
            delivery.vacate()
            del self._held[delivery.message.seq]
            if not delivery.acknowledged:
                self._lose_count()
            elif self._mirror:
                self._mirror.remove(delivery.message)

    async def _renew_leases(self) -> None:
        while True:
            await anyio.sleep(self._lease / 5)
            due = time.monotonic() - self._lease / 6
            for delivery in [held for held in self._held.values() if held.renewed < due]:
                delivery.renew()


def _numbers_in(receipt: str) -> list[str]:
    """How often the message was delivered, its stream and consumer sequences, its time, and how many wait behind it."""
    tokens = receipt.split(".")
    return tokens[4:] if len(tokens) == 9 else tokens[6:11]
