"""What listings and an erasure cost as the store grows, and how quickly input past a limit is refused."""

import asyncio
import contextlib
import gzip
import json
import re
import time
from pathlib import Path
from statistics import median

import aiohttp

from benchmarks.resilience.rig import Model, running
from benchmarks.resilience.waits import APP
from teambus.local.nats_binary import syncing_nats_server
from tests.support.commands import until

SIZES = 1000, 10_000
ROUNDS = 15
PAGE = 20
MIB = 2**20


async def _first(rows):
    found = []
    async with contextlib.aclosing(rows):
        async for row in rows:
            found.append(row)
            if len(found) == PAGE:
                break
    return found


async def _each(work, items):
    items = iter(items)

    async def one_after_another():
        for item in items:
            await work(item)

    await asyncio.gather(*(one_after_another() for _ in range(32)))


async def _fill(client, size):
    """The running task and the cancelled one are the oldest. A fifth of the sessions wait, and each has a label."""
    running_task = await client.submit("flows", "hang 1")
    await (await client.submit("flows", "hang 1")).cancel()

    async def store(number):
        options = {"session_id": f"s{number}", "labels": {"customer": str(number)}}
        await (
            client.run("flows", "steps 2", **options)
            if number % 5
            else client.submit("flows", "sleep 86400", **options)
        )

    await _each(store, range(size))

    async def is_at_rest():
        return [row.task_id for row in await _first(client.tasks(status="running"))] == [running_task.task_id]

    await until(is_at_rest)


async def _timed(work):
    began = time.perf_counter()
    found = await work
    return time.perf_counter() - began, found


async def growth():
    """On the server that a private bus would use. The two stores take turns, so that both meet the same machine."""
    listings = {
        "The newest tasks": (lambda client, _: _first(client.tasks()), PAGE),
        "The newest sessions": (lambda client, _: _first(client.sessions()), PAGE),
        "Tasks by a label": (lambda client, n: _first(client.tasks(labels={"customer": str(n)})), 1),
        "Sessions by a label": (lambda client, n: _first(client.sessions(labels={"customer": str(n)})), 1),
        "Running tasks": (lambda client, _: _first(client.tasks(status="running")), 1),
        "Waiting tasks": (lambda client, _: _first(client.tasks(status="waiting")), PAGE),
        "Cancelled tasks": (lambda client, _: _first(client.tasks(status="cancelled")), 1),
        "Approvals": (lambda client, _: client.approvals(), 0),
        "One erasure": (lambda client, n: client.session("flows", f"s{n * 5 + 101}").delete(), 0),
    }
    async with contextlib.AsyncExitStack() as stack:
        clients = []
        for size in SIZES:
            rig = await stack.enter_async_context(running(Model(), app=APP, binary=syncing_nats_server()))
            await _fill(rig.client, size)
            clients.append(rig.client)

        async def compared(name, work, rows):
            times = [[], []]
            for number in range(ROUNDS):
                for seconds, client in zip(times, clients, strict=True):
                    took, found = await _timed(work(client, number))
                    assert len(found) == rows, (name, found)
                    seconds.append(took * 1000)
            small, large = map(median, times)
            figure = f"{large / small:.1f} times: {small:.0f} ms and {large:.0f} ms"
            return f"{name}, with {SIZES[1]:,} sessions against {SIZES[0]:,}", figure, "2 times", large <= 2 * small

        for name, (work, rows) in listings.items():
            yield await compared(name, work, rows)
        for client, size in zip(clients, SIZES, strict=True):
            newest = (number for number in range(size * 9 // 10, size) if number % 5)
            await _each(lambda number, client=client: client.session("flows", f"s{number}").delete(), newest)
        yield await compared("The newest sessions after a tenth were erased", *listings["The newest sessions"])


def _peak_mb(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1000


async def refusals():
    """Each request goes to a web server of its own, whose whole memory at its peak is counted."""

    def chat(*earlier):
        return json.dumps({"model": "flows", "messages": [*earlier, {"role": "user", "content": "steps 1"}]}).encode()

    bodies = {
        "A million earlier messages": (chat(*[{"role": "user", "content": ""}] * 10**6), {}),
        "A system message of 30 MiB": (chat({"role": "system", "content": "x" * 30 * MIB}), {}),
        "300 MiB of spaces in gzip": (gzip.compress(chat() + b" " * 300 * MIB), {"Content-Encoding": "gzip"}),
    }
    async with running(Model(), app=APP) as rig, aiohttp.ClientSession() as http:
        for name, (body, headers) in bodies.items():
            server = rig.start("web", "--port", 0, "--no-token")
            url = re.search(r"ready on (\S+)", server.output)[1] + "/v1/chat/completions"
            seconds, answer = await _timed(
                http.post(url, data=body, headers={"Content-Type": "application/json"} | headers)
            )
            assert answer.status == 413, await answer.text()
            answer.close()
            await asyncio.sleep(1)  # It may go on reading what it has refused.
            megabytes = _peak_mb(server.pid)
            yield (
                f"{name}, refused",
                f"{seconds:.2f} s, {megabytes:.0f} MB",
                "1 s, 200 MB",
                seconds < 1 and megabytes < 200,
            )
