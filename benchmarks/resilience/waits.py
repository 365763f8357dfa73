"""What waiting tasks and long workflows cost. Each measure yields rows, as in `measures.py`."""

import asyncio
import contextlib
import time
from statistics import median

import aiohttp

from benchmarks.resilience.flows import CALL_BYTES
from benchmarks.resilience.rig import Model, running
from benchmarks.speed.processes import resident_mb
from tests.support.commands import until
from tests.support.nats_server import free_port

APP = "benchmarks.resilience.flows:team"


async def _pace(client):
    """Seconds for 200 short workflows, 16 at a time."""

    async def some(numbers):
        for _ in numbers:
            await client.run("flows", "calls 2")

    began, numbers = time.perf_counter(), iter(range(200))
    await asyncio.gather(*(some(numbers) for _ in range(16)))
    return time.perf_counter() - began


async def _lateness(client, count):
    async def one(number):
        await asyncio.sleep(number / 20)
        times = {e.type: e async for e in client.stream("flows", "sleep 2") if e.type.startswith(("sleep", "task"))}
        return times["task_finished"].at - times["sleep_started"].until

    return await asyncio.gather(*map(one, range(count)))


async def waiting():
    """Two systems take turns at the same work. One also has 5,000 tasks that sleep, and 5,000 with a question."""
    async with contextlib.AsyncExitStack() as stack:
        empty, full = [(await stack.enter_async_context(running(Model(), app=APP))).client for _ in range(2)]
        await full.run("flows", "calls 2")
        [leader] = [worker.pid for worker in await full.agents() if worker.name == "leader"]
        idle_mb = resident_mb([leader])
        for number in range(10_000):
            last = await full.submit("flows", "sleep 86400" if number % 2 else "ask 1")
            if number % 500 == 499:

                async def has_parked(task=last):
                    return await task.status() == "waiting"

                await until(has_parked)
        added = resident_mb([leader]) - idle_mb
        yield "Memory that 10,000 waiting workflows add to their worker", f"{added:.0f} MB", "100 MB", added <= 100
        await _pace(empty), await _pace(full)
        ratios = sorted([await _pace(full) / await _pace(empty) for _ in range(15)])
        figure = f"{median(ratios):.2f} times as long ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        yield "Other work beside 10,000 waiting tasks", figure, "1.1 times", median(ratios) < 1.1
        late = await _lateness(full, 100)
    figure = f"{median(late):.2f} s, and {max(late):.2f} s at worst"
    yield "From a sleep's time to its workflow's result, beside those", figure, "1 s", max(late) < 1


async def long_workflow():
    """1,000 steps against 100."""
    async with running(Model(), app=APP) as rig:

        async def seconds(message):
            began = time.perf_counter()
            await rig.client.run("flows", message)
            return time.perf_counter() - began

        for kind, name, rounds in ("steps", "plain steps", 7), ("calls", "calls of a member", 3):
            await seconds(f"{kind} 100")
            times = [(await seconds(f"{kind} 1000"), await seconds(f"{kind} 100")) for _ in range(rounds)]
            ratio, long = median(long / short for long, short in times), median(long for long, _ in times)
            yield (
                f"A workflow of 1,000 {name}, against 100",
                f"{ratio:.1f} times; {long:.1f} s",
                "12 times",
                ratio <= 12,
            )


async def fan_out():
    """Each member echoes its 20 KB. The server counts the bytes of all its clients' connections."""
    monitor = f"127.0.0.1:{free_port()}"
    async with running(Model(), app=APP, bus_config=f'http: "{monitor}"') as rig, aiohttp.ClientSession() as http:
        assert (await rig.client.run("flows", "gather 500")).content == "True"
        connections = (await (await http.get(f"http://{monitor}/connz")).json())["connections"]
    sent, received = (sum(each[name] for each in connections) / 1e6 for name in ("out_bytes", "in_bytes"))
    ratio = (sent + received) / (2 * 500 * CALL_BYTES / 1e6)
    figure = f"{ratio:.1f} times: the server sent {sent:.0f} MB and received {received:.0f} MB"
    yield (
        "Bytes on the bus for a gather of 500 calls, against their requests and answers",
        figure,
        "20 times",
        ratio < 20,
    )
