"""The released teambus and this one on one bus, and work that is too new for this one."""

import subprocess

import anyio
import pytest

from teambus_protocol.storage.index import Index
from tests.support.commands import ROOT, until
from tests.support.desk import APP, desk
from tests.support.nats_server import NatsServer
from tests.support.nats_versions import nats_2_10

pytestmark = pytest.mark.system

RELEASE = "0f52e69"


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


async def test_an_upgrade_by_the_changelog_loses_and_repeats_nothing(bus, cli, ledger, client, released):
    def submit(message, task_id, *options):
        cli("submit", "desk", message, "--id", task_id, *options, env=released)

    old = cli.start("up", APP, env=released)
    submit("orders lookup:a", "finished", "--session", "s")
    submit("orders lookup:p refund:p", "parked", "--detach")
    [approval] = await until(client.approvals)
    submit("orders lookup:r think:r", "running", "--detach")
    await ledger.sees("think", "r")

    for command in (("coordinator", APP), ("worker", APP, "--agent", "orders")):
        said = cli(*command, status=3).stderr
        assert "An older teambus is running" in said and "a coordinator of desk" in said and "the worker orders" in said
    submit("hello", "meanwhile")

    old.kill()
    submit("orders lookup:q", "queued", "--session", "s", "--detach")
    await until(lambda: not cli("agents", "--json").stdout)
    ledger.release("r")
    cli.start("up", APP)
    await client.approve(approval.id)
    answers = [(await client.task(id).result()).content for id in ("parked", "running", "queued")]
    assert answers == ["orders: found p | refunded p", "orders: found r", "orders: found q"]
    assert sorted(row["tag"] for row in ledger.find("lookup")) == ["a", "p", "q", "r"]
    assert len([row async for row in client.sessions()]) == 4 and await nothing_is_set_aside(client)

    for command in (("coordinator", APP), ("worker", APP, "--agent", "orders")):  # The old release cannot come back.
        assert "Upgrade teambus" in cli(*command, env=released, status=1).stderr


async def test_a_kill_while_the_index_is_built_costs_nothing(bus, cli, ledger, client):
    async with desk(processes=False) as team:
        for number in range(300):
            await team.run("hello", session_id=f"s{number}")
    store = await client._link.store()
    await store.api(f"STREAM.DELETE.{store.names.index}")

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
