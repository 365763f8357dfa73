"""Listings read the index, which can be lost, or fall behind, and be made again from the logs."""

import pytest

from teambus_protocol.schema import codec
from teambus_protocol.schema.errors import TaskFailed, TeamUnavailable
from teambus_protocol.storage.index import Index
from teambus_protocol.storage.session_log import SessionLog
from tests.support.commands import until
from tests.support.desk import APP


async def listed(client):
    return (
        [(task.task_id, task.status) async for task in client.tasks()],
        [(row.session_id, row.agent_name, row.status, row.banned) async for row in client.sessions()],
        [approval.arguments for approval in await client.approvals()],
    )


EXPECTED = (
    [("parked", "awaiting_approval"), ("b", "done"), ("refused", "failed"), ("a", "done")],
    [("p", "orders", "awaiting_approval", False), ("s", "triage", "idle", False), ("banned", "triage", "idle", True)],
    [{"tag": "x"}],
)


@pytest.fixture
async def team(bus, cli, ledger, client):
    team = cli.start("up", APP)
    await client.run("desk", "orders lookup:a", session_id="s", task_id="a")
    await client.session("desk", "banned", create=True).ban()
    with pytest.raises(TaskFailed):
        await client.run("desk", "hello", session_id="banned", task_id="refused")
    await client.run("desk", "hello", session_id="s", task_id="b")
    await client.submit("desk", "orders refund:x", session_id="p", task_id="parked")
    store = await client._link.store()

    async def parked():
        row = (await Index(store).session("desk.p"))[1]
        return row and row.approvals

    await until(parked)
    return team


async def test_listing_what_is_at_rest_replays_no_log(team, client, monkeypatch):
    opened, open_entry = [], SessionLog.open
    monkeypatch.setattr(SessionLog, "open", lambda log, stored: opened.append(log.key) or open_entry(log, stored))
    assert await listed(client) == EXPECTED
    assert set(opened) == {"desk.p"}  # For the status of the one task that has not ended.


async def test_a_lost_index_is_made_again_by_the_next_coordinator(team, client, cli):
    team.terminate()
    team.wait()
    store = await client._link.store()
    await store.api(f"STREAM.DELETE.{store.names.index}")
    for listing in (client.tasks(), client.sessions(), client.sessions(labels={"customer": "42"})):
        with pytest.raises(TeamUnavailable, match="Start a team once"):
            await anext(listing)
    await store.purge(store.names.registry, store.names.parked(None))

    cli.start("coordinator", APP)
    record, _ = await client.task("a")._record()
    assert await Index(store).is_built() and (await Index(store).task("desk.s", record)).status == "done"
    assert await listed(client) == EXPECTED


async def test_a_row_that_is_behind_its_log_is_not_believed_and_cannot_replace_a_later_one(team, client):
    index = Index(store := await client._link.store())
    _, before = await index.session("desk.s")
    await client.session("desk", "s").ban()
    await index.put_session("desk.s", before)
    assert (await index.session("desk.s"))[1].banned

    await store.append(store.names.session_row("desk.s"), codec.encode(before))
    assert (await anext(client.sessions())).banned
