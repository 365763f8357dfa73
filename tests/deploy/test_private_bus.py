"""The bus that `teambus up` keeps: syncing, its disk, and a server that hangs."""

import json
import os
import shutil
import signal

import pytest

from teambus.local import nats_binary
from teambus.local.private_bus import PrivateBus
from teambus_protocol.schema.errors import BusUnavailable
from tests.support.commands import descendants, wait_until
from tests.support.desk import APP
from tests.support.disks import can_make_disks, small_disk
from tests.support.nats_versions import nats_2_15

pytestmark = pytest.mark.usefixtures("ledger")


@pytest.fixture
def disk(tmp_path, monkeypatch):
    if not can_make_disks():
        pytest.skip("needs root, to mount a disk of its own")
    with small_disk(tmp_path / "disk", 64) as disk:
        monkeypatch.setenv("TEAMBUS_DATA", str(disk.folder / "data"))
        yield disk


@pytest.fixture
def only_an_old_server(tmp_path, monkeypatch):
    if nats_binary.version_of(nats_binary.nats_server()) >= nats_binary.OLDEST_TO_SYNC:
        pytest.skip("needs NATS 2.9")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "cache/teambus/later-release").mkdir(parents=True)
    (tmp_path / "cache/teambus/later-release/not-found").touch()


def test_a_bus_that_keeps_data_syncs_each_write(cli):
    cli.start("up", APP)
    assert json.loads((cli.folder / ".teambus/nats.conf").read_text())["jetstream"]["sync_interval"] == "always"
    findings = {row["check"]: row for row in cli.json("doctor")}
    assert findings["disk sync"]["status"] == findings["clock"]["status"] == findings["disk"]["status"] == "ok"
    assert "NATS 2.9" not in findings["bus"]["detail"]


def test_a_server_that_cannot_sync_says_so_at_the_start(cli, only_an_old_server):
    assert "a power cut can lose the last two minutes" in cli.start("up", APP).output


def test_an_old_server_is_not_let_at_a_newer_ones_data(tmp_path, only_an_old_server):
    (tmp_path / "address.json").write_text('{"port": 1, "token": "t", "syncs_each_write": true}')
    with pytest.raises(BusUnavailable, match=r"written by NATS 2\.10 or later"):
        PrivateBus(tmp_path)


def test_a_store_that_takes_most_of_its_disk_starts_and_can_be_emptied(cli, disk):
    up = cli.start("up", APP)
    (cli.folder / "large.txt").write_text("some words " * 800_000)
    for session in "abcd":
        cli("submit", "desk", "hello", "--attach", "large.txt", "--session", session)
    up.terminate()
    up.wait()
    assert shutil.disk_usage(disk.folder).free < 32 * 2**20

    cli.start("up", APP)
    assert cli("submit", "desk", "orders lookup:a").stdout == "orders: found a\n"
    disk.fill(leave=10 * 2**20)
    assert "store is full" in cli("submit", "desk", "hello", status=3).stderr
    cli("session", "delete", "desk", "a")
    cli("session", "delete", "desk", "b")
    assert cli("submit", "desk", "orders lookup:b").stdout == "orders: found b\n"


@pytest.mark.parametrize(
    "server", ["default", *(pytest.param(each, marks=pytest.mark.system) for each in ("2.9", "2.15"))]
)
def test_work_goes_on_after_something_else_has_filled_the_disk(cli, disk, ledger, server, request, monkeypatch):
    if server == "2.9":
        request.getfixturevalue("only_an_old_server")
    elif server == "2.15":
        monkeypatch.setenv("PATH", f"{nats_2_15().parent}:{os.environ['PATH']}")
    up = cli.start("up", APP)
    tags = [f"{number}{'x' * 200}" for number in range(8)]
    for tag in tags:
        cli("submit", "desk", f"orders hold:{tag} lookup:{tag}", "--id", tag, "--detach")
        ledger.wait_for("hold", tag)
    disk.fill()
    for tag in tags:
        ledger.release(tag)
    up.wait_for("the bus's disk is full")
    disk.free()

    for tag in tags:
        assert cli("result", tag, "--wait").stdout == f"orders: held {tag} | found {tag}\n"
    assert len(ledger.find("lookup")) == len(tags)


