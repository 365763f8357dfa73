import asyncio
import threading

import pytest

from teambus import InvalidInput, Limits, TaskCancelled
from teambus_protocol.storage.index import Index
from tests.support.commands import until, wait_until
from tests.support.desk import APP, desk

pytestmark = pytest.mark.usefixtures("bus")


def test_a_parked_task_holds_no_slot_and_survives_a_restart_of_everything(cli, ledger):
    team = cli.start("up", APP, env={"DESK_SLOTS": "1"})
    for tag in "ab":
        cli("submit", "desk", f"orders lookup:{tag} refund:{tag}", "--id", tag, "--detach")
    wait_until(lambda: len(cli.json("approvals")) == 2)
    assert cli("submit", "desk", "orders lookup:c").stdout == "orders: found c\n"
    team.kill()

    ids = {row["arguments"]["tag"]: row["id"] for row in cli.json("approvals")}
    cli("deny", ids["b"], "--reason", "over the limit")
    assert "already denied" in cli("approve", ids["b"], status=2).stderr
    cli.start("up", APP)
    assert ledger.find("refund") == []
    cli("approve", ids["a"])

    assert cli("result", "a", "--wait").stdout == "orders: found a | refunded a\n"
    assert "denied this call, so it was not run. Reason: over the limit" in cli("result", "b", "--wait").stdout
    assert "already approved" in cli("deny", ids["a"], status=2).stderr
    assert ([row["tag"] for row in ledger.find("refund")], len(ledger.find("lookup"))) == (["a"], 3)
    assert cli.json("approvals") == []


async def test_of_racing_decisions_exactly_one_stands(ledger, client):
    async with desk(processes=False):
        task = await client.submit("desk", "orders refund:a")
        [approval] = await until(client.approvals)
        assert await task.status() == "awaiting_approval"
        verdicts = [
            client.approve(approval.id),
            client.deny(approval.id),
            client.approve(approval.id),
            client.deny(approval.id),
        ]
        outcomes = await asyncio.gather(*verdicts, return_exceptions=True)
        assert sorted(isinstance(outcome, InvalidInput) for outcome in outcomes) == [False, True, True, True]
        approved = outcomes.index(None) % 2 == 0
        assert ((await task.result()).content == "orders: refunded a") == approved == bool(ledger.find("refund"))


async def test_a_cancelled_tasks_approval_is_void(ledger, client):
    async with desk(processes=False) as team:
        task = await client.submit("desk", "orders refund:a", session_id="s")
        [approval] = await until(team.approvals)
        await task.cancel()
        with pytest.raises(TaskCancelled):
            await task.result()
        with pytest.raises(InvalidInput, match="its task has ended"):
            await team.approve(approval.id)
        assert await team.approvals() == ledger.find("refund") == []
        assert "It was not run" in (await team.session("s").history())[-1].content


async def test_the_wait_for_approval_does_not_count_against_the_deadline(ledger, client):
    async with desk(processes=False, limits=Limits(deadline=3)) as team:
        task = await client.submit("desk", "orders refund:a")
        [approval] = await until(team.approvals)
        later = await client.submit("desk", "orders hold:never")
        assert "the tool hold of orders" in [event async for event in later.events()][-1].result.error.message
        await team.approve(approval.id)
        assert (await task.result()).content == "orders: refunded a"


async def test_an_approval_is_listed_as_soon_as_the_log_has_it(client, ledger, monkeypatch):
    put_wait, may_go_on = Index.put_wait, threading.Event()

    async def slow_put_wait(*arguments):
        await asyncio.to_thread(may_go_on.wait, 60)
        await put_wait(*arguments)

    monkeypatch.setattr(Index, "put_wait", slow_put_wait)
    async with desk(processes=False):
        await client.submit("desk", "orders refund:a", session_id="s")
        try:
            in_the_log = await until(client.session("desk", "s").approvals)
            assert await client.approvals() == in_the_log
        finally:
            may_go_on.set()
