"""Each method of `Session`, from a process other than the team's, and again after a full restart."""

import asyncio
import random

import pytest

from teambus import Agent, InvalidInput, NotFound, RemoteAgent, TaskCancelled, TeamUnavailable
from tests.support.commands import until
from tests.support.desk import APP, EXPERT


@pytest.fixture
def team(bus, cli, ledger):
    return cli.start("up", APP)


@pytest.fixture(params=["running", "restarted"])
async def session(request, team, cli, client):
    await client.run("desk", "hello", session_id="s", task_id="first")
    if request.param == "restarted":
        team.kill()
        cli.start("up", APP)
    return client.session("desk", "s")


async def events_of(session, type):
    return [event async for event in session.events(follow=False) if event.type == type]


async def test_navigation(session, client):
    await session.set_agent_name("orders")
    await session.set_agent_name("Billing")
    assert (await session.get_agent_name(), await session.get_navigation_stack()) == ("billing", ["orders", "billing"])
    info = await session.get_agent()
    assert (info.name, info.role, info.replicas) == ("billing", "Does billing", 1) and "lookup" in info.tools
    with pytest.raises(NotFound, match=r"'nobody'.*triage, orders, billing"):
        await session.set_agent_name("nobody")
    assert [await session.navigation_pop() for _ in range(3)] == ["orders", "triage", "triage"]
    assert [event.to_agent for event in await events_of(session, "agent_changed")] == [
        "orders",
        "billing",
        "orders",
        "triage",
        "triage",
    ]

    await session.set_agent_name("billing")
    assert (await client.run("desk", "who", session_id="s")).content == "billing: who"


async def test_outputs_go_to_waiters_in_order_and_none_is_missed(session, client):
    await session.emit("before anyone waits")
    await client.run("desk", "one", session_id="s")
    waiters = [asyncio.create_task(session.wait_for_output()) for _ in range(4)]
    await client.run("desk", "two", session_id="s")
    await session.emit("last")
    assert await asyncio.gather(*waiters) == ["before anyone waits", "triage heard one", "triage heard two", "last"]

    subscriber = session.events()
    await anext(subscriber)
    rest = asyncio.create_task(drain(subscriber))
    waiters = [asyncio.create_task(session.wait_for_output()) for _ in range(2)]
    await session.get_agent_name()
    await session.dispose()
    assert await asyncio.gather(*waiters) == ["", ""]
    await rest
    assert len(await session.history()) == 6


async def drain(events):
    return [event async for event in events]


async def test_cancel_stops_the_work_keeps_its_steps_and_leaks_nothing(session, client, ledger):
    waiter = asyncio.create_task(session.wait_for_output())
    task = await client.submit("desk", "orders lookup:a hold:b", session_id="s")
    await ledger.sees("hold", "b")
    await session.cancel_output()

    assert await waiter == ""
    with pytest.raises(TaskCancelled):
        await task.result()
    await ledger.sees("stopped", "b")
    results = [message.content for message in await session.history() if message.role == "tool"]
    assert results[1] == "found a" and "cancelled" in results[2]

    ledger.release("b")
    await session.cancel_output()  # With nobody waiting, this must not turn into a later waiter's output.
    await client.submit("desk", "next", session_id="s")
    assert await session.wait_for_output() == "triage heard next"


async def test_set_agent_ref_gives_the_turn_under_way_to_the_new_agent(session, client, cli, ledger):
    expert = cli.start("worker", EXPERT)
    task = await client.submit("desk", "orders lookup:a think:b", session_id="s")
    await ledger.sees("think", "b")
    await session.set_agent_ref("orders", RemoteAgent("expert-service"))
    await until(lambda: len(ledger.find("think")) == 2)
    ledger.release("b")

    assert (await task.result()).content == await session.wait_for_output() == "orders: found a"
    assert ledger.find("think")[1]["pid"] == expert.pid and len(ledger.find("lookup")) == 1
    await client.run("desk", "orders lookup:elsewhere")
    assert ledger.find("lookup", "elsewhere")[0]["pid"] != expert.pid
    with pytest.raises(InvalidInput, match="RemoteAgent"):
        await session.set_agent_ref("orders", Agent("local"))


async def test_fork_ban_and_delete(session, client):
    await client.run("desk", "orders lookup:secret", session_id="s", context={"k": 1})
    early, late = await session.fork(at="first"), await session.fork()
    assert [message.content for message in await early.history()] == ["hello", "triage heard hello"]
    assert (await late.history(), await late.get_context()) == (await session.history(), {"k": 1})
    await client.run("desk", "other", session_id=early.id)
    assert (len(await early.history()), await early.get_context()) == (4, {})
    with pytest.raises(NotFound, match="'nope'"):
        await session.fork(at="nope")

    await session.ban()
    events = await drain((await client.submit("desk", "hello", session_id="s")).events())
    assert events[-1].result.error.code == "policy"
    await session.unban()
    assert (await client.run("desk", "hello", session_id="s")).status == "done"

    await session.delete()
    await late.delete()
    with pytest.raises(NotFound, match="'s'"):
        await session.history()
    store = await client._link.store()
    for stream in (store.names.sessions, store.names.journals):
        assert [stored.subject async for stored in store.scan(stream, ">") if b"secret" in stored.data] == []
    await client.run("desk", "again", session_id="s")
    assert len(await session.history()) == 2


