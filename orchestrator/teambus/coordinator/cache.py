"""The sessions that a coordinator keeps in memory."""

from collections.abc import Callable

from teambus.coordinator.writer import SessionWriter

MAX_RUNNING = 10_000
MAX_IDLE = 500
MAX_IDLE_BYTES = 64 * 1024 * 1024


class Loan:
    def __init__(self, writer: SessionWriter, returned: Callable[[], None]) -> None:
        self._writer, self._returned = writer, returned

    async def __aenter__(self) -> SessionWriter:
        try:
            await self._writer.lock.acquire()
        except BaseException:
            self._returned()
            raise
        return self._writer

    async def __aexit__(self, *_: object) -> None:
        self._writer.lock.release()
        self._returned()


class SessionCache:
    """Lends each session to one handler at a time, and forgets those used least recently."""

    def __init__(self, make: Callable[[str], SessionWriter]) -> None:
        self._make = make
        self._in_use: dict[str, SessionWriter] = {}
        self._running: dict[str, SessionWriter] = {}
        self._idle: dict[str, tuple[SessionWriter, int]] = {}
        self._idle_bytes = 0

    def borrow(self, key: str) -> "Loan":
        writer = self._in_use.get(key) or self._running.pop(key, None) or self._take_idle(key) or self._make(key)
        self._in_use[key] = writer
        writer.users += 1
        return Loan(writer, lambda: self._returned(key, writer))

    def _returned(self, key: str, writer: SessionWriter) -> None:
        writer.users -= 1
        if not writer.users:
            self._keep(key, self._in_use.pop(key))

    def _take_idle(self, key: str) -> SessionWriter | None:
        writer, weight = self._idle.pop(key, (None, 0))
        self._idle_bytes -= weight
        return writer

    def _keep(self, key: str, writer: SessionWriter) -> None:
        if writer.replay.state.task:
            self._running[key] = writer
            if len(self._running) > MAX_RUNNING:
                del self._running[next(iter(self._running))]
            return
        self._idle[key] = writer, (weight := writer.weight())
        self._idle_bytes += weight
        while len(self._idle) > MAX_IDLE or self._idle_bytes > MAX_IDLE_BYTES:
            self._take_idle(next(iter(self._idle)))
