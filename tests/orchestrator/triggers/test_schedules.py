import asyncio
import time
from collections import Counter

import pytest
from msgspec.structs import replace

from teambus import Agent, FunctionAgent, InvalidInput, OpenAIChat, Policy, Schedule, SwarmTeam, Team, Workflow
from teambus.coordinator.triggers.submitting import NewTask, submit_for_trigger
from teambus_protocol.storage.triggers import Positions
from tests.support.commands import until
from tests.support.model_server import ModelServer

EVERY_SECOND = "* * * * * *"
DAY = 86400


def team_of(*triggers, fn=lambda message: message, **options):
    return SwarmTeam([FunctionAgent("clerk", fn)], name="shop", triggers=triggers, processes=False, **options)


def daily(seconds_ago, message="hi"):
    at = time.gmtime(time.time() - seconds_ago)
    return Schedule("daily", f"{at.tm_min} {at.tm_hour} * * *", message)


async def tasks(client):
    return [row async for row in client.tasks()]


async def as_if_down_for(client, seconds):
    positions = Positions(await client._link.store(), "shop")
    await positions.change("daily", lambda position: replace(position, since=position.since - seconds))


async def test_replicas_make_one_task_for_each_tick(bus, cli, client):
    code = f"""
        from teambus import FunctionAgent, Schedule, SwarmTeam
        shop = SwarmTeam([FunctionAgent("clerk", str.upper)], triggers=[Schedule("tick", "{EVERY_SECOND}", "hi")])
    """
    cli.start("up", cli.write("app.py", code), "--replicas", 3)

    async def has_four():
        return len(await tasks(client)) >= 4

    await until(has_four)
    started = Counter([event.task_id async for event in client.events("shop") if event.type == "task_started"])
    assert set(started.values()) == {1} and all(id.startswith("shop.tick.20") for id in started)
    [row] = cli.json("triggers", "shop")
    assert row["next_at"] > time.time() - 60 and row["last_task_id"].startswith("shop.tick.")


async def test_a_tick_is_skipped_while_the_last_is_unfinished(bus, client):
    release = asyncio.Event()

    async def slow(message):
        await release.wait()
        return message

    async def has_skipped():
        return (await client.triggers("shop"))[0].skipped >= 2

    async def has_gone_on():
        return len(await tasks(client)) > 1

    async with team_of(Schedule("tick", EVERY_SECOND, "hi"), fn=slow):
        await until(has_skipped)
        assert len(await tasks(client)) == 1
        release.set()
        await until(has_gone_on)


async def test_a_tick_is_skipped_while_a_retry_of_the_last_is_unfinished(bus, client):
    async def wait(message, ctx):
        return await ctx.receive("never")

    async def has_skipped():
        return (await client.triggers("shop"))[0].skipped > 0

    schedule = daily(3600)
    async with Workflow(wait, name="shop", triggers=[schedule], processes=False):
        pass
    await as_if_down_for(client, DAY)
    async with Workflow(wait, name="shop", triggers=[schedule], processes=False):
        [first] = await until(lambda: tasks(client))
        await client.task(first.task_id).cancel()
        await client.task(first.task_id).retry()
    async with Workflow(wait, name="shop", triggers=[Schedule("daily", EVERY_SECOND, "hi")], processes=False):
        await until(has_skipped)
    assert len(await tasks(client)) == 2


async def test_a_schedule_can_name_its_user(bus, client):
    heard = []
    async with team_of(Schedule("tick", EVERY_SECOND, "hi", user_id="ann"), on_task_finished=heard.append):
        await until(lambda: heard)
    assert (heard[0].user_id, heard[0].trigger) == ("ann", "tick")


async def test_of_the_ticks_that_were_missed_the_latest_runs_in_the_new_release(bus, client):
    async with team_of(schedule := daily(3600, "old")):
        pass
    await as_if_down_for(client, 5 * DAY)
    async with team_of(Schedule("daily", schedule.cron, "new")):
        [task] = await until(lambda: tasks(client))
        assert (await client.task(task.task_id).result()).content == "new"
        [view] = await client.triggers("shop")
    assert time.time() < view.next_at < time.time() + DAY and view.last_status == "done"
    assert time.strftime("%Y%m%dT%H%M", time.gmtime(view.next_at - DAY)) in task.task_id


