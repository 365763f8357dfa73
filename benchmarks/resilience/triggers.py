"""Measures of tasks that start by themselves."""

import asyncio
import time
from statistics import median

from benchmarks.resilience.rig import Model, megabytes, running
from tests.support.commands import descendants

SCHEDULED = 100_000
MESSAGES = 50_000


async def scheduled():
    """Two systems take turns at the same work. One holds 100,000 tasks for next week, each in a session of its own."""
    async with running(Model(seconds=0)) as plain, running(Model(seconds=0)) as loaded:
        next_week = time.time() + 7 * 86400
        for first in range(0, SCHEDULED, 200):
            numbers = range(first, first + 200)
            await asyncio.gather(*(loaded.client.submit("shop", f"<s{n} 0>", start_at=next_week + n) for n in numbers))
        while (await loaded.client.overview())[0].inbox.waiting:
            await asyncio.sleep(1)
        await asyncio.sleep(10)
        ratios = []
        for round in range(12):
            without, beside = [await _seconds_for_work(rig, round) for rig in (plain, loaded)]
            ratios.append(beside / without)
        ratio, figure = median(ratios[1:]), f"{median(ratios[1:]):.2f} ({min(ratios[1:]):.2f} to {max(ratios[1:]):.2f})"
        yield "Other work beside 100,000 scheduled tasks", f"{figure} times as long", "1.1 times", ratio < 1.1

        times = [time.time() + 2 + number / 2 for number in range(20)]
        tasks = [await loaded.client.submit("shop", "soon", start_at=at) for at in times]
        starts = [event.at for task in tasks async for event in task.events() if event.type == "task_started"]
        delays = [start - at for start, at in zip(starts, times, strict=True)]
        figure = f"{median(delays):.3f} s, and {max(delays):.3f} s at worst"
        yield "From a task's time to its start, beside those", figure, "1 s", min(delays) >= 0 and max(delays) < 1


async def _seconds_for_work(rig, round):
    async def talk(speaker):
        for number in range(12):
            await rig.ask(f"{round}.{speaker}.{number}")

    began = time.time()
    await asyncio.gather(*map(talk, range(16)))
    return time.time() - began


async def backlog():
    """50,000 messages are in a stream when the team that subscribes to it starts again."""
    async with running(Model()) as rig:
        store = await rig.client._link.store()
        await store.api("STREAM.CREATE.ORDERS", {"name": "ORDERS", "subjects": ["orders.>"]})
        first = await asyncio.to_thread(rig.start, "up", "benchmarks.resilience.app:subscriber", ready="is ready on")
        first.terminate()
        first.wait()
        for start in range(0, MESSAGES, 500):
            await asyncio.gather(*(store.append("orders.delayed", b"order %d" % n) for n in range(start, start + 500)))
        up = await asyncio.to_thread(rig.start, "up", "benchmarks.resilience.app:subscriber", ready="is ready on")
        began, processes, early = time.time(), {up.pid: "teambus up"} | _servers_below(up.pid), {}
        while left := (await rig.client.triggers("subscriber"))[0].backlog:
            if not early and left < MESSAGES // 2:
                early = {pid: megabytes(pid) for pid in processes}
            await asyncio.sleep(1)
        seconds, late = time.time() - began, {pid: megabytes(pid) for pid in processes}
        await asyncio.sleep(3)
        done = sum(row.tasks for row in await rig.client.usage("subscriber"))
    figure = f"{done:,} tasks, at {done / seconds:.0f} a second"
    yield "A backlog of 50,000 messages", figure, "50,000", done == MESSAGES
    for pid, name in processes.items():
        figure = f"{early[pid]:.0f} MB halfway, and {late[pid]:.0f} MB at the end"
        yield f"The memory of {name}", figure, "1.1 times", late[pid] < 1.1 * early[pid]


def _servers_below(pid):
    return {child: name for child, name in descendants(pid).items() if "coordinator" in name or "worker" in name}
