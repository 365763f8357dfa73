"""Each measure yields rows: what was measured, the figure, the target, and whether it was met."""

import asyncio
import os
import signal
import time
from statistics import median

from benchmarks.resilience.rig import CALLS_PER_TASK, Model, running


async def overload():
    """700 tasks at once with a 12 s deadline, for a model that can finish five a second."""
    servers = {
        "queues": (Model(4, 0.2), 1),
        "queues, with uneven replies and two replicas of each process": (Model(10, 0.5, spread=0.6), 2),
        "refuses what it cannot serve": (Model(4, 0.2, refuses=True), 1),
    }
    for how, (model, replicas) in servers.items():
        async with running(model, replicas=replicas, DEADLINE=12) as rig:
            began, results = time.time(), await rig.ask_many(700)
        done = {task for task, status, _ in results if status == "done"}
        use = len(done) / (max(at for *_, at in results) - began) / 5
        useful = sum(task in done for task, _ in model.served) / len(model.served)
        figure = f"{len(done)} finish, at {use:.0%} of capacity; {useful:.0%} of served calls are theirs"
        yield f"Overload of a server that {how}", figure, "80% and 80%", min(use, useful) >= 0.8


async def priority():
    """Normal tasks, one after another, beside a low-priority batch of 5,000."""
    for slots, seconds in (1, 0.05), (4, 0.2), (20, 0.2):
        async with running(model := Model(slots, seconds)) as rig:
            idle = median(await rig.chat("idle", 5))
            for number in range(5000):
                await rig.client.submit("shop", f"<low{number} 0>", priority="low")
            began, before = time.time(), len(model.served)
            busy = await rig.chat("busy", 20)
            use = (len(model.served) - before) / (time.time() - began) / (slots / seconds)
        figure = (
            f"{median(busy) / idle:.2f} times its idle time, {max(busy) / idle:.2f} at worst; the model {use:.0%} busy"
        )
        yield (
            f"A normal task beside the batch, {slots} at once at the model",
            figure,
            "2 times",
            median(busy) <= 2 * idle,
        )


async def _outage(seconds, status):
    async with running(model := Model()) as rig:
        await rig.ask("before")
        model.down_with = status
        tasks = asyncio.ensure_future(rig.ask_many(100))
        await asyncio.sleep(seconds)
        model.down_with, ended = None, time.time()
        results = await tasks
    failed, late = sum(status != "done" for _, status, _ in results), max(at for *_, at in results) - ended
    figure = f"{failed} of 100 fail; {model.refused} failed requests; all done {late:.1f} s after it"
    met = not failed and (seconds > 20 or model.refused <= 450)
    return f"HTTP {status} for {seconds} s", figure, "none" + "; 450" * (seconds <= 20), met


async def outage():
    """The model is down for 20 s."""
    for status in 503, 500:
        yield await _outage(20, status)


async def long_outage():
    """The model is down for five minutes."""
    yield await _outage(300, 503)


async def rate_limit():
    """Four workers share 600 requests a minute. The server counts each minute, and each second."""
    async with running(model := Model(seconds=0.3, spread=0.6, per_minute=600), replicas=2, RPM=600) as rig:
        began, results = time.time(), await rig.ask_many(1200 // CALLS_PER_TASK)
    use = len(model.served) / (time.time() - began) / 10
    refused, failed = model.refused / (model.refused + len(model.served)), sum(r[1] != "done" for r in results)
    figure = f"{use:.0%} used, and {refused:.1%} refused; {failed} tasks fail"
    yield "600 requests a minute", figure, "90%; under 1%", use >= 0.9 and refused < 0.01 and not failed


async def killer():
    """One task kills its worker, among 30 whose tool takes 3 s."""
    for delay in 0, 1:
        times = []
        for place in 0, 8, 15, 23, 30:
            async with running(Model()) as rig:
                await rig.ask("before")
                tasks = [(f"t{number}", 3) for number in range(30)]
                tasks.insert(place, ("killer", delay))
                began, results = time.time(), await asyncio.gather(*(rig.ask(*task) for task in tasks))
            right = all((status == "done") == (task != "killer") for task, status, _ in results)
            times.append(max(at for task, _, at in results if task != "killer") - began if right else float("inf"))
        figure = f"{median(times):.1f} s ({min(times):.1f} to {max(times):.1f})"
        yield f"The neighbours of a task that kills after {delay} s", figure, "30 s", max(times) <= 30


async def takeover():
    """From a worker's kill until another runs its turn."""
    for replicas, who in (2, "another replica"), (1, "its restarted process"):
        times = []
        async with running(Model(), replicas=replicas) as rig:
            for number in range(8):
                task = asyncio.ensure_future(rig.ask(f"t{number}", 2))
                while not (starts := [start for start in rig.tool_starts() if start[0] == f"t{number}"]):
                    await asyncio.sleep(0.01)
                await asyncio.sleep(number / 8)
                os.kill(starts[0][1], signal.SIGKILL)
                killed = time.time()
                await task
                times.append(rig.tool_starts()[-1][2] - killed)
        figure = f"{median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"
        yield f"Takeover by {who}", figure, "2 s", max(times) <= 2
