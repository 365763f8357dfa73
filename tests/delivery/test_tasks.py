"""Ids, order and isolation, with two replicas of everything."""

import asyncio
import contextlib
import json
import os

import nats
import pytest

from teambus import (
    Agent,
    FunctionAgent,
    NotFound,
    TaskConflict,
    TaskFailed,
    TeambusError,
    ToolContext,
    WaitTimeout,
    Workflow,
)
from teambus.client.submit import Submission
from teambus.testing import ScriptedModel, call
from tests.support.commands import until
from tests.support.desk import APP


@pytest.fixture
def team(bus, cli, ledger, request):
    """With the lease that users have. To renew a short one for hundreds of turns starves a busy machine."""
    return cli.start("up", APP, "--replicas", getattr(request, "param", 2), env={"TEAMBUS_LEASE": None})


alone_too = pytest.mark.parametrize("team", [1, 2], indirect=True)


async def test_a_task_id_names_one_task(team, client, ledger):
    handles = await asyncio.gather(*(client.submit("desk", "orders lookup:a", task_id="t") for _ in range(8)))
    results = [await handle.result() for handle in handles] + [await client.run("desk", "orders lookup:a", task_id="t")]
    assert all(result == results[0] for result in results)

    # A client that was frozen between its two writes enqueues a copy long after the task has ended.
    await Submission("desk", "orders lookup:a", {"task_id": "t"})._enqueue(client._link, client.task("t"), True)
    await client.run("desk", "hello", session_id=results[0].session_id)
    assert len(ledger.find("lookup")) == 1

    for message, session in (("something else", None), ("orders lookup:a", "another")):
        with pytest.raises(TaskConflict, match="'t'"):
            await client.submit("desk", message, task_id="t", session_id=session)
    await client.session("desk", results[0].session_id).delete()
    with pytest.raises(NotFound):
        await client.task("t")
    assert (await client.run("desk", "something else", task_id="t")).content == "triage heard something else"


async def test_a_retry_adopts_an_id_whose_first_submitter_died_before_the_enqueue(team, client):
    handle, _ = await Submission("desk", "hello", {"task_id": "t"})._claim(client._link)
    result = await client.run("desk", "hello", task_id="t")
    assert (result.content, result.session_id) == ("triage heard hello", handle.session_id)


@alone_too
async def test_a_sessions_tasks_run_one_at_a_time_in_the_order_accepted(team, client, ledger):
    handles = [await client.submit("desk", f"orders lookup:{number}", session_id="s") for number in range(60)]
    assert [(await handle.result()).content for handle in handles] == [
        f"orders: found {number}" for number in range(60)
    ]
    assert [row["tag"] for row in ledger.find("model")] == [f"orders lookup:{n}" for n in range(60) for _ in range(4)]


@alone_too
async def test_200_concurrent_sessions_share_nothing(team, client):
    async def converse(number):
        session = client.session("desk", f"s{number}", create=True)
        await session.set_agent_name(agent := ("orders", "billing")[number % 2])
        for turn in range(2):
            await client.submit("desk", f"{agent} lookup:{number}-{turn}", session_id=session.id, context={"n": number})
        outputs = [await session.wait_for_output() for _ in range(2)]
        assert outputs == [f"{agent}: found {number}-{turn}" for turn in range(2)]
        assert [m.content for m in await session.history() if m.role == "tool" and m.name == "lookup"] == [
            f"found {number}-{turn}" for turn in range(2)
        ]
        assert await session.get_context() == {"n": number}

    await asyncio.gather(*map(converse, range(200)))


async def test_a_timeout_ends_only_the_wait(team, client, ledger):
    with pytest.raises(WaitTimeout) as timeout:
        await client.run("desk", "orders hold:a", timeout=0.1)
    ledger.release("a")
    assert (await client.task(timeout.value.task_id).result()).content == "orders: held a"
    assert (await client.task(timeout.value.task_id).result(timeout=0)).status == "done"


async def subscribed(connection):
    """nats-py writes a flush's PING ahead of a SUB that it has queued, so only a second one proves the SUB is in."""
    await connection.flush()
    await connection.flush()


async def test_a_plain_subscriber_sees_each_transfer_as_json(team, client, bus):
    async with await nats.connect(bus) as plain:
        transfers = await plain.subscribe(f"teambus.{os.environ['TEAMBUS_NAMESPACE']}.events.desk.*.transfer")
        await subscribed(plain)
        result = await client.run("desk", "orders lookup:a")
        seen = [json.loads((await transfers.next_msg(30)).data) for _ in range(2)]
    assert [(event["from_agent"], event["to_agent"]) for event in seen] == [("triage", "orders"), ("orders", "triage")]
    assert {(event["v"], event["session_id"], event["task_id"]) for event in seen} == {
        (1, result.session_id, result.task_id)
    }


