"""The event loop that our processes, and users' code in them, run on."""

import asyncio
import contextlib
from collections.abc import Coroutine, Iterator
from typing import Any

import anyio
import uvloop
from anyio.abc import TaskGroup
from anyio.lowlevel import RunVar

from teambus_protocol.telemetry.logs import log


class _OutlivesExits:
    """When a task that a tool started calls `sys.exit()`, asyncio fails that task and also stops the loop.

    The tool gets the exception from its task, so this loop simply goes on.
    """

    main: "asyncio.Future[Any] | None" = None

    def run_forever(self) -> None:
        while True:
            try:
                return super().run_forever()  # type: ignore[misc,no-any-return]
            except SystemExit:
                if self.main and self.main.done():
                    raise


class _FastLoop(_OutlivesExits, uvloop.Loop):  # type: ignore[misc]
    pass


class _PlainLoop(_OutlivesExits, asyncio.SelectorEventLoop):
    pass


_background: RunVar[TaskGroup] = RunVar("background")


def run(main: Coroutine[Any, Any, None], *, may_fork: bool = False) -> None:
    """`may_fork` is for a user's own program. Once uvloop has looked up an address, a fork crashes as it exits."""
    loop = _PlainLoop() if may_fork else _FastLoop()

    async def root() -> None:
        loop.main = asyncio.current_task()
        with first_error():
            async with anyio.create_task_group() as background:
                _background.set(background)
                await main
                background.cancel()

    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(root())


def spawn(work: Coroutine[Any, Any, None]) -> anyio.TaskHandle[None]:
    """For work that outlives the call that starts it. It ends when it is cancelled, or with the loop."""

    async def logged() -> None:
        try:
            await work
        except Exception:
            log().exception("background work failed")

    return _background.get().create_task(logged())


@contextlib.contextmanager
def first_error() -> Iterator[None]:
    """Raises what went wrong itself, and not the groups that task groups wrap it in."""
    try:
        yield
    except BaseExceptionGroup as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__