@pytest.mark.system
def test_a_server_that_stops_answering_is_restarted(cli, process_tree):
    up = cli.start("up", APP)
    [frozen] = [pid for pid, command in descendants(up.pid).items() if "nats-server" in command]
    os.kill(frozen, signal.SIGSTOP)
    up.wait_for("the bus has stopped working")
    wait_until(lambda: frozen not in descendants(up.pid))
    assert cli("submit", "desk", "orders lookup:a").stdout == "orders: found a\n"


def test_a_restored_copy_of_a_running_store_repeats_no_call_and_runs_new_tasks(cli, ledger):
    up, store = cli.start("up", APP), cli.folder / ".teambus"
    cli("submit", "desk", "orders lookup:a", "--id", "done", "--session", "a")
    cli("submit", "desk", "orders hold:b lookup:b", "--id", "running", "--session", "b", "--detach")
    cli("submit", "desk", "orders lookup:c", "--id", "queued", "--session", "b", "--detach")
    cli("submit", "desk", "orders refund:d", "--id", "waiting", "--session", "d", "--detach")
    cli("submit", "desk", "orders lookup:d", "--id", "behind", "--session", "d", "--detach")
    ledger.wait_for("hold", "b")
    [approval] = wait_until(lambda: cli.json("approvals"))
    wait_until(lambda: "lookup:d" in cli("events", "desk", "--json").stdout)
    shutil.copytree(store, cli.folder / "backup")
    ledger.release("b")
    cli("result", "queued", "--wait")
    up.kill()
    shutil.rmtree(store)
    (cli.folder / "backup").rename(store)

    up = cli.start("up", APP)
    for task in ("running", "queued", "behind"):
        [result] = cli.json("result", task, "--wait", status=1)
        assert result["error"]["code"] == "interrupted" and result["warnings"][-1]["code"] == "outcome_unknown"
    assert cli("result", "done").stdout == "orders: found a\n"
    assert cli("submit", "desk", "orders lookup:e", "--session", "b").stdout == "orders: found e\n"
    up.kill()  # A crash is no copy.
    assert "a copy of" not in cli.start("up", APP).output
    assert "restored from a copy" in cli("approvals").stderr
    assert [warning["code"] for warning in cli.json("approvals")[0]["warnings"]] == ["outcome_unknown"]
    cli("approve", approval["id"])
    [result] = cli.json("result", "waiting", "--wait")
    assert result["status"] == "done" and "restored from a copy" in result["warnings"][0]["message"]
    assert [row["tag"] for row in ledger.find("lookup")] == ["a", "b", "c", "e"]


PAYS_AT_THE_LATEST = """
import asyncio, contextlib
from teambus import Workflow
from tests.support.desk import lookup

async def order(message, ctx):
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(ctx.receive("go"), 12)
    return await ctx.step("pay", lookup, message)

team = Workflow(order, [], name="shop")
"""


def stop(up):
    up.terminate()
    up.wait()


@pytest.mark.system
def test_a_stopped_backup_whose_store_went_on_repeats_nothing_when_its_wait_times_out(cli, ledger):
    up, store = cli.start("up", app := cli.write("shop.py", PAYS_AT_THE_LATEST)), cli.folder / ".teambus"
    cli("submit", "shop", "a", "--id", "a", "--detach")
    wait_until(lambda: cli.json("tasks", "--status", "waiting"))
    stop(up)
    shutil.copytree(store, cli.folder / "backup")
    up = cli.start("up", app)
    assert "a copy of" not in up.output
    cli("send", "a", "go", "true")
    assert cli("result", "a", "--wait").stdout == "found a\n"
    stop(up)
    shutil.rmtree(store)
    (cli.folder / "backup").rename(store)

    up = cli.start("up", app)
    assert "a copy of a store that has run since" in up.output
    [result] = cli.json("result", "a", "--wait", status=1)
    assert result["error"]["code"] == "interrupted" and len(ledger.find("lookup")) == 1
    stop(up)
    assert "a copy of" not in cli.start("up", app).output
