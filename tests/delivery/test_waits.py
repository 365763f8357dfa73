"""A wait's time comes, whatever was down meanwhile."""

import time

import pytest

from teambus import Agent, Client, InvalidInput, SwarmTeam, tool
from teambus.testing import ScriptedModel, call
from tests.support.commands import until
from tests.support.desk import Ledger
from tests.support.nats_server import NatsServer


def pay(tag: str) -> str:
    Ledger().note("pay", tag)
    return "paid"


def paying(seconds):
    model = ScriptedModel(lambda request: request.messages[-1].content if request.number else call("pay", tag="x"))
    return SwarmTeam(
        [Agent("clerk", model=model, tools=[tool(pay, approval=True, approval_timeout=seconds)])], name="pay"
    )


team = paying(6)
APP = "tests.delivery.test_waits:team"
DENIED = "Error: Nobody approved this call in time, so it was not run."


@pytest.mark.parametrize("due_while_down", [False, True])
async def test_an_expiry_comes_once_after_every_process_and_the_server_are_killed(
    cli, ledger, tmp_path, monkeypatch, due_while_down
):
    with NatsServer(tmp_path / "nats") as server:
        monkeypatch.setenv("NATS_URL", server.url)
        monkeypatch.setenv("TEAMBUS_LEASE", "2")
        up = cli.start("up", APP)
        async with Client() as client:
            handle = await client.submit("pay", "go")
            [approval] = await until(client.approvals)
            up.kill()
            server.kill()
            await until(lambda: not due_while_down or time.time() > approval.requested_at + 6)
            server.start()
            cli.start("up", APP, "--replicas", 2)

            assert (await handle.result(60)).content == DENIED
            [decided] = [event async for event in handle.events() if event.type == "approval_decided"]
            assert not decided.approved and decided.at >= approval.requested_at + 6
            with pytest.raises(InvalidInput, match="has expired"):
                await client.approve(approval.id)
            assert not await client.approvals() and not ledger.find("pay")


async def test_an_approval_in_time_runs_the_call(bus, ledger):
    async with paying(600) as team, Client() as client:
        handle = await client.submit("pay", "go")
        await team.approve((await until(team.approvals))[0].id)
        assert (await handle.result()).content == "paid"


@pytest.mark.parametrize("options", [{"approval_timeout": 5}, {"approval": True, "approval_timeout": 0}])
def test_a_timeout_that_would_do_nothing_is_an_error(options):
    with pytest.raises(InvalidInput, match="approval_timeout"):
        tool(lambda: None, **options)
