"""The thread in which a script's teams live, so that they last across `asyncio.run` calls and blocking ones.

It bridges two event loops, which takes asyncio itself.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import os
import threading
from collections.abc import AsyncGenerator, Coroutine
from typing import Any, TypeVar

import anyio

from teambus.local import loop
from teambus_worker.tools.invoke import users_loop

T = TypeVar("T")
_threads: dict[int, "concurrent.futures.Future[asyncio.AbstractEventLoop]"] = {}
"""By process id. A fork has its parent's loop and not its thread, and must neither use nor finalise it."""


class Bridge:
    """Takes the calls of one team into the thread, and knows where that team's own async functions can run."""

    def __init__(self) -> None:
        self._callers: set[asyncio.AbstractEventLoop] = set()
        self._blocked_calls: set[object] = set()
        # What starts in the thread outlives the call, so it must not inherit the caller's context.
        self._context = contextvars.Context()
        self._context.run(users_loop.set, self._only_caller)

    async def run(self, call: Coroutine[Any, Any, T]) -> T:
        here = asyncio.get_running_loop()
        if here is _loop():
            return await call
        self._callers -= {caller for caller in list(self._callers) if caller.is_closed()}
        self._callers.add(here)
        return await asyncio.wrap_future(self._submit(call))

    def run_blocking(self, call: Coroutine[Any, Any, T]) -> T:
        self._blocked_calls.add(call)
        future = self._submit(call)
        try:
            return future.result()
        finally:
            future.cancel()
            self._blocked_calls.discard(call)

    async def iterate(self, items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        here = asyncio.get_running_loop()
        arrived: asyncio.Queue[list[T]] = asyncio.Queue()

        async def pump() -> None:
            async with contextlib.aclosing(items):
                async for item in items:
                    here.call_soon_threadsafe(arrived.put_nowait, [item])

        pumping = asyncio.ensure_future(self.run(pump()))
        pumping.add_done_callback(lambda _: here.call_soon(arrived.put_nowait, []))
        try:
            while batch := await arrived.get():
                yield batch[0]
            pumping.result()
        finally:
            pumping.cancel()

    def _submit(self, call: Coroutine[Any, Any, T]) -> "concurrent.futures.Future[T]":
        return self._context.copy().run(asyncio.run_coroutine_threadsafe, call, _loop())

    def _only_caller(self) -> asyncio.AbstractEventLoop | None:
        """None if there are several, since one may end while it runs another's tool, or if a call blocks its thread."""
        running = [caller for caller in list(self._callers) if caller.is_running()]
        return running[0] if len(running) == 1 and not self._blocked_calls else None


def _loop() -> asyncio.AbstractEventLoop:
    if (started := _threads.get(os.getpid())) is None:
        ours = concurrent.futures.Future[asyncio.AbstractEventLoop]()
        if (started := _threads.setdefault(os.getpid(), ours)) is ours:
            threading.Thread(
                target=loop.run, args=[_stay(ours)], kwargs={"may_fork": True}, name="teambus", daemon=True
            ).start()
    return started.result()


async def _stay(started: "concurrent.futures.Future[asyncio.AbstractEventLoop]") -> None:
    started.set_result(asyncio.get_running_loop())
    await anyio.sleep_forever()
