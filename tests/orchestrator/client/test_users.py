"""Whose a session is, and what a client that acts for one user can reach."""

import asyncio
import json

import pytest

from teambus import (
    Agent,
    FunctionAgent,
    InvalidInput,
    NotFound,
    SwarmTeam,
    TaskConflict,
    TaskFailed,
    ToolContext,
    Workflow,
    tool,
)
from teambus.testing import ScriptedModel, call
from tests.support.commands import until


def who(message, ctx):
    if message == "fail" and not ctx.task_id.endswith("~1"):
        raise ValueError("Not yet.")
    return f"{ctx.user_id} {ctx.agent_name} {ctx.labels}"


@pytest.fixture
async def team(bus):
    async with SwarmTeam([FunctionAgent("clerk", who)], name="shop", processes=False) as team:
        yield team


async def ids(listing, field):
    return sorted([getattr(row, field) async for row in listing])


async def test_a_task_that_names_no_user_runs_as_the_owner(team):
    await team.run("hi", session_id="s", user_id="ann", labels={"plan": "gold"})
    events = [event async for event in team.stream("hi", session_id="s")]
    assert events[-1].result.content == "ann clerk {'plan': 'gold'}"
    assert {event.user_id for event in events} == {"ann"}


@pytest.mark.parametrize("owner", ["ann", None])
async def test_a_session_refuses_another_user(team, client, owner):
    await team.run("hi", session_id="s", user_id=owner)
    with pytest.raises(InvalidInput, match="not begun by this user"):
        await team.run("mine now", session_id="s", user_id="bob", when_busy="steer")
    assert len(await ids(client.tasks(), "task_id")) == 1


async def test_of_two_users_who_race_for_a_session_one_is_refused_and_leaves_no_word(team, client):
    async def no_owner_yet(*_):
        return None

    await team.run("hi", session_id="s", user_id="ann")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("teambus.client.submit.owner_of", no_owner_yet)
        task = await client.submit("shop", "bob's secret", session_id="s", user_id="bob", labels={"of": "bob"})
    for refused in (task, await asyncio.wait_for(retried(task), 30)):
        with pytest.raises(TaskFailed, match=r"\(policy\).*not begun by this user"):
            await refused.result()
        assert {event.user_id async for event in refused.events()} == {None}
    assert "bob" not in str([event async for event in team.session("s").events(follow=False)])
    assert len(await ids(client.tasks(user_id="ann"), "task_id")) == 1


async def retried(task):
    async for _ in task.events():
        pass
    return await task.retry()


async def test_another_user_cannot_adopt_a_task_by_its_id(team):
    await team.run("hi", task_id="t", user_id="ann")
    with pytest.raises(TaskConflict, match="different user"):
        await team.run("hi", task_id="t", user_id="bob")


async def test_a_fork_and_a_retry_keep_the_user(team, client):
    task = await client.submit("shop", "fail", session_id="s", user_id="ann")
    assert (await (await retried(task)).result()).content.startswith("ann")
    await team.session("s").fork(session_id="copy")
    assert await ids(client.sessions(user_id="ann"), "session_id") == ["copy", "s"]
    with pytest.raises(InvalidInput, match="not begun by this user"):
        await team.run("hi", session_id="copy", user_id="bob")


async def test_instructions_steps_and_workflows_are_told_the_user(bus):
    def step(ctx: ToolContext):
        return ctx.user_id

    async def flow(message, ctx):
        return [ctx.user_id, await ctx.step("who", step), (await ctx.call("ask", "clerk", "hi")).content]

    clerk = Agent("clerk", lambda ctx: ctx.user_id, model=ScriptedModel(lambda request: request.system.split()[0]))
    async with Workflow(flow, [clerk], processes=False) as team:
        assert json.loads((await team.run("go", user_id="ann")).content) == ["ann"] * 3


