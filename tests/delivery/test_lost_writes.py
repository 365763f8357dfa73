"""A stream loses its last writes: stored tasks end, new ones run, and no call runs again."""

import os
import shutil
import signal

import pytest

from teambus import Client, NotFound, TaskFailed
from teambus.client import task_follower
from teambus_protocol.storage.index import Index
from teambus_protocol.storage.journal import Journal
from tests.support.commands import until
from tests.support.desk import APP
from tests.support.disks import cut_last_block, stream_folder
from tests.support.nats_server import NatsServer
from tests.support.nats_versions import nats_2_10, nats_2_15


class Store:
    """A team and its server, whose files can be damaged while both are down."""

    def __init__(self, cli, server):
        self._cli, self.server = cli, server
        self.start_team()

    def start_team(self):
        self._team = self._cli.start("up", APP)

    def stop_team(self):
        self._team.kill()

    def wait_until_noticed(self):
        self._team.wait_for("the store has lost writes")

    def copy(self, stream):
        shutil.copytree(stream_folder(self.server.folder, stream), self._cli.folder / stream, dirs_exist_ok=True)

    def put_back(self, stream):
        shutil.rmtree(folder := stream_folder(self.server.folder, stream))
        shutil.copytree(self._cli.folder / stream, folder)

    def crash(self, damage, *, team_survives=False):
        if not team_survives:
            self._team.kill()
        self.server.kill()
        damage()
        self.server.start()
        if not team_survives:
            self.start_team()


@pytest.fixture(params=[None, *(pytest.param(each, marks=pytest.mark.system) for each in (nats_2_10, nats_2_15))])
def store(request, cli, ledger, tmp_path, monkeypatch):
    with NatsServer(tmp_path / "nats", binary=request.param and request.param()) as server:
        monkeypatch.setenv("NATS_URL", server.url)
        monkeypatch.setenv("TEAMBUS_LEASE", "2")
        yield Store(cli, server)


@pytest.fixture
async def client(store):
    async with Client() as client:
        yield client


async def failure_of(task):
    with pytest.raises(TaskFailed) as failed:
        await task.result(timeout=40)
    assert failed.value.result.error.code == "interrupted"
    assert "lost its latest writes" in failed.value.result.error.message
    return failed.value.result


def is_unknown(result):
    return any(warning.code == "outcome_unknown" for warning in result.warnings)


async def session_goes_on(client):
    for number in range(3):
        answer = await client.run("desk", f"orders lookup:new{number}", session_id="s", timeout=40)
        assert answer.content == f"orders: found new{number}"


@pytest.mark.parametrize("team_survives", [False, True])
async def test_new_tasks_run_after_the_inbox_goes_back(store, client, team_survives):
    store.copy("inboxes")
    await session_goes_on(client)
    store.crash(lambda: store.put_back("inboxes"), team_survives=team_survives)
    await session_goes_on(client)


@pytest.mark.parametrize("team_survives", [False, True])
async def test_a_task_whose_last_entry_is_lost_says_so_and_its_retry_repeats_nothing(
    store, client, ledger, team_survives
):
    await client.run("desk", "orders lookup:a", session_id="s", task_id="t")
    bus = await client._link.store()

    async def has_no_turn_left():  # One that is still queued would end the task again in the same way.
        return not (await bus.info(bus.names.turns)).state["messages"]

    await until(has_no_turn_left)
    store.crash(lambda: cut_last_block(store.server.folder, "sessions", 100), team_survives=team_survives)

    await failure_of(client.task("t"))
    assert (await (await client.task("t").retry()).result()).content == "orders: found a"
    assert len(ledger.find("lookup", "a")) == 1
    await session_goes_on(client)


async def test_a_waiter_hears_of_a_task_whose_turn_the_log_has_lost(store, client, ledger):
    task = await client.submit("desk", "orders lookup:a hold:a", session_id="s")
    events = task.events(timeout=40)
    async for event in events:
        if event.type == "turn_started" and event.agent_name == "orders":
            break
    await ledger.sees("hold", "a")
    store.crash(lambda: cut_last_block(store.server.folder, "sessions", 100))

    result = [event async for event in events][-1].result
    assert result.status == "failed" and is_unknown(result)
    with pytest.raises(TaskFailed, match="a retry might repeat a call"):
        await (await task.retry()).result()
    assert len(ledger.find("lookup", "a")) == len(ledger.find("hold", "a")) == 1
    await session_goes_on(client)


