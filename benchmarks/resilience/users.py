"""Measures of a team that has many users."""

import asyncio
import time
from statistics import median

from benchmarks.resilience.rig import CALLS_PER_TASK, Model, running
from teambus import Result, Usage
from teambus_protocol.schema import codec
from teambus_protocol.schema.changes import Entry, TaskFinished, TurnEnded
from teambus_protocol.schema.messages import AssistantMessage
from teambus_protocol.schema.steps import ModelStep
from teambus_protocol.storage.usage import UsageStore


async def fair_share():
    """One user's tasks, one after another, beside another user's 5,000 at the same priority."""
    for slots, seconds, replicas in (4, 0.2, 1), (4, 0.2, 2), (1, 0.05, 1):
        async with running(model := Model(slots, seconds), replicas=replicas) as rig:
            idle = median(await rig.chat("idle", 3, user_id="bob"))
            for number in range(5000):
                await rig.client.submit("shop", f"<ann{number} 0>", user_id="ann")
            began, before = time.time(), len(model.served)
            busy = await rig.chat("busy", 10, user_id="bob")
            use = (len(model.served) - before) / (time.time() - began) / (slots / seconds)
        ratio = median(busy) / idle
        figure = f"{ratio:.2f} times its idle time, {max(busy) / idle:.2f} at worst; the model {use:.0%} busy"
        yield f"Another user's task, {slots} at once at the model, {replicas} replicas", figure, "3 times", ratio <= 3


async def many_users():
    """1,000 users send three tasks each, at once, to a model that can finish 40 tasks a second."""
    slots, seconds = 32, 0.2
    async with running(Model(slots, seconds)) as rig:
        began = time.time()
        asked = (rig.ask(f"u{user}.{n}", user_id=f"u{user}") for user in range(1000) for n in range(3))
        results = await asyncio.gather(*asked)
    done = sum(status == "done" for _, status, _ in results)
    use = done * CALLS_PER_TASK / (max(at for *_, at in results) - began) / (slots / seconds)
    yield "1,000 users", f"{done} of 3,000 finish, at {use:.0%} of capacity", "all; 80%", done == 3000 and use >= 0.8


async def slow_agent():
    """A task for an idle desk, sent straight after 100 for a slow one."""
    ways = {"takes one task at a time": (1, 0.4), "sits in a tool for a minute": (1000, 60)}
    for how, (slots, seconds) in ways.items():
        times = []
        for _ in range(3):
            async with running(Model(), app="benchmarks.resilience.app:two_desks", SLOTS=slots) as rig:
                for number in range(100):
                    await rig.client.submit("shop", f"<t{number} {seconds}>")
                began = time.time()
                await rig.client.run("shop", "idle")
                times.append(time.time() - began)
        figure = f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"
        yield f"Beside a desk that {how}", figure, "2 s", max(times) < 2


async def quota():
    """20 sessions of one user talk at once, on two replicas, until the quota stops them all."""
    tokens, sessions = 40_000, 20
    async with running(Model(spread=0.6), replicas=2, QUOTA=tokens) as rig:

        async def talk(session):
            for number in range(1000):
                if (await rig.ask(f"{session}.{number}", user_id="ann"))[1] != "done":
                    return

        await asyncio.gather(*map(talk, range(sessions)))
        events = [event async for event in rig.client.events("shop") if event.type == "model_call"]
    calls = sorted((event.at + event.seconds, event.usage.tokens) for event in events)
    spent = [sum(used for _, used in calls[:count]) for count in range(len(calls))]
    after = sum(before >= tokens for before in spent)
    figure = f"{after} calls ended after it was spent; {sum(used for _, used in calls):,} tokens of {tokens:,}"
    yield "A quota, with 20 sessions at once", figure, "19, the others in flight", after < sessions


async def usage():
    """The entries of 100,000 tasks, by 1,000 users on 30 days, are written to the log directly."""
    tasks, users, days = 100_000, 1000, 30
    async with running(Model()) as rig:
        store = await rig.client._link.store()
        for user in range(users):
            await UsageStore(store).keep_name("shop", f"u{user}")
        for first in range(0, tasks, 500):
            entries = (_entry_of_task(n, f"u{n % users}", days * (1 - n / tasks)) for n in range(first, first + 500))
            await asyncio.gather(*(store.append(store.names.log("shop.s"), codec.encode(each)) for each in entries))
        while sum(row.tasks for row in await rig.client.usage()) < tasks:
            pass
        for by in "day", "user", "agent", "model":
            began, rows = time.time(), await rig.client.usage(by=by)
            seconds, counted = time.time() - began, sum(row.input_tokens for row in rows) // 100
            figure = f"{seconds:.3f} s, for {len(rows):,} rows that count {counted:,} tasks"
            yield f"Usage by {by}", figure, "1 s", seconds < 1 and counted == tasks
        began, report = time.time(), await rig.client.report(days=90)
        seconds, counted = time.time() - began, report.total.tasks
        figure = f"{seconds:.3f} s, for {counted:,} tasks of {report.user_count:,} users"
        yield "The page's overview of 90 days", figure, "1 s", seconds < 1 and counted == tasks


def _entry_of_task(number, user_id, days_ago):
    step = ModelStep(AssistantMessage("Done.", model="m"), Usage(100, 10, 0, 0.001), seconds=1)
    result = Result(status="done", task_id=str(number), session_id="s")
    changes = TurnEnded(result.task_id, 0, number, "desk", (step,)), TaskFinished(result, ("desk",), ("m",))
    at = time.time() - days_ago * 86400
    return Entry(team="shop", session_id="s", at=at, writer="benchmark", user_id=user_id, changes=changes)
