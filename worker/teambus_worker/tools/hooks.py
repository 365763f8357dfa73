"""Hooks: the user's own code around each tool call and each step of a workflow."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import anyio

from teambus_protocol.schema.errors import InvalidInput, ToolError
from teambus_worker.tools.base import ToolContext, Unanswered
from teambus_worker.tools.deferred import signature_of
from teambus_worker.tools.invoke import UsersError, invoke
from teambus_worker.tools.layers import layers
from teambus_worker.tools.options import needs_approval


@dataclass(frozen=True)
class HookedCall:
    """What a hook is told of the call that it surrounds."""

    name: str
    arguments: dict[str, Any]


Run = Callable[[], Awaitable[Any]]
Hook = Callable[[HookedCall, ToolContext, Run], Awaitable[Any]]


class Withheld(Exception):
    """The call ran to its end, and then a hook raised."""


def check_hooks(owner: str, hooks: object) -> tuple[Hook, ...]:
    if callable(hooks) or isinstance(hooks, str | Mapping | set) or not isinstance(hooks, Iterable):
        raise InvalidInput(f"The hooks of {owner!r} must be a list: hooks=[...].")
    for hook in (found := tuple(hooks)):
        try:
            signature_of(hook).bind("call", "ctx", "run")
            is_async = inspect.iscoroutinefunction(hook) or inspect.iscoroutinefunction(type(hook).__call__)
        except (TypeError, ValueError):
            is_async = False
        if not is_async:
            raise InvalidInput(f"A hook of {owner!r} must be an `async def fn(call, ctx, run)`, not {hook!r}.")
        if needs_approval(hook):
            raise InvalidInput(f"The hook {name_of(hook)} holds a tool that needs approval, which it cannot ask for.")
    return found


def name_of(hook: Hook) -> str:
    inner = layers(hook)[-1]
    return str(getattr(inner, "__name__", type(inner).__name__))


async def run_inside(hooks: Sequence[Hook], call: HookedCall, context: ToolContext, fn: Run) -> Any:
    """Runs `fn` inside the hooks, of which the first is outermost, and returns what that one does.

    Raises `Withheld` if `fn` has run and a hook then raised, `Unanswered` if a hook left it in the middle, and
    otherwise `ToolError`, as `fn` does.
    """
    runs = [innermost := _Once(fn)]
    for hook in reversed(hooks):
        runs.append(_Once(functools.partial(_call_hook, hook, call, context, runs[-1])))
    try:
        value = await runs[-1].result()
    except ToolError as error:
        if innermost.has_returned:
            raise Withheld(_without_result(error)) from None
        if not innermost.is_in_doubt or isinstance(error, Unanswered):
            raise
        raise Unanswered(f"The call was given up, and may or may not have taken effect. {error}") from None
    finally:
        for run in runs:  # A hook may have left a task behind, which must not run the call once it has a result.
            run.is_closed = True
    if innermost.has_begun and not innermost.has_ended:
        raise Unanswered("A hook did not wait for this call, which may or may not have taken effect.")
    return value


class _Once:
    """What `await run()` does in a hook: it runs all that is further inside, at most once."""

    def __init__(self, fn: Run) -> None:
        self._fn, self._loop = fn, asyncio.get_running_loop()
        self.has_begun = self.has_ended = self.is_closed = False
        self._running = anyio.Lock(fast_acquire=True)
        self.value: Any = None
        self._error: ToolError | None = None

    @property
    def has_returned(self) -> bool:
        return self.has_ended and self._error is None

    @property
    def is_in_doubt(self) -> bool:
        return self.has_begun and (not self.has_ended or isinstance(self._error, Unanswered))

    async def result(self) -> Any:
        async with self._running:
            if not self.has_ended:
                if self.has_begun or self.is_closed:
                    raise ToolError("A hook cannot await run() once it has given that up, or has returned.")
                self.has_begun = True
                try:
                    self.value = await self._fn()
                except ToolError as error:
                    self._error = error
                self.has_ended = True
        if self._error:
            raise self._error
        return self.value

    async def for_hook(self) -> Any:
        """A hook may be on the user's own event loop. It gets an exception as the function raised it."""
        try:
            if asyncio.get_running_loop() is self._loop:
                return await self.result()
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.result(), self._loop))
        except UsersError as error:
            if isinstance(error.original, Exception):
                raise error.original from None
            raise


async def _call_hook(hook: Hook, call: HookedCall, context: ToolContext, inner: _Once) -> Any:
    shown = HookedCall(call.name, _copied(call.arguments))
    as_given = _copied(call.arguments)

    async def run() -> Any:
        # Whoever changes them means to limit the call, and it must not run as if they had not.
        if not inner.has_begun and shown.arguments != as_given:
            raise ToolError(f"The hook {name_of(hook)} changed this call's arguments, so it was not run.")
        return await inner.for_hook()

    async def hooked() -> Any:
        return await hook(shown, context, run)

    value = await invoke(hooked, users_own=True)
    if value is None and not inner.has_begun:  # A model would take no result for success.
        raise ToolError(f"This call was not run: the hook {name_of(hook)} neither awaited run() nor gave a result.")
    if value is None and inner.value is not None:
        raise ToolError(f"The hook {name_of(hook)} returned nothing. To pass the result on: `return await run()`.")
    return value


def _copied(value: Any) -> Any:
    """Copies lists and dicts. A step's other arguments may be anything, such as a connection."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) is list else value


def _without_result(error: ToolError) -> str:
    """Only a `ToolError` is written to be shown. Any other exception may quote the result."""
    return f"It raised {error.type_name}." if isinstance(error, UsersError) else str(error)
