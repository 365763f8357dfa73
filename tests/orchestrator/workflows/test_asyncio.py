"""asyncio's timers and races mean what they do anywhere, and end the same way in every run."""

import asyncio
import time

import pytest

from teambus import FunctionAgent, Limits
from teambus_worker.workflow import run
from tests.orchestrator.workflows.people import answer, codes, failure_of, waits_for
from tests.support.commands import until

loud = FunctionAgent("loud", str.upper)


async def test_a_time_limit_on_a_step_takes_one_branch(start):
    booked = []

    async def quote():
        await asyncio.sleep(1)
        booked.append("quoted")

    async def flow(message, ctx):
        try:
            await asyncio.wait_for(ctx.step("quote", quote), 0.2)
        except TimeoutError:
            await ctx.step("other van", booked.append, "other")
        else:
            await ctx.step("our van", booked.append, "ours")
        await ctx.sleep("run again", 0)

    result = await (await start(flow)).result()
    assert (booked, codes(result)) == (["quoted", "other"], ["outcome_unknown"])


async def test_a_cancelled_step_that_does_not_end_is_stopped_and_reported(start, monkeypatch):
    monkeypatch.setattr(run, "GRACE_SECONDS", 0.2)

    async def flow(message, ctx):
        try:
            async with asyncio.timeout(0.1):
                await ctx.step("hang", asyncio.sleep, 600)
        except TimeoutError:
            return "late"

    result = await (await start(flow)).result()
    assert (result.content, codes(result)) == ("late", ["outcome_unknown"])


async def test_a_time_limit_withdraws_a_question_and_stops_a_member(start, client):
    running = []

    async def forever(message):
        running.append(message)
        try:
            await asyncio.Event().wait()
        finally:
            running.remove(message)

    async def flow(message, ctx):
        limited = (asyncio.wait_for(each, 1) for each in (ctx.ask("ask", "Well?"), ctx.call("call", "member", "work")))
        late = await asyncio.gather(*limited, return_exceptions=True)
        return await ctx.ask("last", " ".join(type(each).__name__ for each in late))

    task = await start(flow, FunctionAgent("member", forever))

    async def only_the_last():
        return [question.text for question in await client.questions()] == ["TimeoutError TimeoutError"]

    await until(only_the_last)
    await until(lambda: not running)
    await answer(client, "fine")
    assert (await task.result()).content == "fine"


async def test_a_slow_step_holds_up_no_other_branch(start, client):
    may_end = asyncio.Event()

    async def flow(message, ctx):
        slow = asyncio.ensure_future(ctx.step("slow", may_end.wait))
        await ctx.sleep("named", 0.1)
        await asyncio.sleep(0.1)
        reply = await ctx.call("call", "loud", await ctx.ask("ask", "Well?"))
        said = [reply.content, await ctx.receive("news"), slow.done()]
        await ctx.step("let it end", end_it)
        await slow
        await ctx.sleep("run again", 0)
        return said

    async def end_it():
        may_end.set()

    task = await start(flow, loud)
    await answer(client, "yes")
    await task.send("news", 7)
    assert (await task.result()).content == '["YES",7,false]'


async def test_a_set_of_tasks_has_one_order(start):
    async def flow(message, ctx):
        done, _ = await asyncio.wait([asyncio.create_task(ctx.call(str(n), "loud", f"n{n}")) for n in range(8)])
        joined = await ctx.step("join", str, " ".join(task.result().content for task in done))
        for number in range(3):
            await ctx.sleep(f"run again {number}", 0)
        return sorted(joined.split())[-1]

    assert (await (await start(flow, loud)).result()).content == "N7"


async def test_as_completed_begins_its_coroutines_in_the_order_given(start):
    async def flow(message, ctx):
        one_at_a_time = asyncio.Semaphore(1)

        async def quote(number):
            async with one_at_a_time:
                return await ctx.step(f"quote {number}", int, number)

        quotes = [await each for each in asyncio.as_completed([quote(number) for number in range(12)])]
        await ctx.sleep("run again", 0)
        return quotes == list(range(12))

    result = await (await start(flow)).result()
    assert (result.content, result.warnings) == ("true", [])


async def test_a_sleep_is_a_wait_that_outlasts_the_deadline_and_a_deploy(start):
    async def flow(message, ctx):
        began = asyncio.get_running_loop().time()
        await asyncio.sleep(2.5)
        return asyncio.get_running_loop().time() - began

    task = await start(flow, limits=Limits(deadline=2))
    await waits_for(task, "sleep")
    assert await task.status() == "waiting"
    [wait] = (await task.view()).waits
    await start(flow, message=None, limits=Limits(deadline=2))
    assert {each.until for each in (await task.view()).waits} <= {wait.until}
    assert float((await task.result()).content) >= 2.5 and time.time() >= wait.until


async def test_a_time_limit_around_work_is_no_wait(start):
    may_end = asyncio.Event()

    async def member(message):
        return str(await may_end.wait())

    async def flow(message, ctx):
        return (await asyncio.wait_for(ctx.call("call", "member", message), 600)).content

    task = await start(flow, FunctionAgent("member", member))
    async for event in task.events():
        if event.type == "delegation":
            assert await task.status() == "running"
            may_end.set()
    assert event.result.content == "True"


@pytest.mark.parametrize("cause", ["timeout", "failure"])
async def test_a_retry_gives_a_time_limit_its_whole_length_again(start, client, cause):
    broken = [True]

    def ship():
        if broken and cause == "failure":
            raise ConnectionError

    async def flow(message, ctx):
        async with asyncio.timeout(1.5):
            await ctx.step("ship", ship)
            return await ctx.receive("shipped")

    task = await start(flow)
    await failure_of(task)
    await asyncio.sleep(1.5 if cause == "failure" else 0)
    broken.clear()
    again = await task.retry()
    await task.send("shipped", "today")
    assert (await again.result()).content == "today"