async def test_a_release_that_moves_a_time_into_the_past_runs_nothing(bus, client):
    async with team_of(daily(5 * 3600)):
        pass
    await as_if_down_for(client, 4 * 3600)
    async with team_of(daily(3600)):
        [view] = await client.triggers("shop")
    assert view.next_at > time.time() and await tasks(client) == []


async def test_a_tick_whose_session_was_deleted_is_not_run_again_by_a_late_replica(bus, client):
    async with team_of() as team:
        store, spec = await client._link.store(), await client.team("shop")
        await submit_for_trigger(store, spec, "daily", "shop.daily.1", NewTask("hi", "s"))
        await client.task("shop.daily.1").result()
        await team.session("s").delete()
        await submit_for_trigger(store, spec, "daily", "shop.daily.1", NewTask("hi", "s"))
        await team.run("after", session_id="s")
        assert [row.message for row in await tasks(client)] == ["after"]


async def test_a_copy_of_a_task_that_comes_after_its_sessions_deletion_is_ignored(bus, client):
    async with team_of() as team:
        task = await client.submit("shop", "once", session_id="s")
        await task.result()
        copy = (await task.view()).accepted
        await team.session("s").delete()
        await client._link.enqueue("shop", "s", copy)
        await team.run("after", session_id="s")
        assert [message.content for message in await team.session("s").history()] == ["after", "after"]


async def test_an_old_replica_stops_at_once_when_a_release_removes_the_schedule(bus, cli, client):
    code = """
        from teambus import FunctionAgent, Schedule, SwarmTeam
        shop = SwarmTeam([FunctionAgent("clerk", str.upper)], triggers=[{}])
    """
    cli.start("up", cli.write("old.py", code.format(f'Schedule("tick", "{EVERY_SECOND}", "hi")')))
    await until(lambda: tasks(client))
    new = cli.start("coordinator", cli.write("new.py", code.format("")))
    released = time.time()
    assert "the trigger tick was removed" in new.output
    await asyncio.sleep(2.5)
    last = max(row.task_id for row in await tasks(client))
    assert last <= time.strftime("shop.tick.%Y%m%dT%H%M%SZ", time.gmtime(released))


async def test_the_policy_and_the_model_see_a_schedules_message_and_the_model_is_told_who_sent_it(bus, client):
    with ModelServer(lambda _: "Done.") as server:
        clerk = Agent("clerk", model=OpenAIChat("m", base_url=server.url))
        triggers = [Schedule("tick", EVERY_SECOND, "hi", session_id="s")]
        async with SwarmTeam([clerk], triggers=triggers, policy=Policy(rewrite_input=str.upper), processes=False):
            await until(lambda: server.requests)
    assert server.requests[0]["messages"][-1]["content"] == '[Automatic message from "tick"]\nHI'
    store = await client._link.store()
    assert await store.subjects(store.names.registry, ">") == []  # The team had no name.


@pytest.mark.parametrize(
    ("arguments", "options", "said"),
    [
        (("61 * * * *", "hi"), {}, "'x' has a wrong cron, '61 .*Bad minute"),
        (("every day", "hi"), {}, "Wrong number of fields"),
        (("0 0 30 2 *", "hi"), {}, "Bad day-of-month"),
        (("99 * * * * *", "hi"), {}, "Bad second"),
        ((None, "hi"), {}, "wrong cron"),
        (("* * * * *", "hi"), {"timezone": "Berlin"}, "unknown time zone, 'Berlin'"),
        (("* * * * *", "hi"), {"timezone": "../etc"}, "unknown time zone"),
        (("* * * * *", ""), {}, "message is empty"),
        (("* * * * *", "hi"), {"session_id": 7}, "session id must be text"),
    ],
)
def test_a_wrong_schedule_is_an_error_that_names_the_cause(arguments, options, said):
    with pytest.raises(InvalidInput, match=said):
        Schedule("x", *arguments, **options)


def test_triggers_that_could_never_fire_are_an_error():
    with pytest.raises(InvalidInput, match="two triggers called 'daily'"):
        team_of(daily(0), daily(60))
    with pytest.raises(InvalidInput, match="must be a list"):
        SwarmTeam([FunctionAgent("clerk", str.upper)], triggers=daily(0))
    for nested in team_of(daily(0)), team_of(on_task_finished=print):
        with pytest.raises(InvalidInput, match="Move them to the outermost team"):
            Team([nested], model="m")
