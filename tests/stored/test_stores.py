"""Every store that a release has written opens whole, and its unfinished tasks go on. Never rewrite one of them."""

import tarfile
from pathlib import Path

import pytest

from teambus import Agent, Client, NotFound, OpenAIChat, SwarmCenterTeam
from teambus_protocol.schema.codec import VERSION
from tests.stored.make_fixture import LARGE, TEN_YEARS
from tests.support.desk import desk
from tests.support.model_server import ModelServer
from tests.support.nats_server import NatsServer


@pytest.fixture(params=range(1, VERSION + 1))
def store(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"version-{request.param}.tar.gz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path / "nats")
    return tmp_path / "nats"


async def test_a_released_session_goes_on_with_a_model_that_is_shown_only_its_own_calls(store, monkeypatch):
    with NatsServer(store) as server, ModelServer(lambda _: "Hello.") as models:
        monkeypatch.setenv("NATS_URL", server.url)
        triage, *workers = [
            Agent(name, model=OpenAIChat("m", base_url=models.url)) for name in ("triage", "orders", "billing")
        ]
        async with SwarmCenterTeam(triage, workers, name="desk", limits=TEN_YEARS, processes=False) as team:
            assert (await team.run("Remember me?", session_id="long")).content == "Hello."
    billing, triage = [body["messages"] for body in models.requests if "Remember me?" in str(body)]
    made = [
        {call["function"]["name"] for said in shown for call in said.get("tool_calls", ())}
        for shown in (billing, triage)
    ]
    assert (made, models.rejections) == ([set(), {"transfer_to_orders"}], [])
    assert "orders used lookup" in str(billing)


async def test_a_released_store_opens_and_goes_on(store, monkeypatch, ledger):
    ledger.release("r")
    with NatsServer(store) as server:
        monkeypatch.setenv("NATS_URL", server.url)
        async with Client() as client:
            statuses = {task.task_id: task.status async for task in client.tasks()}
            assert [statuses[id] for id in ("long-7", "parked", "behind", "running", "queued")] == [
                "done", "awaiting_approval", "queued", "running", "queued",
            ]  # fmt: skip
            long = client.session("desk", "long")
            assert (await long.get_agent_name(), await long.get_context(), len(await long.history())) == (
                "billing",
                {"n": 7},
                72,
            )
            assert len(await client.session("desk", "fork").history()) == 9
            assert await client.session("desk", "banned").is_banned()
            assert (await client.task("large").result()).content == f"triage heard {LARGE}"
            with pytest.raises(NotFound):
                await client.session("desk", "deleted").history()

            async with desk(limits=TEN_YEARS, processes=False) as team:
                [approval] = await client.approvals()
                await client.approve(approval.id)
                answers = [(await client.task(id).result()).content for id in ("parked", "behind", "running", "queued")]
                assert answers == [
                    "orders: found p | refunded p",
                    "triage heard hello",
                    "orders: found r",
                    "orders: found q",
                ]
                assert (await team.run("who", session_id="long")).content == "billing: who"
    assert [row["tag"] for row in ledger.find("lookup")] == ["q"]
