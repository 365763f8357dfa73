"""The operator's report, and the details that a page of tasks gives."""

import contextlib
import threading
import time

import anyio
import pytest

from teambus import (
    Agent,
    Completion,
    InvalidInput,
    Limits,
    Model,
    ModelError,
    NotFound,
    Quota,
    SwarmTeam,
    TaskFailed,
    Usage,
)
from teambus.testing import call
from tests.support.commands import PATIENCE

pytestmark = pytest.mark.usefixtures("one_day")

has_begun = threading.Event()


class Priced(Model):
    id = "m"

    async def complete(self, request, text):
        last = request.messages[-1]
        if last.content == "fail":
            raise ModelError("It is out of credit.")
        if last.content == "hang":
            has_begun.set()
            await anyio.sleep_forever()
        calls = [call("dawdle")] if last.content == "dawdle" else []
        return Completion("Done.", calls, usage=Usage(90, 10, 0, None if last.content == "unpriced" else 0.01))


async def dawdle():
    await anyio.sleep(0.3)


def shop():
    clerk = Agent("clerk", model=Priced(), tools=[dawdle])
    return SwarmTeam([clerk], name="shop", limits=Limits(per_user=Quota(tokens=1000)), processes=False)


async def test_a_report_has_failures_known_cost_time_with_tools_and_quotas(bus, client):
    async with shop() as team:
        await team.run("dawdle", user_id="ann")
        await team.run("unpriced")
        with pytest.raises(TaskFailed):
            await team.run("fail", user_id="bob", session_id="bob")
        await team.session("bob").delete()
        week, today = await client.report(days=7), await client.report("shop")
    total = week.total
    assert (total.tasks, total.failed, total.tokens, total.cost, total.is_all_priced) == (3, 1, 300, 0.02, False)
    assert (len(week.periods), len(today.periods), sum(day.tasks for day in week.periods)) == (7, 24, 3)
    assert week.since + 7 * week.step == today.since + 24 * today.step > time.time() - 60
    [clerk] = week.agents
    assert (clerk.name, clerk.total.failed) == ("clerk", 1) and clerk.seconds_per_task >= 0.1
    users = [(user.name, user.total.failed, user.quota_used) for user in week.users]
    assert (users, week.user_count) == ([("ann", 0, 0.2), (None, 0, None), ("(erased)", 1, None)], 2)


async def test_an_agent_that_hangs_until_it_is_cancelled_does_not_look_quick(bus, client):
    async with shop():
        task = await client.submit("shop", "hang")
        await anyio.to_thread.run_sync(has_begun.wait, PATIENCE)
        await anyio.sleep(0.3)
        await task.cancel()
        [clerk] = (await client.report()).agents
    assert clerk.seconds_per_task >= 0.3


async def test_a_model_of_ones_own_has_a_state_that_holds_none_of_its_words(bus, client):
    async def states():
        return [(model.id, model.state, model.cause) for worker in await client.agents() for model in worker.models]

    async with shop() as team:
        with pytest.raises(TaskFailed):
            await team.run("fail")
        assert await states() == [("m", "failing", "it raised an error")]
        await team.run("hi")
        assert await states() == [("m", "up", "")]


async def test_a_report_is_refused_to_one_users_client_and_for_a_senseless_period(bus, client):
    with pytest.raises(InvalidInput, match="all users"):
        await client.as_user("ann").report()
    for days in 0, 367, 1.5, True:
        with pytest.raises(InvalidInput, match="1 to 366 days"):
            await client.report(days=days)


async def test_a_stranger_learns_nothing_from_the_details_or_by_watching(bus, client):
    async with shop() as team:
        await team.run("hi", session_id="s", user_id="ann", labels={"plan": "gold"})
        with pytest.raises((TaskFailed, InvalidInput)):
            await team.run("hi", session_id="s", user_id="bob")
        assert [row.labels for row in (await client.as_user("ann").task_page()).rows] == [{"plan": "gold"}]
        assert not any(row.labels for row in (await client.as_user("bob").task_page()).rows)

        seen = []
        async with anyio.create_task_group() as group:

            async def watch(user):
                async for views, _ in client.as_user(user).session("shop", "later", create=True).watch():
                    seen.extend((user, view.status) for view in views if view.result)
                    if seen:
                        group.cancel()

            await group.start(_started, watch, "bob")
            await group.start(_started, watch, "ann")
            await team.run("hi", session_id="later", user_id="ann")
        assert seen == [("ann", "done")]


async def _started(watch, user, *, task_status):
    """Bob may be too late to begin at all, since the session becomes Ann's."""
    task_status.started()
    with contextlib.suppress(NotFound):
        await watch(user)
