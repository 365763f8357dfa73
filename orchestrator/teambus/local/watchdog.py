"""Noticing that a serving process's event loop is blocked, and ending the process so that another takes its place."""

import asyncio
import contextlib
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator

from teambus_protocol.telemetry.logs import log
from teambus_worker.tools.running import RunningCall, running_calls

LOOK_SECONDS = 0.5
BLOCKED_AFTER_LOOKS = 4
LONGEST_BLOCK_SECONDS = 60
"""For code that has no timeout. All the process's other work stands still meanwhile."""
STUCK_STATUS = 70


class Watchdog:
    """It counts its own looks, and not seconds, so a process that was frozen as a whole is not taken for blocked."""

    def __init__(self, *, ends_process: bool) -> None:
        self._ends_process = ends_process
        self._loop, self._loops_thread = asyncio.get_running_loop(), threading.get_ident()
        self._looks_unanswered = 0

    def problem(self) -> str | None:
        return "the event loop is blocked" if self._looks_unanswered >= BLOCKED_AFTER_LOOKS else None

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        threading.Thread(target=self._watch, args=[ended := threading.Event()], name="watchdog", daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _watch(self, ended: threading.Event) -> None:
        """A loop that is only overloaded answers late too, but is in another task at each look."""
        task, looks_in_task = None, 0
        while not ended.wait(LOOK_SECONDS):
            before, task = task, asyncio.current_task(self._loop)
            looks_in_task = looks_in_task + 1 if self._looks_unanswered and task is before else 1
            self._looks_unanswered += 1
            if looks_in_task >= BLOCKED_AFTER_LOOKS:
                self._deal_with_block(running_calls.get(task), looks_in_task)
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(setattr, self, "_looks_unanswered", 0)

    def _deal_with_block(self, call: RunningCall | None, looks: int) -> None:
        stack = traceback.extract_stack(sys._current_frames()[self._loops_thread])
        where = {"at": f"{stack[-1].filename}:{stack[-1].lineno}"} | ({"tool": call.name} if call else {})
        if looks == BLOCKED_AFTER_LOOKS:
            log().warning("code is blocking the event loop. Make it a plain def, or await what it waits for", **where)
        if call and call.deadline:
            is_stuck = time.monotonic() > call.deadline
        else:
            is_stuck = looks * LOOK_SECONDS > LONGEST_BLOCK_SECONDS
        is_in_debugger = any(frame.filename.endswith("/bdb.py") for frame in stack)
        if is_stuck and self._ends_process and not is_in_debugger:
            log().error("this process ends, since its event loop is stuck, so that another can take over", **where)
            os._exit(STUCK_STATUS)
