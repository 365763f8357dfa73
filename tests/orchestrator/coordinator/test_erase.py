"""Guarantee 11: nothing of a deleted session can be read from any stream."""

import pytest

from teambus import Client
from tests.support.commands import until
from tests.support.desk import APP
from tests.support.nats_server import NatsServer
from tests.support.nats_versions import nats_2_10
from tests.support.streams import copies_of

LARGE = "secret " * 5000


@pytest.fixture(params=["installed", pytest.param("2.10", marks=pytest.mark.system)])
async def client(request, tmp_path, monkeypatch):
    """On a server with small messages, so that content is stored apart too."""
    binary = nats_2_10() if request.param == "2.10" else None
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


async def test_a_fork_owns_its_copy(client, cli, ledger):
    cli.start("up", APP)
    await client.run("desk", LARGE, session_id="s")
    fork = await client.session("desk", "s").fork()
    await client.session("desk", "s").delete()
    await client.run("desk", "orders lookup:a", session_id=fork.id)
    assert (await fork.history())[0].content == LARGE
    await fork.delete()
    assert await copies_of("secret", client) == {}