async def test_a_switch_during_a_task_takes_effect_at_its_next_turn(team, client, ledger):
    task = await client.submit("desk", "orders hold:a", session_id="s")
    await ledger.sees("hold", "a")
    await client.session("desk", "s").set_agent_name("billing")
    ledger.release("a")
    assert (await task.result()).content == "billing: held a"


async def test_deleting_a_session_cancels_its_tasks(team, client, ledger):
    tasks = [await client.submit("desk", f"orders hold:{tag}", session_id="s") for tag in "ab"]
    waits = [asyncio.create_task(task.result()) for task in tasks]
    await ledger.sees("hold", "a")
    await client.session("desk", "s").delete()
    assert [type(error) for error in await asyncio.gather(*waits, return_exceptions=True)] == [TaskCancelled] * 2
    await ledger.sees("stopped", "a")


async def test_what_is_unknown_is_named_and_nothing_changes(team, client):
    unknown = client.session("desk", "typo")
    calls = [
        unknown.get_agent_name(),
        unknown.set_agent_name("orders"),
        unknown.emit("x"),
        unknown.fork(),
        unknown.delete(),
    ]
    for call in (*calls, client.task("typo").result(), client.task("typo").cancel(), client.approve("typo")):
        with pytest.raises(NotFound, match="'typo'"):
            await call
    assert await drain(client.sessions()) == []

    await client.run("desk", "hello", session_id="s")
    team.terminate()
    assert team.wait() == 0
    with pytest.raises(TeamUnavailable, match="nothing was changed"):
        await client.session("desk", "s").set_agent_name("orders")
    assert await client.session("desk", "s").get_agent_name() == "triage"


async def test_an_idle_session_is_deleted_after_its_retention_and_a_busy_one_is_not(bus, cli, client, ledger):
    cli.start("up", APP, env={"TEAMBUS_RETENTION": "2"})
    busy = await client.submit("desk", "orders hold:a", session_id="busy")
    await ledger.sees("hold", "a")
    await client.run("desk", "hello", session_id="idle")

    async def left():
        return [session.session_id for session in await drain(client.sessions())]

    await until(lambda: equals(left(), ["busy"]))
    ledger.release("a")
    assert (await busy.result()).status == "done"
    await until(lambda: equals(left(), []))


async def equals(call, expected):
    return await call == expected


@pytest.mark.parametrize("seed", range(2))
async def test_random_concurrent_operations_agree_with_a_reference_model(seed, bus, cli, client, ledger):
    """Callers race on one session. In the order that the log gives, a list and a flag must explain every reply."""
    cli.start("up", APP, "--replicas", 2)
    replies = {"pop": [], "switch": [], "emit": [], "task": {}}

    async def caller(number):
        rng, session = random.Random(f"{seed}.{number}"), client.session("desk", "s", create=True)
        for step in range(20):
            match rng.choice(["pop", "switch", "switch", "emit", "task", "ban", "unban", "unban"]):
                case "pop":
                    replies["pop"].append(await session.navigation_pop())
                case "switch":
                    await session.set_agent_name(name := rng.choice(["triage", "orders", "billing"]))
                    replies["switch"].append(name)
                case "emit":
                    await session.emit(text := f"{number}.{step}")
                    replies["emit"].append(text)
                case "task":
                    handle = await client.submit(
                        "desk", f"{rng.choice(['orders', 'hi'])} {number}.{step}", session_id="s"
                    )
                    replies["task"][handle.task_id] = (await drain(handle.events()))[-1].result
                case verb:
                    await getattr(session, verb)()

    await asyncio.gather(*map(caller, range(6)))
    session, stack, banned, queue = client.session("desk", "s"), [], False, []
    expected = {"pop": [], "switch": [], "emit": [], "task": {}}
    for event in await drain(session.events(follow=False)):
        active = stack[-1] if stack else "triage"
        if event.type in ("transfer", "agent_changed"):
            assert event.from_agent == active
            stack = stack[:-1] if event.reason == "back" else [*stack, event.to_agent][-64:]
            if event.reason:
                expected["pop" if event.reason == "back" else "switch"].append(stack[-1] if stack else "triage")
        elif event.type in ("ban", "unban"):
            banned = event.type == "ban"
        elif event.type == "emit":
            assert (event.content == "This message is not allowed.") == banned
            expected["emit"].append(event.content)
        elif event.type == "turn_started":
            assert event.agent_name == active and event.task_id == queue[0]
        elif event.type == "task_started":
            assert not banned
        elif event.type == "task_accepted":
            queue.append(event.task_id)
        elif event.result:
            assert queue.pop(0) == event.task_id and (event.result.status == "done" or banned)
            expected["task"][event.task_id] = event.result
    assert (sorted(expected["pop"]), sorted(expected["switch"])) == (sorted(replies["pop"]), sorted(replies["switch"]))
    assert len(expected["emit"]) == len(replies["emit"]) and expected["task"] == replies["task"]
    assert (await session.get_navigation_stack(), await session.is_banned()) == (stack, banned)
