"""The released teambus and this one on one bus, and work that is too new for this one."""

import subprocess

import anyio
import pytest

from teambus_protocol.storage.index import Index
from tests.support.commands import ROOT, until
from tests.support.desk import APP
from tests.support.nats_server import NatsServer
from tests.support.nats_versions import nats_2_10

RELEASE = "b84c2b3"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The environment in which a command is that release's."""
    folder = tmp_path_factory.mktemp("released")
    if subprocess.run(["git", "archive", "--output", folder / "source.tar", RELEASE], cwd=ROOT).returncode:
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    subprocess.run(["tar", "-xf", "source.tar", "orchestrator", "worker", "protocol"], cwd=folder, check=True)
    return {"PYTHONPATH": f"{folder}/orchestrator:{folder}/worker:{folder}/protocol:{ROOT}"}


@pytest.fixture(params=["installed", "2.10"])
def bus(request, tmp_path, monkeypatch):
    with NatsServer(tmp_path / "nats", binary=nats_2_10() if request.param == "2.10" else None) as server:
        monkeypatch.setenv("NATS_URL", server.url)
        monkeypatch.setenv("TEAMBUS_LEASE", "2")
        yield server.url


async def nothing_is_set_aside(client):
    store = await client._link.store()
    return (await store.info(store.names.set_aside)).state["messages"] == 0


async def test_an_upgrade_by_the_manual_loses_and_repeats_nothing(bus, cli, ledger, client, released):
    old = cli.start("up", APP, env=released)
    large = "large " * 200_000
    assert (await client.run("desk", large)).content == f"triage heard {large}"  # Clients are upgraded first.
    await client.run("desk", "orders lookup:a", session_id="s", task_id="finished")
    await client.submit("desk", "orders lookup:p refund:p", task_id="parked")
    [approval] = await until(client.approvals)
    await client.submit("desk", "orders lookup:r think:r", task_id="running")
    await ledger.sees("think", "r")

    for command in (("coordinator", APP), ("worker", APP, "--agent", "orders")):
        said = cli(*command, status=3).stderr
        assert "An older teambus is running" in said and "a coordinator of desk" in said and "the worker orders" in said
    assert (await client.run("desk", "hello")).status == "done"

    old.kill()
    await client.submit("desk", "orders lookup:q", session_id="s", task_id="queued")
    await until(lambda: not cli("agents", "--json").stdout)
    ledger.release("r")
    cli.start("up", APP)
    await client.approve(approval.id)
    answers = [(await client.task(id).result()).content for id in ("parked", "running", "queued")]
    assert answers == ["orders: found p | refunded p", "orders: found r", "orders: found q"]
    assert sorted(row["tag"] for row in ledger.find("lookup")) == ["a", "p", "q", "r"]
    assert len([row async for row in client.sessions()]) == 5 and await nothing_is_set_aside(client)


async def test_a_released_process_that_comes_back_takes_none_of_the_new_work(bus, cli, ledger, client, released):
    cli.start("coordinator", APP)
    cli.start("worker", APP, "--agent", "triage")
    for command in (("coordinator", APP), ("worker", APP, "--agent", "triage")):
        assert "not unique" in cli(*command, env=released, status=3).stderr

    # No new worker has served this agent yet, so the server lets an old one start.
    old = cli.start("worker", APP, "--agent", "orders", env=released)
    task_id = cli("submit", "desk", "orders lookup:a", "--detach", env=released).stdout.strip()
    store = await client._link.store()
    await until(lambda: store.next(store.names.turns, store.names.turns_of("desk=orders"), 0))
    assert "the worker orders" in cli("worker", APP, "--agent", "orders", status=3).stderr
    assert not ledger.find("lookup")

    old.kill()
    cli.start("worker", APP, "--agent", "orders")
    assert (await client.task(task_id).result()).content == "orders: found a"
    assert "Upgrade teambus" in cli("result", task_id, env=released, status=1).stderr
    assert len(ledger.find("lookup")) == 1 and await nothing_is_set_aside(client)


async def test_a_kill_while_the_index_is_built_costs_nothing(bus, cli, ledger, client, released):
    old = cli.start("up", APP, env=released)
    for number in range(300):
        await client.run("desk", "hello", session_id=f"s{number}")
    old.terminate()
    old.wait()
    store = await client._link.store()

    new = cli.start("coordinator", APP, ready="building the index")
    with anyio.fail_after(60):
        while not (await Index(store).session("desk.s5"))[1]:
            pass
    new.kill()
    assert not await Index(store).is_built()

    cli.start("up", APP)
    assert await Index(store).is_built()
    assert [row.session_id async for row in client.sessions()] == [f"s{number}" for number in reversed(range(300))]
    assert [task.status async for task in client.tasks()] == ["done"] * 300


async def test_work_that_is_too_new_waits_in_its_queue_and_holds_up_no_other_session(bus, cli, ledger, client):
    team, store, future = cli.start("up", APP), await client._link.store(), b'{"v":99,"body":{}}'
    command = await store.append(store.names.inbox("desk.s"), future)
    turn = await store.append(store.names.turn("desk=orders", "desk.other", 1), future)
    behind = await client.submit("desk", "hello", session_id="s")
    await until(lambda: team.output.count("leaving a message for a newer teambus") >= 2)  # It is offered again.

    assert (await client.run("desk", "orders lookup:a")).content == "orders: found a"
    assert await store.get(store.names.inboxes, command) and await store.get(store.names.turns, turn)
    assert await behind.status() == "queued" and await nothing_is_set_aside(client)

    await store.delete(store.names.inboxes, command)  # As a newer coordinator would, once it had taken it.
    assert (await behind.result()).content == "triage heard hello"
