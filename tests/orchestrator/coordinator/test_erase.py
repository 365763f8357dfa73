"""Guarantee 11: nothing of a deleted session can be read from any stream."""

import time

import pytest

from teambus import Attachment, Client
from teambus_protocol.schema import codec
from teambus_protocol.schema.commands import WakeUp
from tests.support.commands import until
from tests.support.desk import APP
from tests.support.nats_server import NatsServer
from tests.support.nats_versions import nats_2_10, nats_2_15
from tests.support.streams import copies_of

LARGE = "secret " * 5000


def files_with(text, folder):
    return [str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and text in path.read_bytes()]


@pytest.fixture(params=[None, *(pytest.param(each, marks=pytest.mark.system) for each in (nats_2_10, nats_2_15))])
async def client(request, tmp_path, monkeypatch):
    """On a server with small messages, so that content is stored apart too."""
    binary = request.param and request.param()
    with NatsServer(tmp_path / "nats", "max_payload: 16384", binary=binary) as server:
        monkeypatch.setenv("NATS_URL", server.url)
        async with Client() as client:
            yield client


@pytest.mark.parametrize("last", ["orders lookup:secret hold:secret", "orders refund:secret", "billing secret"])
async def test_a_deleted_session_leaves_nothing_in_any_stream(client, cli, ledger, last):
    """Its last task is running, or waits for approval, or waits for an agent that is down."""
    cli.start("coordinator", APP)
    for agent in ("triage", "orders"):
        cli.start("worker", APP, "--agent", agent)
    await client.run("desk", "orders lookup:neighbour", session_id="other")
    for number in range(8):  # Enough for a snapshot.
        await client.run(
            "desk", "orders lookup:secret", session_id="s", task_id=f"secret-{number}", context={"secret": 1}
        )
    await client.run("desk", LARGE, session_id="s", context={"large": LARGE})
    store = await client._link.store()
    await store.append(store.names.inbox("desk.s"), b"a damaged secret")
    handle = await client.submit("desk", last, session_id="s")
    await client.submit("desk", "a queued secret", session_id="s")
    if "hold" in last:
        await ledger.sees("hold", "secret")
    else:
        await until(
            client.approvals
            if "refund" in last
            else lambda: store.next(store.names.turns, store.names.turns_of("desk=billing"), 0)
        )
    assert {"sessions", "journals", "index", "set_aside"} <= set(await copies_of("secret", client))

    await client.session("desk", "s").delete()

    assert await copies_of("secret", client) == {}
    assert await copies_of(handle.task_id, client) == {}
    assert [row.session_id async for row in client.sessions()] == ["other"] and not await client.approvals()
    assert "found neighbour" in [message.content for message in await client.session("desk", "other").history()]
    assert (await client.run("desk", "orders lookup:new", session_id="s")).content == "orders: found new"


async def test_no_file_of_the_store_keeps_an_erased_customers_words(client, cli, ledger, tmp_path):
    """Another session keeps a message in every stream, so that the server drops none of its files."""
    cli.start("coordinator", APP)
    for agent in ("triage", "orders"):
        cli.start("worker", APP, "--agent", agent)
    await client.submit("desk", "billing neighbour", session_id="other")
    store = await client._link.store()
    await store.append(store.names.wake_up("desk.other"), codec.encode(WakeUp(time.time() + 3600)))
    options = {"session_id": "s", "context": {"name": "Zebulon"}, "labels": {"customer": "Zebulon"}}
    await client.run("desk", "orders lookup:Zebulon", attachments=[Attachment(b"Zebulon", "text/plain")], **options)
    await client.run("desk", "Zebulon " * 5000, **options)
    task = await client.submit("desk", "orders refund:Zebulon", session_id="s", labels={"customer": "renamed"})
    [approval] = await until(client.approvals)
    await client.deny(approval.id, reason="Zebulon may not")
    await task.result()
    await client.session("desk", "s").emit("Hello, Zebulon")
    await client.session("desk", "s").fork()
    assert files_with(b"Zebulon", tmp_path / "nats")

    assert "2 sessions" in cli("session", "delete", "--label", "customer=Zebulon").stderr

    assert files_with(b"Zebulon", tmp_path / "nats") == []
    assert [row.session_id async for row in client.sessions()] == ["other"]


async def test_a_fork_owns_its_copy(client, cli, ledger):
    cli.start("up", APP)
    await client.run("desk", LARGE, session_id="s")
    fork = await client.session("desk", "s").fork()
    await client.session("desk", "s").delete()
    await client.run("desk", "orders lookup:a", session_id=fork.id)
    assert (await fork.history())[0].content == LARGE
    await fork.delete()
    assert await copies_of("secret", client) == {}
