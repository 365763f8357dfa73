"""What a client says of a task: its view, and the waits that it reports to a call that runs it."""

import contextlib

import anyio
import pytest

from teambus import InvalidInput, WaitTimeout
from teambus_protocol.schema.nesting import report_progress
from tests.support.asking import team as asking
from tests.support.commands import until
from tests.support.desk import desk

pytestmark = pytest.mark.usefixtures("bus", "ledger")


@contextlib.contextmanager
def reported():
    lines = []
    token = report_progress.set(lines.append)
    try:
        yield lines
    finally:
        report_progress.reset(token)


async def test_a_view_has_the_status_the_waits_and_the_result(client):
    async with desk(processes=False):
        task = await client.submit("desk", "orders refund:a", session_id="s")
        behind = await client.submit("desk", "hello", session_id="s")
        [approval] = await until(client.approvals)
        view = await task.view()
        assert (view.status, view.message, view.result) == ("awaiting_approval", "orders refund:a", None)
        assert [(wait.kind, wait.approval) for wait in view.waits] == [("approval", approval)]
        assert ((await behind.view()).status, (await behind.view()).waits) == ("queued", [])

        statuses = []
        async for view, _ in task.watch():
            if not statuses:
                await client.approve(approval.id, by="ann")
            statuses.append(view.status)
        assert list(dict.fromkeys(statuses)) == ["awaiting_approval", "running", "done"]
        assert (view.waits, view.result.content) == ([], "orders: refunded a")
        assert [(wait.id, wait.verdict.by) for wait in view.ended_waits] == [(approval.id, "ann")]


async def test_a_team_that_a_call_runs_reports_an_approval_without_its_arguments():
    async with desk(processes=False) as team, anyio.create_task_group() as group:
        with reported() as lines:
            group.start_soon(team.run, "orders refund:secret")
        await until(lambda: lines)
        [approval] = await team.approvals()
        await team.approve(approval.id)
    assert lines == [f"The team 'desk' waits for approval of refund: `teambus approve {approval.id}`, or `deny`"]


async def test_a_handle_reports_the_question_that_is_open_and_not_its_text(client):
    async with asking:
        task = await client.submit("asking", "First? Second?")
        [first] = await until(client.questions)
        await client.answer(first.id, "Yes")
        [second] = await until(client.questions)
        with reported() as lines, pytest.raises(WaitTimeout):
            await task.result(timeout=1)
    assert lines == [f"The team 'asking' waits for an answer to a question: `teambus answer {second.id} TEXT`"]


async def test_a_verdict_that_is_repeated_with_its_key_is_taken_once_and_is_no_error(client, ledger):
    async with desk(processes=False) as team:
        task = await client.submit("desk", "orders refund:a")
        [approval] = await until(client.approvals)
        await team.close()
        for _ in range(2):  # While no coordinator has taken the first.
            await client.approve(approval.id, key="k")
        assert (await client.session("desk", task.session_id).pending_verdict(approval.id)).approved
        await team.async_setup()
        await task.result()
        await client.approve(approval.id, key="k")
        with pytest.raises(InvalidInput, match="already approved"):
            await client.deny(approval.id, key="another")
    assert len(ledger.find("refund")) == 1


async def test_a_session_is_watched_with_each_tasks_view_and_resumed_from_a_cursor(client):
    async def until_it_waits(**options):
        statuses, events = [], []
        async with contextlib.aclosing(client.session("desk", "s").watch(**options)) as news:
            async for views, batch in news:
                statuses += [(view.task_id, view.status) for view in views]
                events += batch
                if ("open", "awaiting_approval") in statuses:
                    break
        return statuses, events

    async with desk(processes=False) as team:
        await team.run("hello", session_id="s", task_id="ended")
        await client.submit("desk", "orders refund:a", session_id="s", task_id="open")
        await until(client.approvals)
        statuses, events = await until_it_waits()
        assert statuses == [("ended", "done"), ("open", "awaiting_approval")]
        assert events == [event async for event in client.session("desk", "s").events(follow=False)]
        assert await until_it_waits(after=events[-1].cursor) == ([("open", "awaiting_approval")], [])
