"""Calling users' functions without letting them block, cancel or end the process."""

import asyncio
import inspect
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import anyio
from anyio.lowlevel import RunVar

from teambus_protocol.errors import ToolError
from teambus_protocol.logs import log
from teambus_protocol.text import encodable

users_loop: ContextVar[Callable[[], asyncio.AbstractEventLoop | None]] = ContextVar("users_loop", default=lambda: None)
"""Where the user's async functions run when agents share the user's process: their locks and clients belong to it."""

_threads: RunVar[anyio.CapacityLimiter] = RunVar("threads")


async def invoke(call: Callable[[], Any], *, users_own: bool) -> Any:
    """Calls a user's function, off the event loop if it is synchronous. All that it raises becomes `ToolError`."""
    try:
        if inspect.iscoroutinefunction(call):
            value = call()
        else:
            if (threads := _threads.get(None)) is None:  # The agent's concurrency is the only cap.
                _threads.set(threads := anyio.CapacityLimiter(math.inf))
            value = await anyio.to_thread.run_sync(guarded, call, abandon_on_cancel=True, limiter=threads)
        if not inspect.isawaitable(value):
            return value
        if users_own and inspect.iscoroutine(value) and (loop := users_loop.get()()):
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(value, loop))
        return await value
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if anyio.current_effective_deadline() == -math.inf or (task and task.cancelling()):
            raise
        raise ToolError("Something that the call waited for was cancelled.") from None
    except (Exception, SystemExit) as error:
        raise _explained(error) from None


def guarded(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except (Exception, SystemExit) as error:
        raise _explained(error) from None


def _explained(error: BaseException) -> ToolError:
    if isinstance(error, ToolError):
        return error
    log().warning("a function raised", exc_info=error)
    return ToolError(encodable(f"{type(error).__name__}: {error}"))