async def test_a_client_for_one_user_reaches_nothing_of_another(bus, client):
    @tool(approval=True)
    def refund():
        return "Paid."

    clerk = Agent("clerk", model=ScriptedModel([call("refund"), "Done."]), tools=[refund])
    async with SwarmTeam([clerk], name="shop", processes=False):
        for user in ("ann", "bob", None):
            await client.as_user(user).submit("shop", "Refund.", session_id=f"of {user}", task_id=f"by {user}")
        await until(lambda: count_is(client, 3))
        [anns] = await client.approvals(user_id="ann")
        for user in ("bob", None):
            other = client.as_user(user)
            assert await ids(other.tasks(), "task_id") == [f"by {user}"]
            assert await ids(other.sessions(), "session_id") == [f"of {user}"]
            assert [each.user_id for each in await other.approvals()] == [user]
            assert {event.session_id async for event in other.events("shop")} == {f"of {user}"}
            session, task = other.session("shop", "of ann", create=True), other.task("by ann")
            reads = session.history(), session.pending(), session.fork(), session.delete(), anext(session.events())
            for attempt in (*reads, task.view(), task.cancel(), other.approve(anns.id), other.wait_context(anns)):
                with pytest.raises(NotFound):
                    await attempt
            for options in ({"session_id": "of ann"}, {"user_id": "ann"}):
                with pytest.raises(InvalidInput):
                    await other.submit("shop", "Hello.", **options)
        await client.as_user("ann").approve(anns.id)
        assert (await client.as_user("ann").task("by ann").result()).content == "Done."


async def count_is(client, count):
    return len(await client.approvals()) == count


async def test_the_command_line_lists_and_erases_by_user(team, client, cli):
    user = "ann o'hara *.>"
    for name in (user, user, "bob"):
        assert cli("submit", "shop", "hi", "--user", name).stdout.startswith(name)
    listed = cli("tasks", "--user", user, "--json").stdout.splitlines()
    assert [json.loads(line)["user_id"] for line in listed] == [user, user]
    assert "user id" in cli("session", "delete", "--user", "", status=2).stderr
    assert "Deleted 2 sessions" in cli("session", "delete", "--user", user).stderr
    assert await ids(client.sessions(), "user_id") == ["bob"]
    store = await client._link.store()
    for stream in (store.names.sessions, store.names.index, store.names.registry, store.names.inboxes):
        assert not [each.subject async for each in store.scan(stream, ">") if b"hara" in each.data]


async def test_a_wait_that_began_before_the_session_did_gets_no_other_users_answer(team, client):
    bobs = client.as_user("bob").session("shop", "s", create=True)
    waiting = asyncio.create_task(bobs.wait_for_output())
    await until(lambda: bobs._outputs.cursor is not None)
    await team.run("hi", session_id="s", user_id="ann")
    await team.session("s").delete()
    assert await waiting == ""


@pytest.mark.parametrize("change", ["begin", "emit", "ban"])
async def test_a_session_that_a_user_makes_without_a_task_is_theirs(team, client, change):
    await team.run("hi", session_id="old", user_id="ann")
    arguments = {"begin": [await team.session("old").history()], "emit": ["secret"], "ban": []}[change]
    await getattr(client.as_user("ann").session("shop", "new", create=True), change)(*arguments)
    with pytest.raises(NotFound):
        await client.as_user("bob").session("shop", "new").history()
    assert await ids(client.sessions(user_id="ann"), "session_id") == ["new", "old"]


async def test_a_command_that_loses_a_race_with_the_sessions_first_task_is_refused(team, client, monkeypatch):
    async def no_owner_yet(*_):
        return None

    await team.run("hi", session_id="s", user_id="ann")
    monkeypatch.setattr("teambus.client.access.owner_of", no_owner_yet)
    with pytest.raises(NotFound):
        await client.as_user("bob").session("shop", "s").delete()
    assert await team.session("s").history()


async def test_the_handle_of_a_deleted_task_does_not_read_the_next_with_its_id(team, client):
    old = await client.as_user("bob").submit("shop", "hi", session_id="s", task_id="t")
    await old.result()
    await team.session("s").delete()
    await team.run("hi", session_id="s", task_id="t", user_id="ann")
    for read in (old.result, old.view, old.inspect, lambda: anext(old.events())):
        with pytest.raises(NotFound):
            await read()


@pytest.mark.parametrize("by", [("--user", "gone"), ("--label", "of=gone")])
async def test_erasure_finds_a_session_whose_task_no_coordinator_has_taken(team, client, cli, by):
    await team.close()
    await client.submit("shop", "hi", session_id="s", user_id="gone", labels={"of": "gone"})
    await client.submit("shop", "hi", session_id="other", user_id="stays")
    assert "1 more are left" in cli("session", "delete", *by, status=3).stderr
    assert await ids(client.sessions(user_id="gone"), "session_id") == ["s"]
