"""Tasks for later."""

import time
from datetime import UTC, date, datetime, timedelta

import pytest

from teambus import FunctionAgent, InvalidInput, NotFound, Policy, SwarmTeam, TaskCancelled, TaskFailed
from teambus_protocol.schema.commands import Delete
from tests.support.commands import until
from tests.support.streams import copies_of

TOMORROW = datetime.now(UTC) + timedelta(days=1)


def echoing(**options):
    return SwarmTeam([FunctionAgent("echo", lambda message: message)], name="shop", processes=False, **options)


@pytest.fixture
async def team(bus):
    async with echoing() as team:
        yield team


async def test_a_task_waits_for_its_time_and_holds_up_nothing(team, client):
    at = time.time() + 1
    last = await client.submit("shop", "last", session_id="s", start_at=TOMORROW)
    later = await client.submit("shop", "later", session_id="s", start_at=at)
    assert await last.status() == "scheduled"
    await team.run("now", session_id="s", start_at=time.time() - 60)
    events = {event.type: event async for event in later.events()}
    assert events["task_accepted"].start_at == at <= events["task_due"].at <= events["task_started"].at
    assert [row.message async for row in client.tasks(status="scheduled")] == ["last"]
    assert {message.content for message in await team.session("s").history()} == {"now", "later"}


async def test_a_scheduled_task_can_be_cancelled_and_its_retry_keeps_its_time(team, client):
    task = await client.submit("shop", "hi", start_at=TOMORROW)
    await task.cancel()
    with pytest.raises(TaskCancelled):
        await task.result()
    assert await (await task.retry()).status() == "scheduled"


async def test_tasks_whose_time_passed_while_the_team_was_down_run_in_the_order_of_their_times(team, client):
    at = time.time() + 6
    tasks = [await client.submit("shop", str(n), session_id="s", start_at=at - n / 100) for n in range(4)]
    await team.run("first", session_id="s")
    await team.close()
    await tasks[2].cancel()
    await until(lambda: time.time() > at)
    await team.async_setup()
    await tasks[0].result()
    said = [message.content for message in await team.session("s").history() if message.role == "user"]
    assert [each for each in said if each != "first"] == ["3", "1", "0"]


async def test_erasure_drops_a_scheduled_task_and_neither_a_fork_nor_retention_touches_it(team, client):
    task = await client.submit("shop", "my secret", session_id="s", start_at=TOMORROW)
    await team.run("hi", session_id="s")
    await team.session("s").fork()
    store = await client._link.store()
    idle_since = (await store.last(store.names.sessions, store.names.log("shop.s"))).seq
    await client._link.enqueue("shop", "s", Delete(idle_since=idle_since))
    await team.run("still here", session_id="s")
    assert [row.task_id async for row in client.tasks(status="scheduled")] == [task.task_id]
    await team.session("s").delete()
    with pytest.raises(NotFound):
        await task.status()
    assert not await copies_of("my secret", client)


async def test_the_policy_rewrites_it_at_once_and_a_ban_holds_at_its_time(bus, client):
    async with echoing(policy=Policy(rewrite_input=lambda text: text.replace("4111", "card"))) as team:
        task = await client.submit("shop", "pay 4111", session_id="s", start_at=time.time() + 6)
        await team.session("s").ban()
        assert (await task.view()).message == "pay card"
        with pytest.raises(TaskFailed, match="banned"):
            await task.result()


@pytest.mark.parametrize(
    ("start_at", "said"),
    [
        (datetime(2040, 1, 1), "no time zone"),
        (date(2040, 1, 1), "must be a datetime"),
        ("2040-01-01", "must be a datetime"),
        (timedelta(days=3), "must be a datetime"),
        (float("nan"), "must be a datetime"),
        (True, "must be a datetime"),
        (3600, "neither a delay"),
        (1_800_000_000_000, "milliseconds"),
    ],
    ids=repr,
)
async def test_a_time_that_could_mean_several_things_is_refused(client, start_at, said):
    with pytest.raises(InvalidInput, match=said):
        await client.submit("shop", "hi", start_at=start_at)


async def test_the_command_line_takes_a_time_with_its_zone(team, cli):
    cli("submit", "shop", "hi", "--start-at", "2040-01-01T09:00+01:00", "--id", "t", "--detach")
    assert "is scheduled" in cli("result", "t", status=4).stderr
    assert "no time zone" in cli("submit", "shop", "hi", "--start-at", "2040-01-01 09:00", status=2).stderr
    assert "--start-at takes" in cli("submit", "shop", "hi", "--start-at", "tomorrow", status=2).stderr
