"""Every store that a release has written opens whole, and its unfinished tasks go on. Never rewrite one of them."""

import shutil
import tarfile
from pathlib import Path

import pytest

from teambus import Agent, Client, NotFound, OpenAIChat, SwarmCenterTeam
from teambus_protocol.schema.codec import VERSION
from teambus_worker.agent.calls import UNKNOWN_OUTCOME
from tests.stored import shop
from tests.stored.make_fixture import LARGE, TEN_YEARS
from tests.support.desk import desk
from tests.support.model_server import ModelServer
from tests.support.nats_server import NatsServer


def unpacked(name, folder):
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.gz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    return folder


@pytest.fixture(params=range(1, VERSION + 1))
def store(request, tmp_path):
    return unpacked(f"version-{request.param}", tmp_path / "nats")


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
            ids = ("long-7", "parked", "behind", "running", "queued")
            statuses = [await client.task(id).status() for id in ids]
            assert statuses == ["done", "awaiting_approval", "queued", "running", "queued"]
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
                assert {task.task_id async for task in client.tasks(status="done")} >= set(ids)
    assert [row["tag"] for row in ledger.find("lookup")] == ["q"]


@pytest.mark.parametrize("version", range(2, VERSION + 1))
async def test_a_store_that_a_crash_left_goes_on_and_runs_no_call_twice(version, tmp_path, monkeypatch, ledger):
    store = unpacked(f"version-{version}-crashed", tmp_path / "nats")
    shutil.copy(store / "ledger", ledger.folder)
    for tag in ("f", "t", "m", "i", "w", "y", "z", "zz"):
        ledger.release(tag)
    with NatsServer(store) as server:
        monkeypatch.setenv("NATS_URL", server.url)
        monkeypatch.setenv("TEAMBUS_LEASE", "2")
        async with Client() as client, shop.teams["shop"], shop.teams["desk"], shop.teams["till"], shop.teams["crew"]:
            [question] = await client.questions()
            await client.answer(question.id, "blue")
            for cancelled in ("cancelled", "cancelled-function"):
                await client.task(cancelled).retry()
            results = {
                task.task_id: await client.task(task.task_id).result()
                async for task in client.tasks()
                if task.status != "cancelled"
            }
            history = await client.session("desk", "cancelled").history()

    with_file = "held f, note.txt has 12 bytes"
    assert {task_id: result.content for task_id, result in results.items()} == {
        "finished": with_file,
        "queued": with_file,
        "asking": f"found a | blue | {with_file}",
        "sleeping": "found b | slept | found c",
        "in-a-step": "s is unknown | redone t",
        "with-members": "held f | redone m",
        "half-done": "first: found h | second: redone i",
        "in-a-tool": f"orders: found u | {UNKNOWN_OUTCOME}",
        "in-a-function": "redone w",
        "cancelled~1": f"orders: {UNKNOWN_OUTCOME}",
        "cancelled-function~1": "redone y",
        "retried~1": "orders: redone z | held zz",
    }
    in_doubt = {id for id, result in results.items() if [each.code for each in result.warnings] == ["outcome_unknown"]}
    assert in_doubt == {id for id, result in results.items() if result.warnings}
    assert in_doubt == {"in-a-step", "in-a-tool", "cancelled~1"}
    assert sorted(row["tag"] for row in ledger.find("lookup")) == ["a", "b", "c", "h", "u"]
    assert sorted(row["tag"] for row in ledger.find("hold") if row["tag"] != "f") == ["s", "v", "x", "zz"]
    for tag in ("t", "m", "i", "w", "y", "z"):
        keys = [row["key"] for row in ledger.find("redo", tag)]
        assert len(keys) > 1 and len(set(keys)) == 1, tag
    assert {(message.name, message.transfer) for message in history if message.role == "tool"} == {
        ("transfer_to_orders", "made"),
        ("hold", None),
        ("transfer_back_to_triage", "made"),
    }
