"""Compare-and-set, on which every guarantee rests."""

import asyncio
import contextlib
import time

import pytest

from teambus.local.nats_binary import nats_server
from teambus_protocol.bus.connection import Bus, NoReply
from teambus_protocol.bus.jetstream import Conflict, Store
from teambus_protocol.bus.settings import Settings
from teambus_protocol.bus.streams import ensure_streams, stream_configs
from teambus_protocol.schema.calls import CodeCall
from teambus_protocol.storage.journal import Journal, Released, Starting
from tests.chaos.system import servers
from tests.support.desk import APP
from tests.support.nats_server import NatsServer
from tests.support.nats_versions import nats_2_10, nats_2_15, version_of


@pytest.fixture(params=[None, nats_2_10, nats_2_15], ids=["one server", "cluster", "newer cluster"])
async def stores(request, tmp_path):
    binary = request.param and request.param()
    async with contextlib.AsyncExitStack() as stack:
        nodes = stack.enter_context(servers(tmp_path, binary, 3 if binary else 1))
        buses = [await Bus.open(Settings(node.url, replicas=len(nodes)), "test") for node in (nodes * 3)[:3]]
        for bus in buses:
            stack.push_async_callback(bus.close)
        await ensure_streams(Store(buses[0]))
        yield [Store(bus) for bus in buses]


async def test_of_writers_that_race_exactly_one_wins(stores):
    names, seq = stores[0].names, 0
    for number in range(100):
        writes = (
            store.append_after(names.sessions, names.log("t.s"), b"%d %d" % (number, writer), seq)
            for writer, store in enumerate(stores * 2)
        )
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        [seq] = [outcome for outcome in outcomes if not isinstance(outcome, Conflict)]
    stored = [message.data.split()[0] async for message in stores[0].scan(names.sessions, names.log("t.s"))]
    assert stored == [b"%d" % number for number in range(100)]


def lose_the_next_reply(bus):
    async def request(*arguments):
        del bus.request_many
        await bus.request_many(*arguments)
        raise NoReply

    bus.request_many = request


async def test_a_worker_does_not_take_its_earlier_claim_for_one_whose_reply_was_lost(stores):
    """It would run the turn as if the journal were empty, and repeat its first step."""
    store = stores[0]
    first, second = Journal(store, "t.s", 1), Journal(store, "t.s", 1)
    lose_the_next_reply(store.bus)
    await first.claim(7, alone=False)
    await first.append(Released(store.bus.instance))

    lose_the_next_reply(store.bus)
    with pytest.raises(Conflict):
        await second.claim(7, alone=False)
    await second.read()
    lose_the_next_reply(store.bus)
    await second.claim(7, alone=False)

    await first.read()
    assert len(first.claims) == 2


async def test_a_witness_that_was_held_up_does_not_replace_a_later_one(stores):
    """Or the loss of the later record would go unseen."""
    worker, coordinator = Journal(stores[0], "t.s", 1), Journal(stores[1], "t.s", 1)
    await worker.claim(7, alone=False)
    write = stores[0].append_after

    async def write_after_a_halt(stream, *arguments, **options):
        if stream == stores[0].names.index:
            await coordinator.halt()
        return await write(stream, *arguments, **options)

    stores[0].append_after = write_after_a_halt
    await worker.append(Starting((CodeCall(call_id="1", name="pay"),)))
    witness = await stores[0].last(stores[0].names.index, stores[0].names.witness("t.s", 1))
    assert coordinator.halted and int(witness.data) == coordinator.end().seq


@pytest.mark.skipif(version_of(nats_server()) >= (2, 10), reason="needs NATS 2.9")
def test_replicas_are_refused_on_a_server_whose_cluster_cannot_be_trusted(cli, tmp_path):
    with NatsServer(tmp_path / "nats") as server:
        settings = {"NATS_URL": server.url, "TEAMBUS_STREAM_REPLICAS": "3"}
        assert "Upgrade the cluster to 2.10" in cli("coordinator", APP, env=settings, status=3).stderr


async def test_a_backward_scan_crosses_gaps_and_finds_each_message_once(client):
    store, wanted = await client._link.store(), []
    await ensure_streams(store)
    for team, count in ("a", 400), ("b", 1500), ("a", 1), ("b", 700):
        for number in range(count):
            seq = await store.append(store.names.session_row(f"{team}.{count}-{number}"), b"x")
            wanted += [seq] * (team == "a")
    for before in None, wanted[300]:
        scan = store.scan_backwards(store.names.index, store.names.session_row("a.*"), before)
        assert [stored.seq async for stored in scan] == [seq for seq in wanted[::-1] if not before or seq < before]


async def test_only_older_messages_of_the_subjects_are_purged(stores):
    store, names = stores[0], stores[0].names
    for number in range(20):
        for team in "ours", "theirs":
            await store.append(names.journal(f"{team}.s{number % 3}", number), b"")
        if number == 12:
            await asyncio.sleep(0.02)
            cutoff = time.time()
    await store.purge_older(names.journals, names.journals_of("ours"), cutoff)

    async def numbers_left(team):
        kept = store.scan(names.journals, names.journals_of(team))
        return [int(stored.subject.rpartition(".")[2]) async for stored in kept]

    assert (await numbers_left("ours"), await numbers_left("theirs")) == ([*range(13, 20)], [*range(20)])


async def test_streams_can_be_read_while_they_are_created(tmp_path):
    """NATS 2.9.10 crashes if it is asked for a message in that moment."""

    async def keep_reading(store):
        while True:
            for stream in stream_configs(store.names):
                assert await store.get(stream, 1) is None

    with servers(tmp_path, None, 1) as [node]:
        for number in range(10):
            buses = [await Bus.open(Settings(node.url, namespace=f"n{number}"), "test") for _ in range(2)]
            async with asyncio.TaskGroup() as group:
                readers = [group.create_task(keep_reading(Store(buses[0], patience=2))) for _ in range(8)]
                await ensure_streams(Store(buses[1], patience=2))
                for reader in readers:
                    reader.cancel()
            for bus in buses:
                await bus.close()
