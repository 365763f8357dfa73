"""Measures of replaying and reloading."""

import asyncio
import time
from statistics import median

from benchmarks.resilience.rig import Model, megabytes, running

TASKS = 1000
VERSION = """
from teambus import FunctionAgent, SwarmTeam

team = SwarmTeam([FunctionAgent(name, lambda message: "version {}") for name in "abc"], name="edited")
"""


async def replay():
    """Each task has four model calls, two transfers and a tool call, in a session of its own."""
    async with running(Model(seconds=0)) as rig:
        await rig.ask_many(TASKS)
        began, sizes = time.time(), []
        command = "replay", "benchmarks.resilience.app:team", "--recorded", "--json", "--limit", TASKS
        process = rig.start(*command, ready=None)
        while process.poll() is None:
            sizes.append((process.output.count("\n"), megabytes(process.pid)))
            await asyncio.sleep(0.1)
        seconds, same = time.time() - began, process.output.count('"verdict":"same"')
    yield "1,000 recorded tasks replay", f"{seconds:.1f} s; {same:,} the same", "30 s", seconds < 30 and same == TASKS
    early, late = max(size for rows, size in sizes if rows < TASKS // 4), max(size for _, size in sizes)
    yield "Its memory", f"{early:.0f} MB after a quarter, and {late:.0f} MB at most", "1.1 times", late < 1.1 * early


async def reload():
    async with running(Model()) as rig:
        (app := rig.folder / "edited.py").write_text(VERSION.format(0))
        await asyncio.to_thread(rig.start, "up", app, "--reload", ready="is ready on")
        times = []
        for number in range(1, 11):
            await asyncio.sleep(2)
            app.write_text(VERSION.format(number))
            began = time.time()
            while (await rig.client.run("edited", "Which?")).content != f"version {number}":
                await asyncio.sleep(0.05)
            times.append(time.time() - began)
    figure = f"{median(times):.1f} s ({min(times):.1f} to {max(times):.1f})"
    yield "From saving a file to an answer from the new code", figure, "3 s", max(times) < 3