@pytest.mark.parametrize("how", ["torn", "whole"])
async def test_a_call_whose_start_the_journal_has_lost_is_unknown_and_is_not_run_again(store, client, ledger, how):
    store.copy("journals")
    task = await client.submit("desk", "orders hold:a", session_id="s")
    await ledger.sees("hold", "a")
    store.crash(
        lambda: cut_last_block(store.server.folder, "journals", 100) if how == "torn" else store.put_back("journals")
    )

    assert is_unknown(await failure_of(task))
    assert len(ledger.find("hold", "a")) == 1
    await session_goes_on(client)


@pytest.mark.parametrize("lost", ["the call", "the halt"])
async def test_a_message_that_steers_lets_no_call_begin_after_the_journal_has_lost_writes(store, client, ledger, lost):
    store.copy("journals")
    task = await client.submit("desk", "orders redo:a lookup:a", session_id="s")
    await ledger.sees("redo", "a")
    bus = await client._link.store()

    async def is_halted():
        await (journal := Journal(bus, "desk.s", 2)).read()
        return journal.halted

    if lost == "the halt":
        store.copy("journals")
    else:
        store.stop_team()
    correction = await client.submit("desk", "orders lookup:b", session_id="s", when_busy="steer")
    if lost == "the halt":
        await until(is_halted)
    store.crash(lambda: store.put_back("journals"))
    ledger.release("a")

    assert is_unknown(await failure_of(task))
    assert (await correction.result(timeout=40)).content == "orders: found b"
    assert len(ledger.find("redo", "a")) == 1 and not ledger.find("lookup", "a")


async def test_a_task_whose_turn_has_left_its_queue_ends(store, client, ledger):
    store.copy("turns")
    task = await client.submit("desk", "orders hold:a", session_id="s")
    await ledger.sees("hold", "a")
    store.crash(lambda: store.put_back("turns"))

    assert is_unknown(await failure_of(task))
    await session_goes_on(client)


@pytest.mark.parametrize("stream", ["index", "registry"])
async def test_labels_and_approvals_are_filed_again(store, client, stream):
    store.copy(stream)
    await client.run("desk", "orders lookup:a", session_id="done", labels={"customer": "7"})
    task = await client.submit("desk", "orders refund:a", session_id="s", labels={"customer": "7"})
    await until(client.approvals)
    store.crash(lambda: store.put_back(stream))

    async def both_are_found():
        return {row.session_id async for row in client.sessions(labels={"customer": "7"})} == {"done", "s"}

    await until(both_are_found)
    await client.approve((await until(client.approvals))[0].id)
    assert (await task.result()).content == "orders: refunded a"


async def test_a_lost_cancel_still_stops_its_task_and_a_lost_ban_stands(store, client, ledger):
    task = await client.submit("desk", "orders refund:a", session_id="s")
    await until(client.approvals)
    store.copy("sessions")
    await task.cancel()
    await client.session("desk", "s").ban()
    store.crash(lambda: store.put_back("sessions"))

    await failure_of(task)
    assert not await client.approvals() and await client.session("desk", "s").is_banned()


async def test_a_waiter_is_told_of_a_task_that_is_no_longer_stored(store, client, ledger):
    await client.run("desk", "orders lookup:first", session_id="s")
    store.copy("sessions")
    events = (await client.submit("desk", "orders hold:a", session_id="s")).events(timeout=40)
    await anext(events)
    await ledger.sees("hold", "a")
    store.crash(lambda: store.put_back("sessions"))

    with pytest.raises(NotFound, match="It may have run"):
        [event async for event in events]
    await session_goes_on(client)


async def test_a_waiter_is_told_of_a_task_of_which_only_the_id_is_left(store, client, ledger, monkeypatch):
    """A live copy takes one stream after another, so it can hold a task's record and nothing else of it."""
    monkeypatch.setattr(task_follower, "ABANDONED_AFTER_SECONDS", 1)
    store.stop_team()
    for stream in (others := ("inboxes", "turns", "index", "journals")):
        store.copy(stream)
    task = await client.submit("desk", "orders hold:a", session_id="s")
    store.copy("sessions")
    store.start_team()
    await ledger.sees("hold", "a")
    await anext(events := task.events(timeout=40))
    store.crash(lambda: [store.put_back(stream) for stream in ("sessions", *others)])

    with pytest.raises(NotFound, match="It may have run"):
        [event async for event in events]


