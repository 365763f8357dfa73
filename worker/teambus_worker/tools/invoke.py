"""Calling users' functions without letting them block, cancel or end the process."""

import asyncio
import inspect
import math
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any

import anyio
from anyio.lowlevel import RunVar

from teambus_protocol.schema.errors import ToolError
from teambus_protocol.schema.text import encodable
from teambus_protocol.telemetry.logs import log
from teambus_worker.tools.results import drained

users_loop: ContextVar[Callable[[], asyncio.AbstractEventLoop | None]] = ContextVar("users_loop", default=lambda: None)
"""Where the user's async functions run when agents share the user's process: their locks and clients belong to it."""

THREADS_AT_ONCE = 1000
MAX_THREADS = 2000
_limiter: RunVar[anyio.CapacityLimiter] = RunVar("threads")
_busy_threads: set[int] = set()


class UsersError(ToolError):
    """Stands for any other exception of a user's function."""

    def __init__(self, original: BaseException) -> None:
        self.original = error = original
        while isinstance(error, BaseExceptionGroup):  # Its own text says only how many there are.
            error = error.exceptions[0]
        self.type_name = type(error).__name__
        super().__init__(f"{self.type_name}: {encodable(str(error))}")


async def invoke(call: Callable[[], Any], *, users_own: bool) -> Any:
    """Calls a user's function, off the event loop if it is synchronous. All that it raises becomes `ToolError`."""
    try:
        if inspect.iscoroutinefunction(call):
            value = call()
        else:
            value = await _in_thread(call)
        while inspect.isawaitable(value):
            if users_own and (loop := users_loop.get()()):
                value = await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_awaited(value), loop))
            else:
                value = await _awaited(value)
            if isinstance(value, Iterator | AsyncIterable):
                value = await _in_thread(lambda items=value: items)  # type: ignore[misc]
        return value
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if anyio.current_effective_deadline() == -math.inf or (task and task.cancelling()):
            raise
        raise ToolError("Something that the call waited for was cancelled.") from None
    except Exception as error:
        raise _explained(error) from None


def with_errors_explained(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except BaseException as error:  # argparse and click raise SystemExit.
        raise _explained(error) from None


async def _in_thread(call: Callable[[], Any]) -> Any:
    """A call that was given up on frees its place in the limiter, and keeps its thread until it returns."""
    if (limiter := _limiter.get(None)) is None:
        _limiter.set(limiter := anyio.CapacityLimiter(THREADS_AT_ONCE))
    if len(_busy_threads) >= MAX_THREADS:
        log().error("too many synchronous calls have never returned. Restart this worker", threads=len(_busy_threads))
        raise ToolError("This call was not run, because its worker has too many calls that have never returned.")

    def in_thread() -> Any:
        _busy_threads.add(threading.get_ident())
        try:
            return with_errors_explained(lambda: drained(call()))
        finally:
            _busy_threads.discard(threading.get_ident())

    return await anyio.to_thread.run_sync(in_thread, abandon_on_cancel=True, limiter=limiter)


async def _awaited(value: Awaitable[Any]) -> Any:
    """A `SystemExit` that left a task would stop its whole event loop."""
    try:
        return await value
    except (asyncio.CancelledError, GeneratorExit):
        raise
    except BaseException as error:
        raise _explained(error) from None


def _explained(error: BaseException) -> ToolError:
    if isinstance(error, ToolError):
        return error
    if not isinstance(error, asyncio.CancelledError):
        log().warning("a function raised", exc_info=error)
    return UsersError(error)
