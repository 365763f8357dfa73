"""`ctx.submit`."""

import asyncio
import contextlib
import time
import uuid

import pytest

from teambus import (
    Agent,
    FunctionAgent,
    InvalidInput,
    Limits,
    StoreFull,
    SwarmTeam,
    TaskFailed,
    Team,
    ToolContext,
    Workflow,
)
from teambus.coordinator import submit_for_call
from teambus.testing import ScriptedModel, call
from tests.support.commands import until
from tests.support.streams import copies_of


def team_of(fn, name="shop", **options):
    return SwarmTeam([FunctionAgent("clerk", fn, idempotent=True)], name=name, processes=False, **options)


async def all_tasks(client):
    async def once_all_have_ended():
        rows = [row async for row in client.tasks()]
        return all(row.status in ("done", "failed", "cancelled") for row in rows) and rows

    return await until(once_all_have_ended)


async def test_a_task_is_for_this_session_and_user_and_says_where_it_came_from(bus, client):
    async def follow_up(ctx: ToolContext) -> str:
        return await ctx.submit("later")

    def reply(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" or last.trigger else call("follow_up")

    clerk = Agent("clerk", model=ScriptedModel(reply), tools=[follow_up])
    async with SwarmTeam([clerk], name="shop", processes=False) as team:
        parent = await team.run("hi", session_id="s", user_id="ann")
        accepted, *_, finished = [event async for event in client.task(parent.content).events()]
    assert (accepted.trigger, accepted.parent_id, accepted.user_id) == ("ctx.submit", parent.task_id, "ann")
    assert (finished.result.session_id, finished.result.content) == ("s", "later")


async def test_a_new_session_in_another_team_is_erased_with_its_user_or_its_label(bus, client):
    async def pass_on(message, ctx):
        return await ctx.submit(message * 400_000, team="other")

    async with team_of(pass_on) as team, team_of(lambda message: str(len(message)), "other"):
        child = (await team.run("abc", session_id="s", user_id="ann", labels={"of": "ann"})).content
        assert (await client.task(child).result()).content == "1200000"
        for wanted in {"user_id": "ann"}, {"labels": {"of": "ann"}}:
            assert {(row.team, row.session_id) async for row in client.sessions(**wanted)} == {
                ("shop", "s"),
                ("other", "s"),
            }


async def test_a_call_that_runs_again_submits_nothing_twice_even_if_that_session_was_deleted(bus, client):
    runs = []

    async def twice_then_fail(message, ctx):
        if message == "parent":
            runs.append([await ctx.submit("child", session_id="deleted"), await ctx.submit("child")])
            assert runs[1:], "The first run fails."
        return message

    async with team_of(twice_then_fail) as team:
        task = await client.submit("shop", "parent")
        with pytest.raises(TaskFailed):
            await task.result()
        await client.task(runs[0][0]).result()
        await team.session("deleted").delete()
        assert (await (await task.retry()).result()).warnings == []
        assert runs[0] == runs[1] and len(set(runs[0])) == 2
        assert sorted(row.message for row in await all_tasks(client)) == ["child", "parent", "parent"]


async def test_a_second_run_that_submits_something_else_is_told_of_and_makes_no_second_task(bus, client):
    runs = []

    async def step(ctx: ToolContext):
        runs.append(await ctx.submit("child", session_id=uuid.uuid4().hex))
        assert runs[1:], "The first run fails."

    async def flow(message, ctx):
        if message == "parent":
            await ctx.step("submit", step, retries=1)
        return message

    async with Workflow(flow, name="shop", processes=False) as team:
        [warning] = (await team.run("parent")).warnings
        assert warning.code == "not_run" and runs[0] in warning.message
        assert len(await all_tasks(client)) == 2


async def test_a_workflows_own_ctx_submits_only_in_a_step(bus, client):
    async def flow(message, ctx):
        if message == "outside":
            await ctx.submit("child")
        return await ctx.step("submit", ctx.submit, {"n": 1}) if message == "inside" else "ok"

    async with Workflow(flow, name="shop", processes=False) as team:
        assert (await client.task((await team.run("inside")).content).view()).message == '{"n":1}'
        with pytest.raises(TaskFailed, match="only in a step"):
            await team.run("outside")


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_a_submit_that_is_not_awaited_is_told_of(bus):
    async with team_of(lambda message, ctx: ctx.submit("later") and "ok") as team:
        [warning] = (await team.run("hi")).warnings
    assert "did not await ctx.submit" in warning.message


async def test_tasks_that_multiply_stop_at_the_limit_of_their_whole_family(bus, client):
    refusals = []

    async def multiply(message, ctx):
        for _ in range(3):
            try:
                await ctx.submit("again", session_id=uuid.uuid4().hex)
            except InvalidInput as error:
                refusals.append(str(error))
        return "done"

    async with team_of(multiply, limits=Limits(submissions=10)) as team:
        await team.run("go")
        await until(lambda: len(refusals) == 3 * 11 - 10)
        assert len(await all_tasks(client)) == 11 and "Limits(submissions=...)" in refusals[0]


async def test_a_nested_teams_own_limit_holds(bus):
    async def submit(message, ctx):
        return await ctx.submit("again")

    inner = SwarmTeam([FunctionAgent("clerk", submit)], name="inner", limits=Limits(submissions=0))
    leader = ScriptedModel([call("transfer_task_to_member", member_id="inner", task_description="Go."), "Done."])
    async with Team([inner], model=leader, processes=False) as team:
        [response] = (await team.run("go")).member_responses
    assert "may submit 0 tasks" in response.error.message


@pytest.mark.parametrize("stop", ["cancel", "delete"])
async def test_a_call_that_has_been_stopped_submits_nothing(bus, client, stop):
    contexts = []

    async def linger(message, ctx):
        contexts.append(ctx)
        await asyncio.sleep(3600)

    async with team_of(linger) as team:
        task = await client.submit("shop", "hi", session_id="s")
        await until(lambda: contexts)
        await (task.cancel() if stop == "cancel" else team.session("s").delete())
        for session_id in "s", "other":
            with pytest.raises(InvalidInput, match="has been stopped"), contextlib.suppress(asyncio.CancelledError):
                await contexts[0].submit("my secret", session_id=session_id, start_at=time.time() + 3600)
        assert not await copies_of("my secret", client)


@pytest.mark.parametrize(
    ("message", "options", "said"),
    [
        ("hi", {"team": "nowhere"}, "knows no team 'nowhere'"),
        ("hi", {"session_id": "bobs"}, "not begun by this user"),
        ("hi", {"start_at": 60}, "neither a delay"),
        (" ", {}, "is empty"),
        ({"n": 1}, {}, "must be text, not dict"),
    ],
)
async def test_what_cannot_be_submitted_raises_in_the_call(bus, client, message, options, said):
    async def submit(asked, ctx):
        return await ctx.submit(message, **options) if asked == "submit" else "ok"

    async with team_of(submit) as team:
        await team.run("hi", session_id="bobs", user_id="bob")
        with pytest.raises(TaskFailed, match=said):
            await team.run("submit", user_id="ann")
        assert len(await all_tasks(client)) == 2


async def test_a_task_that_is_refused_and_tried_again_is_not_stored_twice_by_a_later_run(bus, client, monkeypatch):
    room, ids = [0], []

    async def no_room_at_first(*_):
        return room.pop() if room else 10**9

    async def persistent(message, ctx):
        if message == "parent":
            try:
                ids.append(await ctx.submit("child", session_id="other"))
            except StoreFull:
                ids.append(await ctx.submit("child", session_id="other"))
            assert ids[1:], "The first run fails."
        return message

    monkeypatch.setattr(submit_for_call, "room_below", no_room_at_first)
    async with team_of(persistent):
        task = await client.submit("shop", "parent")
        with pytest.raises(TaskFailed):
            await task.result()
        await (await task.retry()).result()
        assert not room and ids[0] == ids[1]
        assert sorted(row.message for row in await all_tasks(client)) == ["child", "parent", "parent"]
