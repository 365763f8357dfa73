"""Guarantee 10: under overload, tasks that have started finish before new ones start."""

import asyncio

import anyio
import pytest

from teambus import FunctionAgent, InvalidInput, SwarmCenterTeam, TaskCancelled, TaskFailed, Transfer
from tests.delivery.served import answers, waits_because_of
from tests.support.commands import PATIENCE, until

pytestmark = pytest.mark.system

ROOM = 32
"""What a team starts at once, until it has learned what it can do."""


async def fill(client, model, count=ROOM, **options):
    tasks = [await client.submit("shop", f"t{number} hold", **options) for number in range(count)]
    await until(lambda: len(model.asked) >= min(count, ROOM if not options else 4))
    return tasks


async def test_a_task_is_held_back_and_told_why_until_others_have_finished(shop, client, model, cli):
    shop.start()
    running = await fill(client, model)
    late = await client.submit("shop", "late")

    await waits_because_of(late, "overloaded")
    assert "shop holds back 1 normal and 0 low tasks" in cli("agents").stderr
    assert await late.status() == "queued" and "late" not in model.names()
    model.release("t5")
    assert await answers([late]) == ["late answered by m"]
    assert [event.type async for event in late.events()][:3] == ["task_accepted", "task_held", "task_started"]
    model.release("all")
    assert len(await answers(running)) == ROOM


async def test_the_deadline_does_not_run_while_a_task_is_held_back(shop, client, model):
    shop.start(deadline=3)
    doomed = await fill(client, model, 4, priority="low")
    late = await client.submit("shop", "late", priority="low")

    assert await answers([late]) == ["late answered by m"]
    with pytest.raises(TaskFailed, match="deadline"):
        await doomed[0].result()
    first_end = min([event.at for task in doomed async for event in task.events() if event.result])
    assert (
        next(event.at for event in [event async for event in late.events()] if event.type == "task_started")
        >= first_end
    )


async def test_held_tasks_outlive_their_coordinator_and_can_be_cancelled(shop, client, model):
    shop.start()
    tasks = await fill(client, model, ROOM + 6)
    await (cancelled := tasks.pop()).cancel()
    with pytest.raises(TaskCancelled):
        await cancelled.result()
    shop.coordinator.kill()
    shop.add_coordinator()
    model.release("all")

    await answers(tasks)
    assert sorted(model.names()) == sorted(f"t{number}" for number in range(ROOM + 5))


async def test_a_normal_task_passes_a_file_of_tasks(shop, client, model, cli):
    shop.start()
    cli.write("tasks.txt", "".join(f"t{number} hold\n" for number in range(20)))
    cli("submit", "shop", "--file", "tasks.txt", "--detach")
    await until(lambda: len(model.asked) == 4)

    assert cli("submit", "shop", "chat").stdout == "chat answered by m\n"
    assert len(model.asked) < 20
    model.release("all")
    await until(lambda: len(model.asked) == 21)


async def test_low_work_does_not_starve(shop, client, model):
    shop.start()
    await fill(client, model, ROOM + 10)
    assert (await client.run("shop", "low", priority="low")).content == "low answered by m"


async def test_a_normal_task_lends_its_priority_to_those_before_it_in_its_session(shop, client, model):
    shop.start()
    await fill(client, model, 4, priority="low")
    first = await client.submit("shop", "first", session_id="s", priority="low")
    second = await client.submit("shop", "second", session_id="s")
    assert await answers([first, second]) == ["first answered by m", "second answered by m"]


async def test_tasks_that_wait_for_tasks_of_their_own_team_do_not_deadlock(shop, client):
    shop.start()
    tasks = [await client.submit("shop", f"t{number} nest nest") for number in range(2 * ROOM)]
    assert await answers(tasks) == [f"t{number}.. answered by m" for number in range(2 * ROOM)]


@pytest.mark.parametrize("order", ["transfer_to_absent", "sleep", "refund"])
async def test_waiting_for_an_absent_agent_a_long_tool_or_a_person_is_not_overload(shop, client, order):
    shop.start()
    for number in range(5 * ROOM):
        await client.submit("shop", f"t{number} {order}")
    assert (await client.run("shop", "last")).content == "last answered by m"


async def test_work_for_an_absent_agent_still_fails_at_its_deadline(shop, client):
    shop.start(deadline=3)
    for task in [await client.submit("shop", f"t{number} transfer_to_absent") for number in range(ROOM)]:
        with pytest.raises(TaskFailed, match=r"\(deadline\).*waiting for absent"):
            await task.result()


async def test_an_unknown_priority_is_refused(client, cli):
    with pytest.raises(InvalidInput, match='"normal" or "low", not \'high\''):
        await client.submit("shop", "hello", priority="high")
    assert "normal" in cli("submit", "shop", "hello", "--priority", "high", status=2).stderr


@pytest.mark.parametrize("replicas", ["one", "two", "restarted"])
async def test_held_tasks_start_in_turn_between_users(shop, client, model, replicas):
    shop.start()
    if replicas == "two":
        shop.add_coordinator()
    await fill(client, model)
    anns = [await client.submit("shop", f"ann{number} hold", user_id="ann") for number in range(12)]
    others = [
        await client.submit("shop", f"other{n}", user_id=user) for n, user in enumerate(["bob", "bob", None, None])
    ]
    await asyncio.gather(*(waits_because_of(task, "overloaded") for task in others))
    ending = 6
    if replicas == "restarted":
        shop.coordinator.kill()
        shop.add_coordinator()
        ending = ROOM  # A coordinator that starts under overload has only four places.

    # Ann's tasks keep the places that they get. Taken in the order that they came, they would get all that are free.
    model.release(*(f"t{number}" for number in range(ending)))
    with anyio.fail_after(PATIENCE):
        assert await answers(others) == [f"other{number} answered by m" for number in range(4)]
    model.release("all")
    assert await answers(anns) == [f"ann{number} answered by m" for number in range(12)]


async def test_a_backlog_at_one_agent_holds_back_no_task_for_another(bus, client, tmp_path):
    async def slow(message):
        while not (tmp_path / "go").exists():
            await asyncio.sleep(0.01)
        return "slow"

    triage = FunctionAgent("triage", lambda message: Transfer(message))
    desks = [FunctionAgent("slow", slow, concurrency=1), FunctionAgent("idle", lambda message: "idle")]
    async with SwarmCenterTeam(triage, desks, name="shop", after_worker="relay"):
        backlog = [await client.submit("shop", "slow") for _ in range(3 * ROOM)]
        assert (await client.run("shop", "idle")).content == "idle"
        await waits_because_of(backlog[-1], "room at slow")
        await backlog.pop().cancel()
        (tmp_path / "go").touch()
        assert await answers(backlog) == ["slow"] * (3 * ROOM - 1)
