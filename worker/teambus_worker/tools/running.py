"""Which call each task of this process is running, so that one which blocks the event loop can be named."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Any, NamedTuple


class RunningCall(NamedTuple):
    name: str
    deadline: float | None
    """By `time.monotonic`."""


running_calls: "dict[asyncio.Task[Any] | None, RunningCall]" = {}


@contextlib.contextmanager
def running(name: str, timeout: float | None) -> Iterator[None]:
    task = asyncio.current_task()
    running_calls[task] = RunningCall(name, timeout and time.monotonic() + timeout)
    try:
        yield
    finally:
        del running_calls[task]
