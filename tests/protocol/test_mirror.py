"""A queue's mirror answers as the server would, and asks the server whenever it might not know."""

import asyncio
import contextlib
import os

import anyio
import pytest

from teambus_protocol.bus import Bus
from teambus_protocol.mirror import Mirror
from teambus_protocol.queue import Queue, Slots
from teambus_protocol.settings import Settings
from teambus_protocol.store import Store
from teambus_protocol.streams import ensure_streams
from tests.support.commands import until


class CountingStore(Store):
    reads = 0

    async def next(self, *arguments):
        self.reads += 1
        return await super().next(*arguments)


class Replica:
    """Holds each delivery until told what to do with it."""

    def __init__(self, store, slots):
        self.store, self.verdicts = store, {}
        self.mirror = Mirror(store, store.names.inboxes)
        subjects = store.names.inbox("team.*")
        self.queue = Queue(store, store.names.inboxes, "team", subjects, Slots(slots), mirror=self.mirror)

    async def handle(self, delivery):
        verdict = self.verdicts[delivery.message.data] = asyncio.Future()
        if await verdict:
            delivery.ack()
        del self.verdicts[delivery.message.data]

    async def finish(self, data, *, acknowledge):
        self.verdicts[data].set_result(acknowledge)
        await until(lambda: data not in self.verdicts)

    async def send(self, data, session="s", to=None):
        await self.store.append(self.store.names.inbox(f"team.{session}"), data)
        if to:
            await until(lambda: data in to.verdicts)

    async def inbox(self):
        found, after = [], 0
        while stored := await self.mirror.next(self.store.names.inbox("team.s"), after):
            found, after = [*found, stored.data], stored.seq
        return found


@pytest.fixture
async def start(bus):
    settings = Settings(bus, namespace=os.environ["TEAMBUS_NAMESPACE"], lease=600)
    async with contextlib.AsyncExitStack() as stack, anyio.create_task_group() as group:

        async def start(slots=100):
            store = CountingStore(await Bus.open(settings, "test"))
            stack.push_async_callback(store.bus.close)
            await ensure_streams(store)
            replica = Replica(store, slots)
            await group.start(replica.queue.run, replica.handle)
            return replica

        yield start
        group.cancel_scope.cancel()


async def test_the_only_replica_reads_nothing_from_the_server(start):
    only = await start()
    for data, session in (b"1", "s"), (b"2", "other"), (b"3", "s"), (b"4", "s"):
        await only.send(data, session, to=only)
    assert await only.inbox() == [b"1", b"3", b"4"]
    await only.finish(b"1", acknowledge=True)
    assert await only.inbox() == [b"3", b"4"]
    assert only.store.reads == 0


async def test_what_waited_behind_the_latest_delivery_is_seen(start):
    full = await start(slots=1)
    await full.send(b"1", "other", to=full)
    await full.send(b"2")
    await full.send(b"3")
    await full.finish(b"1", acknowledge=True)
    await until(lambda: b"2" in full.verdicts)
    assert await full.inbox() == [b"2", b"3"]


async def test_what_went_to_another_replica_is_seen(start):
    first, second = await start(slots=1), await start(slots=1)
    await first.send(b"1")
    await first.send(b"2")
    await until(lambda: first.verdicts and second.verdicts)
    later = first if b"2" in first.verdicts else second
    assert await later.inbox() == [b"1", b"2"]


async def test_what_an_earlier_replica_still_holds_is_seen(start):
    first = await start(slots=1)
    await first.send(b"1", to=first)
    second = await start()
    await second.send(b"2", to=second)
    assert await second.inbox() == [b"1", b"2"]


async def test_what_a_handler_failed_at_is_seen(start):
    only = await start()
    await only.send(b"1", to=only)
    await only.finish(b"1", acknowledge=False)
    await only.send(b"2", to=only)
    assert await only.inbox() == [b"1", b"2"]
    assert only.mirror.broken


async def test_counting_begins_again_once_nothing_is_outstanding(start, monkeypatch):
    monkeypatch.setattr("teambus_protocol.queue.RECOUNT_SECONDS", 0)
    only = await start(slots=1)
    only.mirror.lose_count()
    await only.send(b"1", to=only)
    await only.finish(b"1", acknowledge=True)

    async def is_counting():
        only.queue._wake.set()  # As the expiry of its pull would.
        return not only.mirror.broken

    await until(is_counting)
    await only.send(b"2", to=only)
    assert (await only.inbox(), only.store.reads) == ([b"2"], 0)
