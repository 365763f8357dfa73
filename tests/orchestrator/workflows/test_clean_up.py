"""A workflow's `finally` runs once on a cancel, at the deadline and before erasure, and a retry respects it."""

import asyncio

import pytest

from teambus import Agent, FunctionAgent, InvalidInput, Limits, StepFailed, Team, Workflow
from teambus.core import clean_up
from teambus.testing import ScriptedModel, call
from tests.orchestrator.workflows.people import answer, cancelled, codes, failure_of
from tests.support.commands import until
from tests.support.streams import copies_of


def holding(ran, room="room", then=lambda ctx: ctx.ask("ask", "Well?")):
    async def hold(message, ctx):
        await ctx.step("hold", ran.append, f"hold {room}")
        try:
            return await then(ctx)
        finally:
            await ctx.step("release", ran.append, f"release {room}")

    return hold


async def test_a_cancel_releases_once_and_only_force_retries(start, client):
    ran = []
    task = await start(holding(ran))
    await until(client.questions)
    assert ran == ["hold room"]
    assert (await cancelled(task)).warnings == [] and await client.questions() == []
    with pytest.raises(InvalidInput, match=r"'release'.*--force"):
        await task.retry()
    again = await task.retry(force=True)
    await answer(client, "yes")
    result = await again.result()
    assert (result.content, result.warnings, ran) == ("yes", [], ["hold room", "release room"])


async def test_clean_up_at_the_deadline_may_call_members_and_sleep(start):
    ran = []

    async def flow(message, ctx):
        try:
            await ctx.step("hang", asyncio.sleep, 600)
        except asyncio.CancelledError:
            await asyncio.sleep(0.1)
            await ctx.call("tell", "clerk", "sorry")
            raise

    clerk = FunctionAgent("clerk", lambda message: ran.append(message) or "told")
    assert (await failure_of(await start(flow, clerk, limits=Limits(deadline=1.5)))).code == "deadline"
    assert ran == ["sorry"]


async def test_nested_workflows_clean_up_from_the_inside_out(start, client):
    ran = []
    lead = ScriptedModel(lambda _: call("forward_task_to_member", member_id="hold"))
    crew = Team([Workflow(holding(ran, "inner"))], name="crew", mode="route", model=lead)
    task = await start(holding(ran, "outer", lambda ctx: ctx.call("call", "crew", "go")), crew)
    await until(client.questions)
    await cancelled(task)
    assert ran == ["hold outer", "hold inner", "release inner", "release outer"]


async def test_a_nested_workflow_that_runs_out_of_time_cleans_up(start):
    ran = []

    async def flow(message, ctx):
        try:
            await asyncio.wait_for(ctx.call("call", "hold", "go"), 1.5)
        except TimeoutError:
            return "late"

    assert (await (await start(flow, Workflow(holding(ran)))).result()).content == "late"
    assert ran == ["hold room", "release room"]


async def test_a_branch_in_the_background_is_cancelled_too(start, client):
    ran = []

    async def flow(message, ctx):
        branch = asyncio.ensure_future(holding(ran)(message, ctx))
        await ctx.receive("never")
        await branch

    task = await start(flow)
    await until(client.questions)
    await cancelled(task)
    assert ran == ["hold room", "release room"]


async def test_a_value_that_cannot_be_stored_ends_the_workflow_with_its_clean_up(start):
    ran = []
    task = await start(holding(ran, then=lambda ctx: ctx.step("odd", object)))
    assert "its value is lost" in (await failure_of(task)).message and ran == ["hold room", "release room"]


async def test_a_clean_up_that_takes_too_long_is_reported(start, client, monkeypatch):
    monkeypatch.setattr(clean_up, "CLEAN_UP_SECONDS", 1)

    async def flow(message, ctx):
        try:
            await ctx.ask("ask", "Well?")
        finally:
            await ctx.receive("never")

    task = await start(flow)
    await until(client.questions)
    assert codes(await cancelled(task)) == ["not_run"]

    await client.submit("flow", "again", session_id="other")
    await until(client.questions)
    [warning] = await client.session("flow", "other").delete()
    assert "clean-up of its workflow did not finish" in warning.message


async def test_deletion_waits_for_the_clean_up_and_leaves_nothing(start, client):
    ran = []
    task = await start(holding(ran), message="a private matter")
    await client.submit("flow", "another private matter", session_id="s")
    await until(client.questions)
    await task.send("news", "private news")
    assert await client.session("flow", "s").delete() == []
    assert ran == ["hold room", "release room"] and not await copies_of("private", client)


@pytest.mark.parametrize("style", ["except", "flag", "own error", "nested"])
async def test_a_retry_after_an_undo_is_refused(start, style):
    ran = []

    def ship():
        raise ConnectionError

    async def order(message, ctx):
        await ctx.step("charge", ran.append, "charge")
        try:
            if style == "own error":
                raise KeyError("address")
            await ctx.step("ship", ship)
        except (StepFailed, KeyError) as error:
            failure = error
            if style != "flag":
                await ctx.step("refund", ran.append, "refund")
                raise
        await ctx.step("refund", ran.append, "refund")
        raise failure

    async def outer(message, ctx):
        await ctx.call("order", "order", message)

    task = await (start(outer, Workflow(order)) if style == "nested" else start(order))
    await failure_of(task)
    with pytest.raises(InvalidInput, match="'refund'"):
        await task.retry()
    assert ran == ["charge", "refund"] and await task.latest() is task


async def test_a_cancelled_workflow_with_nothing_to_undo_is_retried_with_its_member(start, client):
    asker = Agent("asker", ask_user=True, model=ScriptedModel([call("ask_user", question="Which?"), "Blue it is."]))

    async def flow(message, ctx):
        return (await ctx.call("call", "asker", message)).content

    task = await start(flow, asker)
    await until(client.questions)
    await cancelled(task)
    again = await task.retry()
    await answer(client, "blue")
    assert (await again.result()).content == "Blue it is."


async def test_a_failed_member_goes_on_from_where_it_was_even_two_retries_later(start, client):
    paid = []

    def reply(request):
        if request.messages[-1].role == "user":
            return call("pay")
        if len(paid) == 1:
            paid.append("the model broke")
            raise ConnectionError
        return "Paid."

    def pay():
        paid.append("paid")

    async def flow(message, ctx):
        work = asyncio.ensure_future(ctx.call("call", "clerk", message))
        await asyncio.wait([work])
        await ctx.ask("ask", "Look at it?")
        return work.result().content

    task = await start(flow, Agent("clerk", tools=[pay], model=ScriptedModel(reply)))
    await until(client.questions)
    await cancelled(task)
    again = await task.retry()
    await answer(client, "yes")
    await failure_of(again)
    assert (await (await task.retry()).result()).content == "Paid." and paid == ["paid", "the model broke"]
