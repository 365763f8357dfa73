"""New code for a task that waits."""

import asyncio

import pytest

from teambus import StepFailed
from tests.orchestrator.workflows.people import answer, cancelled, codes, failure_of, waits_for
from tests.support.commands import until

pytestmark = pytest.mark.parametrize("start", ["kept"], indirect=True)


def running(ran, *names, question="Well?", seconds=0.2):
    async def flow(message, ctx):
        for name in names:
            if name == "ask":
                message = await ctx.ask("ask", question)
            elif name == "sleep":
                await asyncio.sleep(seconds)
            elif name == "receive":
                await ctx.receive("go")
            else:
                await ctx.step(name.rstrip("!"), ran.append, name)
        return message

    return flow


@pytest.mark.parametrize(
    ("after", "all_run", "warnings"),
    [
        ("a b receive c", "a b c", []),
        ("b a receive", "a b", []),
        ("a receive", "a b", ["code_changed"]),
        ("a new b receive", "a b new", ["code_changed"]),
    ],
)
async def test_steps_that_are_added_or_left_out(start, after, all_run, warnings):
    ran = []
    task = await start(running(ran, "a", "b", "receive"))
    await waits_for(task, "signal")
    await start(running(ran, *after.split()), message=None)
    await task.send("go")
    assert (codes(await task.result()), ran) == (warnings, all_run.split())


async def test_a_timer_that_has_fired_is_not_begun_again(start):
    ran = []
    task = await start(running(ran, "a", "sleep", "b", "receive"))
    await waits_for(task, "signal")
    await start(running(ran, "a", "sleep", "b", "receive", seconds=600), message=None)
    await task.send("go")
    assert (await task.result(30)).warnings == []


async def test_a_timer_keeps_its_time_when_a_step_is_added_before_it(start):
    ran = []

    async def flow(message, ctx, *, is_new=False):
        await ctx.step("a", ran.append, "a")
        if is_new:
            await ctx.step("new", ran.append, "new")
        async with asyncio.timeout(600):
            await ctx.receive("go")
            await asyncio.Event().wait()

    task = await start(flow)
    await waits_for(task, "signal")
    began = (await task.view()).updated_at

    async def new_flow(message, ctx):
        await flow(message, ctx, is_new=True)

    await start(new_flow, message=None)
    await task.send("go")
    await waits_for(task, "sleep")
    assert (await task.view()).waits[0].until <= began + 600 and ran[-1] == "new"


async def test_changed_arguments_say_what_each_remedy_would_run(start):
    ran = []
    task = await start(running(ran, "charge", "receive"))
    await waits_for(task, "signal")
    await start(running(ran, "charge!", "receive"), message=None)
    await task.send("go")
    message = (await failure_of(task)).message
    assert "runs nothing twice" in message and "Renaming the step would run it a second time" in message
    assert ran == ["charge"]


async def test_a_reworded_question_is_asked_again(start, client):
    task = await start(running([], "ask", question="Teh price?"))
    await until(client.questions)
    await start(running([], "ask", question="The price?"), message=None)
    await answer(client, "to the old one")
    assert (await answer(client, "to the new one")).text == "The price?"
    assert (await task.result()).content == "to the new one"


async def test_an_answer_that_steps_have_followed_stands(start, client):
    task = await start(running([], "ask", "pay", "receive", question="Teh price?"))
    await answer(client, "nine")
    await waits_for(task, "signal")
    await start(running([], "ask", "pay", "receive", question="The price?"), message=None)
    await task.send("go")
    result = await task.result()
    assert (result.content, codes(result)) == ("nine", ["code_changed"])


async def test_a_bug_in_new_code_does_not_have_a_retry_repeat_a_failure_that_was_dealt_with(start):
    ran = []

    def first_card():
        ran.append("first card")
        raise ConnectionError

    def paying(*, has_a_bug):
        async def flow(message, ctx):
            try:
                await ctx.step("first card", first_card)
            except StepFailed:
                is_declined = True
            if has_a_bug:
                raise KeyError
            if is_declined:
                await ctx.step("second card", ran.append, "second card")
            await ctx.receive("go")

        return flow

    task = await start(paying(has_a_bug=False))
    await waits_for(task, "signal")
    await start(paying(has_a_bug=True), message=None)
    await task.send("go")
    await failure_of(task)
    await start(paying(has_a_bug=False), message=None)
    await (await task.retry()).result()
    assert ran == ["first card", "second card"]


async def test_a_sleep_that_the_history_does_not_know_keeps_no_cancel_from_its_clean_up(start):
    ran = []

    def holding(seconds):
        async def flow(message, ctx):
            await asyncio.sleep(seconds)
            await ctx.step("hold", ran.append, "hold")
            try:
                await ctx.receive("go")
            finally:
                await ctx.sleep("one more turn", 0)
                await ctx.step("release", ran.append, "release")

        return flow

    task = await start(holding(0))
    await waits_for(task, "signal")
    await start(holding(600), message=None)
    assert (await cancelled(task)).warnings == [] and ran == ["hold", "release"]
