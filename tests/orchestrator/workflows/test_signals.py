"""Signals are taken once and in order, whenever they come."""

import asyncio
import json

import pytest

from teambus import FunctionAgent, InvalidInput, Policy, SwarmTeam, Workflow
from teambus.core import signals
from tests.orchestrator.workflows.people import answer, cancelled, waits_for
from tests.support.commands import until
from tests.support.streams import copies_of


async def three(message, ctx):
    await ctx.ask("ask", "Ready?")
    return [await ctx.receive("news") for _ in range(3)]


async def test_early_repeated_and_late_signals(start, client):
    first = await start(three)
    queued = await client.submit("flow", "next", session_id="s")
    for number in 1, 2, 3:
        await queued.send("news", -number)
    for value in "a", "a repeat":
        await first.send("news", value, key="k")
    await first.send("other", "not for it", key="k")
    await answer(client, "yes")
    await waits_for(first, "signal")
    assert [row.task_id async for row in client.tasks(status="waiting")] == [first.task_id]
    await first.send("news", {"b": [1]})
    await first.send("news")
    assert json.loads((await first.result()).content) == ["a", {"b": [1]}, None]

    await first.send("news", "a late repeat", key="k")
    with pytest.raises(InvalidInput, match="has ended"):
        await first.send("news", "late")
    await answer(client, "yes")
    assert (await queued.result()).content == "[-1,-2,-3]"


async def test_a_receive_that_times_out_loses_no_signal(start):
    async def flow(message, ctx):
        got = []
        while len(got) < 10:
            try:
                got.append(await asyncio.wait_for(ctx.receive("news"), 0.01))
            except TimeoutError:
                await ctx.step(f"at {asyncio.get_running_loop().time()}", int)
        return got

    task = await start(flow)
    for number in range(10):
        await task.send("news", number)
    assert json.loads((await task.result()).content) == list(range(10))


async def test_a_retry_keeps_the_signals_and_their_keys(start, client):
    task = await start(three)
    await task.send("news", 1, key="one")
    await until(client.questions)
    await cancelled(task)
    again = await task.retry()
    for value, key in ("a repeat", "one"), (2, None), (3, None):
        await again.send("news", value, key=key)
    await answer(client, "yes")
    assert (await again.result()).content == "[1,2,3]"


async def test_a_nested_workflow_receives(start):
    async def inner(message, ctx):
        return await ctx.receive("news")

    async def outer(message, ctx):
        return (await ctx.call("call", "inner", message)).content

    task = await start(outer, Workflow(inner))
    await task.send("news", "for you")
    assert (await task.result()).content == "for you"


async def test_bad_signals_change_nothing(start, client, monkeypatch):
    monkeypatch.setattr(signals, "MAX_WAITING_SIGNALS", 3)
    policy = Policy(
        validate_input=lambda text: "rude" not in text, rewrite_input=lambda text: text.replace("4111", "#")
    )
    task = await start(three, policy=policy)
    for name, value, cause in [
        ("news", "rude", "policy refused"),
        ("news", 4111, "not JSON"),
        ("news", object(), "cannot be stored"),
        ("", 1, "signal's name"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            await task.send(name, value)
    for value in "card 4111 4111", 2, 3:
        await task.send("news", value)
    with pytest.raises(InvalidInput, match="at most 3 signals"):
        await task.send("news", 4)
    await answer(client, "yes")
    assert (await task.result()).content == '["card # #",2,3]' and not await copies_of("4111 4111", client)

    async with SwarmTeam([FunctionAgent("a", str)], name="plain", processes=False):
        with pytest.raises(InvalidInput, match="no workflow"):
            await (await client.submit("plain", "go")).send("news", 1)


async def test_a_signal_goes_to_a_retry_that_no_coordinator_has_taken_yet(client):
    async def flow(message, ctx):
        return await ctx.receive("news")

    async with Workflow(flow, name="flow", processes=False):
        task = await client.submit("flow", "go")
        await waits_for(task, "signal")
        await task.cancel()
    again = await task.retry()
    assert (await task.latest()).task_id == again.task_id
    await task.send("news", "today")
    async with Workflow(flow, name="flow", processes=False):
        assert (await again.result()).content == "today"
