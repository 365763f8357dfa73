"""The sessions that a coordinator keeps in memory."""

import contextlib
from collections.abc import AsyncIterator, Callable
from weakref import WeakValueDictionary

import msgspec

from teambus.coordinator.writer import SessionWriter

MAX_RUNNING = 10_000
MAX_IDLE = 500
MAX_IDLE_BYTES = 64 * 1024 * 1024


class SessionCache:
    """Lends each session to one handler at a time, and forgets those used least recently."""

    def __init__(self, make: Callable[[str], SessionWriter]) -> None:
        self._make = make
        self._writers = WeakValueDictionary[str, SessionWriter]()
        self._running: dict[str, SessionWriter] = {}
        self._idle: dict[str, tuple[SessionWriter, int]] = {}
        self._idle_bytes = 0

    @contextlib.asynccontextmanager
    async def borrow(self, key: str) -> AsyncIterator[SessionWriter]:
        self._writers[key] = writer = self._writers.get(key) or self._make(key)
        async with writer.lock:
            self._forget(key)
            yield writer
            self._keep(key, writer)

    def peek(self, key: str) -> SessionWriter | None:
        """For what changes no state, and so need not wait for its turn."""
        return self._writers.get(key)

    def _forget(self, key: str) -> None:
        self._running.pop(key, None)
        self._idle_bytes -= self._idle.pop(key, (None, 0))[1]

    def _keep(self, key: str, writer: SessionWriter) -> None:
        if (task := writer.replay.state.task) and task.paused_at is None:
            self._running[key] = writer
        else:
            self._idle[key] = writer, (size := len(msgspec.json.encode(writer.replay.state)))
            self._idle_bytes += size
        if len(self._running) > MAX_RUNNING:
            self._forget(next(iter(self._running)))
        while len(self._idle) > MAX_IDLE or self._idle_bytes > MAX_IDLE_BYTES:
            self._forget(next(iter(self._idle)))
