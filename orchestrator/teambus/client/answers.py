"""Giving a caller the answer of a task, or raising because it has none."""

import contextlib
import functools
import itertools
import time
from collections.abc import AsyncGenerator, Iterator

from teambus.client.delays import BEHIND_OTHERS
from teambus_protocol.schema.errors import TaskCancelled, TaskFailed
from teambus_protocol.schema.events import Event
from teambus_protocol.schema.results import Result
from teambus_protocol.telemetry.logs import log


async def result_of(events: AsyncGenerator[Event, None], task_id: str) -> Result:
    """Returns the answer that these events end with, and logs what the task waits for meanwhile."""
    results = []
    async for event in events:
        if event.result:
            results.append(event.result)
        elif event.reason != BEHIND_OTHERS and next(_times_said(event.reason, time.monotonic() // 10)) < 3:
            log().warning(f"waiting for {event.reason}", session=event.session_id, task=task_id)
    return answer_in(results[0])


@functools.lru_cache(16)
def _times_said(reason: str | None, period: float) -> Iterator[int]:
    """Counts a reason's lines in a period, so that a thousand waiting tasks do not log a thousand."""
    return itertools.count()


async def raising(events: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
    """Yields a task's events, and then raises if its result is no answer."""
    async with contextlib.aclosing(events):
        async for event in events:
            yield event
            if event.result:
                answer_in(event.result)


def answer_in(result: Result) -> Result:
    """Returns the result if it is an answer. Raises `TaskFailed` or `TaskCancelled` otherwise."""
    if result.status == "done":
        return result
    raise TaskCancelled(result) if result.status == "cancelled" else TaskFailed(result)
