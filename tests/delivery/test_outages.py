"""The server itself goes away, fills up, or takes only small messages."""

import signal

import pytest

from teambus import Client, StoreFull
from teambus_protocol.storage.content import HEADROOM
from tests.support.commands import until
from tests.support.desk import APP
from tests.support.nats_server import NatsServer


@pytest.fixture
def own_server(tmp_path, monkeypatch):
    server = NatsServer(tmp_path / "nats")
    monkeypatch.setenv("NATS_URL", server.url)
    monkeypatch.setenv("TEAMBUS_LEASE", "2")
    yield server
    server.kill()


@pytest.mark.system
async def test_work_goes_on_after_an_outage_longer_than_the_lease_and_the_deduplication_window(own_server, cli, ledger):
    own_server.start()
    team = cli.start("up", APP)
    async with Client() as client:
        store = await client._link.store()
        for name in (store.names.sessions, store.names.inboxes, store.names.turns, store.names.journals):
            config = (await store.api(f"STREAM.INFO.{name}")).config
            await store.api(f"STREAM.UPDATE.{name}", config | {"duplicate_window": 10**8})
        running, finishing = [await client.submit("desk", f"orders hold:{tag}", task_id=tag) for tag in "ab"]
        await until(lambda: len(ledger.find("hold")) == 2)
        own_server.kill()
        ledger.release("b")
        team.wait_for("waiting for the bus")
        own_server.start()
        assert (await finishing.result()).content == "orders: held b"
        await client.submit("desk", "orders hold:a", task_id="a")
        ledger.release("a")
        assert (await running.result()).content == "orders: held a"
    assert len(ledger.find("hold")) == 2 and len(ledger.model_calls()) == 8


async def test_a_write_whose_reply_is_lost_is_stored_once(own_server, cli, ledger):
    own_server.start()
    team = cli.start("up", APP, env={"TEAMBUS_LEASE": "30"})
    async with Client() as client:
        task = await client.submit("desk", "orders hold:a lookup:b")
        await ledger.sees("hold", "a")
        own_server.process.send_signal(signal.SIGSTOP)
        ledger.release("a")
        team.wait_for("waiting for the bus")  # By now the same compare-and-set lies in the socket several times.
        own_server.process.send_signal(signal.SIGCONT)
        assert (await task.result()).content == "orders: held a | found b"
        assert "recovery" not in [event.type async for event in task.events()]


async def test_a_full_store_refuses_new_tasks_and_loses_none_that_it_accepted(own_server, cli, ledger):
    own_server.configure(jetstream="max_file_store: 1MB")
    own_server.start()
    cli.start("up", APP)
    async with Client() as client:
        accepted = []
        with pytest.raises(StoreFull, match="not accepted"):
            for number in range(1000):
                accepted.append(await client.submit("desk", f"orders lookup:{number} {'x' * 20_000}"))
        assert "store is full" in cli("submit", "desk", "-", input="x" * 1_500_000, status=3).stderr
        own_server.kill()
        own_server.configure()
        own_server.start()
        assert [(await task.result()).content for task in accepted] == [
            f"orders: found {n}" for n in range(len(accepted))
        ]
    assert len(ledger.find("lookup")) == len(accepted) > 0


async def test_messages_on_either_side_of_max_payload_arrive_whole(own_server, cli, ledger):
    limit = 16_384
    own_server.configure(f"max_payload: {limit}")
    own_server.start()
    cli.start("up", APP)
    async with Client() as client:
        for size in (*range(limit - HEADROOM - 600, limit + 300, 149), 20 * limit):
            message = "é" + "x" * size
            events = [event async for event in client.stream("desk", message)]
            assert events[-1].result.content == f"triage heard {message}"
            assert "".join(event.text for event in events if event.type == "text") == events[-1].result.content
