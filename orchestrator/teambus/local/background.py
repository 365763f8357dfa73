"""The thread in which a script's teams live, so that they last across `asyncio.run` calls and blocking ones.

It bridges two event loops, which takes asyncio itself.
"""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import threading
from collections.abc import AsyncGenerator, Coroutine
from functools import cache
from typing import Any, TypeVar

import anyio

from teambus.local import loop
from teambus_worker.tools.invoke import users_loop

T = TypeVar("T")
_callers: list[asyncio.AbstractEventLoop] = []
"""The loop that last awaited us, unless it is now blocked in a synchronous call."""
_starting = threading.Lock()


async def run(call: Coroutine[Any, Any, T]) -> T:
    here = asyncio.get_running_loop()
    if here is _loop():
        return await call
    _callers[:] = [here]
    return await asyncio.wrap_future(_submit(call))


def run_blocking(call: Coroutine[Any, Any, T]) -> T:
    before, _callers[:] = _callers[:], []
    future = _submit(call)
    try:
        return future.result()
    finally:
        future.cancel()
        _callers[:] = _callers or before


async def iterate(items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    here = asyncio.get_running_loop()
    arrived: asyncio.Queue[list[T]] = asyncio.Queue()

    async def pump() -> None:
        async with contextlib.aclosing(items):
            async for item in items:
                here.call_soon_threadsafe(arrived.put_nowait, [item])

    pumping = asyncio.ensure_future(run(pump()))
    pumping.add_done_callback(lambda _: here.call_soon(arrived.put_nowait, []))
    try:
        while batch := await arrived.get():
            yield batch[0]
        pumping.result()
    finally:
        pumping.cancel()


def _submit(call: Coroutine[Any, Any, T]) -> "concurrent.futures.Future[T]":
    # What starts here outlives the call, so it must not inherit the caller's context.
    return _context().copy().run(asyncio.run_coroutine_threadsafe, call, _loop())


@cache
def _context() -> contextvars.Context:
    context = contextvars.Context()
    context.run(users_loop.set, lambda: next((caller for caller in _callers if caller.is_running()), None))
    return context


def _loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _started_loop()


@cache
def _started_loop() -> asyncio.AbstractEventLoop:
    started = concurrent.futures.Future[asyncio.AbstractEventLoop]()

    async def forever() -> None:
        started.set_result(asyncio.get_running_loop())
        await anyio.sleep_forever()

    threading.Thread(target=loop.run, args=[forever()], name="teambus", daemon=True).start()
    return started.result()