async def test_a_queued_task_ends_if_the_log_has_lost_it_and_the_record_of_the_next(store, client):
    """The session's row in the index, which shows the loss, is sealed by that record."""
    await client.submit("desk", "orders refund:a", session_id="s")
    await until(client.approvals)
    store.stop_team()
    queued = await client.submit("desk", "orders lookup:a", session_id="s")
    store.copy("sessions")
    store.start_team()
    last = await client.submit("desk", "orders lookup:b", session_id="s")
    bus, (record, _) = await client._link.store(), await last._record()

    async def has_taken_both():
        _, row = await Index(bus).session("desk.s")
        return row.highest_record == record and not await bus.last(bus.names.inboxes, bus.names.inbox("desk.s"))

    await until(has_taken_both)
    store.crash(lambda: store.put_back("sessions"))
    await failure_of(queued)


async def test_a_new_task_is_not_taken_for_the_lost_one_whose_sequence_it_has(store, client, ledger):
    store.copy("sessions")
    lost, _ = await (await client.submit("desk", "orders hold:a", session_id="s"))._record()
    await ledger.sees("hold", "a")
    store.stop_team()
    store.crash(lambda: store.put_back("sessions"), team_survives=True)
    task = await client.submit("desk", "orders lookup:b", session_id="s")
    assert (await task._record())[0] == lost
    store.start_team()
    assert (await task.result(timeout=40)).content == "orders: found b"


async def test_a_worker_that_outlives_the_loss_of_its_tasks_record_starts_no_more_calls(store, client, ledger):
    """Nobody can unseal its journal any more, and that must still be closed."""
    store.copy("sessions")
    await client.submit("desk", "orders hold:a lookup:a", session_id="s")
    await ledger.sees("hold", "a")
    store.crash(lambda: store.put_back("sessions"), team_survives=True)
    store.wait_until_noticed()
    ledger.release("a")

    await session_goes_on(client)
    assert not ledger.find("lookup", "a")


SLOW_GUARD = """
from teambus import Policy
from tests.support.desk import Ledger, desk

async def allow(text):
    Ledger().note("checked", text)
    await Ledger().released("guard")
    return True

team = desk("guarded", policy=Policy(validate_input=allow))
"""


async def test_a_task_that_a_coordinator_held_while_the_store_lost_it_is_not_run(store, client, cli, ledger):
    cli.start("up", cli.write("guarded.py", SLOW_GUARD))
    for stream in (streams := ("sessions", "inboxes")):
        store.copy(stream)
    await client.submit("guarded", "orders lookup:lost", session_id="s")
    await ledger.sees("checked", "orders lookup:lost")
    store.crash(lambda: [store.put_back(stream) for stream in streams], team_survives=True)
    await session_goes_on(client)
    ledger.release("guard")

    assert (await client.run("guarded", "orders lookup:a", session_id="s", timeout=40)).content == "orders: found a"
    accepted = [event.content async for event in client.events("guarded") if event.type == "task_accepted"]
    assert accepted == ["orders lookup:a"] and not ledger.find("lookup", "lost")


FOLLOW_UP = """
from teambus import FunctionAgent, SwarmTeam
from tests.support.desk import Ledger

async def clerk(message, ctx):
    if message == "first":
        Ledger().note("began", message)
        await Ledger().released(message)
        await ctx.submit("follow-up")
    return message

team = SwarmTeam([FunctionAgent("clerk", clerk, concurrency=1)], name="shop")
"""


@pytest.mark.parametrize("lost", [("sessions",), ("sessions", "inboxes", "turns", "index", "journals")])
async def test_a_call_of_a_lost_task_stops_asking_to_submit_and_frees_its_worker(store, client, cli, ledger, lost):
    """No coordinator can read its request, so none will ever answer."""
    cli.start("up", cli.write("shop.py", FOLLOW_UP))
    for stream in lost:
        store.copy(stream)
    await client.submit("shop", "first", session_id="s")
    await ledger.sees("began", "first")
    store.crash(lambda: [store.put_back(stream) for stream in lost], team_survives=True)
    ledger.release("first")

    assert (await client.run("shop", "second", timeout=40)).content == "second"
    assert [event.content async for event in client.events("shop") if event.type == "task_accepted"] == ["second"]


CALLS_A_MEMBER = """
from teambus import FunctionAgent, Workflow
from tests.support.desk import Ledger, hold

def pay(message):
    Ledger().note("pay", message)
    return "paid"

async def flow(message, ctx):
    await ctx.step("hold", hold, message)
    return (await ctx.call("pay", "payer", message)).content

team = Workflow(flow, [FunctionAgent("payer", pay)], name="shop")
"""