@alone_too
async def test_unreadable_messages_are_set_aside_and_block_nothing(team, client):
    store = await client._link.store()
    for garbage in (b"not json", b'{"v":1,"body":{"action":3}}', b""):
        await store.append(store.names.inbox("desk.s"), garbage)
        await store.append(store.names.turn("desk=orders", "desk.other", 1), garbage)

    assert (await client.run("desk", "orders lookup:a", session_id="s")).content == "orders: found a"

    async def emptied():
        counts = [
            (await store.api(f"STREAM.INFO.{name}")).state["messages"]
            for name in (store.names.inboxes, store.names.turns)
        ]
        return counts == [0, 0]

    await until(emptied)
    assert (await store.api(f"STREAM.INFO.{store.names.set_aside}")).state["messages"] >= 6


async def test_a_task_takes_a_fixed_number_of_bus_operations(bus, cli, ledger, client):
    cli.start("up", APP, env={"TEAMBUS_LEASE": "600"})
    await client.run("desk", "orders lookup:warm", session_id="warm")
    await client.session("desk", "warm").ban()  # This returns only when the session's rows are written.
    namespace, subjects = os.environ["TEAMBUS_NAMESPACE"], []

    async def count(message):
        if not message.reply.startswith("$JS.ACK."):  # A delivery shows under the subject that it was stored on.
            subjects.append(message.subject)

    def ours():
        return [subject for subject in subjects if namespace in subject and ".ADVISORY." not in subject]

    def writes():
        return sum(subject.split(".")[2] in ("task", "inbox", "log", "turn", "journal", "index") for subject in ours())

    async with await nats.connect(bus) as spy:
        await spy.subscribe(">", cb=count)
        await subscribed(spy)
        for number in range(10):
            await client.run("desk", f"orders lookup:{number}")
        await spy.publish(last := spy.new_inbox())
        await until(lambda: last in subjects and writes() >= 10 * 22)  # The spy may hear of a write after the client.
    assert writes() == 10 * 22  # The record, the command, 4 entries, 3 turns, 3 claims, 5 steps, a witness and 4 rows.
    reads = [subject for subject in ours() if ".STREAM.MSG.GET." in subject]
    # The inbox is read twice, the two workers fetch three entries and two, and they and the coordinator the record.
    assert len(reads) <= 10 * 10 + 10  # Chores read now and then, and so does a client that has waited a while.
    assert not any("CONSUMER.DURABLE.CREATE" in subject for subject in ours())


@pytest.mark.parametrize("entry", [b'{"v":99,"body":{}}', b'{"v":2,"body":{"changes":[{"type":"from_the_future"}]}}'])
async def test_a_log_entry_from_a_newer_release_stops_its_own_session_and_no_other(team, client, entry):
    await client.run("desk", "hello", session_id="s")
    store = await client._link.store()
    await store.append(store.names.log("desk.s"), entry)
    await client.submit("desk", "must not run", session_id="s")
    team.wait_for("newer teambus")
    with pytest.raises(TeambusError, match="teambus"):
        await client.session("desk", "s").history()
    assert (await client.run("desk", "hello")).status == "done"
    assert (await store.last(store.names.sessions, store.names.log("desk.s"))).data == entry


class Text(str):
    """As LangChain and MarkupSafe return."""


async def test_a_subclass_of_str_is_text_wherever_text_is_given(bus):
    def look(ctx: ToolContext) -> str:
        ctx.progress(Text("Looking"))
        return Text("found")

    def reply(request):
        return Text(request.messages[-1].content) if request.messages[-1].role == "tool" else call("look")

    async def lead(message, ctx):
        return Text(" ".join([(await ctx.call(name, name, Text("Go"))).content for name in "ab"]))

    a = Agent("a", lambda ctx: Text("Be brief."), model=ScriptedModel(reply), tools=[look])
    async with Workflow(lead, [a, FunctionAgent("b", lambda _: Text("it"))], processes=False) as team:
        assert (await team.run(Text("Go"), labels={"k": Text("v")})).content == "found it"


async def test_a_damaged_turn_stays_in_its_queue_until_a_coordinator_has_heard_of_it(bus, cli, client, ledger):
    coordinator = cli.start("coordinator", APP)
    task = await client.submit("desk", "orders lookup:a")
    store = await client._link.store()
    turn = await until(lambda: store.next(store.names.turns, store.names.turns_of(), 0))
    coordinator.kill()
    await store.delete(store.names.turns, turn.seq)
    damaged = await store.append(turn.subject, b"not JSON")

    worker = cli.start("worker", APP, "--agent", "triage")
    await until(lambda: store.next(store.names.set_aside, ">", 0))
    worker.terminate()
    assert await asyncio.to_thread(worker.wait) == 0
    assert await store.get(store.names.turns, damaged)

    cli.start("up", APP)
    with contextlib.suppress(TaskFailed):  # The coordinator may send a sound copy before the worker has reported.
        await task.result()
    assert await task.status() in ("done", "failed")
