"""Waiting out a server's outage, in one process.

Requests wait in line, and go at a pace. Each failure that is the server's own doubles the pause between them, so an
outage sees only a few probes, which are real requests. Each answer shortens the pause, so the work returns gradually.
"""

import math
import time

import anyio

FIRST_PAUSE = 0.02
LONGEST_PAUSE = 4.0
PAUSE_AFTER_AN_ANSWER = 0.25
FORGOTTEN_AFTER = 60
"""With no failure for this long, the next one begins a new outage."""


class Outage:
    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._pause = 0.0
        self._began: float | None = None
        self._sent_at = self._slowed_at = self._not_before = -math.inf
        self._line, self._answered = anyio.Lock(), anyio.Event()
        self.cause = ""

    @property
    def is_on(self) -> bool:
        """The server has failed several times in a row, or has asked us to wait."""
        return self._began is not None and (self._pause > PAUSE_AFTER_AN_ANSWER or self._not_before > time.monotonic())

    @property
    def holds_requests(self) -> bool:
        return self._line.locked() or self._seconds_to_wait() > 0

    async def wait_turn(self) -> None:
        if self.holds_requests:
            async with self._line:
                while (seconds := self._seconds_to_wait()) > 0:
                    self._answered = anyio.Event()
                    with anyio.move_on_after(seconds):
                        await self._answered.wait()
        self._sent_at = time.monotonic()

    def note_answer(self) -> None:
        if self._pause:
            self._began, self._pause = None, min(self._pause, PAUSE_AFTER_AN_ANSWER) * 0.9
            self._pause *= self._pause > FIRST_PAUSE / 10
            self._answered.set()

    def note_failure(self, sent_at: float, cause: str, retry_after: float) -> bool:
        """Whether the request should wait for the server, which it does not beyond the timeout."""
        now = time.monotonic()
        if self._began is None or now > self._not_before + FORGOTTEN_AFTER:
            self._began = now
        if sent_at >= self._slowed_at:  # Requests that were under way together count as one.
            self._pause, self._slowed_at = min(max(self._pause * 2, FIRST_PAUSE), LONGEST_PAUSE), now
        waits = now + retry_after < self._began + self._timeout
        self.cause, self._not_before = cause, max(self._not_before, now + retry_after * waits)
        return waits

    def _seconds_to_wait(self) -> float:
        """None once the timeout has passed: each request is then tried once, and fails."""
        until = max(self._sent_at + self._pause, self._not_before)
        return min(until, self._began + self._timeout if self._began else math.inf) - time.monotonic()
