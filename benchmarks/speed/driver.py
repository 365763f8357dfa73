"""The loop that puts load on a system from inside its client process: an order on stdin, a report on stdout."""

import asyncio
import itertools
import json
import math
import sys
import time
import uuid
from collections.abc import Awaitable, Callable

from benchmarks.speed import job

Ask = Callable[[str, str], Awaitable[str]]
"""Takes a question and a session's id, and gives the answer."""

_order_ids = itertools.count(100_000)


async def drive(ask: Ask) -> None:
    """Ends at the first wrong answer or failed task."""
    orders = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
    print("ready", flush=True)
    while line := await orders.readline():
        print(json.dumps(await _load(ask, **json.loads(line))), flush=True)


async def _load(
    ask: Ask, at_once: int, tasks: float = math.inf, seconds: float = math.inf, session: str | None = None
) -> dict[str, object]:
    """Starts tasks until either bound is reached, and waits for all that were started."""
    latencies: list[float] = []
    begun, started = time.perf_counter(), itertools.count()

    async def one_after_another() -> None:
        while next(started) < tasks and (asked := time.perf_counter()) < begun + seconds:
            order_id = next(_order_ids)
            answer = await ask(job.question(order_id), session or uuid.uuid4().hex)
            latencies.append(time.perf_counter() - asked)
            job.check(order_id, answer)

    async with asyncio.TaskGroup() as group:
        for _ in range(at_once):
            group.create_task(one_after_another())
    return {"seconds": time.perf_counter() - begun, "latencies": latencies}
