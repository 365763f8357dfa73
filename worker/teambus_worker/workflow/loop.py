"""An event loop for one workflow's function. It has no I/O and no time of its own, and runs only until it is idle."""

import asyncio
import contextlib
import contextvars
import inspect
import itertools
import resource
import selectors
import sys
import weakref
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

from teambus_protocol.schema.errors import InvalidInput
from teambus_protocol.telemetry.logs import log
from teambus_worker.workflow.clock import Clock
from teambus_worker.workflow.guard import refusing_io

MOST_ROUNDS = 100_000
"""Of the loop, without its having become idle."""
ROUNDS_TO_DROP = 20
OPEN_FILES_FOR_STEPS = 2048

# A thread can run only one event loop at a time, and the worker's has its own.
_threads = ThreadPoolExecutor(thread_name_prefix="workflow")


class Misuse(InvalidInput):
    """A mistake in the workflow's code. It fails the task even if that code catches it, and no more steps begin."""


class Dropped(BaseException):
    """Unwinds a function that its worker no longer keeps. Nothing that the function then asks for is done."""


class _Future(asyncio.Future[Any]):
    """Its hash is its number, so that a set of them, such as `asyncio.wait` returns, has one order in every run."""

    def __init__(self, loop: "WorkflowLoop", number: int) -> None:
        self._number = number
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._number


class _Task(asyncio.Task[Any]):
    """Numbered like a `_Future`."""

    def __init__(self, code: Coroutine[Any, Any, Any], loop: "WorkflowLoop", number: int, **options: Any) -> None:
        self._number = number
        self.begun_while_handling = exception_being_handled()
        super().__init__(code, loop=loop, **options)

    def __hash__(self) -> int:
        return self._number


class _IdleSelector(selectors.SelectSelector):
    """An event loop asks its selector to wait without a timeout exactly when it has nothing left to run."""

    loop: "WorkflowLoop | None" = None
    rounds = 0

    def register(self, *args: Any, **options: Any) -> selectors.SelectorKey:
        if self.loop:
            self.loop.refuse("a socket")
        return super().register(*args, **options)

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        assert self.loop
        self.rounds += 1
        if self.rounds > MOST_ROUNDS:
            self.loop.fail("It keeps running and never waits. Give the `asyncio.sleep(0)` in its loop a real time.")
        if timeout is None or self.rounds > MOST_ROUNDS:
            self.loop.stop()
        return []


class WorkflowLoop(asyncio.SelectorEventLoop):
    def __init__(self, clock: Clock) -> None:
        self._idle_selector = _IdleSelector()
        super().__init__(self._idle_selector)
        self._idle_selector.loop = self
        self._clock = clock
        self._numbers = itertools.count(1)
        self._futures = weakref.WeakSet[_Future]()
        self._begun_in_order: dict[object, asyncio.Task[Any]] = {}
        self.tasks: dict[asyncio.Task[Any], None] = {}
        """Those that have not ended, oldest first."""
        self.misuse: Misuse | None = None
        """The first."""
        self.is_dropped = False
        self.set_task_factory(self._new_task)
        self.set_exception_handler(self._log_stray_exception)

    def run_until_idle(self, first: Callable[[], object]) -> None:
        """Calls `first` on this loop, and returns when every task waits. The caller's thread waits meanwhile."""
        self._idle_selector.rounds = 0
        self.call_soon(first)
        _threads.submit(self._run_in_this_thread).result()

    def drop(self) -> None:
        """Ends all its tasks and closes it. Python runs a coroutine's `finally` when it frees one in any case."""
        self.is_dropped = True
        for _ in range(ROUNDS_TO_DROP):
            if self.tasks:
                self.run_until_idle(self._wake_all_to_drop)
        self.close()

    def fail(self, problem: str) -> Misuse:
        misuse = Misuse(problem)
        self.misuse = self.misuse or misuse
        return misuse

    def refuse(self, what: str) -> NoReturn:
        raise self.fail(
            f"It uses {what} outside a step, which no later run could repeat. "
            "Put that code in a step: await ctx.step(name, fn)."
        )

    def time(self) -> float:
        """The loop's own bookkeeping asks too, outside any task, and that must not count as a reading."""
        return self._clock.now() if asyncio.current_task(self) else self._clock.latest

    def call_later(self, delay: float, callback: Callable[..., object], *args: Any, **options: Any) -> Any:  # type: ignore[override]
        return self.call_at(self._clock.now() + delay, callback, *args, **options)

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: contextvars.Context | None = None
    ) -> asyncio.TimerHandle:
        context = context or contextvars.copy_context()
        handle = asyncio.TimerHandle(when, callback, args, self, context)

        def unless_cancelled() -> None:
            if not handle.cancelled():
                callback(*args)

        self._clock.add_timer(handle, lambda: self.call_soon(unless_cancelled, context=context))
        return handle

    def create_future(self) -> "asyncio.Future[Any]":
        future = _Future(self, next(self._numbers))
        self._futures.add(future)
        return future

    def run_in_executor(self, *_: Any) -> NoReturn:  # type: ignore[override]
        self.refuse("a thread or the network")

    def _new_task(self, _loop: asyncio.AbstractEventLoop, code: Any, **options: Any) -> "asyncio.Task[Any]":
        """`as_completed` asks for its tasks in the order of a set, so they are all begun here, in the user's order."""
        if code not in self._begun_in_order and (given := _given_to_as_completed()) is not None:
            if not isinstance(given, Sequence):
                raise self.fail(
                    "`as_completed` would begin its coroutines in another order in each run. Give it a list."
                )
            self._begun_in_order = {each: self._begin_task(each) for each in given if asyncio.iscoroutine(each)}
        return self._begun_in_order.pop(code, None) or self._begin_task(code, **options)

    def _begin_task(self, code: Any, **options: Any) -> "asyncio.Task[Any]":
        task = _Task(code, self, next(self._numbers), **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def _run_in_this_thread(self) -> None:
        try:
            with refusing_io(self.refuse):
                self.run_forever()
        except (SystemExit, KeyboardInterrupt) as error:
            self.fail(f"One of its tasks raised {type(error).__name__}: {error}")

    def _wake_all_to_drop(self) -> None:
        for future in list(self._futures):
            with contextlib.suppress(asyncio.InvalidStateError):
                future.set_exception(Dropped())

    def _log_stray_exception(self, _loop: asyncio.AbstractEventLoop, about: dict[str, Any]) -> None:
        if not (self.is_dropped or self.misuse):
            log().warning(f"in a workflow: {about['message']}", exc_info=about.get("exception"))


def allow_open_files_for(loops: int) -> None:
    """Raises the process's soft limit, which is often 1,024, since every event loop holds a pair of sockets."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 2 * loops + OPEN_FILES_FOR_STEPS
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
        )


def exception_being_handled() -> BaseException | None:
    """Returns the exception whose `except` or `finally` the caller is in, or in which its task was begun."""
    return sys.exception() or getattr(asyncio.current_task(), "begun_while_handling", None)


def _given_to_as_completed() -> Any:
    """Returns the first argument of `asyncio.as_completed`, if it is that which is creating a task, or else None."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("asyncio.", __name__)):
        if frame.f_code is asyncio.as_completed.__code__:
            return frame.f_locals[frame.f_code.co_varnames[0]]
        frame = frame.f_back
    return None