async def test_a_turn_that_a_coordinator_was_sending_is_not_sent_to_the_restored_store(store, client, cli, ledger):
    """The coordinator cannot know whether the store took it, and so whether it has run."""
    cli.start("up", cli.write("shop.py", CALLS_A_MEMBER))
    task = await client.submit("shop", "a", session_id="s")
    await ledger.sees("hold", "a")
    for stream in (streams := ("sessions", "inboxes", "turns", "index")):
        store.copy(stream)
    bus = await client._link.store()
    await bus.api(f"STREAM.UPDATE.{bus.names.turns}", (await bus.info(bus.names.turns)).config | {"max_msgs": 1})
    ledger.release("a")

    async def has_opened_the_members_turn():
        return any([event.type == "delegation" async for event in client.events("shop")])

    def restore():
        shutil.rmtree(stream_folder(store.server.folder, "journals"))
        for stream in streams:
            store.put_back(stream)

    await until(has_opened_the_members_turn)
    store.crash(restore, team_survives=True)
    assert is_unknown(await failure_of(task))
    ledger.release("b")
    assert (await client.run("shop", "b", timeout=40)).content == "paid"
    assert [row["tag"] for row in ledger.find("pay")] == ["b"]


async def test_an_approval_whose_pointer_the_log_has_lost_can_be_decided(store, client):
    task = await client.submit("desk", "orders refund:a", session_id="s")
    [approval] = await until(client.approvals)
    store.crash(lambda: cut_last_block(store.server.folder, "sessions", 20))
    await client.run("desk", "orders lookup:a", timeout=40)

    await client.approve(approval.id)
    assert (await task.result()).content == "orders: refunded a"


async def test_a_lost_stream_is_made_again_even_if_every_session_is_at_rest(store, client):
    """A worker may still be writing to the journal of a turn that has ended."""
    await client.run("desk", "orders lookup:a", session_id="s", timeout=40)
    bus = await client._link.store()

    async def is_at_rest():
        _, row = await Index(bus).session("desk.s")
        return row and row.seq == (await bus.last(bus.names.sessions, bus.names.log("desk.s"))).seq

    await until(is_at_rest)
    store.crash(lambda: shutil.rmtree(stream_folder(store.server.folder, "journals")), team_survives=True)
    await until(lambda: bus.api(f"STREAM.INFO.{bus.names.journals}"))
    await session_goes_on(client)


async def test_a_turn_that_a_worker_held_while_the_store_lost_it_is_not_run(store, client, cli, ledger):
    """The other worker has run it meanwhile, and the restored store has no journal to say so."""
    store.stop_team()
    cli.start("coordinator", APP)
    cli.start("worker", APP, "--agent", "triage")
    frozen = cli.start("worker", APP, "--agent", "orders")
    await client.run("desk", "orders lookup:first", timeout=40)  # By now it has asked its queue for more.
    os.kill(frozen.pid, signal.SIGSTOP)
    task = await client.submit("desk", "orders lookup:a", session_id="s")
    other = cli.start("worker", APP, "--agent", "orders")
    await task.result(timeout=40)
    store.crash(lambda: shutil.rmtree(stream_folder(store.server.folder, "journals")), team_survives=True)
    bus = await client._link.store()
    await until(lambda: bus.api(f"STREAM.INFO.{bus.names.journals}"))
    await client.run("desk", "orders lookup:b", timeout=40)
    os.kill(frozen.pid, signal.SIGCONT)
    other.kill()
    await session_goes_on(client)
    assert len(ledger.find("lookup", "a")) == 1


@pytest.mark.parametrize("is_taken_over", [False, True])
async def test_a_turn_does_not_go_on_after_its_report_when_the_journal_has_lost_its_end(
    store, client, cli, ledger, is_taken_over
):
    store.stop_team()
    coordinator = cli.start("coordinator", APP)
    cli.start("worker", APP, "--agent", "triage")
    first = cli.start("worker", APP, "--agent", "orders")
    task = await client.submit("desk", "orders think:a", session_id="s")
    await ledger.sees("think", "a")
    coordinator.kill()
    store.copy("journals")
    ledger.release("a")
    await until(lambda: "waiting for a coordinator" in first.output)
    os.kill(first.pid, signal.SIGSTOP)
    (ledger.folder / "released-a").unlink()
    store.crash(lambda: store.put_back("journals"), team_survives=True)
    if is_taken_over:
        cli.start("worker", APP, "--agent", "orders")
        await until(lambda: len(ledger.find("think", "a")) == 2)
    cli.start("coordinator", APP)
    os.kill(first.pid, signal.SIGCONT)

    if is_taken_over:
        assert is_unknown(await failure_of(task))
    else:
        assert (await task.result(timeout=40)).content == "orders: orders think:a"
    await (journal := Journal(await client._link.store(), "desk.s", 2)).read()
    assert journal.closed
