"""The loop that puts load on a system from inside its client process: an order on stdin, a report on stdout."""

import asyncio
import functools
import itertools
import json
import math
import os
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from types import ModuleType

from benchmarks.speed import job as toy_job

Ask = Callable[[str, str], Awaitable[str]]
"""Takes a question and a session's id, and gives the answer."""

READY = "ready"

_order_ids = itertools.count(100_000)


async def drive(ask: Ask, job: ModuleType = toy_job) -> None:
    """`job` gives the questions and checks the answers. Ends at the first wrong answer or failed task."""
    await take_orders(functools.partial(_load, ask, job))


async def take_orders(carry_out: Callable[..., Awaitable[object]]) -> None:
    orders = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
    with os.fdopen(os.dup(sys.stdout.fileno()), "w") as reports:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A peer's own logging must not be taken for a report.
        print(READY, file=reports, flush=True)
        while line := await orders.readline():
            print(json.dumps(await carry_out(**json.loads(line))), file=reports, flush=True)


async def _load(
    ask: Ask,
    job: ModuleType,
    at_once: int,
    tasks: float = math.inf,
    seconds: float = math.inf,
    session: str | None = None,
    conversation: int = 1,
    remark: str = "",
) -> dict[str, object]:
    """Starts conversations of that many tasks until either bound is reached, and finishes all that were started."""
    latencies: list[float] = []
    begun, started = time.perf_counter(), itertools.count(step=conversation)

    async def one_after_another() -> None:
        while next(started) < tasks and time.perf_counter() < begun + seconds:
            session_id = session or uuid.uuid4().hex
            for order_id in list(itertools.islice(_order_ids, conversation)):
                asked = time.perf_counter()
                answer = await ask(f"{remark} {job.question(order_id)}".lstrip(), session_id)
                latencies.append(time.perf_counter() - asked)
                job.check(order_id, answer)

    async with asyncio.TaskGroup() as group:
        for _ in range(at_once):
            group.create_task(one_after_another())
    return {"seconds": time.perf_counter() - begun, "latencies": latencies}
